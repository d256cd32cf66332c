//! Words for what the analysis found.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::Value;

use super::database::split_steps;
use super::{Analysis, Edge, Gap, position};
use crate::flux::fleet::{Unit, UnitId};
use crate::k8s::manifest::Address;
use crate::lint::finding::Finding;
use crate::settings::Delivery;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{CRASHES_FLUX, ExistingGates, asks_for_log, may_crash_flux};

/// How many objects or releases a finding names. A policy engine intercepts hundreds.
const MAX_NAMED: usize = 3;

pub(super) fn all<'m>(analysis: &Analysis<'m>) -> Vec<Finding<'m>> {
    let mut findings: Vec<_> =
        analysis.gaps.iter().filter_map(|(edge, gap)| missing_dependency(analysis, *edge, gap)).collect();
    findings.extend(analysis.releases.iter().flat_map(|release| dangling_dependency(analysis, release)));
    findings.extend(analysis.actual.cycles().iter().map(|cycle| dependency_cycle(analysis, cycle)));
    findings.extend(provider_not_gated(analysis));
    findings.extend(backend_in_same_release(analysis));
    findings.extend(missing_health_check(analysis));
    findings.extend(analysis.releases.iter().filter(|release| release.render.is_none()).map(not_analysed));
    findings
}

fn about<'m>(release: &Unit<'m>, rule: RuleId, severity: Severity, message: String) -> Finding<'m> {
    Finding::new(rule, severity, release.declaration, path!["metadata", "name"], message)
}

fn some_of(items: Vec<String>, separator: &str) -> String {
    let more = items.len().checked_sub(MAX_NAMED).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    items.into_iter().take(MAX_NAMED).chain(more).collect::<Vec<_>>().join(separator)
}

fn chain(analysis: &Analysis, releases: &[usize]) -> String {
    releases.iter().map(|&release| analysis.releases[release].to_string()).collect::<Vec<_>>().join(" -> ")
}

fn missing_dependency<'m>(analysis: &Analysis<'m>, edge: Edge, gap: &Gap) -> Option<Finding<'m>> {
    let (consumer, provider) = (&analysis.releases[edge.0], &analysis.releases[edge.1]);
    let mut seen = BTreeSet::new();
    let reasons: Vec<_> =
        analysis.unmet(edge).filter(|reason| seen.insert(std::ptr::from_ref(reason.object))).collect();
    let first = reasons.first()?;
    let why = some_of(reasons.iter().map(|reason| format!("{} {}", reason.object, reason.text)).collect(), "; ");
    let entry = format!("`{{name: {}, namespace: {}}}`", provider.id.name, provider.id.namespace);
    let (remedy, obstacle) = match gap {
        Gap::Proposed => (format!("Add {entry} to spec.dependsOn, or run with --fix."), String::new()),
        Gap::Covered => ("The edges that --fix adds for other findings cover this one.".to_owned(), String::new()),
        Gap::Doubtful => {
            (format!("If it does, add {entry} to spec.dependsOn. --fix leaves this to you."), String::new())
        }
        Gap::WouldCycle(way) => (
            "Move the object to a third release that depends on both, or exempt it from the webhook.".to_owned(),
            format!(". That edge would close the cycle {consumer} -> {}, so it is not proposed", chain(analysis, way)),
        ),
    };
    let message = format!("{consumer} does not wait for {provider}: {why}{obstacle}");
    Some(
        about(consumer, RuleId::MissingDependency, first.severity, message)
            .see(first.object, Vec::new(), first.object.to_string())
            .remedy(remedy),
    )
}

fn dangling_dependency<'m>(analysis: &Analysis<'m>, release: &Unit<'m>) -> Vec<Finding<'m>> {
    let dangling = release.depends_on().enumerate().filter(|(_, key)| position(&analysis.releases, key).is_none());
    let findings = dangling.map(|(index, UnitId { namespace, name, .. })| {
        let namesake =
            analysis.releases.iter().find(|other| other.id.name == name).map(|other| format!(" (there is {other})"));
        let message = format!(
            "{release} depends on {namespace}/{name}, which does not exist{}, so it waits forever",
            namesake.unwrap_or_default()
        );
        Finding::new(
            RuleId::DanglingDependency,
            Severity::Error,
            release.declaration,
            path!["spec", "dependsOn", index],
            message,
        )
    });
    findings.collect()
}

fn dependency_cycle<'m>(analysis: &Analysis<'m>, cycle: &[usize]) -> Finding<'m> {
    let message = format!("these releases wait for each other forever: {}", chain(analysis, cycle));
    Finding::new(
        RuleId::DependencyCycle,
        Severity::Error,
        analysis.releases[cycle[0]].declaration,
        path!["spec", "dependsOn"],
        message,
    )
}

fn provider_not_gated<'m>(analysis: &Analysis<'m>) -> Vec<Finding<'m>> {
    let mut relied_on: IndexMap<usize, (BTreeSet<&Address>, Vec<String>)> = IndexMap::new();
    for (&(consumer, provider), reasons) in
        analysis.needs.iter().filter(|((from, to), _)| analysis.actual.waits_for(*from, *to))
    {
        let mut webhooks = reasons.iter().filter_map(|reason| reason.webhook.as_ref()).peekable();
        if webhooks.peek().is_some() {
            let (addresses, consumers) = relied_on.entry(provider).or_default();
            addresses.extend(webhooks);
            consumers.push(analysis.releases[consumer].to_string());
        }
    }
    let findings = relied_on.into_iter().filter_map(|(provider, (addresses, consumers))| {
        let provider = &analysis.releases[provider];
        let message = format!(
            "{provider} {}, so its Ready does not tell {} that its webhook works",
            gate_fault(provider, &addresses)?,
            some_of(consumers, ", ")
        );
        Some(about(provider, RuleId::ProviderNotGated, Severity::Warning, message))
    });
    findings.collect()
}

fn gate_fault(provider: &Unit, addresses: &BTreeSet<&Address>) -> Option<String> {
    let patched_in = provider.release().patched_in();
    let in_render = provider.render?.all().iter().filter(|object| object.gate().is_some()).map(|object| &object.value);
    let objects: Vec<&Value> = patched_in.iter().chain(in_render).collect();
    let gates = ExistingGates::among(objects.iter().copied());
    if let Some(address) = addresses.iter().find(|address| !gates.has(address)) {
        return Some(format!("has no gate for {address}"));
    }
    if patched_in.iter().any(asks_for_log) || provider.render?.all().iter().any(may_crash_flux) {
        return Some(format!("has a gate that {CRASHES_FLUX}"));
    }
    let runner = objects.iter().rfind(|object| object["spec"]["template"].is_object())?;
    let delivery =
        match runner["spec"]["template"]["metadata"]["annotations"][crate::contract::marks::REVISION_ANNOTATION] {
            _ if runner["kind"] != "Job" => Delivery::Sentinel,
            Value::Null => Delivery::Hook,
            _ => Delivery::Job,
        };
    // A hook gate still runs without waiting, but Ready then says nothing of the release's other objects.
    let mut switches = crate::flux::helm_release::switches_against(delivery).iter().chain(&["disableWait"]);
    switches.find_map(|switch| Some(format!("sets spec.{}.{switch}", provider.release().switch(switch)?)))
}

fn backend_in_same_release<'m>(analysis: &Analysis<'m>) -> Vec<Finding<'m>> {
    let mut findings = Vec::new();
    for database in &analysis.databases.all {
        let release = &analysis.releases[database.release];
        let uses_it =
            |workload| analysis.databases.used_by(workload, release).iter().any(|used| std::ptr::eq(*used, database));
        let users: Vec<_> =
            release.objects().filter(|workload| workload.hook().is_none() && uses_it(workload)).collect();
        let Some(first) = users.first() else { continue };
        let named = some_of(users.iter().map(ToString::to_string).collect(), ", ");
        let message = format!(
            "{release} holds both {} and its users, which fail until the database is up: {named}",
            database.object
        );
        let plural = analysis.catalog.creation(&database.object.value, None).resource.plural;
        let finding = about(release, RuleId::BackendInSameRelease, Severity::Warning, message)
            .remedy(split_steps(database, release, &plural));
        findings.push(finding.see(database.object, Vec::new(), "the database").see(first, Vec::new(), "uses it"));
    }
    findings
}

fn missing_health_check<'m>(analysis: &Analysis<'m>) -> Vec<Finding<'m>> {
    let mut seen = BTreeSet::new();
    let findings = analysis.unwatched().filter(|database| seen.insert(database.release)).map(|database| {
        let release = &analysis.releases[database.release];
        let cause = match release.release().switch("disableWait") {
            Some(action) => format!("spec.{action}.disableWait is true"),
            None if release.declaration.spec()["waitStrategy"]["name"] == "legacy" => {
                "the legacy wait strategy evaluates no healthCheckExprs".to_owned()
            }
            None => "it has no healthCheckExprs for that kind".to_owned(),
        };
        let message = format!("others depend on {release}, but Flux counts {} ready at once: {cause}", database.object);
        about(release, RuleId::MissingHealthCheck, Severity::Error, message).see(
            database.object,
            Vec::new(),
            "the database",
        )
    });
    findings.collect()
}

fn not_analysed<'m>(release: &Unit<'m>) -> Finding<'m> {
    let message = format!(
        "{release} is not analysed: it has no render, or an empty one, so what it needs and provides is unknown"
    );
    about(release, RuleId::NotAnalysed, Severity::Warning, message)
}
