//! Judges how much a Service's port looks like a webhook's, by its names and its number.

use super::rights::Rights;
use crate::k8s::manifest::{Object, ServicePort, View};

const WEBHOOK_WORDS: [&str; 2] = ["webhook", "admission"];
const OTHER_WORDS: [&str; 6] = ["metric", "prom", "health", "probe", "profil", "debug"];
const TLS_PORTS: [u16; 3] = [443, 8443, 9443];
const CONTROLLER_RUNTIME_PORT: u16 = 9443;

/// One port of a Service in front of a workload.
pub(super) struct Port<'m> {
    pub service: &'m Object<'m>,
    pub number: u16,
    /// The port or its Service has one of [`WEBHOOK_WORDS`] in its name.
    pub is_worded: bool,
    /// The port or its target is one of [`TLS_PORTS`].
    pub is_tls: bool,
    /// The workload's variables or arguments hold the Service's name.
    is_named: bool,
}

impl Port<'_> {
    /// Whether this is surely a webhook. The weaker the workload's rights, the more the port has to show.
    pub(super) fn is_sure(&self, rights: &Rights) -> bool {
        let has_weak_right = rights.could_create || rights.writes_definitions;
        let has_some_sign = self.is_worded || (self.is_named && self.is_tls);
        let has_strong_sign = self.is_worded && self.is_tls;

        (rights.creates && has_some_sign) || (has_weak_right && has_strong_sign)
    }

    /// Tells the user why the port was taken for a webhook's.
    pub(super) fn evidence(&self, workload: &Object, rights: &Rights) -> String {
        let right = if rights.creates {
            "may create webhook configurations"
        } else if rights.could_create {
            "has a wildcard right to create webhook configurations"
        } else if rights.writes_definitions {
            "may write CRDs"
        } else {
            "shows no right to register a webhook"
        };

        let mut signs = Vec::new();
        if self.is_worded {
            signs.push("is named like a webhook's");
        }
        if self.is_tls {
            signs.push("is a usual one for TLS");
        }
        if self.is_named {
            signs.push("belongs to a Service that it is told of");
        }

        format!("{workload} {right}, and the port {}", signs.join(" and "))
    }
}

/// The ports of `service` that are named like a webhook's, or lead to the one that controller-runtime serves on.
pub(super) fn webhook_ports(service: &Object, workload: &Object) -> Vec<u16> {
    let target_of = |number| service.port(number)?.target_in(workload);
    ports(service, workload, true)
        .into_iter()
        .filter(|port| port.is_worded || target_of(port.number) == Some(CONTROLLER_RUNTIME_PORT))
        .map(|port| port.number)
        .collect()
}

/// Whether `service` has a port that is not plainly for another use, such as metrics.
pub(super) fn may_serve(service: &Object, workload: &Object) -> bool {
    !ports(service, workload, true).is_empty()
}

/// The ports of `service` that lead to `workload` and could serve a webhook.
///
/// Where the Service does not select the workload, only a port with a named target counts.
pub(super) fn ports<'m>(
    service: &'m Object<'m>,
    workload: &Object,
    is_selected: bool,
) -> Vec<Port<'m>> {
    let is_headless = service.spec()["clusterIP"] == "None";
    let last_word = service.name().rsplit('-').next().unwrap_or_default();
    if is_headless || has_any(last_word, &OTHER_WORDS) {
        return Vec::new();
    }

    let leads_here = |port: &ServicePort| {
        port.target_in(workload).is_some() && (is_selected || port.target_name().is_some())
    };
    let possible: Vec<_> = service
        .ports()
        .filter(|port| leads_here(port) && !has_any(&names_of(*port, workload), &OTHER_WORDS))
        .collect();

    let describe = |&port: &ServicePort| {
        let number = port.number()?;
        let is_main_port = number == 443 || possible.len() == 1;
        let is_worded_by_service = is_main_port && has_any(service.name(), &WEBHOOK_WORDS);
        let target = port.target_in(workload);

        Some(Port {
            service,
            number,
            is_worded: is_worded_by_service || has_any(&names_of(port, workload), &WEBHOOK_WORDS),
            is_tls: TLS_PORTS
                .iter()
                .any(|&usual| number == usual || target == Some(usual)),
            is_named: workload
                .containers()
                .any(|container| mentions(container, service.name())),
        })
    };
    possible.iter().filter_map(describe).collect()
}

fn has_any(text: &str, words: &[&str]) -> bool {
    let text = text.to_lowercase();
    words.iter().any(|word| text.contains(word))
}

/// The name of a Service's port, followed by that of the container's port behind it.
fn names_of(port: ServicePort, workload: &Object) -> String {
    let behind = workload
        .containers()
        .flat_map(|container| container["ports"].items())
        .find(|exposed| exposed["containerPort"].port() == port.target_in(workload));
    let name_behind = behind.map_or("", |exposed| exposed["name"].text());

    format!("{} {name_behind}", port.name().unwrap_or_default())
}

/// Whether `name` stands as a whole word in the container's variables, arguments or command.
fn mentions(container: &serde_json::Value, name: &str) -> bool {
    let values = container["env"]
        .items()
        .iter()
        .map(|variable| &variable["value"]);
    let texts = values
        .chain(container["args"].items())
        .chain(container["command"].items())
        .map(View::text);

    texts
        .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-'))
        .any(|word| word == name)
}
