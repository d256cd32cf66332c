//! Puts guarded custom resources after all that their webhooks need, so that holding one starves nothing.

use std::collections::{HashMap, HashSet};

use regex::Regex;
use serde_json::json;

use super::guards::{feeds, guards, missing_secrets};
use crate::k8s::manifest::{Manifest, Object, View};
use crate::syntax::stream::{Document, HELM4_FILENAME, Source};
use crate::syntax::yaml;
use crate::targets::{Detection, Target};

pub(in crate::relay) const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

/// The longest chain of operators that is put in order.
const MAX_LEVEL: usize = 8;

/// An ordinary custom resource.
pub(in crate::relay) struct Ranked<'m> {
    pub object: &'m Object<'m>,
    /// This is 0 where nothing guards it, and higher the later its webhook can work.
    pub level: usize,
    /// It may be what makes the Secret of an operator.
    pub is_feeder: bool,
}

impl Ranked<'_> {
    /// Objects of one List share this.
    fn document(&self) -> usize {
        self.object.document.span.start
    }
}

pub(in crate::relay) fn ranked<'m>(
    manifest: &'m Manifest<'m>,
    detection: &Detection<'m>,
) -> Vec<Ranked<'m>> {
    let mut resources: Vec<_> = manifest
        .objects()
        .filter(|object| !object.is_built_in() && !object.is_any_hook())
        .map(|object| Ranked {
            object,
            level: 0,
            is_feeder: false,
        })
        .collect();

    // Each round carries the levels one operator further along a chain.
    for _ in 0..MAX_LEVEL.min(detection.targets.len()) {
        for target in &detection.targets {
            raise_guarded(&mut resources, target, manifest);
        }
    }
    resources
}

/// Lifts what `target` guards above what makes its Secret.
fn raise_guarded(resources: &mut [Ranked<'_>], target: &Target<'_>, manifest: &Manifest<'_>) {
    let secrets = missing_secrets(target, manifest);
    let (feeders, others): (Vec<_>, Vec<_>) = resources
        .iter_mut()
        .partition(|resource| feeds(resource.object, &secrets));

    // What makes the Secret may need an issuer, which only the first level can be counted on to hold.
    let mut needed_level = usize::from(!secrets.is_empty());
    for feeder in feeders {
        feeder.is_feeder = true;
        needed_level = needed_level.max(feeder.level);
    }

    // A plural in `crds/` cannot be seen from here, so the group alone decides. Coming late does no harm.
    let guards = guards(target, manifest);
    let groups: HashSet<_> = guards
        .iter()
        .flat_map(|entry| entry["rules"].items())
        .flat_map(|rule| rule["apiGroups"].items())
        .map(View::text)
        .collect();

    for resource in others {
        if groups.contains("*") || groups.contains(resource.object.group()) {
            resource.level = resource.level.max(needed_level + 1).min(MAX_LEVEL);
        }
    }
}

/// Whether a Helm that applies the objects as they stand writes each guarded one late enough.
pub(in crate::relay) fn is_in_order(manifest: &Manifest<'_>, detection: &Detection<'_>) -> bool {
    let levels: HashMap<_, _> = ranked(manifest, detection)
        .into_iter()
        .map(|resource| (std::ptr::from_ref(resource.object).addr(), resource.level))
        .collect();

    manifest
        .objects()
        .filter(|object| !object.is_any_hook())
        .map(|object| levels.get(&std::ptr::from_ref(object).addr()))
        .is_sorted_by_key(|level| level.copied().unwrap_or(0))
}

/// What a Helm does with the order of its post-renderer's output.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::relay) enum Sorting {
    KeepsOrder,
    ByKind,
}

/// Returns `None` where the stream can stay as it is.
pub(in crate::relay) fn reordered(
    source: &Source,
    manifest: &Manifest<'_>,
    detection: &Detection<'_>,
    sorting: Sorting,
) -> Option<String> {
    let mut resources = movable(manifest, detection);
    let is_fine = match sorting {
        _ if resources.iter().all(|resource| resource.level == 0) => true,
        Sorting::KeepsOrder => is_in_order(manifest, detection),
        Sorting::ByKind => is_in_order_by_kind(&mut resources),
    };
    if is_fine {
        return None;
    }

    // A List moves as a whole, to the place of its latest object.
    resources.sort_by_key(|resource| (resource.level, resource.document()));
    let mut moved = HashSet::new();
    resources.reverse();
    resources.retain(|resource| moved.insert(resource.document()));
    resources.reverse();

    let documents = source.documents();
    let staying = documents
        .iter()
        .filter(|document| !moved.contains(&document.span.start));
    let mut text: String = staying.map(Document::text).collect();

    for Ranked { object, .. } in resources {
        text += "\n---\n";
        match sorting {
            Sorting::KeepsOrder => text += object.document.body(),
            Sorting::ByKind => text += &in_own_list(object),
        }
    }
    Some(text)
}

/// A List that also holds other objects stays where it is.
fn movable<'m>(manifest: &'m Manifest<'m>, detection: &Detection<'m>) -> Vec<Ranked<'m>> {
    let fixed: HashSet<_> = manifest
        .objects()
        .filter(|object| object.is_built_in() || object.is_any_hook())
        .map(|object| object.document.span.start)
        .collect();

    let mut resources = ranked(manifest, detection);
    resources.retain(|resource| !fixed.contains(&resource.document()));
    resources
}

/// Helm 4 puts the kinds that it does not know last, in the order of the alphabet.
fn is_in_order_by_kind(resources: &mut [Ranked<'_>]) -> bool {
    resources.sort_by(|one, other| one.object.kind().cmp(other.object.kind()));

    let has_list = resources
        .iter()
        .any(|resource| !resource.object.path.is_empty());
    !has_list && resources.is_sorted_by_key(|resource| resource.level)
}

/// Helm sorts by kind and keeps the order within one file, so Lists under one file's name stay in our order.
fn in_own_list(object: &Object<'_>) -> String {
    let template = object.document.template();
    let chart = template.and_then(|file| file.split('/').next());
    let file = format!(
        "{}/templates/webhook-gate-order.yaml",
        chart.unwrap_or("chart")
    );

    // An uninstall reads the policy only on the document itself.
    let mut annotations = json!({HELM4_FILENAME: file});
    if let Some(policy) = object.annotation(RESOURCE_POLICY) {
        annotations[RESOURCE_POLICY] = policy.into();
    }

    let head =
        json!({"apiVersion": "v1", "kind": "List", "metadata": {"annotations": annotations}});
    let mut text = yaml::to_string(&head) + "items:\n-\n";
    for line in without_file_name(&object.document).lines() {
        text += &format!("  {line}\n");
    }
    text
}

/// The text is edited, and not written anew, so that each scalar keeps the meaning that Helm gives it.
fn without_file_name(document: &Document<'_>) -> String {
    let key = regex::escape(HELM4_FILENAME);
    let entry = format!(r#"['"]?{key}['"]?: *('[^'\n]*'|"[^"\n]*"|[^\s,}}]+)"#);

    // The entry is a line of its own, or a later or the first item of a flow mapping.
    match Regex::new(&format!(r"(?m)^ *{entry} *\n|, *{entry}|{entry}(, *)?")) {
        Ok(pattern) => pattern.replace(document.body(), "").into_owned(),
        Err(_) => document.body().to_owned(),
    }
}
