//! Finds the place for an edit between brackets. What it adds is JSON, so a JSON file stays one.

use std::ops::Range;

use serde_json::Value;

use super::{Splice, addition, child};
use crate::syntax::yaml::Step;

/// The collection that opens at `open` should become `wanted`.
pub(super) fn splice(text: &str, open: usize, path: &[Step], wanted: &Value) -> Option<Splice> {
    let (&step, rest) = path.split_first()?;
    let members = members(text, open)?;
    let found = match step {
        Step::Key(key) => members.iter().rev().find_map(|member| {
            let value_start =
                skip_trivia(text, member.start + key_length(&text[member.clone()], key)?);
            Some(value_start.min(member.end)..member.end)
        }),
        Step::Index(index) => members.get(index).cloned(),
    };
    match found {
        Some(old) if !rest.is_empty() && text[old.clone()].starts_with(['{', '[']) => {
            splice(text, old.start, rest, child(wanted, step))
        }
        Some(old) => Some(Splice {
            range: old,
            text: child(wanted, step).to_string(),
        }),
        None => {
            let json = addition(wanted, step).to_string();
            let (at, comma) = members
                .last()
                .map_or((open + 1, ""), |last| (last.end, ", "));
            Some(Splice {
                range: at..at,
                text: format!("{comma}{}", &json[1..json.len() - 1]),
            })
        }
    }
}

/// The members of the collection that opens at `open`, without the space and comments around them.
fn members(text: &str, open: usize) -> Option<Vec<Range<usize>>> {
    let bytes = text.as_bytes();
    let mut members = Vec::new();
    let mut current: Option<Range<usize>> = None;
    let (mut at, mut depth, mut may_quote) = (open + 1, 0_usize, true);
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
                may_quote = true;
                if byte == b',' {
                    continue;
                } else {
                    return Some(members);
                }
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b'"' | b'\'' if may_quote => at = past_quote(bytes, start)?,
            _ => {}
        }
        // Anywhere else a quote is a letter, as in `it's`. Two single quotes read as two strings.
        may_quote = b"[{,:".contains(&byte) || byte == b'\'' && may_quote;
        current.get_or_insert(start..at).end = at;
    }
}

fn past_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    while *bytes.get(at)? != bytes[opening] {
        at += if bytes[at] == b'\\' && bytes[opening] == b'"' {
            2
        } else {
            1
        };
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
        (!quote.is_empty() || rest.chars().next().is_none_or(char::is_whitespace))
            .then(|| entry.len() - rest.len())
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
