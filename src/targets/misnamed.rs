//! A configuration that dials one name, where the release serves its webhook under another.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::candidate::{Candidate, Indexed};
use super::ports::{may_serve, webhook_ports};
use super::{Evidence, INJECT_FROM_CERTIFICATE};
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Address, Dial, Manifest, Needs, Object, View};
use crate::settings::TargetSettings;

#[derive(Clone, Debug)]
pub(crate) struct Misnamed<'m> {
    pub address: Address,
    pub dial: Dial<'m>,
    /// The Service that stands in front of the webhook's workload.
    pub service: &'m Object<'m>,
}

impl std::fmt::Display for Misnamed<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            address: Address {
                namespace, service, ..
            },
            dial,
            service: actual,
        } = self;
        write!(
            f,
            "{} dials the Service {namespace}/{service}, which is not in the stream, while the webhook runs behind \
             {actual}, which nothing dials. An open connection may hide that until the next restart",
            dial.object
        )
    }
}

/// A Certificate shows which pods serve a configuration.
pub(super) const NEEDS: Needs = Needs {
    kinds: &["Certificate"],
    ..Needs::NOTHING
};

/// What ties a dial to the Service that it was meant for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sign<'m> {
    /// The pods mount this Secret, and the configuration takes its CA from there.
    Secret(&'m str),
    /// The Service has this port, and it looks like a webhook's.
    Port(u16),
    /// The Service has some such port.
    AnyPort,
}

/// The Services that nothing dials, by their namespace and each sign that they show.
type IdleServices<'n, 'm> = HashMap<(Option<&'n str>, Sign<'m>), &'m Object<'m>>;

/// Pairs each dial of a missing Service with the Service that it was probably meant for.
///
/// `release_namespace` is `None` unless the stream or the user shows it.
pub(super) fn find<'m>(
    candidates: &IndexMap<Address, Candidate<'m>>,
    indexed: &Indexed<'m>,
    evidence: &Evidence,
    settings: &TargetSettings,
    release_namespace: Option<&str>,
) -> Vec<Misnamed<'m>> {
    let manifest = indexed.manifest;
    let service_at =
        |address: &Address| manifest.find("", "Service", &address.namespace, &address.service);
    // An operator that may write CRDs points their conversion at itself, whatever the chart says.
    let is_final = |dial: &&Dial| {
        dial.kind != ConfigurationKind::CustomResourceDefinition || !evidence.may_update(dial.kind)
    };

    let mut lost = Vec::new();
    for (address, candidate) in candidates {
        let is_lost = !candidate.is_demanded
            && service_at(address).is_none()
            && !settings.skip.iter().any(|skip| skip.covers(address));
        if is_lost && let Some(dial) = candidate.dials.iter().find(is_final) {
            lost.push((address, dial));
        }
    }
    if lost.is_empty() {
        return Vec::new();
    }

    let dialled: HashSet<_> = candidates
        .iter()
        .filter(|(_, candidate)| !candidate.dials.is_empty())
        .filter_map(|(address, _)| service_at(address))
        .map(std::ptr::from_ref)
        .collect();
    let idle = idle_services(indexed, &dialled, release_namespace);

    let misnamed = |(address, dial): (&Address, &Dial<'m>)| {
        let mut signs = Vec::new();
        if let Some(secret) = ca_secret(dial, &address.namespace, manifest) {
            signs.push(Sign::Secret(secret));
        }
        // A port's name can give a webhook away, but not an aggregated API.
        if dial.kind != ConfigurationKind::APIService {
            signs.extend([Sign::Port(address.port), Sign::AnyPort]);
        }

        // A Service that names no namespace goes where Helm installs, which is most likely the one that is dialled.
        let service = signs.into_iter().find_map(|sign| {
            let in_namespace = idle.get(&(Some(&*address.namespace), sign));
            in_namespace.or_else(|| idle.get(&(None, sign))).copied()
        })?;
        Some(Misnamed {
            service,
            address: address.clone(),
            dial: dial.clone(),
        })
    };
    lost.into_iter().filter_map(misnamed).collect()
}

/// Where two Services show the same sign, the first in the stream is kept.
fn idle_services<'n, 'm: 'n>(
    Indexed {
        manifest,
        index,
        bindings,
    }: &Indexed<'m>,
    dialled: &HashSet<*const Object<'m>>,
    release_namespace: Option<&'n str>,
) -> IdleServices<'n, 'm> {
    let mut idle = HashMap::new();
    for service in manifest.of_kind("", "Service") {
        if !service.is_installed() || dialled.contains(&std::ptr::from_ref(service)) {
            continue;
        }

        let namespace = service.namespace().or(release_namespace);
        let behind = index.matching(
            &service.spec()["selector"].labels(),
            namespace.unwrap_or_default(),
        );
        let Some(&workload) = behind.first() else {
            continue;
        };

        let mut signs = Vec::new();
        if may_serve(service, workload) {
            signs.extend(workload.required_secrets().map(Sign::Secret));
        }
        // An operator that registers a webhook of its own dials its Service at run time.
        if !bindings.of(workload, namespace).creates {
            for port in webhook_ports(service, workload) {
                signs.extend([Sign::Port(port), Sign::AnyPort]);
            }
        }

        for sign in signs {
            idle.entry((namespace, sign)).or_insert(service);
        }
    }
    idle
}

/// The Secret of the Certificate in `namespace` from which cert-manager injects this configuration's CA.
fn ca_secret<'m>(dial: &Dial, namespace: &str, manifest: &'m Manifest<'m>) -> Option<&'m str> {
    let reference = dial.object.annotation(INJECT_FROM_CERTIFICATE)?;
    let name = reference.strip_prefix(namespace)?.strip_prefix('/')?;
    manifest
        .find("cert-manager.io", "Certificate", namespace, name)?
        .spec()["secretName"]
        .nonempty()
}
