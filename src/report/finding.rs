//! A fault that `check`, `fleet` or `order` found, and where.

use std::collections::HashSet;
use std::ptr;

use indexmap::IndexMap;

use crate::k8s::manifest::Object;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::Step;

/// An object lists here, with commas between them, the ids of the findings about it that are not wanted.
pub(crate) const IGNORE_ANNOTATION: &str = "webhook-gate/ignore";

/// A place is kept as a path, because finding its line means parsing the document again.
#[derive(Clone, Debug)]
pub(crate) struct Place<'m> {
    pub object: &'m Object<'m>,
    pub path: Vec<Step<'m>>,
    pub label: String,
}

impl Place<'_> {
    fn is(&self, other: &Self) -> bool {
        ptr::eq(self.object, other.object) && self.path == other.path
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Finding<'m> {
    pub rule: RuleId,
    pub severity: Severity,
    pub message: String,
    /// This is `None` where the remedy on the rule's page says it all.
    pub remedy: Option<String>,
    pub place: Place<'m>,
    pub related: Vec<Place<'m>>,
    /// The provider that it concerns. A report on a repository keeps such findings together.
    pub group: Option<String>,
    /// What tells it from other findings of its rule. Baselines store this, so it holds names and no prose.
    pub cause: String,
    /// The other places that have the same cause.
    pub repeats: Vec<Place<'m>>,
}

impl<'m> Finding<'m> {
    pub(crate) fn new(
        rule: RuleId,
        severity: Severity,
        object: &'m Object<'m>,
        path: Vec<Step<'m>>,
        message: String,
    ) -> Self {
        Self {
            rule,
            severity,
            message,
            remedy: None,
            place: Place {
                object,
                path,
                label: String::new(),
            },
            related: Vec::new(),
            group: None,
            cause: String::new(),
            repeats: Vec::new(),
        }
    }

    /// Adds another place that helps to understand the finding.
    pub(crate) fn see(
        mut self,
        object: &'m Object<'m>,
        path: Vec<Step<'m>>,
        label: impl Into<String>,
    ) -> Self {
        self.related.push(Place {
            object,
            path,
            label: label.into(),
        });
        self
    }

    /// Replaces the remedy on the rule's page.
    pub(crate) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self {
            remedy: Some(remedy.into()),
            ..self
        }
    }

    /// Sets the cause. Findings of one rule and severity that share it are merged.
    pub(crate) fn because(self, cause: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            ..self
        }
    }

    /// Sets the group.
    pub(crate) fn concerning(self, provider: impl ToString) -> Self {
        Self {
            group: Some(provider.to_string()),
            ..self
        }
    }

    /// Whether its rule is among `ignored`, or an object that it points at asks to ignore that rule.
    pub(crate) fn is_silenced(&self, ignored: &[RuleId]) -> bool {
        let mut places = std::iter::once(&self.place).chain(&self.related);
        ignored.contains(&self.rule) || places.any(|place| ignores(place.object, self.rule))
    }
}

/// Whether the object's annotation lists `rule`.
pub(crate) fn ignores(object: &Object, rule: RuleId) -> bool {
    object
        .annotation(IGNORE_ANNOTATION)
        .is_some_and(|ids| ids.split(',').any(|id| id.trim() == rule.id()))
}

/// Drops the findings that are silenced or repeated, and puts the gravest first.
pub(crate) fn sift<'m>(mut findings: Vec<Finding<'m>>, ignored: &[RuleId]) -> Vec<Finding<'m>> {
    let mut seen = HashSet::new();
    findings.retain(|finding| {
        let identity = (ptr::from_ref(finding.place.object), finding.message.clone());
        !finding.is_silenced(ignored) && seen.insert(identity)
    });

    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    findings
}

/// Leaves one finding for each cause: the first, with the places of the others.
pub(crate) fn merged(findings: Vec<Finding>) -> Vec<Finding> {
    let mut by_cause: IndexMap<_, Finding> = IndexMap::new();

    for (index, finding) in findings.into_iter().enumerate() {
        // A finding without a cause is merged with no other.
        let unique = finding.cause.is_empty().then_some(index);
        let key = (
            finding.rule,
            finding.severity,
            finding.cause.clone(),
            unique,
        );

        let Some(first) = by_cause.get_mut(&key) else {
            by_cause.insert(key, finding);
            continue;
        };
        if !first.place.is(&finding.place) {
            let mut place = finding.place;
            place.label = format!("also {}", place.object);
            first.repeats.push(place);
        }
    }

    by_cause.into_values().collect()
}
