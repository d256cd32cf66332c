//! Providers that Flux calls Ready before their database, their webhook's pods or their sentinel are.

use std::collections::HashSet;

use super::analysis::Analysis;
use super::database::Database;
use super::plan::Harm;
use super::words::{about, advice};
use crate::flux::model::fleet::{Home, Scope, Unit};
use crate::flux::model::unit_id::Kind;
use crate::flux::model::waits::checked;
use crate::k8s::manifest::{Object, View, WorkloadIndex};
use crate::report::finding::{Finding, ignores};
use crate::settings::rule::{RuleId, Severity};

const NOT_CHECKED: &str = "it has neither `wait` nor a health check of it";

/// Whether a Kustomization's Ready looks at this object of its own.
pub(super) fn looks_at<'m>(unit: &Unit<'m>, object: &'m Object<'m>) -> bool {
    unit.waits_for_all()
        || unit
            .health_checks()
            .iter()
            .any(|check| checked(check) == unit.key_of(object))
}

pub(super) fn has_expressions(unit: &Unit, database: &Database) -> bool {
    unit.spec()["healthCheckExprs"]
        .items()
        .iter()
        .any(|entry| database.is_checked_by(entry))
}

/// Why the unit's Ready does not wait for `database`.
fn blindness<'m>(unit: &Unit<'m>, database: &Database<'m>) -> Option<String> {
    if let Some(action) = unit.release().switch("disableWait") {
        Some(format!("spec.{action}.disableWait is true"))
    } else if unit.spec()["waitStrategy"]["name"] == "legacy" {
        Some("the legacy wait strategy evaluates no healthCheckExprs".to_owned())
    } else if !has_expressions(unit, database) {
        Some("it has no healthCheckExprs for that kind".to_owned())
    } else if !unit.id.is_release() && !looks_at(unit, database.object) {
        Some(NOT_CHECKED.to_owned())
    } else {
        None
    }
}

impl<'m> Analysis<'m> {
    /// The databases that another unit waits for, or should, while Flux does not watch their health. Each has the cause.
    pub(super) fn unwatched_databases(&self) -> Vec<(&Database<'m>, String)> {
        self.databases
            .all
            .iter()
            .filter(|database| !ignores(database.object, RuleId::MissingHealthCheck))
            .filter_map(|database| {
                Some((database, blindness(&self.units[database.unit], database)?))
            })
            .filter(|(database, _)| self.is_awaited_for_a_database(database.unit))
            .collect()
    }

    fn is_awaited_for_a_database(&self, provider: usize) -> bool {
        let waits = |consumer| self.plan.graph.orders(consumer, provider);
        if self.scope == Scope::Files {
            return (0..self.units.len()).any(waits);
        }

        // In a repository, whole layers wait for each other, so a wait alone shows no use of the database.
        self.reasons.iter().any(|(pair, reasons)| {
            pair.provider == provider
                && waits(pair.consumer)
                && reasons
                    .iter()
                    .any(|reason| reason.need.harm == Harm::NoDatabase)
        })
    }

    /// The workloads behind the webhooks that a Kustomization applies itself, and their sentinels, where its Ready does
    /// not look at them. Each follows that Kustomization.
    pub(super) fn unwatched_workloads(&self) -> Vec<(usize, &'m Object<'m>)> {
        let mut unwatched = Vec::new();
        for (provider, reliance) in self.relied_on() {
            let unit = &self.units[provider];
            let Some(render) = unit.render.filter(|_| unit.id.kind == Kind::Kustomization) else {
                continue;
            };

            let index = WorkloadIndex::new(render);
            let mut workloads = Vec::new();
            for address in reliance.addresses {
                if let Some(service) =
                    render.find("", "Service", &address.namespace, &address.service)
                {
                    workloads.extend(
                        index.matching(&service.spec()["selector"].labels(), &address.namespace),
                    );
                }
            }
            workloads.extend(
                render
                    .all()
                    .iter()
                    .filter(|object| object.gate().is_some() && object.pod().is_some()),
            );

            let mut seen = HashSet::new();
            workloads
                .retain(|workload| !looks_at(unit, workload) && seen.insert(unit.key_of(workload)));
            unwatched.extend(workloads.into_iter().map(|workload| (provider, workload)));
        }
        unwatched
    }

    pub(super) fn health_findings(&self) -> Vec<Finding<'m>> {
        let finding = |unit: usize, severity, object: &'m Object<'m>, label: &str, cause: &str| {
            let unit = &self.units[unit];
            let message =
                format!("others depend on {unit}, but Flux counts {object} ready at once: {cause}");
            let mut finding = about(unit, RuleId::MissingHealthCheck, severity, message);
            if unit.home == Home::Elsewhere {
                finding = finding.remedy(advice(
                    &format!("Have {unit} wait for the health of {object}"),
                    &[unit],
                ));
            }
            finding.see(object, Vec::new(), label).concerning(unit)
        };

        let mut findings = Vec::new();
        let mut reported = HashSet::new();
        for (database, cause) in self.unwatched_databases() {
            if reported.insert(database.unit) {
                findings.push(finding(
                    database.unit,
                    Severity::Error,
                    database.object,
                    "the database",
                    &cause,
                ));
            }
        }
        for (unit, workload) in self.unwatched_workloads() {
            let label = if workload.gate().is_some() {
                "the gate"
            } else {
                "serves the webhook"
            };
            findings.push(finding(
                unit,
                Severity::Warning,
                workload,
                label,
                NOT_CHECKED,
            ));
        }
        findings
    }
}
