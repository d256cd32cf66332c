//! Changes a unit that a chart renders, through a patch in the `postRenderers` of that chart's release.

use serde_json::{Value, json};

use super::generated::operations_to_set;
use crate::flux::patch::literal_pattern;
use crate::k8s::manifest::{Change, Object, View};
use crate::syntax::yaml::{self, path, pointer};

/// Starts such a patch. It differs from the mark of a gate, which is the parent's own.
const MARK: &str = "# webhook-gate nested/";

pub(super) fn is_nested_patch(patch: &Value) -> bool {
    patch["patch"].text().starts_with(MARK)
}

/// The change to the parent that makes `change` to `child`. `has_list` says whether the list to add to exists.
pub(super) fn through_parent(child: &Object, change: &Change, has_list: bool) -> Change {
    let operations = match change {
        Change::Set(place, value) => operations_to_set(place, value, &child.value),
        Change::Append(list, items) if has_list => {
            let end = format!("{}/-", pointer(list));
            items
                .iter()
                .map(|item| json!({"op": "add", "path": end, "value": item}))
                .collect()
        }
        // A later chart may bring a list of its own. The test keeps us from replacing that in silence.
        Change::Append(list, items) => json!([
            {"op": "test", "path": pointer(list), "value": null},
            {"op": "add", "path": pointer(list), "value": items},
        ]),
    };

    let mut target = json!({"group": child.group(), "kind": child.kind(), "name": literal_pattern(child.name())});
    if let Some(namespace) = child.namespace() {
        target["namespace"] = literal_pattern(namespace).into();
    }

    let text = format!(
        "{MARK}v1: written by `webhook-gate fleet --fix`.\n{}",
        yaml::to_string(&operations)
    );
    let renderer = json!({"kustomize": {"patches": [{"target": target, "patch": text}]}});
    Change::Append(path!["spec", "postRenderers"], vec![renderer])
}
