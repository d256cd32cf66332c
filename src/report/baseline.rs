//! The findings that a team has accepted for now. Users store this, so the format is versioned.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_path_to_error::Segment;

use super::finding::Finding;
use crate::contract::names;
use crate::contract::spec::API_VERSION;
use crate::k8s::manifest::{Object, parse_document};
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::stream::{InputError, Source};
use crate::syntax::yaml::{self, Step, path};

const KIND: &str = "Baseline";

/// One place of one finding. It holds no line, no file and no message, which all change while the fault stays.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Accepted {
    /// This is text, so that a baseline from a later version opens too.
    id: String,
    object: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    cause: String,
    severity: Severity,
}

impl Accepted {
    fn of(finding: &Finding, object: &Object) -> Self {
        let (kind, name) = (object.kind(), object.name());
        let full_name = match object.namespace() {
            Some(namespace) => format!("{kind}/{namespace}/{name}"),
            None => format!("{kind}/{name}"),
        };
        let group = finding.group.as_deref().unwrap_or_default();
        let cause = format!("{group} {}", finding.cause);

        Self {
            id: finding.rule.id(),
            object: without_versions(&full_name),
            cause: without_versions(cause.trim()),
            severity: finding.severity,
        }
    }

    /// What identifies it, whatever its severity.
    fn key(&self) -> [String; 3] {
        [&self.id, &self.object, &self.cause].map(String::clone)
    }
}

impl std::fmt::Display for Accepted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.id, self.object)
    }
}

/// Replaces `1.2.3`, `v1-2` or `1.2.3-rc.1` by a fixed word. Some charts put their version into a name.
fn without_versions(name: &str) -> String {
    const PATTERN: &str =
        r"(?-u)\b(v?\d+[.-]\d+[.-]\d+|v\d+[.-]\d+)(-(alpha|beta|rc)([.-]?\d+)?)?\b";
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(PATTERN).expect("the pattern is valid"));

    VERSION.replace_all(name, "VERSION").into_owned()
}

fn places(finding: &Finding) -> impl Iterator<Item = Accepted> {
    std::iter::once(&finding.place)
        .chain(&finding.repeats)
        .map(|place| Accepted::of(finding, place.object))
}

/// A digest that stays the same from one run to the next, whichever of the finding's places comes first.
pub(crate) fn fingerprint(finding: &Finding) -> String {
    let first = Accepted::of(finding, finding.place.object);
    let object = finding.cause.is_empty().then_some(first.object);

    let identity = json!([first.id, first.cause, object, first.severity]);
    format!("{:016x}", names::digest(&identity.to_string()))
}

pub(crate) struct Baseline(BTreeSet<Accepted>);

impl Baseline {
    pub(crate) fn of(findings: &[Finding]) -> Self {
        Self(findings.iter().flat_map(places).collect())
    }

    /// Whether `source` is a baseline. One that a merge has broken counts, so that it can be written anew.
    pub(crate) fn is_in(source: &Source) -> bool {
        // Only the fields themselves count, and not the same words in a comment or further in.
        let has_field = |key: &str, value: &str| {
            let spellings = [format!("\"{key}\":\"{value}\""), format!("{key}:{value}")];
            source
                .text
                .lines()
                .any(|line| spellings.contains(&line.replace([' ', ','], "")))
        };
        let documents = source.documents();
        let is_alone = documents
            .iter()
            .filter(|document| !document.is_empty())
            .count()
            == 1;
        let is_broken = parse_document(&documents[0]).is_err();

        is_alone
            && (Self::read(source).is_ok()
                || is_broken && has_field("apiVersion", API_VERSION) && has_field("kind", KIND))
    }

    pub(crate) fn read(source: &Source) -> Result<Self, InputError> {
        let documents = source.documents();
        let first_with_content = documents.iter().find(|document| !document.is_empty());
        let document = first_with_content.unwrap_or(&documents[0]);

        let value = parse_document(document)?;
        if value["apiVersion"] != API_VERSION || value["kind"] != KIND {
            let cause = format!(
                "this version reads a {KIND} of apiVersion {API_VERSION}, as --write-baseline makes it"
            );
            return Err(document.error(1, cause));
        }

        let entries = serde_path_to_error::deserialize(&value["findings"]).map_err(|error| {
            let mut place = path!["findings"];
            if let Some(Segment::Seq { index }) = error.path().iter().next() {
                place.push(Step::Index(*index));
            }
            let line = yaml::line_of(document.body(), &place);
            document.error(line, format!("findings: {}", error.inner()))
        })?;
        Ok(Self(entries))
    }

    pub(crate) fn text(&self) -> String {
        let file = json!({"apiVersion": API_VERSION, "kind": KIND, "findings": self.0});
        format!("{file:#}\n")
    }

    /// Removes each finding that has no new place and is no graver than it was.
    ///
    /// Returns the entries that are no longer needed. Those of `ignored` rules are not among them,
    /// since these rules have not been run.
    pub(crate) fn subtract_from(
        &self,
        findings: &mut Vec<Finding>,
        ignored: &[RuleId],
    ) -> Vec<&Accepted> {
        let current = findings.iter().flat_map(places);
        let current: HashSet<_> = current.map(|place| place.key()).collect();

        let entries = self.0.iter();
        let accepted: HashMap<_, _> = entries.map(|entry| (entry.key(), entry.severity)).collect();
        let is_accepted = |place: Accepted| {
            let accepted_severity = accepted.get(&place.key());
            accepted_severity.is_some_and(|&severity| severity >= place.severity)
        };
        findings.retain(|finding| !places(finding).all(is_accepted));

        self.0
            .iter()
            .filter(|entry| !current.contains(&entry.key()))
            .filter(|entry| !ignored.iter().any(|rule| rule.id() == entry.id))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::without_versions;

    #[test]
    fn only_a_version_is_taken_out_of_a_name() {
        for name in ["seed-1.2.3", "seed-v1-2", "seed-1-2-3-rc.1"] {
            assert_eq!(without_versions(name), "seed-VERSION");
        }
        for name in ["widgets.v1", "pool-1-2", "k8s1.2.3"] {
            assert_eq!(without_versions(name), name);
        }
    }
}
