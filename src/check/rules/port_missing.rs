//! The Service has no such port, or its named target port is on no container, or the listener has moved.

use crate::check::Release;
use crate::check::workloads::{containers_path, declarations, served_port};
use crate::k8s::manifest::{Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| in_target(target).or_else(|| in_pods(target)))
}

fn in_target<'m>(target: &Target<'m>) -> Option<Finding<'m>> {
    let (service, number) = (target.service?, target.address.port);
    let finding = |message| {
        Finding::new(
            RuleId::PortMissing,
            Severity::Error,
            service,
            path!["spec", "ports"],
            message,
        )
    };
    let Some(port) = service.port(number) else {
        let finding = finding(format!(
            "{service} has no TCP port {number}, which the apiserver dials"
        ));
        return Some(match target.dials.first() {
            Some((dial, _)) => finding.see(
                dial.object,
                dial.path_to(&["service", "port"]),
                "dialled here; the default port is 443",
            ),
            None => finding,
        });
    };
    let workload = target.workloads.first().filter(|_| {
        target
            .workloads
            .iter()
            .all(|workload| port.target_in(workload).is_none())
    })?;
    let message = format!(
        "port {number} of {service} leads to the port named {}, which no container of {workload} has",
        port.target_name()?
    );
    Some(finding(message).see(workload, containers_path(workload), "the containers"))
}

/// Finds a Service that leads to a port which nothing mentions, while the webhook is told to listen on another.
fn in_pods<'m>(target: &Target<'m>) -> Option<Finding<'m>> {
    let served = served_port(target, target.workloads.first()?)?;
    if target
        .workloads
        .iter()
        .any(|it| declarations(it, served).next().is_some() || mentions(it, served))
    {
        return None;
    }
    target
        .workloads
        .iter()
        .find_map(|workload| moved_listener(target, workload, served))
}

fn moved_listener<'m>(
    target: &Target<'m>,
    workload: &'m Object<'m>,
    served: u16,
) -> Option<Finding<'m>> {
    let service = target.service?;
    let named = workload
        .containers()
        .flat_map(|it| it["ports"].items())
        .filter(|it| it["name"].text().contains("webhook"));
    let is_led_to = |number| {
        service
            .ports()
            .any(|port| port.target_in(workload) == Some(number))
    };
    let listener = named
        .filter_map(|it| it["containerPort"].port())
        .find(|&it| mentions(workload, it) && !is_led_to(it))?;
    let message = format!(
        "port {} of {service} leads to port {served}, but {workload} is told to serve its webhook on port {listener}",
        target.address.port
    );
    let finding = Finding::new(
        RuleId::PortMissing,
        Severity::Warning,
        service,
        path!["spec", "ports"],
        message,
    );
    Some(finding.see(workload, containers_path(workload), "the containers"))
}

fn mentions(workload: &Object, port: u16) -> bool {
    let has_number = |text: &str| {
        text.split(|c: char| !c.is_ascii_digit())
            .any(|digits| digits.parse() == Ok(port))
    };
    workload.containers().any(|it| {
        let variables = it["env"].items().iter().map(|variable| &variable["value"]);
        it["command"]
            .items()
            .iter()
            .chain(it["args"].items())
            .chain(variables)
            .filter_map(View::scalar)
            .any(|text| has_number(&text))
    })
}
