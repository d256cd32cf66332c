//! The webhook is on the node's network, at the kubelet's port.

use crate::check::Release;
use crate::check::workloads::{backends, pod_spec, served_port};
use crate::k8s::manifest::View;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

const KUBELET_PORT: u16 = 10250;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(in_target)
}

fn in_target<'m>(target: &Target<'m>) -> Vec<Finding<'m>> {
    let on_host = backends(target).filter(|workload| pod_spec(workload)["hostNetwork"].is_true());
    let findings = on_host.filter(|workload| served_port(target, workload) == Some(KUBELET_PORT)).map(|workload| {
        let message = format!(
            "{workload} is on the node's network, where port {KUBELET_PORT} is the kubelet's: it cannot listen, and the kubelet \
             gets the calls to {}",
            target.address
        );
        let place = path!["spec", "template", "spec", "hostNetwork"];
        let cause = format!("{}/{workload}", target.address.namespace);
        Finding::new(RuleId::KubeletPort, Severity::Error, workload, place, message).because(cause)
    });
    findings.collect()
}
