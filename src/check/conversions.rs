//! Tells a conversion that is dialled at the wrong place from one that another release serves.

use std::collections::HashMap;

use super::Release;
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Address, Dial, Object, View};

pub(super) struct Conversions<'r, 'm> {
    release: &'r Release<'m>,
    /// A workload in each namespace.
    workloads: HashMap<&'m str, &'m Object<'m>>,
    /// A Service that serves admission for each API group.
    services: HashMap<&'m str, &'m Object<'m>>,
}

impl<'r, 'm> Conversions<'r, 'm> {
    pub(super) fn new(release: &'r Release<'m>) -> Self {
        let manifest = release.manifest;
        let workloads = manifest
            .objects()
            .filter(|it| it.pod().is_some() && it.group() != "batch" && !it.is_any_hook());
        let mut services = HashMap::new();
        for (target, service) in release
            .targets()
            .filter_map(|target| Some((target, target.service?)))
        {
            let rules = target
                .dials
                .iter()
                .flat_map(|(dial, _)| dial.entry["rules"].items());
            services.extend(
                rules
                    .flat_map(|rule| rule["apiGroups"].items())
                    .map(|group| (group.text(), service)),
            );
        }
        Self {
            release,
            workloads: workloads
                .filter_map(|it| Some((manifest.namespace_of(it)?, it)))
                .collect(),
            services,
        }
    }

    /// The object which shows that this release means to serve the conversion itself, with words for it.
    pub(super) fn misrouted(
        &self,
        dial: &Dial,
        address: &Address,
    ) -> Option<(&'m Object<'m>, &'static str)> {
        let Release {
            manifest,
            detection,
            ..
        } = self.release;
        let is_called =
            dial.kind == ConfigurationKind::CustomResourceDefinition && !dial.is_dormant();
        if !is_called
            || detection.evidence.may_update(dial.kind)
            || self.release.service(address).is_some()
        {
            return None;
        }
        let signs = [
            (
                manifest
                    .named("", "Service", &address.service)
                    .first()
                    .copied(),
                "is in another namespace",
            ),
            (
                self.services
                    .get(dial.entry["group"].text())
                    .or(self.services.get("*"))
                    .copied(),
                "serves admission for that group",
            ),
            (
                self.workloads.get(&*address.namespace).copied(),
                "runs in that namespace",
            ),
        ];
        signs
            .into_iter()
            .find_map(|(object, words)| Some((object?, words)))
    }
}
