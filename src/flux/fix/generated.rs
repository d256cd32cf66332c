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
pub(super) const ATTRIBUTES: &str = ".gitattributes";

pub(super) const SENTINEL_FILE: &str = "sentinel.gate.yaml";

pub(super) fn is_generated(bytes: &[u8]) -> bool {
    bytes.starts_with(HEADER.trim_end().as_bytes())
}

/// Whether a path from a generated folder names one of its transformers' files.
pub(super) fn is_listed(name: &str) -> bool {
    !name.contains('/') && name != INDEX && name != ATTRIBUTES
}

/// Text from the repository, made fit to be a part of a file's name.
pub(super) fn file_word(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// The file that lists the others in a folder that `spec.components` names.
pub(super) fn component_index(files: &[&str]) -> String {
    let index = json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "transformers": files});
    format!("{HEADER}{}", yaml::to_string(&index))
}

/// The same for a folder that `transformers` names.
pub(super) fn transformers_index(files: &[&str]) -> String {
    let index = json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": files});
    format!("{HEADER}{}", yaml::to_string(&index))
}

/// The same for a sentinel's component, which adds objects.
pub(super) fn sentinel_index(replacements: &[Value]) -> String {
    let mut index = json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "resources": [SENTINEL_FILE]});
    if !replacements.is_empty() {
        index["replacements"] = replacements.into();
    }
    format!("{HEADER}{}", yaml::to_string(&index))
}

/// A review folds the files of a generated folder away, but for the edges, which a person should read.
pub(super) fn attributes() -> String {
    format!("{HEADER}* linguist-generated\n*.order.yaml !linguist-generated\n")
}

/// The text of a generated file without the transformers that add `item` to a list. It is `None` where none does.
pub(super) fn without_adding(file: &Source, item: &Value) -> Option<String> {
    let documents = file.documents();
    let steps: Vec<_> = documents
        .iter()
        .map(|document| parse_document(document).unwrap_or_default())
        .collect();

    // The steps of one change differ only in the number that ends their names.
    let change_of = |step: &Value| {
        step["metadata"]["name"]
            .text()
            .rsplit_once('-')
            .map(|(change, _)| change.to_owned())
    };
    let adds_item = |step: &&Value| {
        let operations = yaml::parse(step["patch"].text()).unwrap_or_default();
        operations
            .items()
            .iter()
            .any(|operation| operation["value"] == *item)
    };
    let unwanted = change_of(steps.iter().find(adds_item)?);

    let kept = documents
        .iter()
        .zip(&steps)
        .filter(|(_, step)| change_of(step) != unwanted);
    Some(kept.map(|(document, _)| document.text()).collect())
}

/// The JSON patch that sets a value in the `spec` of `old`, which is the object as it is built today.
pub(super) fn operations_to_set(place: &[Step], value: &Value, old: &Value) -> Value {
    // Only an earlier gate is set by its place in a list. The test keeps us from replacing anything else.
    if place.iter().any(|step| matches!(step, Step::Index(_))) {
        let target = format!("{}/target", pointer(place));
        return json!([
            {"op": "test", "path": target, "value": old.pointer(&target)},
            {"op": "replace", "path": pointer(place), "value": value},
        ]);
    }

    let (field, below) = place.split_at(2);
    let nested = below.iter().rev().fold(
        value.clone(),
        |inner, step| json!({step.to_string(): inner}),
    );
    json!([{"op": "add", "path": pointer(field), "value": nested}])
}

#[derive(Clone)]
enum Transformer {
    Patch(Value),
    /// Creates the field at this path, and all above it.
    ValueAdd(String),
    /// Would set a label at this path, which never exists.
    Label(String),
}

impl Transformer {
    fn kind_and_content(&self) -> (&'static str, String) {
        match self {
            Self::Patch(patch) => ("PatchTransformer", yaml::to_string(patch)),
            Self::ValueAdd(path) => ("ValueAddTransformer", path.clone()),
            Self::Label(path) => ("LabelTransformer", path.clone()),
        }
    }
}

/// Transformers that all have one target.
pub(super) struct Transformers {
    target: Value,
    steps: Vec<Transformer>,
}

impl Transformers {
    /// `old` is the object as it is built today.
    pub(super) fn making(change: &Change, target: Value, old: &Value) -> Self {
        let steps = match change {
            Change::Set(place, value) => {
                vec![Transformer::Patch(operations_to_set(place, value, old))]
            }
            Change::Append(list, items) => appending(&pointer(list), items),
        };
        Self { target, steps }
    }

    /// Limits these steps to an object with a mark, and returns the transformer that sets it.
    pub(super) fn put_behind_mark(&mut self, owner: &str) -> Self {
        let mark = format!(
            "webhook-gate-{}",
            names::short(names::digest(&self.text(owner)))
        );
        let annotation = format!("metadata/annotations/{mark}");
        let marking = Self {
            target: self.target.clone(),
            steps: vec![Transformer::ValueAdd(annotation.clone())],
        };

        self.target["annotationSelector"] = mark.into();
        self.steps.push(Transformer::Patch(
            json!([{"op": "remove", "path": format!("/{annotation}")}]),
        ));
        marking
    }

    /// kustomize wants a name of its own for each, and `owner` tells these from those of other files.
    pub(super) fn text(&self, owner: &str) -> String {
        let contents: Vec<_> = self
            .steps
            .iter()
            .map(Transformer::kind_and_content)
            .collect();
        let change = names::short(names::digest(&json!([owner, contents]).to_string()));

        let mut text = String::new();
        for (number, (step, (kind, content))) in self.steps.iter().zip(contents).enumerate() {
            let name = format!("webhook-gate-{change}-{number}");
            let mut document =
                json!({"apiVersion": "builtin", "kind": kind, "metadata": {"name": name}});
            match step {
                Transformer::Patch(_) => {
                    document["target"] = self.target.clone();
                    document["patch"] = content.into();
                }
                Transformer::ValueAdd(_) => {
                    document["value"] = "new".into();
                    document["targets"] = json!([{"selector": self.target, "fieldPath": content}]);
                }
                Transformer::Label(_) => {
                    document["labels"] = json!({"never": "set"});
                    document["fieldSpecs"] = json!([{"group": self.target["group"], "kind": self.target["kind"], "path": content}]);
                }
            }
            text += &format!("---\n{}", yaml::to_string(&document));
        }
        text
    }
}

/// A JSON patch either needs a list or replaces it, and the user may add or remove theirs at any time. So a placeholder
/// item creates the list where there is none, and then makes way for `items`.
fn appending(list: &str, items: &[Value]) -> Vec<Transformer> {
    let field = list.trim_start_matches('/');

    // A key that is left without a value takes no item. The label transformer turns it into an empty list, but fails on
    // a list of strings. An empty merge drops every such key instead. That would change a release's values, but only a
    // Kustomization has a list of strings.
    let without_null = if items.iter().any(Value::is_string) {
        Transformer::Patch(json!({"kind": "Any", "metadata": {"name": "any"}, "spec": {}}))
    } else {
        Transformer::Label(format!("{field}[]/absent"))
    };

    let mut operations = vec![json!({"op": "remove", "path": format!("{list}/-1")})];
    operations.extend(
        items
            .iter()
            .map(|item| json!({"op": "add", "path": format!("{list}/-"), "value": item})),
    );
    vec![
        without_null,
        Transformer::ValueAdd(format!("{field}/[placeholder=new]/placeholder")),
        Transformer::Patch(operations.into()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::yaml::path;

    #[test]
    fn one_edge_can_be_taken_out_of_a_file_again() {
        let edge = |name: &str| {
            let change = Change::Append(path!["spec", "dependsOn"], vec![json!({"name": name})]);
            Transformers::making(&change, json!({"kind": "HelmRelease"}), &Value::Null).text("file")
        };
        let file = Source {
            name: String::new(),
            text: [HEADER, &edge("gone"), &edge("kept")].concat(),
        };

        assert_eq!(
            without_adding(&file, &json!({"name": "gone"})),
            Some([HEADER, &edge("kept")].concat())
        );
        assert_eq!(without_adding(&file, &json!({"name": "other"})), None);
    }
}
