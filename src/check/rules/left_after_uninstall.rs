//! An uninstall removes the Service, and leaves the configuration that dials it.

use crate::check::release::Release;
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::Object;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

const KEEP: &str = "helm.sh/resource-policy";

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let runs_on_delete = |it: &Object| {
        it.hook()
            .is_some_and(|hook| hook.runs_on("pre-delete") || hook.runs_on("post-delete"))
    };
    if release
        .manifest
        .objects()
        .any(|it| ["Job", "Pod"].contains(&it.kind()) && runs_on_delete(it))
    {
        return Vec::new();
    }
    let dials = release
        .service_dials()
        .filter(|(dial, _)| dial.kind != ConfigurationKind::CustomResourceDefinition);
    let findings = dials.filter_map(|(dial, address)| {
        let object = dial.object;
        let (annotation, why) = staying(object)?;
        let service = release.service(&address).filter(|it| is_removed(it))?;
        let has_twin = release
            .manifest
            .named(object.group(), object.kind(), object.name())
            .into_iter()
            .any(is_removed);
        let mut own = object
            .dials()
            .into_iter()
            .filter(|it| it.address().as_ref() == Some(&address));
        let (severity, effect) = match own.any(|it| it.fails_closed()) {
            true => (Severity::Warning, "It then refuses all that it matches"),
            false => (
                Severity::Note,
                "It fails open, so it only slows what it matches",
            ),
        };
        let message =
            format!("{object} {why}, so an uninstall leaves it, and removes {service}. {effect}");
        let finding = Finding::new(
            RuleId::LeftAfterUninstall,
            severity,
            object,
            path!["metadata", "annotations", annotation],
            message,
        );
        (!has_twin).then(|| finding.because(&address))
    });
    findings.collect()
}

fn is_kept(object: &Object) -> bool {
    object
        .annotation(KEEP)
        .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

fn is_removed(object: &Object) -> bool {
    object.hook().is_none() && !is_kept(object)
}

/// The annotation that keeps the object, with words for it.
fn staying(object: &Object) -> Option<(&'static str, &'static str)> {
    let Some(hook) = object.hook() else {
        return is_kept(object).then_some((KEEP, "is kept"));
    };
    let is_made = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"]
        .iter()
        .any(|event| hook.runs_on(event));
    let goes_at_once = object
        .annotation("helm.sh/hook-delete-policy")
        .is_some_and(|it| it.contains("hook-succeeded"));
    (is_made && !goes_at_once).then_some(("helm.sh/hook", "is a hook"))
}
