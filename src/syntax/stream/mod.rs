//! Splits a stream into documents without parsing it.

pub(crate) mod outline;
mod scanner;
pub(crate) mod skim;
pub(crate) mod tree;

use std::fmt;
use std::ops::Range;

use memchr::{memchr_iter, memmem};

pub(crate) const MAX_STREAM_BYTES: usize = 256 << 20;
/// Each document costs memory even when it is empty.
pub(crate) const MAX_DOCUMENTS: usize = 250_000;
/// This is ten times what etcd stores for one object.
pub(crate) const MAX_DOCUMENT_BYTES: usize = 16 << 20;

/// Helm 4 puts this annotation on every document that it sends.
pub(crate) const HELM4_FILENAME: &str = "postrenderer.helm.sh/postrender-filename";

/// Helm writes this, and then the template's path, above each document that it renders.
const SOURCE_COMMENT: &str = "# Source: ";

const NOT_UTF8: &str = "the text is not UTF-8. Save it as UTF-8. PowerShell's `>` writes UTF-16, \
                        so use `| Out-File -Encoding utf8` there";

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
        let refuse = |line, cause: &str| InputError {
            file: name.clone(),
            line,
            document: None,
            template: None,
            cause: cause.to_owned(),
        };

        if bytes.len() > MAX_STREAM_BYTES {
            let cause = format!("larger than the limit of {} MiB", MAX_STREAM_BYTES >> 20);
            return Err(refuse(None, &cause));
        }

        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            refuse(Some(1 + count_lines(valid)), NOT_UTF8)
        })?;
        // UTF-16 without a BOM passes for UTF-8 in which every other byte is zero.
        if text.bytes().take(2).any(|byte| byte == 0) {
            return Err(refuse(Some(1), NOT_UTF8));
        }

        // kubectl would read the first document and drop the others in silence.
        if !text.contains('\n') && text.contains("\r---") {
            let cause = "the lines end in a lone CR. Save it with LF or CRLF";
            return Err(refuse(None, cause));
        }

        Ok(Self { name, text })
    }

    /// Every document, empty ones too. Their `span`s, in order, are the whole text. Past the limit
    /// on their number, the last one holds all the rest.
    pub(crate) fn documents(&self) -> Vec<Document<'_>> {
        let mut bounds = self.json_starts().unwrap_or_else(|| self.yaml_starts());
        bounds.push(self.text.len());

        let mut documents = Vec::with_capacity(bounds.len());
        let mut number = 0;
        let mut first_line = 1;
        for pair in bounds.windows(2) {
            let mut document = Document {
                source: self,
                span: pair[0]..pair[1],
                number,
                first_line,
            };
            if !document.is_empty() {
                number += 1;
                document.number = number;
            }

            first_line += count_lines(document.text().as_bytes());
            documents.push(document);
        }
        documents
    }

    /// Whether the text is several JSON values with no `---` between them, as `jq` prints.
    pub(crate) fn is_json_stream(&self) -> bool {
        self.json_starts().is_some_and(|starts| starts.len() > 1)
    }

    /// Where each value starts, if the whole text is JSON.
    fn json_starts(&self) -> Option<Vec<usize>> {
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

        // The end of the last value starts no other.
        starts.pop();
        Some(starts)
    }

    /// The start of the text, and of each `---` line.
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

/// Whether a `---` that `rest` follows is a separator. kubectl takes `---#comment` for one too.
fn ends_marker(rest: &[u8]) -> bool {
    matches!(
        rest.first(),
        None | Some(b' ' | b'\t' | b'\r' | b'\n' | b'#')
    )
}

/// One document of a stream, still as text.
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

    /// The chart template that it was rendered from. This searches the text, which may not parse.
    pub(crate) fn template(&self) -> Option<&'a str> {
        let path = match self.rest_of_line(HELM4_FILENAME) {
            Some(rest) => {
                let value = rest.trim_start_matches(['"', '\'', ':', ' ']);
                value.split(['"', '\'', ',', '}']).next()?
            }
            None => self.rest_of_line(SOURCE_COMMENT)?,
        };

        Some(path.trim()).filter(|path| !path.is_empty())
    }

    /// What follows the first `marker` in the document, up to the end of that line.
    fn rest_of_line(&self, marker: &str) -> Option<&'a str> {
        let (_, rest) = self.body().split_once(marker)?;
        rest.split('\n').next()
    }

    /// The subcharts that lead to this document's file, and its path in the last of them.
    pub(crate) fn place_in_chart(&self) -> Option<(Vec<&'a str>, &'a str)> {
        place_in_chart(self.template()?)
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

/// The template that the last `# Source:` line in `text` names.
pub(crate) fn last_template_in(text: &str) -> Option<&str> {
    let mut lines = text.lines().rev();
    lines.find_map(|line| Some(line.strip_prefix(SOURCE_COMMENT)?.trim()))
}

/// Splits `app/charts/db/crds/a.yaml` into the subcharts on the way, and the path in the last of them.
pub(crate) fn place_in_chart(template: &str) -> Option<(Vec<&str>, &str)> {
    let (_chart, mut rest) = template.split_once('/')?;

    let mut subcharts = Vec::new();
    while let Some(in_charts) = rest.strip_prefix("charts/")
        && let Some((name, below)) = in_charts.split_once('/')
    {
        subcharts.push(name);
        rest = below;
    }
    Some((subcharts, rest))
}
