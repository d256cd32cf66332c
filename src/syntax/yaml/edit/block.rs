//! Finds the place for an edit in block-style text.

use std::ops::Range;

use serde_json::{Value, json};

use super::flow;
use super::splice::{Splice, addition, child};
use crate::syntax::yaml::step::Step;
use crate::syntax::yaml::write::to_string;

/// The ways to write a value that has nothing in it.
const EMPTY_VALUES: [&str; 5] = ["", "null", "~", "[]", "{}"];

/// A key with its value, or a list item.
struct Entry {
    /// It runs from the key or dash to the end of its last line.
    span: Range<usize>,
    column: usize,
    /// This is past any blank lines that follow, which a block scalar may own.
    padded_end: usize,
}

impl Entry {
    /// The two places where the entry may end. Only a parse can tell which is right.
    fn ends(&self) -> [usize; 2] {
        [self.span.end, self.padded_end]
    }
}

/// Changes at `path` that may make the text mean `wanted`, the neatest first.
pub(super) fn splices(text: &str, path: &[Step], wanted: &Value) -> Vec<Splice> {
    descend(text, 0..text.len(), path, wanted).unwrap_or_default()
}

/// Follows `path` into the collection that `region` holds, and that should become `wanted`.
fn descend(text: &str, region: Range<usize>, path: &[Step], wanted: &Value) -> Option<Vec<Splice>> {
    let (&step, rest) = path.split_first()?;
    let start = flow::skip_trivia(text, region.start);
    if text[start..].starts_with(['{', '[']) {
        return Some(vec![flow::splice(text, start, path, wanted)?]);
    }

    let entries = entries(text, start..region.end)?;
    let Some((entry, value_start)) = find_entry(text, &entries, step) else {
        return Some(insertions(text, entries.last()?, step, wanted));
    };

    let content_start = flow::skip_trivia(text, value_start).min(entry.span.end);
    let old = text.get(content_start..entry.span.end)?;
    let old = old.split(" #").next().unwrap_or_default().trim();

    // An alias is written out only where it is the list that gets a new item. A mapping may hold
    // the user's `on` or `0755`, whose meaning would change.
    let is_aliased_list = old.starts_with('*') && matches!(rest, [Step::Index(_)]);
    let is_replaced_whole = rest.is_empty() || EMPTY_VALUES.contains(&old) || is_aliased_list;
    if is_replaced_whole {
        return Some(replacements(text, entry, old, step, wanted));
    }

    let value_region = value_start..entry.padded_end;
    descend(text, value_region, rest, child(wanted, step))
}

/// The entry that `step` leads to, and the position after its key or dash. Of two equal keys, the
/// last counts.
fn find_entry<'e>(text: &str, entries: &'e [Entry], step: Step) -> Option<(&'e Entry, usize)> {
    match step {
        Step::Key(key) => entries.iter().rev().find_map(|entry| {
            let key_length = flow::key_length(&text[entry.span.clone()], key)?;
            Some((entry, entry.span.start + key_length))
        }),
        Step::Index(index) => {
            let entry = entries.get(index)?;
            Some((entry, entry.span.start + 1))
        }
    }
}

/// The ways to add what `wanted` has at `step`, after the entry `last`.
fn insertions(text: &str, last: &Entry, step: Step, wanted: &Value) -> Vec<Splice> {
    let mut inner_column = last.column;
    if matches!(step, Step::Key(_)) && is_flat_list(child(wanted, step)) {
        inner_column += list_indent(text);
    }
    let lines = " ".repeat(last.column) + &indented(&addition(wanted, step), inner_column);

    let insert_at = |at: usize| {
        let line_break = if text[..at].ends_with('\n') { "" } else { "\n" };
        Splice {
            range: at..at,
            text: format!("{line_break}{lines}"),
        }
    };
    last.ends().map(insert_at).into()
}

/// The ways to put what `wanted` has at `step` in place of `entry`, whose value is written as `old`.
fn replacements(text: &str, entry: &Entry, old: &str, step: Step, wanted: &Value) -> Vec<Splice> {
    let replacement = match step {
        Step::Key(_) => addition(wanted, step),
        Step::Index(index) => json!([wanted[index]]),
    };

    let old_lines = &text[entry.span.clone()];
    let (first_line, later_lines) = old_lines.split_once('\n').unwrap_or((old_lines, ""));
    let mut comments = format!("{}\n", trailing_comment(first_line));
    // Inside a value of several words, a `#` on a later line may be text.
    if !old.contains(char::is_whitespace) {
        comments += &comment_lines(later_lines);
    }

    let lines = indented(&replacement, entry.column).replacen('\n', &comments, 1);
    let replace_up_to = |end| Splice {
        range: entry.span.start..end,
        text: lines.clone(),
    };
    entry.ends().map(replace_up_to).into()
}

/// Splits the collection in `region`, which starts at its first key or dash.
fn entries(text: &str, region: Range<usize>) -> Option<Vec<Entry>> {
    let line_start = text[..region.start].rfind('\n').map_or(0, |at| at + 1);
    let column = region.start - line_start;
    let is_list = is_item(text.get(region.clone())?);

    let mut entries: Vec<Entry> = Vec::new();
    let mut end = line_start;
    for line in text[line_start..region.end].split_inclusive('\n') {
        if line.trim_end() == "..." {
            break;
        }

        let start = end;
        end += line.len();
        let new_entry = Entry {
            span: start + column..end,
            column,
            padded_end: end,
        };
        let Some(last) = entries.last_mut() else {
            entries.push(new_entry);
            continue;
        };

        let content = line.trim_start_matches(' ');
        let indent = line.len() - content.len();
        if content.trim().is_empty() {
            if last.padded_end == start {
                last.padded_end = end;
            }
        } else if content.starts_with('#') && indent <= column {
            // This comment belongs to no entry, so it stays where it is.
        } else if indent != column || is_item(content) != is_list {
            // The line continues the entry. A list may stand in the same column as its key.
            last.span.end = end;
            last.padded_end = end;
        } else {
            entries.push(new_entry);
        }
    }
    Some(entries)
}

fn is_item(content: &str) -> bool {
    content.starts_with('-') && content[1..].chars().next().is_none_or(char::is_whitespace)
}

/// Whether `value` is a list in whose mappings no further collection is nested.
fn is_flat_list(value: &Value) -> bool {
    let Value::Array(items) = value else {
        return false;
    };

    let mappings = items.iter().filter_map(Value::as_object);
    let mut fields = mappings.flat_map(|mapping| mapping.values());
    fields.all(|field| !field.is_array() && !field.is_object())
}

/// How far the text indents its first list below the key. A linter wants one style in a file.
fn list_indent(text: &str) -> usize {
    let indent = |line: &str| line.len() - line.trim_start().len();

    for (line, next) in text.lines().zip(text.lines().skip(1)) {
        let is_bare_key = line.trim_end().ends_with(':') && !is_item(line.trim_start());
        if is_bare_key && is_item(next.trim_start()) {
            return indent(next).saturating_sub(indent(line));
        }
    }
    0
}

/// Writes `value` with every line but the first indented to `column`.
fn indented(value: &Value, column: usize) -> String {
    let mut lines = String::new();
    for line in to_string(value).split_inclusive('\n') {
        if !lines.is_empty() && line != "\n" {
            lines += &" ".repeat(column);
        }
        lines += line;
    }
    lines
}

/// The comment at the end of `line`, with the spaces before it.
fn trailing_comment(line: &str) -> &str {
    let Some(comment_start) = line.find(" #") else {
        return "";
    };

    let content_end = line[..comment_start].trim_end().len();
    line[content_end..].trim_end()
}

/// The comments in `lines`, each on a line of its own with the indentation that its line had.
fn comment_lines(lines: &str) -> String {
    let mut comments = String::new();
    for line in lines.lines() {
        let content = line.trim_start_matches(' ');
        let indentation = &line[..line.len() - content.len()];

        let comment = match content.find(" #") {
            _ if content.starts_with('#') => content,
            Some(space) => &content[space + 1..],
            None => continue,
        };
        comments += &format!("{indentation}{comment}\n");
    }
    comments
}
