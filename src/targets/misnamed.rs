//! A configuration that dials one name, where the release serves its webhook under another.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::inferred::{may_serve, webhook_ports};
use super::{Candidate, Evidence, INJECT_FROM_CERTIFICATE, Indexed};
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

/// `release_namespace` is `None` unless the stream or the user shows it.
pub(super) fn find<'m>(
    candidates: &IndexMap<Address, Candidate<'m>>,
    Indexed {
        manifest,
        index,
        bindings,
    }: &Indexed<'m>,
    evidence: &Evidence,
    settings: &TargetSettings,
    release_namespace: Option<&str>,
) -> Vec<Misnamed<'m>> {
    let is_absent = |it: &Address| {
        manifest
            .find("", "Service", &it.namespace, &it.service)
            .is_none()
    };
    // An operator that may write CRDs points their conversion at itself.
    let is_final = |dial: &&Dial| {
        dial.kind != ConfigurationKind::CustomResourceDefinition || !evidence.may_update(dial.kind)
    };
    let lost = candidates.iter().filter(|(address, it)| {
        !it.is_demanded
            && is_absent(address)
            && !settings.skip.iter().any(|skip| skip.covers(address))
    });
    let lost: Vec<_> = lost
        .filter_map(|(address, it)| Some((address, it.dials.iter().find(is_final)?)))
        .collect();
    if lost.is_empty() {
        return Vec::new();
    }
    let dialled = candidates.iter().filter(|(_, it)| !it.dials.is_empty());
    let dialled =
        dialled.filter_map(|(it, _)| manifest.find("", "Service", &it.namespace, &it.service));
    let dialled: HashSet<_> = dialled.map(std::ptr::from_ref).collect();
    let mut idle = HashMap::new();
    for service in manifest
        .of_kind("", "Service")
        .filter(|&it| it.is_installed() && !dialled.contains(&std::ptr::from_ref(it)))
    {
        let namespace = service.namespace().or(release_namespace);
        let behind = index.matching(
            &service.spec()["selector"].labels(),
            namespace.unwrap_or_default(),
        );
        let Some(&workload) = behind.first() else {
            continue;
        };
        // An operator that registers a webhook of its own dials its Service at run time.
        let ports = if bindings.of(workload, namespace).creates {
            Vec::new()
        } else {
            webhook_ports(service, workload)
        };
        let secrets = workload
            .required_secrets()
            .filter(|_| may_serve(service, workload))
            .map(Sign::Secret);
        for sign in secrets.chain(
            ports
                .into_iter()
                .flat_map(|port| [Sign::Port(port), Sign::AnyPort]),
        ) {
            idle.entry((namespace, sign)).or_insert(service);
        }
    }
    let misnamed = |(address, dial): (&Address, &Dial<'m>)| {
        // The names of ports tell a webhook, but not an aggregated API.
        let by_port = [Sign::Port(address.port), Sign::AnyPort]
            .into_iter()
            .filter(|_| dial.kind != ConfigurationKind::APIService);
        let mut signs = ca_secret(dial, &address.namespace, manifest)
            .map(Sign::Secret)
            .into_iter()
            .chain(by_port);
        // A Service that names no namespace goes where Helm installs, which is most likely the one that is dialled.
        let service = signs.find_map(|sign| {
            [Some(&*address.namespace), None]
                .iter()
                .find_map(|&it| idle.get(&(it, sign)))
        })?;
        Some(Misnamed {
            service,
            address: address.clone(),
            dial: dial.clone(),
        })
    };
    lost.into_iter().filter_map(misnamed).collect()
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
