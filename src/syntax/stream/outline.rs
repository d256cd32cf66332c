//! Finds a document's `kind`, and the parts of it that need not be read.

use std::ops::Range;

use super::scanner::{Scanner, is_text};

#[derive(Debug, PartialEq)]
pub(crate) struct Outline<'a> {
    pub kind: &'a str,
    /// The whole lines below each `openAPIV3Schema:`.
    schemas: Vec<Range<usize>>,
    /// The whole lines of each top-level entry but `apiVersion`, `kind` and `metadata`.
    bodies: Vec<Range<usize>>,
}

impl Outline<'_> {
    /// The scanned `text` with each CRD schema left empty.
    pub(crate) fn without_schemas(&self, text: &str) -> String {
        without(text, &self.schemas)
    }

    /// The scanned `text` with only `apiVersion`, `kind` and `metadata`.
    pub(crate) fn header(&self, text: &str) -> String {
        without(text, &self.bodies)
    }
}

fn without(text: &str, cuts: &[Range<usize>]) -> String {
    let mut kept = String::new();
    let mut from = 0;
    for cut in cuts {
        kept.push_str(&text[from..cut.start]);
        from = cut.end;
    }
    kept + &text[from..]
}

/// A schema whose end has not been reached yet.
struct OpenSchema {
    /// The column of its `openAPIV3Schema` key. A line that is indented no further ends it.
    key_column: usize,
    start: usize,
}

/// Returns `None` where the document has no plain `kind`, or is not in the scanner's style.
pub(crate) fn scan(text: &str) -> Option<Outline<'_>> {
    let mut scanner = Scanner::new(text)?;
    let mut kind = None;
    let (mut schemas, mut open_schema) = (Vec::new(), None::<OpenSchema>);
    let (mut bodies, mut open_body) = (Vec::new(), None);

    while let Some(line) = scanner.next_line() {
        if let Some(schema) = open_schema.take_if(|schema| line.indent <= schema.key_column) {
            // A list in its key's column would still be part of the schema.
            if line.content.starts_with(b"-") && scanner.awaits_value {
                return None;
            }
            schemas.push(schema.start..line.start);
        }

        let entry = scanner.entry(&line)?;
        if entry.column == 0 {
            if let Some(start) = open_body.take() {
                bodies.push(start..line.start);
            }

            let has_more_lines = scanner.at != line.end;
            match entry.key {
                b"kind" if has_more_lines => return None,
                b"kind" => kind = Some(plain_word(entry.value)?),
                b"apiVersion" | b"metadata" => {}
                _ => open_body = Some(line.start),
            }
        }

        if entry.key == b"openAPIV3Schema" && open_schema.is_none() && scanner.awaits_value {
            open_schema = Some(OpenSchema {
                key_column: entry.column,
                start: line.end,
            });
        }
    }

    schemas.extend(open_schema.map(|schema| schema.start..text.len()));
    bodies.extend(open_body.map(|start| start..text.len()));
    Some(Outline {
        kind: kind?,
        schemas,
        bodies,
    })
}

/// The value, if it is a string of letters and digits without quotes.
fn plain_word(value: &[u8]) -> Option<&str> {
    if !is_text(value) || !value.iter().all(u8::is_ascii_alphanumeric) {
        return None;
    }
    std::str::from_utf8(value).ok()
}
