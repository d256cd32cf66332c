//! What a prober is told about each target.

use std::collections::BTreeMap;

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
    let mut configurations = dialling_configurations(target, arrival);
    configurations.extend(known_configurations(target));

    let paths = if settings.accept_404 {
        Vec::new()
    } else {
        target.paths()
    };
    let is_never_verified = target
        .dials
        .iter()
        .all(|(dial, _)| dial.skips_verification());

    spec::Target {
        namespace: target.address.namespace.clone(),
        service: target.address.service.clone(),
        port: target.address.port,
        port_name: target.port_name().map(str::to_owned),
        paths,
        workloads: workloads(target),
        configurations,
        any_certificate: !target.dials.is_empty() && is_never_verified,
        follows_paths: !settings.accept_404 && !target.has_given_paths(),
        listed: (target.origin != Origin::Declared).then_some(Arrival::Certain),
        registers: target.registers,
        is_inferred: target.is_inferred(),
        ..spec::Target::default()
    }
}

/// The configurations of the stream that dial `target`. Each gets the least certain arrival of its entries.
fn dialling_configurations(
    target: &Target,
    arrival_of: impl Fn(&Dial, CaSource) -> Arrival,
) -> Vec<Configuration> {
    let mut arrivals = BTreeMap::new();
    for (dial, source) in &target.dials {
        let arrival = arrival_of(dial, *source);
        let so_far = arrivals
            .entry((dial.kind, dial.object.name()))
            .or_insert(arrival);
        if arrival == Arrival::Later || *so_far == Arrival::Certain {
            *so_far = arrival;
        }
    }

    let configuration = |((kind, name), arrival): ((_, &str), _)| Configuration {
        kind,
        name: name.to_owned(),
        arrival,
    };
    arrivals.into_iter().map(configuration).collect()
}

/// The configurations that the workload of `target` is expected to register at run time.
fn known_configurations(target: &Target) -> impl Iterator<Item = Configuration> {
    // The rights of an inferred target may name more than it registers. What it does register is judged in full.
    let arrival = if target.is_inferred() {
        Arrival::Certain
    } else {
        Arrival::Likely
    };

    target
        .known_configurations
        .iter()
        .map(move |known| Configuration {
            kind: known.kind,
            name: known.name.clone(),
            arrival,
        })
}

/// The workloads of those kinds whose rollout a prober can follow.
fn workloads(target: &Target) -> Vec<Workload> {
    let followed = target.workloads.iter().filter_map(|workload| {
        Some(Workload {
            kind: WorkloadKind::from_kind(workload.kind())?,
            name: workload.name().to_owned(),
        })
    });
    followed.collect()
}
