//! Gathers the findings of an analysis, and words those about the fleet's own shape.

use super::database::split_steps;
use super::{Analysis, gaps, health};
use crate::flux::model::fleet::{Scope, Unit};
use crate::flux::model::waits::{Reference, unit_of};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

/// How many objects or units a finding names. A policy engine intercepts hundreds.
const MAX_NAMED: usize = 3;

pub(super) fn all<'m>(analysis: &Analysis<'m>) -> Vec<Finding<'m>> {
    let mut findings = gaps::findings(analysis);
    findings.extend(
        analysis
            .dangling()
            .map(|reference| dangling_dependency(analysis, reference)),
    );
    findings.extend(
        analysis
            .references
            .iter()
            .filter(|it| it.is_unknown())
            .map(|it| unknown_dependency(analysis, it)),
    );
    findings.extend(
        analysis
            .actual
            .cycles()
            .iter()
            .map(|cycle| dependency_cycle(analysis, cycle)),
    );
    findings.extend(
        analysis
            .ungated_providers()
            .into_iter()
            .map(|(_, finding)| finding),
    );
    findings.extend(backend_in_same_release(analysis));
    findings.extend(health::findings(analysis));
    // The walk of a repository knows each cause, and reports these itself.
    let unknown = analysis
        .units
        .iter()
        .filter(|it| it.render.is_none() && it.id.is_release());
    findings.extend(
        unknown
            .filter(|_| analysis.scope == Scope::Files)
            .map(not_analysed),
    );
    findings
}

pub(super) fn about<'m>(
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

pub(super) fn some_of(items: Vec<String>, separator: &str) -> String {
    let more = items
        .len()
        .checked_sub(MAX_NAMED)
        .filter(|&more| more > 0)
        .map(|more| format!("and {more} more"));
    items
        .into_iter()
        .take(MAX_NAMED)
        .chain(more)
        .collect::<Vec<_>>()
        .join(separator)
}

pub(super) fn chain(analysis: &Analysis, units: &[usize]) -> String {
    units
        .iter()
        .map(|&unit| analysis.units[unit].to_string())
        .collect::<Vec<_>>()
        .join(" -> ")
}

fn dangling_dependency<'m>(analysis: &Analysis<'m>, reference: &Reference) -> Finding<'m> {
    let (unit, target) = (&analysis.units[reference.from], &reference.target);
    let namesakes = analysis
        .units
        .iter()
        .filter(|other| other.id.name == target.name);
    let namesake = namesakes.min_by_key(|other| other.id.kind != target.kind);
    let hint = namesake
        .map(|other| format!(" (there is {other})"))
        .unwrap_or_default();
    let verb = if reference.is_health_check {
        "has a health check of"
    } else {
        "depends on"
    };
    let subject = format!("{unit} {verb} {}", target.title());
    let (severity, message) = match analysis.has_unseen_units() {
        true => (
            Severity::Warning,
            format!("{subject}, which is not in what could be analysed{hint}"),
        ),
        false => (
            unless_suspended([unit]),
            format!("{subject}, which does not exist{hint}, so it waits forever"),
        ),
    };
    Finding::new(
        RuleId::DanglingDependency,
        severity,
        unit.declaration,
        reference.path.clone(),
        message,
    )
    .because(format!("{} {}", unit.id, target))
}

fn unknown_dependency<'m>(analysis: &Analysis<'m>, reference: &Reference) -> Finding<'m> {
    let unit = &analysis.units[reference.from];
    let message = format!(
        "the order of {unit} is not analysed: what it waits for has a variable that is not in Git"
    );
    Finding::new(
        RuleId::NotAnalysed,
        Severity::Warning,
        unit.declaration,
        reference.path.clone(),
        message,
    )
    .remedy("Pass the variable with --var.")
}

/// What is suspended is not meant to come up.
fn unless_suspended<'u, 'm: 'u>(units: impl IntoIterator<Item = &'u Unit<'m>>) -> Severity {
    if units.into_iter().all(Unit::is_suspended) {
        Severity::Warning
    } else {
        Severity::Error
    }
}

fn dependency_cycle<'m>(analysis: &Analysis<'m>, events: &[usize]) -> Finding<'m> {
    let mut units: Vec<_> = events.iter().copied().map(unit_of).collect();
    units.dedup();
    // A unit that waits for itself is both ends of its cycle.
    units.resize(units.len().max(2), units[0]);
    let are_releases = units
        .iter()
        .all(|&unit| analysis.units[unit].id.is_release());
    let subject = if are_releases {
        "these releases"
    } else {
        "these"
    };
    let message = format!(
        "{subject} wait for each other forever: {}",
        chain(analysis, &units)
    );
    let is_step = |it: &&Reference| {
        units
            .windows(2)
            .any(|step| step[0] == it.from && Some(step[1]) == it.to)
    };
    let (unit, path) = match analysis.references.iter().find(is_step) {
        Some(written) => (written.from, written.path[..2].to_vec()),
        None => (units[0], path!["spec"]),
    };
    let severity = unless_suspended(units.iter().map(|&unit| &analysis.units[unit]));
    Finding::new(
        RuleId::DependencyCycle,
        severity,
        analysis.units[unit].declaration,
        path,
        message,
    )
}

fn backend_in_same_release<'m>(analysis: &Analysis<'m>) -> Vec<Finding<'m>> {
    let mut findings = Vec::new();
    // A Kustomization has no timeout that a crash loop could outlast.
    for database in analysis
        .databases
        .all
        .iter()
        .filter(|it| analysis.units[it.unit].id.is_release())
    {
        let release = &analysis.units[database.unit];
        let uses_it = |workload| {
            analysis
                .databases
                .used_by(workload, release)
                .iter()
                .any(|used| std::ptr::eq(*used, database))
        };
        let users: Vec<_> = release
            .objects()
            .filter(|workload| workload.hook().is_none() && uses_it(workload))
            .collect();
        let Some(first) = users.first() else { continue };
        let named = some_of(users.iter().map(ToString::to_string).collect(), ", ");
        let message = format!(
            "{release} holds both {} and its users, which fail until the database is up: {named}",
            database.object
        );
        let plural = analysis
            .catalog
            .creation(&database.object.value, None)
            .resource
            .plural;
        let finding = about(
            release,
            RuleId::BackendInSameRelease,
            Severity::Warning,
            message,
        )
        .remedy(split_steps(database, release, &plural));
        findings.push(
            finding
                .see(database.object, Vec::new(), "the database")
                .see(first, Vec::new(), "uses it"),
        );
    }
    findings
}

fn not_analysed<'m>(release: &Unit<'m>) -> Finding<'m> {
    let message = format!(
        "{release} is not analysed: it has no render, or an empty one, so what it needs and provides is unknown"
    );
    about(release, RuleId::NotAnalysed, Severity::Warning, message)
}
