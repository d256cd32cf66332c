//! Which names and label values the apiserver accepts.

/// Whether `text` can be the name of a namespace or a Service.
pub(crate) fn is_dns_label(text: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    is_label_word(text) && text.bytes().all(is_allowed)
}

/// Whether `text` can be a label's value, or its key without a prefix.
pub(super) fn is_label_word(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    let is_allowed = |character| is_alphanumeric(character) || "-_.".contains(character);

    text.len() <= 63
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(is_allowed)
}
