//! The webhook is on the node's network, at the kubelet's port.

use crate::check::release::Release;
use crate::check::workloads::{backends, served_port, uses_host_network};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

const RULE: RuleId = RuleId::KubeletPort;

const KUBELET_PORT: u16 = 10250;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(in_target)
}

fn in_target<'m>(target: &Target<'m>) -> Vec<Finding<'m>> {
    let address = &target.address;

    let mut findings = Vec::new();
    for workload in backends(target) {
        if !uses_host_network(workload) || served_port(target, workload) != Some(KUBELET_PORT) {
            continue;
        }

        let message = format!(
            "{workload} is on the node's network, where port {KUBELET_PORT} is the kubelet's: it \
             cannot listen, and the kubelet gets the calls to {address}"
        );
        let place = path!["spec", "template", "spec", "hostNetwork"];
        let finding = Finding::new(RULE, Severity::Error, workload, place, message);
        findings.push(finding.because(format!("{}/{workload}", address.namespace)));
    }
    findings
}
