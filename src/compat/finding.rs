//! A finding of one of the released rules.

use super::rule::{Rule, Severity};
use crate::k8s::manifest::Object;
use crate::lint::finding as current;
pub use crate::lint::finding::{IGNORE_ANNOTATION, Place};
use crate::syntax::yaml::Step;

#[derive(Clone, Debug)]
pub struct Finding<'m> {
    pub rule: Rule,
    pub severity: Severity,
    pub message: String,
    pub remedy: Option<String>,
    pub place: Place<'m>,
    pub related: Vec<Place<'m>>,
}

impl<'m> Finding<'m> {
    pub fn new(rule: Rule, severity: Severity, object: &'m Object<'m>, path: Vec<Step<'m>>, message: String) -> Self {
        Self {
            rule,
            severity,
            message,
            remedy: None,
            place: Place { object, path, label: String::new() },
            related: Vec::new(),
        }
    }

    pub fn see(mut self, object: &'m Object<'m>, path: Vec<Step<'m>>, label: impl Into<String>) -> Self {
        self.related.push(Place { object, path, label: label.into() });
        self
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub fn is_silenced(&self, ignored: &[Rule]) -> bool {
        sift(vec![self.clone()], ignored).is_empty()
    }

    pub(super) fn current(self) -> current::Finding<'m> {
        let Self { rule, severity, message, remedy, place, related } = self;
        let object = place.object;
        current::Finding {
            remedy,
            related,
            place,
            ..current::Finding::new(rule.current(), severity, object, Vec::new(), message)
        }
    }
}

/// Leaves out the findings of rules that came later.
pub(super) fn released(findings: Vec<current::Finding<'_>>) -> Vec<Finding<'_>> {
    let freeze = |current::Finding { rule, severity, message, remedy, place, mut related, repeats, .. }| {
        related.extend(repeats);
        Some(Finding { rule: Rule::released(rule)?, severity, message, remedy, place, related })
    };
    findings.into_iter().filter_map(freeze).collect()
}

pub fn ignores(object: &Object, rule: Rule) -> bool {
    current::ignores(object, rule.current())
}

pub fn sift<'m>(findings: Vec<Finding<'m>>, ignored: &[Rule]) -> Vec<Finding<'m>> {
    let ignored: Vec<_> = ignored.iter().map(|rule| rule.current()).collect();
    released(current::sift(findings.into_iter().map(Finding::current).collect(), &ignored))
}
