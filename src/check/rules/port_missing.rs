//! The Service has no such port, or its target port is on no container, or the listener has moved.

use serde_json::Value;

use crate::check::release::Release;
use crate::check::workloads::{command_line, containers_path, declares, served_port};
use crate::k8s::manifest::{Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

const RULE: RuleId = RuleId::PortMissing;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| {
        let service = target.service?;
        not_on_service(target, service)
            .or_else(|| not_on_containers(target, service))
            .or_else(|| moved_listener(target, service))
    })
}

fn at_ports<'m>(service: &'m Object<'m>, severity: Severity, message: String) -> Finding<'m> {
    Finding::new(RULE, severity, service, path!["spec", "ports"], message)
}

fn not_on_service<'m>(target: &Target<'m>, service: &'m Object<'m>) -> Option<Finding<'m>> {
    let number = target.address.port;
    if service.port(number).is_some() {
        return None;
    }

    let message = format!("{service} has no TCP port {number}, which the apiserver dials");
    let mut finding = at_ports(service, Severity::Error, message);
    if let Some((dial, _)) = target.dials.first() {
        let place = dial.path_to(&["service", "port"]);
        finding = finding.see(dial.object, place, "dialled here; the default port is 443");
    }
    Some(finding)
}

fn not_on_containers<'m>(target: &Target<'m>, service: &'m Object<'m>) -> Option<Finding<'m>> {
    let number = target.address.port;
    let name = service.port(number)?.target_name()?;
    let has_port = |workload: &&Object| workload.container_port(name).is_some();
    if target.workloads.iter().any(has_port) {
        return None;
    }

    let workload = target.workloads.first()?;
    let message = format!(
        "port {number} of {service} leads to the port named {name}, which no container of \
         {workload} has"
    );
    let finding = at_ports(service, Severity::Error, message);
    Some(finding.see(workload, containers_path(workload), "the containers"))
}

/// Finds a Service that leads to a port which nothing mentions, while the webhook is told to listen
/// on another.
fn moved_listener<'m>(target: &Target<'m>, service: &'m Object<'m>) -> Option<Finding<'m>> {
    let served = served_port(target, target.workloads.first()?)?;
    let may_listen = |workload: &&Object| declares(workload, served) || mentions(workload, served);
    if target.workloads.iter().any(may_listen) {
        return None;
    }

    target.workloads.iter().find_map(|workload| {
        let listener = unreached_webhook_port(workload, service)?;
        let message = format!(
            "port {} of {service} leads to port {served}, but {workload} is told to serve its \
             webhook on port {listener}",
            target.address.port
        );
        let finding = at_ports(service, Severity::Warning, message);
        Some(finding.see(workload, containers_path(workload), "the containers"))
    })
}

/// A port that is named like a webhook's, that the workload is told to use, and to which no port of
/// the Service leads.
fn unreached_webhook_port(workload: &Object, service: &Object) -> Option<u16> {
    let is_reached = |number| {
        let mut ports = service.ports();
        ports.any(|port| port.target_in(workload) == Some(number))
    };

    workload
        .declared_ports()
        .filter(|port| port["name"].text().contains("webhook"))
        .filter_map(|port| port["containerPort"].port())
        .find(|&number| mentions(workload, number) && !is_reached(number))
}

/// Whether the number stands in a container's command line or environment.
fn mentions(workload: &Object, port: u16) -> bool {
    let has_number = |value: &Value| {
        let text = value.scalar().unwrap_or_default();
        let mut numbers = text.split(|character: char| !character.is_ascii_digit());
        numbers.any(|digits| digits.parse() == Ok(port))
    };

    workload.containers().any(|container| {
        let variables = container["env"].items().iter();
        let values = variables.map(|variable| &variable["value"]);
        command_line(container).chain(values).any(has_number)
    })
}
