//! A CRD is a template of the release that also holds an object of its kind.

use std::collections::HashMap;

use crate::check::release::Release;
use crate::k8s::manifest::{Manifest, Object};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

const RULE: RuleId = RuleId::CrdInSameRelease;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let templated = templated_definitions(release.manifest);

    let mut findings = Vec::new();
    for object in release.manifest.objects() {
        let Some(definition) = templated.get(&(object.group(), object.kind())) else {
            continue;
        };
        // Helm looks up the kind of a hook only when it runs that hook.
        if object.is_any_hook() {
            continue;
        }

        let message = format!(
            "{object} is of a kind whose CRD is a template of the same release, so Helm refuses \
             the first install before it creates anything"
        );
        let finding = Finding::new(RULE, Severity::Error, object, path!["kind"], message)
            .see(definition, path!["metadata", "name"], "its CRD")
            .because(definition.name());
        findings.push(finding);
    }
    findings
}

/// The CRDs that the stream has only as templates, by the group and kind that they define.
fn templated_definitions<'m>(
    manifest: &'m Manifest<'m>,
) -> HashMap<(&'m str, &'m str), &'m Object<'m>> {
    let mut templated = HashMap::new();
    let mut installed_earlier = Vec::new();

    for object in manifest.objects() {
        let Some(kind) = object.defined_kind() else {
            continue;
        };
        if is_template(object) {
            templated.insert(kind, object);
        } else {
            installed_earlier.push(kind);
        }
    }

    for kind in installed_earlier {
        templated.remove(&kind);
    }
    templated
}

fn is_template(definition: &Object) -> bool {
    let document = &definition.document;
    let is_in_crds =
        matches!(document.place_in_chart(), Some((_, file)) if file.starts_with("crds/"));
    let file = document.template().unwrap_or_default();

    !is_in_crds && file.contains("/templates/")
}
