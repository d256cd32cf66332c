//! Finds the place for an edit between brackets. What it adds is JSON, so a JSON file stays one.

use std::ops::Range;

use serde_json::Value;

use super::splice::{Splice, addition, child};
use crate::syntax::yaml::step::Step;

/// The change at `path` by which the collection that opens at `open` becomes `wanted`.
pub(super) fn splice(text: &str, open: usize, path: &[Step], wanted: &Value) -> Option<Splice> {
    let (&step, rest) = path.split_first()?;
    let members = members(text, open)?;

    let Some(old) = find_value(text, &members, step) else {
        return Some(insertion(open, &members, &addition(wanted, step)));
    };

    let is_collection = text[old.clone()].starts_with(['{', '[']);
    if is_collection && !rest.is_empty() {
        return splice(text, old.start, rest, child(wanted, step));
    }

    Some(Splice {
        range: old,
        text: child(wanted, step).to_string(),
    })
}

/// The text of the value that `step` leads to. Of two equal keys, the last counts.
fn find_value(text: &str, members: &[Range<usize>], step: Step) -> Option<Range<usize>> {
    match step {
        Step::Index(index) => members.get(index).cloned(),
        Step::Key(key) => members.iter().rev().find_map(|member| {
            let after_key = member.start + key_length(&text[member.clone()], key)?;
            let start = skip_trivia(text, after_key).min(member.end);
            Some(start..member.end)
        }),
    }
}

/// Adds the members of `added` after the last of `members`.
fn insertion(open: usize, members: &[Range<usize>], added: &Value) -> Splice {
    let json = added.to_string();
    let without_brackets = &json[1..json.len() - 1];

    let (at, separator) = match members.last() {
        Some(last) => (last.end, ", "),
        None => (open + 1, ""),
    };
    Splice {
        range: at..at,
        text: format!("{separator}{without_brackets}"),
    }
}

/// The members of the collection that opens at `open`, without the space and comments around them.
fn members(text: &str, open: usize) -> Option<Vec<Range<usize>>> {
    let bytes = text.as_bytes();
    let mut members = Vec::new();
    let mut current: Option<Range<usize>> = None;
    let mut at = open + 1;
    let mut depth = 0_usize;
    let mut may_quote = true;

    loop {
        let start = at;
        let byte = *bytes.get(at)?;
        at += 1;

        match byte {
            _ if byte.is_ascii_whitespace() => continue,
            b'#' if bytes[start - 1].is_ascii_whitespace() => {
                at = start + text[start..].find('\n')?;
                continue;
            }
            b',' | b']' | b'}' if depth == 0 => {
                members.extend(current.take());
                if byte != b',' {
                    return Some(members);
                }
                may_quote = true;
                continue;
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b'"' | b'\'' if may_quote => at = past_quote(bytes, start)?,
            _ => {}
        }

        // A quote opens a string only at the start of a value. Elsewhere it is a letter, as in
        // `it's`. The escape `''` is taken for the end of one string and the start of another.
        may_quote = b"[{,:".contains(&byte) || byte == b'\'' && may_quote;
        current.get_or_insert(start..at).end = at;
    }
}

/// The position after the string whose quote is at `opening`.
fn past_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let quote = bytes[opening];

    let mut at = opening + 1;
    while *bytes.get(at)? != quote {
        let is_escape = quote == b'"' && bytes[at] == b'\\';
        at += if is_escape { 2 } else { 1 };
    }
    Some(at + 1)
}

/// The length of `key:` at the start of `entry`, quoted or not.
pub(super) fn key_length(entry: &str, key: &str) -> Option<usize> {
    ["", "\"", "'"].into_iter().find_map(|quote| {
        let rest = entry
            .strip_prefix(quote)?
            .strip_prefix(key)?
            .strip_prefix(quote)?
            .trim_start_matches(' ')
            .strip_prefix(':')?;

        // After a plain key, a colon that no space follows is part of the word.
        let ends_key = !quote.is_empty() || rest.chars().next().is_none_or(char::is_whitespace);
        ends_key.then_some(entry.len() - rest.len())
    })
}

/// Moves past space, comments, anchors and tags, to where a value starts.
pub(super) fn skip_trivia(text: &str, from: usize) -> usize {
    let mut rest = &text[from..];
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\r', '\n']);
        let end = match rest.as_bytes().first() {
            Some(b'#') => rest.find('\n'),
            Some(b'&' | b'!') => rest.find([' ', '\n']),
            _ => return text.len() - rest.len(),
        };
        rest = &rest[end.unwrap_or(rest.len())..];
    }
}
