//! Writes YAML whose strings stay strings under YAML 1.1, which Helm and kubectl read.

use serde_json::Value;

pub fn to_string(value: &Value) -> String {
    // Folding is off so that a script or a patch reads in the output as it does in its source.
    let options =
        serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, min_fold_chars: 0, compact_list_indent: true };
    match serde_saphyr::to_string_with_options(value, options) {
        Ok(yaml) => yaml,
        // JSON is YAML too.
        Err(_) => format!("{value}\n"),
    }
}
