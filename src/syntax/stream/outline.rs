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
    pub(crate) fn without_schemas(&self, text: &str) -> String {
        without(text, &self.schemas)
    }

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

pub(crate) fn scan(text: &str) -> Option<Outline<'_>> {
    let mut scanner = Scanner::new(text)?;
    let (mut kind, mut schemas, mut bodies) = (None, Vec::new(), Vec::new());
    let mut schema: Option<(usize, usize)> = None;
    let mut body = None;
    while let Some(line) = scanner.next_line() {
        if let Some((_, start)) = schema.take_if(|(column, _)| line.indent <= *column) {
            if line.content.starts_with(b"-") && scanner.awaits_value {
                return None;
            }
            schemas.push(start..line.start);
        }
        let entry = scanner.entry(&line)?;
        if entry.column == 0 {
            bodies.extend(body.take().map(|start| start..line.start));
            match entry.key {
                b"kind" => kind = Some(word(entry.value).filter(|_| scanner.at == line.end)?),
                b"apiVersion" | b"metadata" => {}
                _ => body = Some(line.start),
            }
        }
        if entry.key == b"openAPIV3Schema" && schema.is_none() && scanner.awaits_value {
            schema = Some((entry.column, line.end));
        }
    }
    schemas.extend(schema.map(|(_, start)| start..text.len()));
    bodies.extend(body.map(|start| start..text.len()));
    Some(Outline {
        kind: kind?,
        schemas,
        bodies,
    })
}

fn word(value: &[u8]) -> Option<&str> {
    std::str::from_utf8(value)
        .ok()
        .filter(|_| is_text(value) && value.iter().all(u8::is_ascii_alphanumeric))
}
