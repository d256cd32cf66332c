//! Providers that Flux calls Ready before their database or their webhook's pods are.

use std::collections::BTreeSet;

use serde_json::json;

use super::Analysis;
use super::database::Database;
use super::findings::about;
use super::needs::Harm;
use crate::flux::model::fleet::{Scope, Unit};
use crate::flux::model::waits::{applied, checked, ready};
use crate::k8s::manifest::{Change, Object, View, WorkloadIndex};
use crate::report::finding::{Finding, ignores};
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

/// A first start includes an image pull and `initdb`, for which Flux's 5m is tight.
const DATABASE_TIMEOUT: &str = "10m";

/// Adds `object` to a Kustomization's health checks.
pub(super) fn check_of(object: &Object, namespace: &str) -> Change {
    let (version, kind, name) = (&object.value["apiVersion"], object.kind(), object.name());
    let check = json!({"apiVersion": version, "kind": kind, "name": name, "namespace": namespace});
    Change::Append(path!["spec", "healthChecks"], vec![check])
}

/// Whether a Kustomization's Ready looks at this object of its own.
fn looks_at<'m>(unit: &Unit<'m>, object: &'m Object<'m>) -> bool {
    let id = [object.kind(), unit.namespace_of(object), object.name()];
    unit.waits_for_all()
        || unit
            .health_checks()
            .iter()
            .any(|check| checked(check) == id)
}

fn has_expressions(unit: &Unit, database: &Database) -> bool {
    unit.spec()["healthCheckExprs"]
        .items()
        .iter()
        .any(|entry| database.is_checked_by(entry))
}

/// Why the unit's Ready does not wait for `database`.
fn blind_to<'m>(unit: &Unit<'m>, database: &Database<'m>) -> Option<String> {
    match unit.release().switch("disableWait") {
        Some(action) => Some(format!("spec.{action}.disableWait is true")),
        None if unit.spec()["waitStrategy"]["name"] == "legacy" => {
            Some("the legacy wait strategy evaluates no healthCheckExprs".to_owned())
        }
        None if !has_expressions(unit, database) => {
            Some("it has no healthCheckExprs for that kind".to_owned())
        }
        None if unit.id.is_release() || looks_at(unit, database.object) => None,
        None => Some("it has neither `wait` nor a health check of it".to_owned()),
    }
}

/// The databases that another unit waits for, or should, while Flux does not watch their health.
fn unwatched_databases<'a, 'm>(
    analysis: &'a Analysis<'m>,
) -> impl Iterator<Item = (&'a Database<'m>, String)> {
    let waits = |consumer, provider| {
        analysis
            .mends
            .graph
            .waits_for(applied(consumer), ready(provider))
    };
    // In a repository, whole layers wait for each other, so a wait alone shows no use of the database.
    let is_awaited = move |provider: usize| match analysis.scope {
        Scope::Files => (0..analysis.units.len()).any(|consumer| waits(consumer, provider)),
        Scope::Repository(_) => analysis.needs.iter().any(|(&(consumer, other), reasons)| {
            other == provider
                && waits(consumer, provider)
                && reasons.iter().any(|it| it.harm == Harm::NoDatabase)
        }),
    };
    let wanted = analysis
        .databases
        .all
        .iter()
        .filter(|it| !ignores(it.object, RuleId::MissingHealthCheck));
    let blind = wanted.filter_map(|database| {
        Some((
            database,
            blind_to(&analysis.units[database.unit], database)?,
        ))
    });
    blind.filter(move |(database, _)| is_awaited(database.unit))
}

/// The workloads behind the webhooks that a Kustomization applies itself, where its Ready does not look at them.
fn unwatched_workloads<'m>(analysis: &Analysis<'m>) -> Vec<(usize, &'m Object<'m>)> {
    let mut found = Vec::new();
    for (provider, reliance) in analysis.relied_on() {
        let unit = &analysis.units[provider];
        let Some(render) = unit.render.filter(|_| !unit.id.is_release()) else {
            continue;
        };
        let workloads = WorkloadIndex::new(render);
        for address in reliance.addresses {
            let service = render.find("", "Service", &address.namespace, &address.service);
            let behind = service
                .map(|it| workloads.matching(&it.spec()["selector"].labels(), &address.namespace));
            found.extend(
                behind
                    .into_iter()
                    .flatten()
                    .filter(|it| !looks_at(unit, it))
                    .map(|it| (provider, it)),
            );
        }
    }
    let mut seen = BTreeSet::new();
    found.retain(|(_, workload)| seen.insert(std::ptr::from_ref(*workload)));
    found
}

pub(super) fn findings<'m>(analysis: &Analysis<'m>) -> Vec<Finding<'m>> {
    let finding = |unit: usize, severity, object: &'m Object<'m>, label: &str, cause: &str| {
        let unit = &analysis.units[unit];
        let message =
            format!("others depend on {unit}, but Flux counts {object} ready at once: {cause}");
        about(unit, RuleId::MissingHealthCheck, severity, message)
            .see(object, Vec::new(), label)
            .concerning(unit)
    };
    let mut seen = BTreeSet::new();
    let databases =
        unwatched_databases(analysis).filter(|(database, _)| seen.insert(database.unit));
    let databases = databases
        .map(|(it, cause)| finding(it.unit, Severity::Error, it.object, "the database", &cause));
    let workloads = unwatched_workloads(analysis)
        .into_iter()
        .map(|(unit, workload)| {
            finding(
                unit,
                Severity::Warning,
                workload,
                "serves the webhook",
                "it has neither `wait` nor a health check of it",
            )
        });
    databases.chain(workloads).collect()
}

pub(super) fn changes(analysis: &Analysis) -> Vec<(usize, Change)> {
    let mut changes = Vec::new();
    let mut kinds = BTreeSet::new();
    // The API of an older helm-controller would refuse the whole HelmRelease for these fields.
    let is_too_old =
        matches!(analysis.scope, Scope::Repository(it) if !it.releases_have_health_expressions);
    for (database, _) in unwatched_databases(analysis) {
        let (unit, object) = (&analysis.units[database.unit], database.object);
        let is_release = unit.id.is_release();
        // Flux refuses two entries for one kind.
        let is_first = kinds.insert((database.unit, object.group(), object.kind()));
        let own = [
            (is_first && !has_expressions(unit, database)).then(|| {
                Change::Append(
                    path!["spec", "healthCheckExprs"],
                    vec![database.health_check()],
                )
            }),
            (!is_release && !looks_at(unit, object))
                .then(|| check_of(object, unit.namespace_of(object))),
            (is_release && unit.spec()["waitStrategy"]["name"] != "poller")
                .then(|| Change::Set(path!["spec", "waitStrategy", "name"], "poller".into())),
            (is_release && unit.spec()["timeout"].is_null())
                .then(|| Change::Set(path!["spec", "timeout"], DATABASE_TIMEOUT.into())),
        ];
        changes.extend(
            own.into_iter()
                .flatten()
                .filter(|_| !(is_release && is_too_old))
                .map(|it| (database.unit, it)),
        );
    }
    let workloads = unwatched_workloads(analysis).into_iter();
    changes.extend(
        workloads.map(|(unit, it)| (unit, check_of(it, analysis.units[unit].namespace_of(it)))),
    );
    changes.retain(|(unit, _)| analysis.is_wanted(RuleId::MissingHealthCheck, *unit));
    changes
}

/// A Kustomization waits for its health checks until its timeout, which by default is nearly its interval, and a revert
/// waits with it. So one that gets a check also gets a timeout, which outlasts those of the releases that it checks.
pub(super) fn timeouts(analysis: &Analysis, changes: &[(usize, Change)]) -> Vec<(usize, Change)> {
    let is_check = |change: &Change| matches!(change, Change::Append(way, _) if *way == path!["spec", "healthChecks"]);
    let checkers: BTreeSet<_> = changes
        .iter()
        .filter(|(_, change)| is_check(change))
        .map(|(unit, _)| *unit)
        .collect();

    let mut timeouts = Vec::new();
    for checker in checkers
        .into_iter()
        .filter(|&unit| analysis.units[unit].spec()["timeout"].is_null())
    {
        let awaited = (0..analysis.units.len()).filter(|&unit| {
            analysis.units[unit].id.is_release()
                && analysis.mends.graph.waits_for(ready(checker), ready(unit))
                && !analysis
                    .mends
                    .graph
                    .waits_for(applied(checker), ready(unit))
        });
        let longest = awaited
            .flat_map(|unit| analysis.units[unit].release().timeouts_seconds())
            .max();
        let minutes = longest.unwrap_or(300).div_ceil(60) + 5;
        timeouts.push((
            checker,
            Change::Set(path!["spec", "timeout"], format!("{minutes}m").into()),
        ));
    }
    timeouts
}
