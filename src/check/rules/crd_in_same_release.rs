//! A CRD is a template of the release that also holds an object of its kind.

use std::collections::HashMap;

use crate::check::Release;
use crate::k8s::manifest::Object;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let is_template = |it: &Object| {
        let is_in_crds = it
            .document
            .place_in_chart()
            .is_some_and(|(_, file)| file.starts_with("crds/"));
        !is_in_crds
            && it
                .document
                .template()
                .is_some_and(|file| file.contains("/templates/"))
    };
    let definitions = || {
        release
            .manifest
            .objects()
            .filter_map(|it| Some((it.defined_kind()?, it)))
    };
    let mut templated: HashMap<_, _> = definitions().filter(|(_, it)| is_template(it)).collect();
    definitions()
        .filter(|(_, it)| !is_template(it))
        .for_each(|(kind, _)| _ = templated.remove(&kind));
    let findings = release.manifest.objects().filter(|_| !templated.is_empty()).filter_map(|object| {
        let definition = templated.get(&(object.group(), object.kind())).filter(|_| !object.is_any_hook())?;
        let message = format!(
            "{object} is of a kind whose CRD is a template of the same release, so Helm refuses the first install before it creates anything"
        );
        let finding = Finding::new(RuleId::CrdInSameRelease, Severity::Error, object, path!["kind"], message);
        Some(finding.see(definition, path!["metadata", "name"], "its CRD").because(definition.name()))
    });
    findings.collect()
}
