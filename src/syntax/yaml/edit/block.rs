//! Finds the place for an edit in block-style text.

use std::ops::Range;

use serde_json::{Value, json};

use super::{Splice, addition, child, flow};
use crate::syntax::yaml::{Step, to_string};

/// A key with its value, or a list item.
struct Entry {
    /// It runs from the key or dash to the end of its last line.
    span: Range<usize>,
    column: usize,
    /// This is past any blank lines that follow, which a block scalar may own.
    padded_end: usize,
}

/// Ways to make the text mean `wanted`, the neatest first.
pub(super) fn splices(text: &str, path: &[Step], wanted: &Value) -> Vec<Splice> {
    descend(text, 0..text.len(), path, wanted).unwrap_or_default()
}

fn is_item(content: &str) -> bool {
    content.starts_with('-') && content[1..].chars().next().is_none_or(char::is_whitespace)
}

fn is_flat_list(value: &Value) -> bool {
    let is_flat = |item: &Value| {
        item.as_object()
            .into_iter()
            .flatten()
            .all(|(_, it)| !it.is_array() && !it.is_object())
    };
    value
        .as_array()
        .is_some_and(|items| items.iter().all(is_flat))
}

/// How far the text indents a list below its key. A linter wants one style in a file.
fn list_indent(text: &str) -> usize {
    let depth = |line: &str| line.len() - line.trim_start().len();
    let mut pairs = text.lines().zip(text.lines().skip(1));
    let first = pairs.find(|(key, item)| {
        key.trim_end().ends_with(':') && !is_item(key.trim_start()) && is_item(item.trim_start())
    });
    first.map_or(0, |(key, item)| depth(item).saturating_sub(depth(key)))
}

/// `region` holds the collection that should become `wanted`.
fn descend(text: &str, region: Range<usize>, path: &[Step], wanted: &Value) -> Option<Vec<Splice>> {
    let (&step, rest) = path.split_first()?;
    let start = flow::skip_trivia(text, region.start);
    if text[start..].starts_with(['{', '[']) {
        return Some(vec![flow::splice(text, start, path, wanted)?]);
    }
    let entries = entries(text, start..region.end)?;
    let found = match step {
        Step::Key(key) => entries.iter().rev().find_map(|entry| {
            Some((
                entry,
                entry.span.start + flow::key_length(&text[entry.span.clone()], key)?,
            ))
        }),
        Step::Index(index) => entries
            .get(index)
            .map(|entry| (entry, entry.span.start + 1)),
    };
    let Some((entry, value_start)) = found else {
        let last = entries.last()?;
        let added = addition(wanted, step);
        let shift = if matches!(step, Step::Key(_)) && is_flat_list(child(wanted, step)) {
            list_indent(text)
        } else {
            0
        };
        let new = format!(
            "{}{}",
            " ".repeat(last.column),
            indented(&added, last.column + shift)
        );
        let insert = |at: usize| Splice {
            range: at..at,
            text: if text[..at].ends_with('\n') {
                new.clone()
            } else {
                format!("\n{new}")
            },
        };
        return Some(vec![insert(last.span.end), insert(last.padded_end)]);
    };
    let old = text.get(flow::skip_trivia(text, value_start).min(entry.span.end)..entry.span.end)?;
    let word = old.split(" #").next().unwrap_or_default().trim();
    // An alias is written out only for a list that we extend: a mapping may hold the user's `on` or `0755`.
    let is_aliased_list = word.starts_with('*') && matches!(rest, [Step::Index(_)]);
    if !rest.is_empty() && !["", "null", "~", "[]", "{}"].contains(&word) && !is_aliased_list {
        return descend(
            text,
            value_start..entry.padded_end,
            rest,
            child(wanted, step),
        );
    }
    let replacement = match step {
        Step::Key(_) => addition(wanted, step),
        Step::Index(index) => json!([wanted[index]]),
    };
    let new = keeping_comments(
        &text[entry.span.clone()],
        !word.contains(char::is_whitespace),
        indented(&replacement, entry.column),
    );
    Some(
        [entry.span.end, entry.padded_end]
            .map(|end| Splice {
                range: entry.span.start..end,
                text: new.clone(),
            })
            .into(),
    )
}

fn entries(text: &str, region: Range<usize>) -> Option<Vec<Entry>> {
    let line_start = text[..region.start].rfind('\n').map_or(0, |at| at + 1);
    let column = region.start - line_start;
    let is_list = is_item(text.get(region.clone())?);
    let mut entries: Vec<Entry> = Vec::new();
    let mut at = line_start;
    for line in text[line_start..region.end].split_inclusive('\n') {
        let content = if entries.is_empty() {
            &line[column..]
        } else {
            line.trim_start_matches(' ')
        };
        let (indent, end) = (line.len() - content.len(), at + line.len());
        match entries.last_mut() {
            _ if line.trim_end() == "..." => break,
            Some(last) if content.trim().is_empty() => {
                last.padded_end = if last.padded_end == at {
                    end
                } else {
                    last.padded_end
                }
            }
            Some(_) if content.starts_with('#') && indent <= column => {}
            // A list may stand in the same column as its key.
            Some(last) if indent != column || is_item(content) != is_list => {
                (last.span.end, last.padded_end) = (end, end)
            }
            _ => entries.push(Entry {
                span: at + column..end,
                column,
                padded_end: end,
            }),
        }
        at = end;
    }
    Some(entries)
}

/// Writes YAML whose first line starts at `column` already.
fn indented(value: &Value, column: usize) -> String {
    let indent = " ".repeat(column);
    let yaml = to_string(value);
    let lines = yaml.split_inclusive('\n').enumerate();
    lines
        .flat_map(|(index, line)| {
            [
                if index == 0 || line == "\n" {
                    ""
                } else {
                    &indent
                },
                line,
            ]
        })
        .collect()
}

/// Carries over the old entry's comments. Below its first line a `#` may be text, unless the value
/// `is_one_word`.
fn keeping_comments(old: &str, is_one_word: bool, new: String) -> String {
    let (first, below) = old.split_once('\n').unwrap_or((old, ""));
    let mut kept = first
        .find(" #")
        .map_or("", |at| first[first[..at].trim_end().len()..].trim_end())
        .to_owned()
        + "\n";
    for line in below.lines().filter(|_| is_one_word) {
        let content = line.trim_start_matches(' ');
        let comment = if content.starts_with('#') {
            Some(0)
        } else {
            content.find(" #").map(|at| at + 1)
        };
        kept.extend(comment.map(|at| {
            format!(
                "{}{}\n",
                &line[..line.len() - content.len()],
                &content[at..]
            )
        }));
    }
    new.replacen('\n', &kept, 1)
}
