//! Ready says nothing about the port of the webhook.

use serde_json::Value;

use crate::check::release::Release;
use crate::check::workloads::{backends, containers_path, served_port};
use crate::k8s::manifest::{Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::{Step, path};
use crate::targets::{Coverage, Target};

const RULE: RuleId = RuleId::ReadinessOffPort;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| {
        let is_gated = release.gates.coverage_of(target) != Coverage::Missing;
        backends(target)
            .filter_map(|workload| in_workload(target, workload, is_gated))
            .collect::<Vec<_>>()
    })
}

fn in_workload<'m>(
    target: &Target<'m>,
    workload: &'m Object<'m>,
    is_gated: bool,
) -> Option<Finding<'m>> {
    let port = served_port(target, workload)?;
    if is_probed(workload, port) {
        return None;
    }

    let probe = readiness_probe(workload, port);
    let has = match probed_port(probe, workload) {
        Some(other) => format!("its readiness probe on port {other}"),
        None => "no readiness probe".to_owned(),
    };
    let (severity, verb) = if may_dial_webhook(probe) {
        (Severity::Note, "may say")
    } else if is_gated {
        (Severity::Note, "says")
    } else {
        (Severity::Warning, "says")
    };

    let message =
        format!("{workload} has {has}, so Ready {verb} nothing about the webhook on port {port}");
    let finding = Finding::new(RULE, severity, workload, probe_path(workload), message);
    Some(finding.because(format!("{}/{workload}", target.address.namespace)))
}

/// Whether a readiness or startup probe tests `port`. One that runs a command gets the benefit of
/// the doubt.
fn is_probed(workload: &Object, port: u16) -> bool {
    workload
        .containers()
        .flat_map(|container| [&container["readinessProbe"], &container["startupProbe"]])
        .any(|probe| probed_port(probe, workload) == Some(port) || probe["exec"].is_object())
}

fn probed_port(probe: &Value, workload: &Object) -> Option<u16> {
    let ports = ["httpGet", "tcpSocket", "grpc"].map(|action| &probe[action]["port"]);
    let port = ports.into_iter().find(|port| !port.is_null())?;
    port.port().or_else(|| workload.container_port(port.text()))
}

/// The readiness probe of the container that declares `port`, of which a sidecar's probe says
/// nothing. If no container declares it, this is the pod's first.
fn readiness_probe<'w>(workload: &'w Object, port: u16) -> &'w Value {
    let declares_port = |container: &&Value| {
        let mut ports = container["ports"].items().iter();
        ports.any(|declared| declared["containerPort"].port() == Some(port))
    };

    let server = workload.containers().find(declares_port);
    let container = server.or_else(|| workload.containers().find(|other| has_probe(other)));
    &container.unwrap_or_default()["readinessProbe"]
}

fn has_probe(container: &Value) -> bool {
    container["readinessProbe"].is_object()
}

/// The handler of a probe may dial the webhook, as controller-runtime's can. No render shows that.
fn may_dial_webhook(probe: &Value) -> bool {
    let get = &probe["httpGet"];
    probe["grpc"].is_object() || (get.is_object() && !get["path"].text().contains("metric"))
}

/// The place of the first readiness probe, or else of the containers.
fn probe_path(workload: &Object) -> Vec<Step<'static>> {
    let mut place = containers_path(workload);
    if let Some(index) = workload.containers().position(has_probe) {
        place.extend(path![index, "readinessProbe"]);
    }
    place
}
