//! What has to hold of the changed checkout before it is written.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::Value;

use super::attempt::{Attempt, Deed, UnitIn};
use super::nested::is_nested_patch;
use crate::contract::marks::GATE_LABEL;
use crate::contract::patch::is_gate_patch;
use crate::flux::model::key::Key;
use crate::flux::model::unit_id::UnitId;
use crate::flux::walk::{Parsed, Survey, Walk};
use crate::k8s::manifest::{View, parse_document};
use crate::settings::Settings;
use crate::syntax::stream::{Document, InputError, Source};

/// The lists that `--fix` may lengthen, and the values that it may set.
const LISTS: [&str; 4] = [
    "dependsOn",
    "healthChecks",
    "healthCheckExprs",
    "components",
];
const VALUES: [&str; 2] = ["waitStrategy", "timeout"];

#[derive(Debug, thiserror::Error)]
pub(super) enum Disproof {
    #[error("in {entry}, {} would fail: {cause}", unit.title())]
    WouldFail {
        entry: String,
        unit: UnitId,
        cause: String,
    },
    #[error("in {entry}, {} would be gone", unit.title())]
    WouldBeGone { entry: String, unit: UnitId },
    #[error("in {entry}, {} would apply other objects", unit.title())]
    OtherObjects { entry: String, unit: UnitId },
    #[error("in {entry}, {object} would change too. If clusters share it, fix them in one run")]
    SideEffect { entry: String, object: String },
    #[error(transparent)]
    Unreadable(#[from] InputError),
}

/// Every unit that worked still does, and every Kustomization builds to the same objects, but for what the attempt
/// meant to change.
pub(super) fn nothing_else_changed(
    before: &Walk,
    after: &Walk,
    attempt: &Attempt,
) -> Result<(), Disproof> {
    let working = before
        .nodes
        .iter()
        .filter_map(|(id, node)| Some((id, node.applied()?)));
    // A build that fails takes its children with it, and is the better thing to name.
    let (kept, gone): (Vec<_>, Vec<_>) = working.partition(|(id, _)| after.nodes.contains_key(*id));

    for (id, old) in kept.into_iter().chain(gone) {
        let (entry, unit) = (before.entry.clone(), id.clone());
        match after.nodes.get(id).map(|node| &node.output) {
            None => return Err(Disproof::WouldBeGone { entry, unit }),
            Some(Err(failure)) => {
                return Err(Disproof::WouldFail {
                    entry,
                    unit,
                    cause: failure.to_string(),
                });
            }
            // A chart may make a new password each time.
            Some(Ok(_)) if id.is_release() => {}
            Some(Ok(new)) => {
                same_objects(&old.source, &new.source, UnitIn { entry, unit }, attempt)?
            }
        }
    }
    Ok(())
}

fn same_objects(
    old: &Source,
    new: &Source,
    holder: UnitIn,
    attempt: &Attempt,
) -> Result<(), Disproof> {
    let (mut old, mut new) = (old.documents(), new.documents());
    if attempt.has_done(&holder, &Deed::AddedSentinel) {
        let is_of_gate = |document: &Document| {
            parse_document(document)
                .is_ok_and(|object| object["metadata"]["labels"][GATE_LABEL].is_string())
        };
        old.retain(|document| !is_of_gate(document));
        new.retain(|document| !is_of_gate(document));
    }

    let UnitIn { entry, unit } = holder;
    if old.len() != new.len() {
        return Err(Disproof::OtherObjects { entry, unit });
    }

    for (old, new) in old
        .iter()
        .zip(&new)
        .filter(|(old, new)| old.text() != new.text())
    {
        let old = without_empty_lists(parse_document(old)?);
        let new = without_empty_lists(parse_document(new)?);

        let is_meant = UnitId::of(&old).is_some_and(|unit| {
            attempt.deeds.contains_key(&UnitIn {
                entry: entry.clone(),
                unit,
            })
        });
        if old != new && !(is_meant && only_grew(&old, &new, &attempt.dropped)) {
            return Err(Disproof::SideEffect {
                entry,
                object: Key::of(&old).to_string(),
            });
        }
    }
    Ok(())
}

/// A generated file drops a key that has no value, or makes an empty list of it in every object of its kind.
fn without_empty_lists(mut object: Value) -> Value {
    if let Some(Value::Object(spec)) = object.get_mut("spec") {
        spec.retain(|key, value| {
            let is_list = LISTS.contains(&key.as_str()) || key == "postRenderers";
            if is_list {
                !value.items().is_empty()
            } else {
                !value.is_null()
            }
        });
    }
    object
}

/// Whether `new` has all that the user wrote in `old`, in the same order, and differs only in what `--fix` writes.
fn only_grew(old: &Value, new: &Value, dropped: &[Value]) -> bool {
    let keeps_entries = |list: &&str| {
        let mut later = new["spec"][list].items().iter();
        let mut kept = old["spec"][list]
            .items()
            .iter()
            .filter(|entry| !dropped.contains(entry));
        kept.all(|entry| later.any(|other| other == entry))
    };
    LISTS.iter().all(keeps_entries) && beyond_our_fields(old) == beyond_our_fields(new)
}

fn beyond_our_fields(object: &Value) -> Value {
    let renderers = object["spec"]["postRenderers"]
        .items()
        .iter()
        .map(|entry| &entry["kustomize"]);
    let steps = renderers.flat_map(|entry| {
        entry["patches"]
            .items()
            .iter()
            .chain(entry["images"].items())
    });
    let users_steps = steps.filter(|step| !is_gate_patch(step) && !is_nested_patch(step));

    let mut rest = object.clone();
    if let Some(Value::Object(spec)) = rest.get_mut("spec") {
        spec.retain(|key, _| !LISTS.contains(&key.as_str()) && !VALUES.contains(&key.as_str()));
        spec.insert("postRenderers".to_owned(), users_steps.cloned().collect());
    }
    rest
}

pub(super) fn no_new_deadlock(before: &Walk, after: &Walk, settings: &Settings) -> Result<()> {
    let deadlocked = |walk| -> Result<BTreeSet<UnitId>> {
        let parsed = Parsed::new(walk)?;
        let survey = Survey::new(&parsed, settings)?;
        Ok(survey
            .analysis
            .deadlocked()
            .map(|unit| unit.id.clone())
            .collect())
    };

    let now = deadlocked(after)?;
    if !now.is_empty()
        && let Some(unit) = now.difference(&deadlocked(before)?).next()
    {
        bail!("in {}, {} would wait for ever", after.entry, unit.title());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_unit_may_gain_waits_and_lose_nothing_of_the_users() {
        let own_renderer = json!({"kustomize": {"images": [{"name": "mine"}]}});
        let gate = json!({"kustomize": {"patches": [{"patch": "# webhook-gate/v1"}]}});
        let old =
            json!({"spec": {"dependsOn": ["a"], "postRenderers": [own_renderer], "values": 1}});
        let grew_to = |field: &str, value: Value, dropped: &[Value]| {
            let mut new = old.clone();
            new["spec"][field] = value;
            only_grew(&old, &new, dropped)
        };

        assert!(grew_to("dependsOn", json!(["a", "b"]), &[]));
        assert!(grew_to("dependsOn", json!(["b"]), &[json!("a")]));
        assert!(grew_to("postRenderers", json!([own_renderer, gate]), &[]));

        assert!(!grew_to("dependsOn", json!(["b"]), &[]));
        assert!(!grew_to("postRenderers", json!([gate]), &[]));
        assert!(!grew_to("values", json!(2), &[]));
    }
}
