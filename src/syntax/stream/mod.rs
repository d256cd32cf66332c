//! Splits a stream into documents without parsing it.

pub(crate) mod outline;
mod scanner;
pub(crate) mod skim;
pub(crate) mod tree;

use std::fmt;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memmem};

pub(crate) const MAX_STREAM_BYTES: usize = 256 << 20;
/// Each document costs memory even when it is empty.
pub(crate) const MAX_DOCUMENTS: usize = 250_000;
/// This is ten times what etcd stores for one object.
pub(crate) const MAX_DOCUMENT_BYTES: usize = 16 << 20;

/// Helm 4 puts this annotation on every document that it sends.
pub(crate) const HELM4_FILENAME: &str = "postrenderer.helm.sh/postrender-filename";

/// Input that cannot be read, and where.
#[derive(Debug, thiserror::Error)]
pub struct InputError {
    pub file: String,
    pub line: Option<usize>,
    pub document: Option<usize>,
    pub template: Option<String>,
    pub cause: String,
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file)?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        match (self.document, &self.template) {
            (Some(number), Some(template)) => write!(f, " (document {number}, from {template})")?,
            (Some(number), None) => write!(f, " (document {number})")?,
            _ => {}
        }
        write!(f, ": {}", self.cause)
    }
}

/// The text of a file or of stdin: manifests as YAML or JSON, or a config file.
#[derive(Debug)]
pub struct Source {
    /// What messages call it.
    pub name: String,
    /// All of it.
    pub text: String,
}

impl Source {
    /// Takes UTF-8 of up to 256 MiB. The error for anything else says how to save it.
    pub fn new(name: impl Into<String>, bytes: Vec<u8>) -> Result<Self, InputError> {
        let name = name.into();
        let (line, cause) = match bytes[..] {
            _ if bytes.len() > MAX_STREAM_BYTES => (
                None,
                format!("larger than the limit of {} MiB", MAX_STREAM_BYTES >> 20),
            ),
            [0xff, 0xfe, ..]
            | [0xfe, 0xff, ..]
            | [0, 1..=255, 0, 1..=255, ..]
            | [1..=255, 0, 1..=255, 0, ..] => (
                None,
                "the text is UTF-16, as PowerShell's `>` writes it. Save it as UTF-8, \
                 for example with `| Out-File -Encoding utf8`"
                    .to_owned(),
            ),
            // kubectl would read the first document and drop the others in silence.
            _ if memchr(b'\n', &bytes).is_none() && memmem::find(&bytes, b"\r---").is_some() => (
                None,
                "the lines end in a lone CR. Save it with LF or CRLF".to_owned(),
            ),
            _ => match String::from_utf8(bytes) {
                Ok(text) => return Ok(Self { name, text }),
                Err(error) => {
                    let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                    (
                        Some(1 + count_lines(valid)),
                        "the text is not UTF-8. Save it as UTF-8".to_owned(),
                    )
                }
            },
        };
        Err(InputError {
            file: name,
            line,
            document: None,
            template: None,
            cause,
        })
    }

    /// Every document, empty ones too. Their `span`s, in order, are the whole text. Past the limit
    /// on their number, the last one holds all the rest.
    pub(crate) fn documents(&self) -> Vec<Document<'_>> {
        let mut starts = self.json_values().unwrap_or_else(|| self.yaml_starts());
        starts.push(self.text.len());
        let mut number = 0;
        let mut first_line = 1;
        let documents = starts.windows(2).map(|pair| {
            let mut document = Document {
                source: self,
                span: pair[0]..pair[1],
                number,
                first_line,
            };
            number += usize::from(!document.is_empty());
            document.number = number;
            first_line += count_lines(&self.text.as_bytes()[pair[0]..pair[1]]);
            document
        });
        documents.collect()
    }

    /// Whether the text is several JSON values with no `---` between them, as `jq` prints.
    pub(crate) fn is_json_stream(&self) -> bool {
        self.json_values().is_some_and(|starts| starts.len() > 1)
    }

    fn json_values(&self) -> Option<Vec<usize>> {
        let json = self.text.trim_start_matches(BOM);
        if !json.trim_start().starts_with('{') {
            return None;
        }
        let mut values =
            serde_json::Deserializer::from_str(json).into_iter::<serde::de::IgnoredAny>();
        let mut starts = vec![0];
        while starts.len() <= MAX_DOCUMENTS + 1
            && let Some(value) = values.next()
        {
            value.ok()?;
            starts.push(self.text.len() - json.len() + values.byte_offset());
        }
        starts.pop();
        Some(starts)
    }

    fn yaml_starts(&self) -> Vec<usize> {
        let bytes = self.text.as_bytes();
        let markers = memmem::find_iter(bytes, b"\n---").map(|at| at + 1);
        let separators = markers.filter(|&at| ends_marker(&bytes[at + 3..]));
        std::iter::once(0)
            .chain(separators)
            .take(MAX_DOCUMENTS + 1)
            .collect()
    }
}

const BOM: char = '\u{feff}';

fn count_lines(bytes: &[u8]) -> usize {
    memchr_iter(b'\n', bytes).count()
}

/// kubectl takes `---#comment` for a separator too.
fn ends_marker(rest: &[u8]) -> bool {
    matches!(
        rest.first(),
        None | Some(b' ' | b'\t' | b'\r' | b'\n' | b'#')
    )
}

#[derive(Clone, Debug)]
pub(crate) struct Document<'a> {
    pub source: &'a Source,
    /// Its bytes in the source, from its `---` line to the next.
    pub span: Range<usize>,
    /// Documents are counted from 1, leaving out empty documents.
    pub number: usize,
    pub first_line: usize,
}

impl<'a> Document<'a> {
    pub(crate) fn text(&self) -> &'a str {
        &self.source.text[self.span.clone()]
    }

    /// The text without its BOM and `---`. It starts on `first_line`.
    pub(crate) fn body(&self) -> &'a str {
        let text = self.text().trim_start_matches(BOM);
        match text.strip_prefix("---") {
            Some(rest) if ends_marker(rest.as_bytes()) => rest.trim_start_matches([' ', '\t']),
            _ => text,
        }
    }

    /// Whether it holds only comments, blank lines, directives and the `...` marker.
    pub(crate) fn is_empty(&self) -> bool {
        self.body().split(['\n', '\r']).all(|line| {
            let content = line.trim_start();
            content.is_empty()
                || content.starts_with('#')
                || line.starts_with("%YAML")
                || line.trim_end() == "..."
        })
    }

    /// The chart template that it was rendered from. Read from the text, which may not parse.
    pub(crate) fn template(&self) -> Option<&'a str> {
        let text = self.body();
        let after = |marker: &str| {
            let rest = &text[text.find(marker)? + marker.len()..];
            Some(&rest[..memchr(b'\n', rest.as_bytes()).unwrap_or(rest.len())])
        };
        let path = match after(HELM4_FILENAME) {
            Some(rest) => rest
                .trim_start_matches(['"', '\'', ':', ' '])
                .split(['"', '\'', ',', '}'])
                .next()?,
            None => after("# Source: ")?,
        };
        Some(path.trim()).filter(|path| !path.is_empty())
    }

    /// The subcharts that lead to this document's file, and its path in the last of them.
    pub(crate) fn place_in_chart(&self) -> Option<(Vec<&'a str>, &'a str)> {
        let (_chart, mut rest) = self.template()?.split_once('/')?;
        let mut subcharts = Vec::new();
        while let Some((name, below)) = rest
            .strip_prefix("charts/")
            .and_then(|it| it.split_once('/'))
        {
            subcharts.push(name);
            rest = below;
        }
        Some((subcharts, rest))
    }

    /// An error at `line` of this document, counted from 1.
    pub(crate) fn error(&self, line: usize, cause: impl Into<String>) -> InputError {
        let last_line = self.body().lines().count().max(1);
        InputError {
            file: self.source.name.clone(),
            line: Some(self.first_line + line.clamp(1, last_line) - 1),
            document: Some(self.number.max(1)),
            template: self.template().map(str::to_owned),
            cause: cause.into(),
        }
    }
}
