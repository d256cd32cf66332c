//! What a release loses in an uninstall or an upgrade, and which kinds a lost operator looks after.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::manifest::{Address, Manifest, Object, View};
use crate::relay::leftovers::ServiceName;
use crate::relay::plan::Contents;
use crate::relay::plan::order::{RESOURCE_POLICY, ranked};
use crate::relay::route::Route;
use crate::targets::Detection;

/// A custom resource that Helm is going to delete.
pub(super) struct LostResource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
    /// Lower waves go first: what an operator guards, and then what makes that operator's Secret.
    pub wave: (Reverse<usize>, bool),
    pub is_feeder: bool,
}

pub(super) struct Loss {
    contents: Contents,
    /// For each position in `contents`.
    is_lost: Vec<bool>,
    /// This is empty where no workload is lost, and so no operator.
    pub resources: Vec<LostResource>,
    /// The names of the lost CRDs.
    pub definitions: BTreeSet<String>,
    services: BTreeSet<ServiceName>,
    /// The rules of the webhooks that dial a lost Service.
    webhook_rules: Vec<Value>,
    /// The rules of lost roles that allow a change, as lifting a finalizer is one.
    role_rules: Vec<Value>,
}

impl Loss {
    /// `staying` is the revision that takes the place of `manifest`. An uninstall has none.
    pub(super) fn new<'m>(
        manifest: &'m Manifest<'m>,
        detection: &Detection<'m>,
        staying: Option<&Contents>,
    ) -> Self {
        let contents = Contents::new(manifest);
        let is_lost: Vec<_> = manifest
            .objects()
            .zip(&contents.items)
            .map(|(object, item)| {
                !item.is_hook()
                    && object.annotation(RESOURCE_POLICY).is_none()
                    && !staying.is_some_and(|staying| staying.has(item))
            })
            .collect();

        let pairs = manifest.objects().zip(&is_lost);
        let lost: Vec<_> = pairs
            .filter(|(_, is_lost)| **is_lost)
            .map(|(object, _)| object)
            .collect();

        let mut loss = Self {
            contents,
            is_lost,
            resources: Vec::new(),
            definitions: BTreeSet::new(),
            services: BTreeSet::new(),
            webhook_rules: Vec::new(),
            role_rules: Vec::new(),
        };
        for object in &lost {
            loss.note(object, manifest);
        }

        // A configuration that is a hook stays, but its Service shows whose it is.
        for dial in manifest.objects().flat_map(Object::dials) {
            if dial
                .address()
                .is_some_and(|address| loss.has_service(&address))
            {
                loss.webhook_rules
                    .extend_from_slice(dial.entry["rules"].items());
            }
        }

        if lost.iter().any(|object| object.pod().is_some()) {
            loss.resources = lost_resources(manifest, detection, &lost);
        }
        loss
    }

    fn note(&mut self, object: &Object<'_>, manifest: &Manifest<'_>) {
        let name = object.name().to_owned();

        if object.is("", "Service") {
            let namespace = manifest.namespace_of(object).unwrap_or_default();
            self.services.insert((namespace.to_owned(), name));
        } else if object.defined_kind().is_some() {
            self.definitions.insert(name);
        } else if object.group() == "rbac.authorization.k8s.io" {
            let allows_change = |rule: &&Value| {
                let mut verbs = ["update", "patch", "*"].into_iter();
                verbs.any(|verb| rule["verbs"].has_item(verb))
            };
            let rules = object.value["rules"].items().iter();
            self.role_rules.extend(rules.filter(allows_change).cloned());
        }
    }

    /// Whether a request is about an object that is lost.
    pub(super) fn includes(&self, route: &Route) -> bool {
        let position = self.contents.position(route);
        position.is_some_and(|position| self.is_lost[position])
    }

    pub(super) fn has_service(&self, address: &Address) -> bool {
        let name = (address.namespace.clone(), address.service.clone());
        self.services.contains(&name)
    }

    /// Whether the manifest shows that the operator of `resource` is lost too.
    pub(super) fn loses_operator_of(&self, resource: &LostResource, plural: &str) -> bool {
        // A rule for every group is a policy engine's or an administrator's, and shows nothing.
        let names_kind = |rule: &Value| {
            let mut resources = rule["resources"].items().iter();
            rule["apiGroups"].has_item(&resource.group)
                && resources.any(|pattern| {
                    let name = pattern.text().split('/').next();
                    name == Some(plural) || name == Some("*")
                })
        };

        // An operator may have the right to change its own Certificate, and does not finalize that.
        self.definitions
            .contains(&format!("{plural}.{}", resource.group))
            || self.webhook_rules.iter().any(names_kind)
            || !resource.is_feeder && self.role_rules.iter().any(names_kind)
    }
}

fn lost_resources<'m>(
    manifest: &'m Manifest<'m>,
    detection: &Detection<'m>,
    lost: &[&Object<'m>],
) -> Vec<LostResource> {
    let is_lost = |object: &Object<'_>| lost.iter().any(|own| std::ptr::addr_eq(*own, object));

    ranked(manifest, detection)
        .into_iter()
        .filter(|ranked| is_lost(ranked.object))
        .map(|ranked| LostResource {
            group: ranked.object.group().to_owned(),
            version: ranked.object.version().to_owned(),
            kind: ranked.object.kind().to_owned(),
            namespace: manifest.namespace_of(ranked.object).map(str::to_owned),
            name: ranked.object.name().to_owned(),
            wave: (Reverse(ranked.level), ranked.is_feeder),
            is_feeder: ranked.is_feeder,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::manifest::Reading;
    use crate::settings::Settings;
    use crate::syntax::stream::Source;

    const OPERATOR: &str = include_str!("../../../fixtures/operator.yaml");
    const WIDGET: &str =
        "---\n{apiVersion: widgets.example/v1, kind: Widget, metadata: {name: w}}\n";

    /// The kinds that go before their operator when `old` gives way to `new`.
    fn going_first(old: &str, new: &str) -> Vec<String> {
        let sources = [old, new].map(|text| Source::new("test", text.into()).unwrap());
        let load = |source| Manifest::load([source], Reading::Objects, Some("widgets")).unwrap();
        let (old, new) = (load(&sources[0]), load(&sources[1]));

        let detection = crate::targets::detect(&old, &Settings::default().targets).unwrap();
        let loss = Loss::new(&old, &detection, Some(&Contents::new(&new)));
        loss.resources
            .iter()
            .filter(|resource| {
                loss.loses_operator_of(resource, &(resource.kind.to_lowercase() + "s"))
            })
            .map(|resource| resource.kind.clone())
            .collect()
    }

    #[test]
    fn only_a_lost_resource_of_a_lost_operator_goes_first() {
        let both = format!("{OPERATOR}{WIDGET}");
        let kept = both.replace(
            "{name: w}",
            "{name: w, annotations: {helm.sh/resource-policy: keep}}",
        );

        assert_eq!(going_first(&both, ""), ["Widget"]);
        assert!(going_first(&both, OPERATOR).is_empty());
        assert!(going_first(&both, WIDGET).is_empty());
        assert!(going_first(&kept, "").is_empty());
    }

    #[test]
    fn a_role_shows_an_operator_only_if_it_may_change_the_kind() {
        let with_verb = |verb: &str| {
            format!(
                "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: a}}}}\n---\n\
                 {{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{name: a}}, \
                 rules: [{{apiGroups: [widgets.example], resources: [widgets/finalizers], verbs: [{verb}]}}]}}\n\
                 {WIDGET}"
            )
        };

        assert_eq!(going_first(&with_verb("update"), ""), ["Widget"]);
        assert!(going_first(&with_verb("get"), "").is_empty());
    }
}
