//! Pieces that several findings share.

use crate::flux::model::fleet::{Home, Unit};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

/// How many objects or units a finding names. A policy engine intercepts hundreds.
const MAX_NAMED: usize = 3;

/// A finding at the name of a unit.
pub(crate) fn about<'m>(
    unit: &Unit<'m>,
    rule: RuleId,
    severity: Severity,
    message: String,
) -> Finding<'m> {
    Finding::new(
        rule,
        severity,
        unit.declaration,
        path!["metadata", "name"],
        message,
    )
}

pub(crate) fn some_of(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    let mut words: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if words.len() > MAX_NAMED {
        let more = words.drain(MAX_NAMED..).count();
        words.push(format!("and {more} more"));
    }
    words.join(separator)
}

pub(super) fn chain(units: &[Unit], way: &[usize]) -> String {
    Vec::from_iter(way.iter().map(|&unit| units[unit].to_string())).join(" -> ")
}

/// Ends a remedy that changes the `changed` units. It offers `--fix` only where that can reach them all.
pub(crate) fn advice(by_hand: &str, changed: &[&Unit]) -> String {
    match changed.iter().find(|unit| unit.home == Home::Elsewhere) {
        Some(unit) => format!("{by_hand}. Make that change where {unit} is declared."),
        None => format!("{by_hand}, or run with --fix."),
    }
}
