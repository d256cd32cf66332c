//! What has to hold of the changed checkout before it is written.

use std::collections::HashSet;

use anyhow::{Result, bail};
use serde_json::Value;

use super::UnitIn;
use crate::contract::patch::is_gate_patch;
use crate::flux::model::fleet::UnitId;
use crate::flux::model::key::Key;
use crate::flux::walk::survey::{Parsed, Survey};
use crate::flux::walk::walker::Walk;
use crate::k8s::manifest::{View, parse_document};
use crate::settings::Settings;

/// The lists that `--fix` may lengthen, and the values that it may set.
const LISTS: [&str; 4] = [
    "dependsOn",
    "healthChecks",
    "healthCheckExprs",
    "components",
];
const VALUES: [&str; 2] = ["waitStrategy", "timeout"];

/// Every Kustomization builds to the same objects, but for what was meant to be added to the `changed` units,
/// and the `dropped` entries of their lists.
pub(super) fn nothing_else_changed(
    before: &Walk,
    after: &Walk,
    changed: &HashSet<&UnitIn>,
    dropped: &[Value],
) -> Result<()> {
    let entry = &before.entry;
    let built = before
        .nodes
        .iter()
        .filter_map(|(id, node)| Some((id, node.output.as_ref().ok()?)));
    // A build that fails takes its children with it, and is the better thing to name.
    let (kept, gone): (Vec<_>, Vec<_>) = built.partition(|(id, _)| after.nodes.contains_key(*id));
    for (id, old) in kept.into_iter().chain(gone) {
        let new = match after.nodes.get(id).map(|node| &node.output) {
            Some(Ok(new)) => new,
            Some(Err(cause)) => bail!("in {entry}, {} would fail: {cause}", id.title()),
            None => bail!("in {entry}, {} would be gone", id.title()),
        };
        // A chart may make a new password each time.
        let [old, new] = [old, new].map(|it| {
            if id.is_release() {
                Vec::new()
            } else {
                it.source.documents()
            }
        });
        if old.len() != new.len() {
            bail!("in {entry}, {} would apply other objects", id.title());
        }
        for (old, new) in old
            .iter()
            .zip(&new)
            .filter(|(old, new)| old.text() != new.text())
        {
            let (old, new) = (
                without_empty_lists(parse_document(old)?),
                without_empty_lists(parse_document(new)?),
            );
            let is_meant =
                UnitId::of(&old).is_some_and(|id| changed.contains(&(entry.clone(), id)));
            if old != new && !(is_meant && only_grew(old.clone(), new, dropped)) {
                bail!(
                    "in {entry}, {} would change too. If clusters share it, fix them in one run",
                    Key::of(&old)
                );
            }
        }
    }
    Ok(())
}

/// A generated file drops a key that has no value, or makes an empty list of it in every object of its kind.
fn without_empty_lists(mut object: Value) -> Value {
    if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
        let is_list = |key: &str| LISTS.contains(&key) || key == "postRenderers";
        spec.retain(|key, value| {
            if is_list(key) {
                !value.items().is_empty()
            } else {
                !value.is_null()
            }
        });
    }
    object
}

fn only_grew(mut old: Value, mut new: Value, dropped: &[Value]) -> bool {
    let has_grown = LISTS.iter().all(|list| {
        let mut later = new["spec"][list].items().iter();
        old["spec"][list]
            .items()
            .iter()
            .filter(|it| !dropped.contains(it))
            .all(|kept| later.any(|it| it == kept))
    });
    for spec in [&mut old["spec"], &mut new["spec"]]
        .into_iter()
        .filter_map(Value::as_object_mut)
    {
        spec.retain(|key, _| !LISTS.contains(&key.as_str()) && !VALUES.contains(&key.as_str()));
        let entries = spec
            .get("postRenderers")
            .unwrap_or_default()
            .items()
            .iter()
            .map(|entry| &entry["kustomize"]);
        let steps = entries.flat_map(|entry| {
            entry["patches"]
                .items()
                .iter()
                .chain(entry["images"].items())
        });
        let own: Value = steps.filter(|step| !is_gate_patch(step)).cloned().collect();
        spec.insert("postRenderers".to_owned(), own);
    }
    has_grown && old == new
}

pub(super) fn no_new_deadlock(before: &Walk, after: &Walk, settings: &Settings) -> Result<()> {
    let deadlocked = |walk| -> Result<HashSet<UnitId>> {
        let parsed = Parsed::new(walk)?;
        Ok(Survey::new(&parsed, settings)?
            .analysis
            .deadlocked()
            .map(|unit| unit.id.clone())
            .collect())
    };
    match deadlocked(after)?.difference(&deadlocked(before)?).min() {
        Some(unit) => bail!("in {}, {} would wait for ever", after.entry, unit.title()),
        None => Ok(()),
    }
}
