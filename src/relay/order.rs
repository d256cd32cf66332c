//! Puts guarded custom resources after all that their webhooks need, so that holding one starves nothing.

use std::collections::HashMap;

use regex_lite::Regex;
use serde_json::json;

use super::holds::{feeds, guards, missing_secrets};
use crate::k8s::manifest::{Manifest, Object, View};
use crate::syntax::stream::{Document, HELM4_FILENAME, Source};
use crate::syntax::yaml;
use crate::targets::Detection;

/// The longest chain of operators that is put in order.
const MAX_LEVEL: usize = 8;
const KEEP: &str = "helm.sh/resource-policy";

/// Each ordinary custom resource with its level: 0 where nothing guards it, and higher the later its webhook can work.
fn levels<'m>(
    manifest: &'m Manifest<'m>,
    detection: &Detection<'m>,
) -> Vec<(&'m Object<'m>, usize)> {
    let custom = manifest
        .objects()
        .filter(|it| !it.is_built_in() && !it.is_any_hook() && !it.group().is_empty());
    let mut levels: Vec<_> = custom.map(|object| (object, 0)).collect();
    let targets: Vec<_> = detection
        .targets
        .iter()
        .map(|it| (guards(it, manifest), missing_secrets(it, manifest)))
        .collect();
    for _ in 0..MAX_LEVEL {
        for (guards, secrets) in &targets {
            // What makes the Secret may need an issuer, which only the first level can be counted on to hold.
            let feeders = levels
                .iter()
                .filter(|(object, _)| feeds(object, secrets))
                .map(|(_, level)| *level);
            let level = 1 + feeders
                .chain((!secrets.is_empty()).then_some(1))
                .max()
                .unwrap_or(0);
            // A plural in `crds/` cannot be seen from here, so the group alone decides. Coming late does no harm.
            let groups: Vec<_> = guards
                .iter()
                .flat_map(|it| it["rules"].items())
                .flat_map(|it| it["apiGroups"].items())
                .collect();
            let is_guarded = |it: &Object| {
                groups
                    .iter()
                    .any(|group| *group == "*" || *group == it.group())
                    && !feeds(it, secrets)
            };
            levels
                .iter_mut()
                .filter(|(it, _)| is_guarded(it))
                .for_each(|(_, own)| *own = level.max(*own).min(MAX_LEVEL));
        }
    }
    levels
}

/// Returns `None` where the stream can stay as it is. `keeps_order` is false for a Helm that sorts by kind again.
pub(super) fn reordered(
    source: &Source,
    manifest: &Manifest,
    detection: &Detection,
    keeps_order: bool,
) -> Option<String> {
    let mut levels = levels(manifest, detection);
    // A List that also holds other objects stays where it is.
    let mut sizes: HashMap<usize, usize> = HashMap::new();
    manifest
        .objects()
        .for_each(|it| *sizes.entry(it.document.span.start).or_default() += 1);
    levels
        .iter()
        .for_each(|(it, _)| *sizes.entry(it.document.span.start).or_default() -= 1);
    levels.retain(|(it, _)| sizes[&it.document.span.start] == 0);
    levels.sort_by(|(a, _), (b, _)| a.kind().cmp(b.kind()));
    let is_sorted_well = levels.is_sorted_by_key(|(_, level)| *level)
        && levels.iter().all(|(it, _)| it.path.is_empty());
    if levels.iter().all(|(_, level)| *level == 0) || !keeps_order && is_sorted_well {
        return None;
    }
    levels.sort_by_key(|(it, level)| (*level, it.document.span.start));
    // Of a List's objects, the latest decides.
    let last: HashMap<_, _> = levels
        .iter()
        .enumerate()
        .map(|(place, (it, _))| (it.document.span.start, place))
        .collect();
    let moved = levels
        .iter()
        .enumerate()
        .filter(|(place, (it, _))| last[&it.document.span.start] == *place);
    let staying = source
        .documents()
        .into_iter()
        .filter(|it| !last.contains_key(&it.span.start));
    let mut text: String = staying.map(|it| it.text()).collect();
    for (_, (object, _)) in moved {
        text += "\n---\n";
        text += &if keeps_order {
            object.document.body().to_owned()
        } else {
            in_own_list(object)
        };
    }
    Some(text)
}

/// Helm sorts by kind and keeps the order within one file, so Lists under one file's name stay in our order.
fn in_own_list(object: &Object) -> String {
    let file = object
        .document
        .template()
        .and_then(|it| it.split('/').next())
        .unwrap_or("chart");
    let mut annotations =
        json!({HELM4_FILENAME: format!("{file}/templates/webhook-gate-order.yaml")});
    // An uninstall reads this only on the document itself.
    if let Some(policy) = object.annotation(KEEP) {
        annotations[KEEP] = policy.into();
    }
    let head = yaml::to_string(
        &json!({"apiVersion": "v1", "kind": "List", "metadata": {"annotations": annotations}}),
    );
    let body = without_file_name(&object.document);
    format!(
        "{head}items:\n-\n{}",
        body.lines()
            .map(|line| format!("  {line}\n"))
            .collect::<String>()
    )
}

/// The text is edited, and not written anew, so that each scalar keeps the meaning that Helm gives it.
fn without_file_name(document: &Document) -> String {
    let entry = format!(
        r#"['"]?{}['"]?: *('[^'\n]*'|"[^"\n]*"|[^\s,}}]+)"#,
        regex_lite::escape(HELM4_FILENAME)
    );
    let pattern = Regex::new(&format!(r"(?m)^ *{entry} *\n|, *{entry}|{entry}(, *)?"));
    pattern.map_or(document.body().to_owned(), |it| {
        it.replace(document.body(), "").into_owned()
    })
}
