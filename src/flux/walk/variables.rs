//! The variables of a Kustomization, as far as Git holds them, and their substitution in its build.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;

use super::known::{Known, Reading};
use super::output::Applied;
use crate::flux::model::key::Key;
use crate::flux::model::substitute::{Defaults, Expansion, UNKNOWN};
use crate::k8s::manifest::parse_document;
use crate::syntax::json::{Labels, View};
use crate::syntax::stream::{Document, Source};
use crate::syntax::yaml;

pub(super) const SUBSTITUTION_SWITCH: &str = "kustomize.toolkit.fluxcd.io/substitute";

/// The fields from which `--fix` takes names. A guess must not reach them.
const NAMING_FIELDS: [&str; 6] = [
    "/metadata/name",
    "/metadata/namespace",
    "/spec/releaseName",
    "/spec/targetNamespace",
    "/spec/dependsOn",
    "/spec/healthChecks",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Variables {
    likely: Labels,
    /// The same, with [`UNKNOWN`] for each value that rests on a default further up.
    marked: Labels,
    /// The first source of variables that Git does not hold.
    unseen_source: Option<String>,
}

impl Variables {
    /// Returns `None` where Flux expands nothing.
    pub(super) fn of(kustomization: &Value, known: &Known) -> Option<Self> {
        let post_build = &kustomization["spec"]["postBuild"];
        let is_unseen =
            |reference: &&Value| known.get(Key::named_by(reference, kustomization)).is_none();
        let unseen: Vec<_> = post_build["substituteFrom"]
            .items()
            .iter()
            .filter(is_unseen)
            .collect();

        let given = &known.settings.variables;
        let likely = in_git(kustomization, known, Reading::Likely);
        let is_active = post_build["substituteStrategy"] == "Always"
            || !likely.is_empty()
            || unseen
                .iter()
                .any(|reference| !reference["optional"].is_true() || !given.is_empty());

        is_active.then(|| Self {
            likely: completed(likely, given),
            marked: completed(in_git(kustomization, known, Reading::Marked), given),
            unseen_source: unseen
                .first()
                .map(|reference| Key::named_by(reference, kustomization).to_string()),
        })
    }

    pub(super) fn substitute(&self, built: &Source) -> Result<Applied> {
        let doubted = if self.unseen_source.is_some() {
            Defaults::Doubted
        } else {
            Defaults::Taken
        };
        let has_guesses = doubted == Defaults::Doubted || self.likely != self.marked;
        let mut likely = Expansion::new(&self.likely, Defaults::Taken);
        let mut marking = Expansion::new(&self.marked, doubted);

        let mut text = String::new();
        let mut marked_objects = Vec::new();
        for document in built.documents() {
            let Some(original) = with_variables(&document)? else {
                text += document.text();
                continue;
            };

            let mut chosen = expand(&mut likely, &document, &original)?;
            if has_guesses && let Ok(marked) = expand(&mut marking, &document, &original) {
                let differs =
                    |field: &&str| chosen.object.pointer(field) != marked.object.pointer(field);
                if NAMING_FIELDS.iter().any(differs) {
                    chosen = marked;
                } else if chosen.object != marked.object {
                    marked_objects.push(marked.object);
                }
            }
            text += &chosen.text;
        }

        let mut applied = Applied::read(
            Source {
                name: built.name.clone(),
                text,
            },
            "default",
        )?;
        applied.notes = self.notes(&likely);
        applied.marked_facts = marked_objects;
        Ok(applied)
    }

    fn notes(&self, expansion: &Expansion) -> Vec<String> {
        let listed = |names: &BTreeSet<String>| Vec::from_iter(names.iter().cloned()).join(", ");

        let mut notes = Vec::new();
        if !expansion.unknown.is_empty() {
            notes.push(format!(
                "Git holds no readable value for {}: pass it with --var",
                listed(&expansion.unknown)
            ));
        }
        if let Some(source) = &self.unseen_source
            && !expansion.defaulted.is_empty()
        {
            let names = listed(&expansion.defaulted);
            notes.push(format!(
                "the default is taken for {names}, though {source} is not in Git. If that sets it, pass it with --var"
            ));
        }
        notes
    }
}

/// `substitute` beats `substituteFrom`, in which a later source beats an earlier one.
fn in_git(kustomization: &Value, known: &Known, reading: Reading) -> Labels {
    let post_build = &known.read(kustomization, reading)["spec"]["postBuild"];

    let mut variables = Labels::new();
    for reference in post_build["substituteFrom"].items() {
        variables.extend(
            known
                .data(Key::named_by(reference, kustomization), reading)
                .unwrap_or_default(),
        );
    }
    variables.extend(post_build["substitute"].labels());
    variables
}

/// The user's variables fill in for those that Git lacks or has encrypted. Flux drops line breaks from a value.
fn completed(mut variables: Labels, given: &Labels) -> Labels {
    for (name, value) in given {
        if variables.get(name).is_none_or(|own| own == UNKNOWN) {
            variables.insert(name.clone(), value.clone());
        }
    }
    for value in variables.values_mut() {
        value.retain(|character| character != '\n');
    }
    variables
}

/// The document's object, if Flux would expand anything in it.
fn with_variables(document: &Document) -> Result<Option<Value>> {
    if !document.text().contains('$') {
        return Ok(None);
    }

    let object = parse_document(document)?;
    let opts_out = |place: &&str| object["metadata"][place][SUBSTITUTION_SWITCH] == "disabled";
    let is_exempt = object.is_null() || ["labels", "annotations"].iter().any(opts_out);
    Ok((!is_exempt).then_some(object))
}

struct Expanded {
    text: String,
    /// This is null where the text does not parse, which reading the whole build then reports.
    object: Value,
}

fn expand(expansion: &mut Expansion, document: &Document, original: &Value) -> Result<Expanded> {
    let key = Key::of(original);
    let mut text = expansion
        .expand(document.text())
        .with_context(|| format!("in {}/{}", key.kind, key.name))?;

    let mut object = yaml::parse(&text).unwrap_or_default();
    if expansion.read_booleans(original, &mut object) {
        text = format!("---\n{}", yaml::to_string(&object));
    }
    Ok(Expanded { text, object })
}
