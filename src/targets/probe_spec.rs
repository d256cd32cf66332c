//! What a prober is told about each target.

use indexmap::IndexMap;

use super::{CaSource, Origin, Target};
use crate::contract::spec::{self, Arrival, Configuration, Spec, Workload, WorkloadKind};
use crate::k8s::manifest::Dial;
use crate::settings::ProbeSettings;

pub(crate) fn spec(settings: &ProbeSettings, targets: Vec<spec::Target>) -> Spec {
    Spec {
        api_version: spec::API_VERSION.to_owned(),
        timeout_seconds: settings.timeout.seconds,
        strict: settings.strict,
        warn_only: settings.warn_only,
        proxy_only: settings.proxy_only,
        targets,
        ..Spec::default()
    }
}

/// What a prober needs to know of `target`, without a canary.
pub(crate) fn probe_target(
    target: &Target,
    settings: &ProbeSettings,
    arrival: impl Fn(&Dial, CaSource) -> Arrival,
) -> spec::Target {
    let mut configurations: IndexMap<_, Configuration> = IndexMap::new();
    for (dial, source) in &target.dials {
        let name = dial.object.name();
        let arrival = arrival(dial, *source);
        let entry = configurations
            .entry((dial.kind, name))
            .or_insert(Configuration {
                kind: dial.kind,
                name: name.to_owned(),
                arrival,
            });
        if arrival == Arrival::Later || entry.arrival == Arrival::Certain {
            entry.arrival = arrival;
        }
    }
    configurations.sort_unstable_keys();
    let known = target
        .known_configurations
        .iter()
        .map(|known| Configuration {
            kind: known.kind,
            name: known.name.clone(),
            // The rights of an inferred target may name more than it registers. What it does register is judged in full.
            arrival: if target.is_inferred() {
                Arrival::Certain
            } else {
                Arrival::Likely
            },
        });
    let workloads = target.workloads.iter().filter_map(|workload| {
        Some(Workload {
            kind: WorkloadKind::from_kind(workload.kind())?,
            name: workload.name().to_owned(),
        })
    });
    spec::Target {
        namespace: target.address.namespace.clone(),
        service: target.address.service.clone(),
        port: target.address.port,
        port_name: target.port_name().map(str::to_owned),
        paths: if settings.accept_404 {
            Vec::new()
        } else {
            target.paths()
        },
        workloads: workloads.collect(),
        configurations: configurations.into_values().chain(known).collect(),
        any_certificate: !target.dials.is_empty()
            && target
                .dials
                .iter()
                .all(|(dial, _)| dial.skips_verification()),
        follows_paths: !settings.accept_404 && !target.has_given_paths(),
        listed: (target.origin != Origin::Declared).then_some(Arrival::Certain),
        registers: target.registers,
        is_inferred: target.is_inferred(),
        ..spec::Target::default()
    }
}
