//! The findings that a team has accepted for now. Users store this, so the format is versioned.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::contract::names;
use crate::contract::spec::API_VERSION;
use crate::k8s::manifest::{Object, parse_document};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::stream::{InputError, Source};
use crate::syntax::yaml::{self, Step};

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
        let namespace = object
            .namespace()
            .map(|it| format!("{it}/"))
            .unwrap_or_default();
        let causes = [finding.group.as_deref().unwrap_or_default(), &finding.cause];
        Self {
            id: finding.rule.id(),
            object: without_versions(&format!("{}/{namespace}{}", object.kind(), object.name())),
            cause: without_versions(causes.join(" ").trim()),
            severity: finding.severity,
        }
    }

    fn key(&self) -> [String; 3] {
        [&self.id, &self.object, &self.cause].map(String::clone)
    }
}

impl std::fmt::Display for Accepted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.id, self.object)
    }
}

/// Some charts put their version into a name.
fn without_versions(name: &str) -> String {
    static VERSION: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"\b(v?\d+[.-]\d+[.-]\d+|v\d+[.-]\d+)(-(alpha|beta|rc)([.-]?\d+)?)?\b").ok()
    });
    VERSION.as_ref().map_or(name.to_owned(), |pattern| {
        pattern.replace_all(name, "VERSION").into_owned()
    })
}

fn places(finding: &Finding) -> impl Iterator<Item = Accepted> {
    std::iter::once(&finding.place)
        .chain(&finding.repeats)
        .map(|place| Accepted::of(finding, place.object))
}

/// The same for a finding from one run to the next, whichever of its places comes first.
pub(crate) fn fingerprint(finding: &Finding) -> String {
    let Accepted {
        id,
        object,
        cause,
        severity,
    } = Accepted::of(finding, finding.place.object);
    let object = finding.cause.is_empty().then_some(object);
    format!(
        "{:016x}",
        names::digest(&json!([id, cause, object, severity]).to_string())
    )
}

pub(crate) struct Baseline(BTreeSet<Accepted>);

impl Baseline {
    pub(crate) fn of(findings: &[Finding]) -> Self {
        Self(findings.iter().flat_map(places).collect())
    }

    /// This also holds for one that a merge has broken, which is then best written anew.
    pub(crate) fn is_in(source: &Source) -> bool {
        source.text.contains(API_VERSION) && source.text.contains(KIND)
    }

    pub(crate) fn read(source: &Source) -> Result<Self, InputError> {
        let documents = source.documents();
        let document = documents
            .iter()
            .find(|it| !it.is_empty())
            .unwrap_or(&documents[0]);
        let value = parse_document(document)?;
        if value["apiVersion"] != API_VERSION || value["kind"] != KIND {
            let cause = format!(
                "this version reads a {KIND} of apiVersion {API_VERSION}, as --write-baseline makes it"
            );
            return Err(document.error(1, cause));
        }
        serde_path_to_error::deserialize(&value["findings"])
            .map(Self)
            .map_err(|error| {
                let index = error
                    .path()
                    .iter()
                    .take(1)
                    .filter_map(|it| it.to_string().trim_matches(['[', ']']).parse().ok());
                let path: Vec<_> = [Step::Key("findings")]
                    .into_iter()
                    .chain(index.map(Step::Index))
                    .collect();
                document.error(
                    yaml::line_of(document.body(), &path),
                    format!("findings: {}", error.inner()),
                )
            })
    }

    pub(crate) fn text(&self) -> String {
        format!(
            "{:#}\n",
            json!({"apiVersion": API_VERSION, "kind": KIND, "findings": self.0})
        )
    }

    /// Removes each finding that has no new place and is no graver than it was. Returns the entries that matched none,
    /// but for those of `ignored` rules, which have not been run.
    pub(crate) fn subtract_from(
        &self,
        findings: &mut Vec<Finding>,
        ignored: &[RuleId],
    ) -> Vec<&Accepted> {
        let accepted: HashMap<_, _> = self.0.iter().map(|it| (it.key(), it.severity)).collect();
        let seen: HashSet<_> = findings
            .iter()
            .flat_map(places)
            .map(|it| it.key())
            .collect();
        findings.retain(|finding| {
            places(finding).any(|it| accepted.get(&it.key()).is_none_or(|old| *old < it.severity))
        });
        self.0
            .iter()
            .filter(|it| {
                !seen.contains(&it.key()) && !ignored.iter().any(|rule| rule.id() == it.id)
            })
            .collect()
    }
}
