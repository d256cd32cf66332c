//! Reports of the released rules' findings.

use serde::Serialize;

use super::finding::Finding;
use super::rule::{Rule, Severity};
use crate::lint::report as current;
pub use crate::lint::report::Location;

#[derive(Debug, Serialize)]
pub struct Entry {
    pub id: Rule,
    pub severity: Severity,
    pub message: String,
    #[serde(flatten)]
    pub location: Location,
    pub remedy: String,
    pub related: Vec<Location>,
}

impl From<&Finding<'_>> for Entry {
    fn from(finding: &Finding) -> Self {
        let current::Entry { severity, message, location, remedy, related, .. } =
            current::Entry::of(&finding.clone().current());
        Self { id: finding.rule, severity, message, location, remedy, related }
    }
}

fn converted(entries: &[Entry]) -> Vec<current::Entry> {
    let convert = |it: &Entry| current::Entry {
        id: it.id.current(),
        severity: it.severity,
        message: it.message.clone(),
        location: it.location.clone(),
        remedy: it.remedy.clone(),
        heading: None,
        fingerprint: None,
        related: it.related.clone(),
    };
    entries.iter().map(convert).collect()
}

pub fn text(entries: &[Entry], is_coloured: bool) -> String {
    current::text(&converted(entries), is_coloured)
}

pub fn sarif(entries: &[Entry]) -> serde_json::Value {
    current::sarif(&converted(entries))
}

pub fn github(entries: &[Entry]) -> String {
    current::github(&converted(entries))
}
