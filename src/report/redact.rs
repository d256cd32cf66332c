//! Keeps keys and certificates out of the source lines that a report shows.
//!
//! Findings point at names and ports, never into a Secret's data. But one line of flow style or JSON
//! can hold a whole Secret, and a caBundle can hold a key by mistake.

use crate::syntax::text::one_line;

/// A longer run of base64's characters is no name.
const LONGEST_WORD: usize = 64;
/// The dashes that start a PEM block, in base64.
const ENCODED_PEM: &str = "LS0t";

/// The line with each encoded value cut out, or `None` if it is not safe to show at all.
pub(super) fn without_key_material(line: &str) -> Option<String> {
    if line.contains("PRIVATE KEY") || may_hold_data(line) {
        return None;
    }

    let mut kept = String::new();
    for word in line.trim_end().split_inclusive(is_separator) {
        if word.len() > LONGEST_WORD || word.starts_with(ENCODED_PEM) {
            let encoded = word.trim_end_matches(is_separator);
            kept += "...";
            kept += &word[encoded.len()..];
        } else {
            kept += word;
        }
    }
    Some(one_line(&kept))
}

/// Whether the line is in flow style, and has a key such as `data`, `stringData` or `env`.
fn may_hold_data(line: &str) -> bool {
    if !line.contains(['{', '[']) {
        return false;
    }

    let line = line.replace("metadata", "");
    ["data", "Data", "env"].iter().any(|key| line.contains(key))
}

fn is_separator(character: char) -> bool {
    !character.is_ascii_alphanumeric() && !"+/=".contains(character)
}

#[cfg(test)]
mod tests {
    use super::without_key_material;

    #[test]
    fn an_encoded_value_is_cut_out() {
        let shown = without_key_material("  caBundle: \"LS0tLS1CRUdJTg==\" # ours");
        assert_eq!(shown.as_deref(), Some("  caBundle: \"...\" # ours"));
    }

    #[test]
    fn a_line_in_flow_style_is_shown_only_without_data() {
        let name = "metadata: {name: tls}";
        assert_eq!(without_key_material(name).as_deref(), Some(name));
        assert_eq!(without_key_material("{stringData: {key: hush}}"), None);
    }
}
