//! The text of the files that `--fix` generates. They hold kustomize's built-in transformers, which Flux runs.

use serde_json::{Value, json};

use crate::contract::names;
use crate::k8s::manifest::{Change, View, parse_document};
use crate::syntax::kustomize::FILE_NAMES;
use crate::syntax::stream::Source;
use crate::syntax::yaml::{self, Step, pointer};

/// A later format will change the version in this line.
pub(super) const HEADER: &str = "# webhook-gate/v1: written by `webhook-gate fleet --fix`.\n";

pub(super) const FOLDER: &str = "webhook-gate";
pub(super) const INDEX: &str = FILE_NAMES[0];

pub(super) fn is_generated(bytes: &[u8]) -> bool {
    bytes.starts_with(HEADER.trim_end().as_bytes())
}

/// Text from the repository, made fit to be a part of a file's name.
pub(super) fn file_word(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        })
        .collect()
}

/// The file that lists the others in a generated folder.
pub(super) fn index(files: &[&str], is_component: bool) -> String {
    let (version, kind, list) = if is_component {
        ("v1alpha1", "Component", "transformers")
    } else {
        ("v1beta1", "Kustomization", "resources")
    };
    let index = json!({"apiVersion": format!("kustomize.config.k8s.io/{version}"), "kind": kind, list: files});
    format!("{HEADER}{}", yaml::to_string(&index))
}

/// The text of a generated file without the transformers that add `item` to a list. It is `None` where none does.
pub(super) fn without_adding(file: &Source, item: &Value) -> Option<String> {
    let documents = file.documents();
    let parsed: Vec<_> = documents
        .iter()
        .map(|it| parse_document(it).unwrap_or_default())
        .collect();
    // The steps of one change differ only in the number that ends their names.
    let change_of = |step: &Value| {
        step["metadata"]["name"]
            .text()
            .rsplit_once('-')
            .map(|it| it.0.to_owned())
    };
    let adds = |step: &&Value| {
        yaml::parse(step["patch"].text())
            .is_ok_and(|it| it.items().iter().any(|op| op["value"] == *item))
    };
    let change = change_of(parsed.iter().find(adds)?);
    Some(
        documents
            .iter()
            .zip(&parsed)
            .filter(|(_, step)| change_of(step) != change)
            .map(|(it, _)| it.text())
            .collect(),
    )
}

/// Transformers that all have one target.
pub(super) struct Transformers {
    target: Value,
    steps: Vec<(&'static str, Value)>,
}

impl Transformers {
    pub(super) fn new(target: &Value) -> Self {
        Self {
            target: target.clone(),
            steps: Vec::new(),
        }
    }

    /// `old` is the object as it is built today.
    pub(super) fn changing(self, change: &Change, old: &Value) -> Self {
        match change {
            // A JSON patch either needs the list or replaces it, and the user may add or remove theirs at any
            // time. A placeholder item creates the list only where there is none.
            Change::Append(path, items) => {
                let list = pointer(path);
                let added = items
                    .iter()
                    .map(|item| json!({"op": "add", "path": format!("{list}/-"), "value": item}));
                let removed = json!({"op": "remove", "path": format!("{list}/-1")});
                self.listing(&list[1..], items)
                    .creating(&format!("{}/[placeholder=new]/placeholder", &list[1..]))
                    .patching(std::iter::once(removed).chain(added).collect())
            }
            // Only an earlier gate is set by its place in a list. The test keeps us from replacing anything else.
            Change::Set(path, value) if path.iter().any(|step| matches!(step, Step::Index(_))) => {
                let target = format!("{}/target", pointer(path));
                self.patching(json!([
                    {"op": "test", "path": target, "value": old.pointer(&target)},
                    {"op": "replace", "path": pointer(path), "value": value},
                ]))
            }
            Change::Set(path, value) => {
                let nested = path[2..].iter().rev().fold(
                    value.clone(),
                    |value, step| json!({step.to_string(): value}),
                );
                self.patching(json!([{"op": "add", "path": pointer(&path[..2]), "value": nested}]))
            }
        }
    }

    /// Splits these in two: one that marks the object, and the same steps for a marked object alone.
    pub(super) fn behind_mark(mut self, owner: &str) -> (Self, Self) {
        let mark = format!(
            "webhook-gate-{}",
            names::short(names::digest(&self.text(owner)))
        );
        let marking = Self::new(&self.target).creating(&format!("metadata/annotations/{mark}"));
        self.target["annotationSelector"] = mark.clone().into();
        (
            marking,
            self.patching(
                json!([{"op": "remove", "path": format!("/metadata/annotations/{mark}")}]),
            ),
        )
    }

    /// A key that is left without a value takes no item. A label that is never set turns it into an empty list.
    fn listing(mut self, path: &str, items: &[Value]) -> Self {
        // That fails on a list of strings. An empty merge drops every such key, which would change a release's values,
        // but only a Kustomization has such a list.
        if items.iter().any(Value::is_string) {
            return self.patching(json!({"kind": "Any", "metadata": {"name": "any"}, "spec": {}}));
        }
        self.steps
            .push(("LabelTransformer", format!("{path}[]/absent").into()));
        self
    }

    fn creating(mut self, path: &str) -> Self {
        self.steps.push(("ValueAddTransformer", path.into()));
        self
    }

    fn patching(mut self, operations: Value) -> Self {
        self.steps
            .push(("PatchTransformer", yaml::to_string(&operations).into()));
        self
    }

    /// kustomize wants a name of its own for each, and `owner` tells these from those of other files.
    pub(super) fn text(&self, owner: &str) -> String {
        let document = |(index, (kind, content)): (usize, &(&str, Value))| {
            let name = format!(
                "{}-{index}",
                names::short(names::digest(&json!([owner, self.steps]).to_string()))
            );
            let mut document = json!({"apiVersion": "builtin", "kind": kind, "metadata": {"name": format!("webhook-gate-{name}")}});
            if *kind == "PatchTransformer" {
                (document["target"], document["patch"]) = (self.target.clone(), content.clone());
            } else if *kind == "LabelTransformer" {
                document["labels"] = json!({"never": "set"});
                document["fieldSpecs"] = json!([{"group": self.target["group"], "kind": self.target["kind"], "path": content}]);
            } else {
                document["value"] = "new".into();
                document["targets"] = json!([{"selector": self.target, "fieldPath": content}]);
            }
            format!("---\n{}", yaml::to_string(&document))
        };
        self.steps.iter().enumerate().map(document).collect()
    }
}
