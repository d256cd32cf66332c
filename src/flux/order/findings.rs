//! Gathers the findings of an analysis, and words those about the fleet's own shape.

use super::analysis::Analysis;
use super::database::{Database, split_steps};
use super::words::{about, chain, some_of};
use crate::flux::model::fleet::{Scope, Unit};
use crate::flux::model::graph::{Event, units_on};
use crate::flux::model::waits::Reference;
use crate::report::finding::{Finding, sift};
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

impl<'m> Analysis<'m> {
    pub(crate) fn findings(&self) -> Vec<Finding<'m>> {
        let unknown = self
            .references
            .iter()
            .filter(|reference| reference.is_unknown());

        let mut findings = self.gap_findings();
        findings.extend(
            self.dangling()
                .map(|reference| self.dangling_dependency(reference)),
        );
        findings.extend(unknown.map(|reference| self.unknown_dependency(reference)));
        findings.extend(
            self.actual
                .cycles()
                .iter()
                .map(|cycle| self.dependency_cycle(cycle)),
        );
        findings.extend(
            self.ungated_providers()
                .into_iter()
                .map(|(_, finding)| finding),
        );
        findings.extend(
            self.databases
                .all
                .iter()
                .filter_map(|database| self.backend_in_same_release(database)),
        );
        findings.extend(self.health_findings());
        findings.extend(self.unordered_upgrades());

        // The walk of a repository knows each cause, and reports these itself.
        if self.scope == Scope::Files {
            let unrendered = self
                .units
                .iter()
                .filter(|unit| unit.render.is_none() && unit.id.is_release());
            findings.extend(unrendered.map(not_analysed));
        }
        sift(findings, &self.ignored)
    }

    fn dangling_dependency(&self, reference: &Reference) -> Finding<'m> {
        let (unit, target) = (&self.units[reference.from()], &reference.target);
        let verb = if reference.is_health_check() {
            "has a health check of"
        } else {
            "depends on"
        };
        let subject = format!("{unit} {verb} {}", target.title());

        let namesakes = self
            .units
            .iter()
            .filter(|other| other.id.name == target.name);
        let likeliest = namesakes.min_by_key(|other| other.id.kind != target.kind);
        let hint = likeliest
            .map(|other| format!(" (there is {other})"))
            .unwrap_or_default();

        let (severity, message) = if self.has_unseen_units() {
            (
                Severity::Warning,
                format!("{subject}, which is not in what could be analysed{hint}"),
            )
        } else {
            (
                self.severity_of_deadlock(&[reference.from()]),
                format!("{subject}, which does not exist{hint}, so it waits forever"),
            )
        };
        Finding::new(
            RuleId::DanglingDependency,
            severity,
            unit.declaration,
            reference.path.clone(),
            message,
        )
        .because(format!("{} {target}", unit.id))
    }

    fn unknown_dependency(&self, reference: &Reference) -> Finding<'m> {
        let unit = &self.units[reference.from()];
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
    fn severity_of_deadlock(&self, units: &[usize]) -> Severity {
        if units.iter().all(|&unit| self.units[unit].is_suspended()) {
            Severity::Warning
        } else {
            Severity::Error
        }
    }

    fn dependency_cycle(&self, events: &[Event]) -> Finding<'m> {
        // A unit that waits for itself is both ends of its cycle.
        let mut way = units_on(events);
        if let [only] = way[..] {
            way.push(only);
        }

        let are_releases = way.iter().all(|&unit| self.units[unit].id.is_release());
        let subject = if are_releases {
            "these releases"
        } else {
            "these"
        };
        let message = format!(
            "{subject} wait for each other forever: {}",
            chain(&self.units, &way)
        );

        // The finding stands at the list that holds one of the cycle's steps.
        let is_step = |reference: &&Reference| {
            way.windows(2)
                .any(|step| step[0] == reference.from() && Some(step[1]) == reference.to)
        };
        let (unit, list) = match self.references.iter().find(is_step) {
            Some(written) => (written.from(), written.path[..2].to_vec()),
            None => (way[0], path!["spec"]),
        };
        Finding::new(
            RuleId::DependencyCycle,
            self.severity_of_deadlock(&way),
            self.units[unit].declaration,
            list,
            message,
        )
    }

    fn backend_in_same_release(&self, database: &Database<'m>) -> Option<Finding<'m>> {
        // A Kustomization has no timeout that a crash loop could outlast.
        let release = &self.units[database.unit];
        if !release.id.is_release() {
            return None;
        }

        let uses_it = |workload| {
            self.databases
                .used_by(workload, release)
                .iter()
                .any(|used| used.id == database.id)
        };
        let users: Vec<_> = release
            .objects()
            .filter(|workload| workload.hook().is_none() && uses_it(workload))
            .collect();
        let first_user = *users.first()?;

        let (object, users) = (database.object, some_of(users, ", "));
        let message = format!(
            "{release} holds both {object} and its users, which fail until the database is up: {users}"
        );
        let plural = self.catalog.creation(&object.value, None).resource.plural;
        let finding = about(
            release,
            RuleId::BackendInSameRelease,
            Severity::Warning,
            message,
        )
        .remedy(split_steps(database, release, &plural))
        .see(object, Vec::new(), "the database")
        .see(first_user, Vec::new(), "uses it");
        Some(finding)
    }
}

fn not_analysed<'m>(release: &Unit<'m>) -> Finding<'m> {
    let message = format!(
        "{release} is not analysed: it has no render, or an empty one, so what it needs and provides is unknown"
    );
    about(release, RuleId::NotAnalysed, Severity::Warning, message)
}
