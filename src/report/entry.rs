//! A finding as plain data, ready to be printed in any format.

use serde::Serialize;

use super::baseline;
use super::finding::Finding;
use super::location::Location;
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
    /// Whether the text only counts it.
    #[serde(skip)]
    pub(crate) is_folded: bool,
    #[serde(skip)]
    pub(crate) fingerprint: Option<String>,
}

impl Entry {
    /// Looks up the lines of the finding's places, which parses their documents again.
    pub(crate) fn of(finding: &Finding) -> Self {
        let own_remedy = finding.remedy.clone();
        let other_places = finding.related.iter().chain(&finding.repeats);

        Self {
            id: finding.rule,
            severity: finding.severity,
            message: one_line(&finding.message),
            location: Location::from(&finding.place),
            remedy: own_remedy.unwrap_or_else(|| finding.rule.remedy()),
            related: other_places.map(Location::from).collect(),
            heading: None,
            is_folded: false,
            fingerprint: Some(baseline::fingerprint(finding)),
        }
    }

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
