//! Writes YAML whose strings stay strings under YAML 1.1, which Helm and kubectl read.

use serde_json::Value;

use crate::syntax::json::View;

pub(crate) fn to_string(value: &Value) -> String {
    // Folding is off so that a script or a patch reads in the output as it does in its source.
    let options = serde_saphyr::ser_options! {
        folded_wrap_chars: usize::MAX,
        min_fold_chars: 0,
        compact_list_indent: true,
        prefer_block_scalars: !value.any_text(&is_unfit_for_a_block),
    };
    serde_saphyr::to_string_with_options(value, options).expect("every JSON value has a YAML form")
}

/// The writer would put these in a block scalar that Go's parser refuses or reads otherwise.
fn is_unfit_for_a_block(text: &str) -> bool {
    text.contains('\n')
        && (text.starts_with(char::is_whitespace)
            || text.ends_with("\n\n")
            || !text.is_ascii()
            || text.contains(['\t', '\r']))
}
