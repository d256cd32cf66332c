//! Ready says nothing about the port of the webhook.

use crate::k8s::manifest::View;
use crate::lint::check::Release;
use crate::lint::check::workloads::containers_path;
use crate::lint::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{Coverage, Target};

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.targets().flat_map(|target| in_target(target, release)).collect()
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let Some(port) = target.service.and_then(|service| service.port(target.address.port)) else { return Vec::new() };
    let severity =
        if release.gates.coverage_of(target) == Coverage::Missing { Severity::Warning } else { Severity::Note };
    let findings = target.workloads.iter().filter_map(|&workload| {
        let served = port.target_in(workload)?;
        let probes = |field: &'static str| {
            workload.containers().map(move |container| &container[field]).filter(|probe| probe.is_object())
        };
        let probed_port = |probe: &serde_json::Value| {
            let port = ["httpGet", "tcpSocket", "grpc"]
                .iter()
                .map(|kind| &probe[kind]["port"])
                .find(|port| !port.is_null())?;
            port.port().or_else(|| workload.container_port(port.text()))
        };
        // What a command tests cannot be known.
        if probes("readinessProbe")
            .chain(probes("startupProbe"))
            .any(|probe| probed_port(probe) == Some(served) || probe["exec"].is_object())
        {
            return None;
        }
        let has = probes("readinessProbe")
            .find_map(probed_port)
            .map_or("no readiness probe".to_owned(), |other| format!("its readiness probe on port {other}"));
        let message = format!("{workload} has {has}, so Ready says nothing about the webhook on port {served}");
        let mut place = containers_path(workload);
        if let Some(index) = workload.containers().position(|container| container["readinessProbe"].is_object()) {
            place.extend(path![index, "readinessProbe"]);
        }
        Some(Finding::new(RuleId::ReadinessOffPort, severity, workload, place, message))
    });
    findings.collect()
}
