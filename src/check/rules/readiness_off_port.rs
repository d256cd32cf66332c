//! Ready says nothing about the port of the webhook.

use serde_json::Value;

use crate::check::Release;
use crate::check::workloads::{backends, containers_path};
use crate::k8s::manifest::View;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{Coverage, Target};

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| in_target(target, release))
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let Some(port) = target
        .service
        .and_then(|service| service.port(target.address.port))
    else {
        return Vec::new();
    };
    let severity = if release.gates.coverage_of(target) == Coverage::Missing {
        Severity::Warning
    } else {
        Severity::Note
    };
    let findings = backends(target).filter_map(|workload| {
        let served = port.target_in(workload)?;
        let probes = |field: &'static str| {
            workload
                .containers()
                .map(move |container| &container[field])
                .filter(|probe| probe.is_object())
        };
        let probed_port = |probe: &Value| {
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
        // A sidecar's probe says nothing of the container that has the port.
        let has_port = |it: &&Value| {
            it["ports"]
                .items()
                .iter()
                .any(|port| port["containerPort"].port() == Some(served))
        };
        let own = workload
            .containers()
            .find(has_port)
            .map(|container| &container["readinessProbe"]);
        let probe = own
            .or_else(|| probes("readinessProbe").next())
            .unwrap_or_default();
        let has = probed_port(probe).map_or("no readiness probe".to_owned(), |it| {
            format!("its readiness probe on port {it}")
        });
        // The handler of a GET may dial the webhook, as controller-runtime's can, and a render does not show that.
        let may_cover = probe["grpc"].is_object()
            || probe["httpGet"].is_object() && !probe["httpGet"]["path"].text().contains("metric");
        let (severity, verb) = if may_cover {
            (Severity::Note, "may say")
        } else {
            (severity, "says")
        };
        let message = format!(
            "{workload} has {has}, so Ready {verb} nothing about the webhook on port {served}"
        );
        let mut place = containers_path(workload);
        if let Some(index) = workload
            .containers()
            .position(|container| container["readinessProbe"].is_object())
        {
            place.extend(path![index, "readinessProbe"]);
        }
        Some(
            Finding::new(RuleId::ReadinessOffPort, severity, workload, place, message)
                .because(format!("{}/{workload}", target.address.namespace)),
        )
    });
    findings.collect()
}
