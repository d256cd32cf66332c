//! From the configuration to the Service, its port and the pods.

use super::Release;
use crate::contract::marks::LOG_POLICY_ANNOTATION;
use crate::flux::helm_release::HelmRelease;
use crate::k8s::manifest::{Object, View};
use crate::lint::finding::Finding;
use crate::settings::Config;
use crate::settings::rule::{Rule, Severity};
use crate::syntax::json::selects;
use crate::syntax::yaml::path;
use crate::targets::CRASHES_FLUX;
use crate::targets::Coverage;
use crate::targets::asks_for_log;
use crate::targets::may_crash_flux;
use crate::targets::{Origin, Target};

pub(super) fn service_missing<'m>(release: &Release<'m>, config: &Config) -> Vec<Finding<'m>> {
    let dials = release.manifest.objects().filter(|object| object.is_installed()).flat_map(Object::dials);
    let findings = dials.filter_map(|dial| {
        let address = dial.address().filter(|address| !config.skip.iter().any(|skip| skip.covers(address)))?;
        if release.manifest.find("", "Service", &address.namespace, &address.service).is_some() {
            return None;
        }
        let message = format!(
            "{} dials the Service {}/{}, which is not in the stream",
            dial.object, address.namespace, address.service
        );
        let finding = Finding::new(
            Rule::ServiceMissing,
            Severity::Warning,
            dial.object,
            dial.path_to(&["service", "name"]),
            message,
        );
        Some(match release.manifest.named("", "Service", &address.service).first() {
            Some(namesake) => finding.see(namesake, path!["metadata", "namespace"], "this one is in another namespace"),
            None => finding,
        })
    });
    findings.collect()
}

pub(super) fn port_missing<'m>(target: &Target<'m>) -> Option<Finding<'m>> {
    let (service, number) = (target.service?, target.address.port);
    let finding = |message| Finding::new(Rule::PortMissing, Severity::Error, service, path!["spec", "ports"], message);
    let Some(port) = service.port(number) else {
        let finding = finding(format!("{service} has no TCP port {number}, which the apiserver dials"));
        return Some(match target.dials.first() {
            Some((dial, _)) => {
                finding.see(dial.object, dial.path_to(&["service", "port"]), "dialled here; the default port is 443")
            }
            None => finding,
        });
    };
    let workload = target
        .workloads
        .first()
        .filter(|_| target.workloads.iter().all(|workload| port.target_in(workload).is_none()))?;
    let message = format!(
        "port {number} of {service} leads to the port named {}, which no container of {workload} has",
        port.target_name()?
    );
    Some(finding(message).see(workload, containers_path(workload), "the containers"))
}

pub(super) fn no_backend<'m>(target: &Target<'m>, release: &Release<'m>) -> Option<Finding<'m>> {
    let service = target.service.filter(|_| target.workloads.is_empty())?;
    let selector = service.spec()["selector"].labels();
    // An Argo Rollout, say, runs pods as well as a Deployment does.
    let is_backend = |object: &Object| {
        object.pod().is_none() && selects(&selector, &object.spec()["template"]["metadata"]["labels"].labels())
    };
    if selector.is_empty() || release.manifest.objects().any(is_backend) {
        return None;
    }
    let severity = if target.origin == Origin::Declared { Severity::Error } else { Severity::Warning };
    Some(Finding::new(
        Rule::NoBackend,
        severity,
        service,
        path!["spec", "selector"],
        format!("{service} selects no workload in the stream"),
    ))
}

pub(super) fn readiness_off_port<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let Some(port) = target.service.and_then(|service| service.port(target.address.port)) else { return Vec::new() };
    let severity = if release.gates.coverage(target) == Coverage::Missing { Severity::Warning } else { Severity::Note };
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
        Some(Finding::new(Rule::ReadinessOffPort, severity, workload, place, message))
    });
    findings.collect()
}

pub(super) fn gate_missing<'m>(target: &Target<'m>, release: &Release<'m>) -> Option<Finding<'m>> {
    let message = match release.gates.coverage(target) {
        Coverage::Current => return None,
        Coverage::Missing => format!("{} has no gate", target.address),
        Coverage::Stale => format!(
            "the gate of {} is stale: its port, paths, workloads or configurations have changed",
            target.address
        ),
    };
    let object = target.service.or_else(|| Some(target.dials.first()?.0.object))?;
    Some(Finding::new(Rule::GateMissing, Severity::Error, object, path!["metadata", "name"], message))
}

/// Gates that would crash Flux: in the render itself, or in the patch of a HelmRelease.
pub(super) fn gate_crashes_flux<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let finding = |object: &'m Object<'m>, path, remedy: &str| {
        let message = format!("the gate in {object} {CRASHES_FLUX}");
        Finding::new(Rule::GateMissing, Severity::Error, object, path, message).remedy(remedy)
    };
    let rendered = release.manifest.all().iter().filter(|object| may_crash_flux(object)).map(|job| {
        let remedy = "Make the gate again with this version: `webhook-gate template` for a chart's own gate.";
        finding(job, path!["metadata", "annotations", LOG_POLICY_ANNOTATION], remedy)
    });
    let patched = HelmRelease::all_in(release.manifest).filter(|it| it.patched_in().iter().any(asks_for_log));
    let patched = patched.filter_map(|it| Some(finding(it.0, it.gate_patch()?.0, "Run `webhook-gate flux --write`.")));
    rendered.chain(patched).collect()
}

fn containers_path(workload: &Object) -> Vec<crate::syntax::yaml::Step<'static>> {
    if workload.kind() == "Pod" { path!["spec", "containers"] } else { path!["spec", "template", "spec", "containers"] }
}
