//! Tells a conversion that is dialled at the wrong place from one that another release serves.

use std::collections::HashMap;

use super::release::Release;
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Address, Dial, Object, View};

pub(super) struct Conversions<'r, 'm> {
    release: &'r Release<'m>,
    /// A workload in each namespace.
    workloads: HashMap<&'m str, &'m Object<'m>>,
    /// A Service that serves admission for each API group.
    services: HashMap<&'m str, &'m Object<'m>>,
}

/// An object which shows that the release means to serve a conversion itself.
pub(super) struct Sign<'m> {
    pub object: &'m Object<'m>,
    /// How it shows that, as the rest of a sentence that starts with the object.
    pub words: &'static str,
}

impl<'r, 'm> Conversions<'r, 'm> {
    pub(super) fn new(release: &'r Release<'m>) -> Self {
        let mut workloads = HashMap::new();
        for object in release.manifest.objects() {
            if object.is_long_running()
                && !object.is_any_hook()
                && let Some(namespace) = release.manifest.namespace_of(object)
            {
                workloads.insert(namespace, object);
            }
        }

        let mut services = HashMap::new();
        for target in release.targets() {
            let Some(service) = target.service else {
                continue;
            };
            let dials = target.dials.iter();
            let rules = dials.flat_map(|(dial, _)| dial.entry["rules"].items());
            for group in rules.flat_map(|rule| rule["apiGroups"].items()) {
                services.insert(group.text(), service);
            }
        }

        Self {
            release,
            workloads,
            services,
        }
    }

    /// If `dial` is a conversion that misses its own release's Service, returns what shows that.
    pub(super) fn misrouted(&self, dial: &Dial, address: &Address) -> Option<Sign<'m>> {
        let release = self.release;
        let converts = dial.kind == ConfigurationKind::CustomResourceDefinition && dial.is_called();
        let may_be_mended = release.detection.evidence.may_update(dial.kind);
        if !converts || may_be_mended || release.service(address).is_some() {
            return None;
        }

        let sign = |object, words| Some(Sign { object, words });
        if let Some(namesake) = release.namesake(address) {
            return sign(namesake, "is in another namespace");
        }
        let group = dial.entry["group"].text();
        if let Some(service) = self.services.get(group).or(self.services.get("*")) {
            return sign(service, "serves admission for that group");
        }
        let workload = self.workloads.get(address.namespace.as_str())?;
        sign(workload, "runs in that namespace")
    }
}
