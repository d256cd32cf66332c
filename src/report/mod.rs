//! Findings as text, JSON, SARIF and GitHub annotations.

pub(crate) mod baseline;
pub(crate) mod finding;
mod sarif;
mod snippet;

use serde::Serialize;

pub(crate) use sarif::sarif;
pub(crate) use snippet::text;

use crate::report::finding::{Finding, Place};
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::text::one_line;

/// A fault in a render, with its place. It serialises as an entry of `check --format json`.
#[derive(Debug, Serialize)]
pub struct Entry {
    pub(crate) id: RuleId,
    pub(crate) severity: Severity,
    pub(crate) message: String,
    #[serde(flatten)]
    pub(crate) location: Location,
    pub(crate) remedy: String,
    pub(crate) related: Vec<Location>,
    /// The heading that it stands under in the text.
    #[serde(skip)]
    pub(crate) heading: Option<String>,
    #[serde(skip)]
    pub(crate) fingerprint: Option<String>,
}

impl Entry {
    /// The rule's id, as `webhook-gate explain` takes it.
    pub fn id(&self) -> String {
        self.id.id()
    }

    /// Whether the fault is sure to break the release. Anything less is a warning or a note.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// What is wrong, in one line.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The line of the source that it points at, counted from 1.
    pub fn line(&self) -> usize {
        self.location.line
    }

    /// What to do about it.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Location {
    pub file: String,
    pub line: usize,
    pub template: Option<String>,
    pub object: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
    /// The source line, where it is safe to show.
    #[serde(skip)]
    shown: Option<String>,
}

impl Entry {
    pub(crate) fn of(finding: &Finding) -> Self {
        Self {
            id: finding.rule,
            severity: finding.severity,
            message: one_line(&finding.message),
            location: Location::from(&finding.place),
            remedy: finding
                .remedy
                .clone()
                .unwrap_or_else(|| finding.rule.remedy()),
            related: finding
                .related
                .iter()
                .chain(&finding.repeats)
                .map(Location::from)
                .collect(),
            fingerprint: Some(baseline::fingerprint(finding)),
            heading: None,
        }
    }
}

impl Location {
    /// Moves from a line of a render to the line of its template that is most like it.
    pub(crate) fn move_to(&mut self, file: String, template: &str) {
        let shown = self.shown.take().unwrap_or_default();
        let key = shown.trim().split_inclusive(':').next().unwrap_or_default();
        let starting = |start: &str| -> Vec<_> {
            template
                .lines()
                .enumerate()
                .filter(|(_, line)| !start.is_empty() && line.trim().starts_with(start))
                .collect()
        };
        // The key alone is a weak sign, so it counts only where it stands once.
        let found = starting(shown.trim())
            .first()
            .copied()
            .or_else(|| Some(starting(key)).filter(|it| it.len() == 1)?.pop());
        self.shown = found.and_then(|(_, line)| snippet::without_key_material(line));
        (self.file, self.line) = (file, found.map_or(1, |(index, _)| index + 1));
    }
}

impl From<&Place<'_>> for Location {
    fn from(
        Place {
            object,
            path,
            label,
        }: &Place,
    ) -> Self {
        let document = &object.document;
        let line = object.line(path);
        Self {
            file: document.source.name.clone(),
            line,
            template: document.template().map(str::to_owned),
            object: object.to_string(),
            label: one_line(label),
            shown: document
                .body()
                .lines()
                .nth(line - document.first_line)
                .and_then(snippet::without_key_material),
        }
    }
}

pub(crate) fn github(entries: &[Entry]) -> String {
    let data = |text: &str| {
        text.replace('%', "%25")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let annotation = |entry: &Entry| {
        let level = ["notice", "warning", "error"][entry.severity as usize];
        let Location {
            file,
            line,
            template,
            ..
        } = &entry.location;
        let origin = template
            .as_ref()
            .map(|template| format!("\nFrom {template}"))
            .unwrap_or_default();
        let message = data(&format!("{}{origin}\n{}", entry.message, entry.remedy));
        format!(
            "::{level} file={},line={line},title={}::{message}\n",
            property(file),
            entry.id.id()
        )
    };
    entries.iter().map(annotation).collect()
}
