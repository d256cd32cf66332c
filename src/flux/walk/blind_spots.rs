//! Says what was not analysed, so that silence never reads as safety.

use indexmap::IndexMap;

use super::output::Failure;
use super::sentinels::lost_source;
use super::walker::Node;
use crate::flux::model::fleet::{Unit, position};
use crate::flux::model::unit_id::{Kind, UnitId};
use crate::flux::order::{about, some_of};
use crate::k8s::manifest::Object;
use crate::report::finding::{Finding, ignores};
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

const RULE: RuleId = RuleId::NotAnalysed;

pub(super) fn find<'m>(units: &[Unit<'m>], nodes: &[&Node]) -> Vec<Finding<'m>> {
    let mut findings = Vec::new();
    let mut by_source: IndexMap<_, Vec<_>> = IndexMap::new();
    for (unit, node) in units
        .iter()
        .zip(nodes)
        .filter(|(unit, _)| !ignores(unit.declaration, RULE))
    {
        match &node.output {
            Ok(applied) => {
                let notes = applied.notes.iter();
                findings.extend(
                    notes.map(|note| about(unit, RULE, Severity::Note, format!("{unit}: {note}"))),
                );
            }
            Err(
                failure @ Failure {
                    source: Some(source),
                    ..
                },
            ) => by_source.entry(source).or_default().push((unit, failure)),
            Err(failure) => findings
                .push(lost_source(unit, &failure.cause).unwrap_or_else(|| failed(unit, failure))),
        }
    }

    findings.extend(
        by_source
            .iter()
            .map(|(source, failures)| without_source(source, failures)),
    );
    findings.extend(units.iter().flat_map(|unit| {
        unit.objects()
            .filter_map(move |object| declared_twice(object, unit, units))
    }));
    findings.extend(argo_applications(units));
    findings.extend(no_release_at_all(units));
    findings
}

fn failed<'m>(unit: &Unit<'m>, failure: &Failure) -> Finding<'m> {
    let finding = about(
        unit,
        RULE,
        Severity::Warning,
        format!("{unit} is not analysed: {failure}"),
    );
    if unit.id.kind == Kind::ResourceSet {
        finding.remedy("Order what it generates by hand, and gate it with `webhook-gate flux`.")
    } else {
        finding
    }
}

/// One source that cannot be had is one finding, however many units take it.
fn without_source<'m>(source: &str, failures: &[(&Unit<'m>, &Failure)]) -> Finding<'m> {
    let mut findings = failures
        .iter()
        .map(|(unit, failure)| failed(unit, failure))
        .collect::<Vec<_>>();
    let mut first = findings.remove(0);
    if !findings.is_empty() {
        let others = some_of(failures[1..].iter().map(|(unit, _)| unit), ", ");
        first.message += &format!(". Nor are the others that take {source}: {others}");
        first
            .repeats
            .extend(findings.into_iter().map(|finding| finding.place));
    }
    first
}

/// `holder` applies `object`, which declares a unit otherwise than another holder does. The walk has followed only that.
fn declared_twice<'m>(
    object: &'m Object<'m>,
    holder: &Unit<'m>,
    units: &[Unit<'m>],
) -> Option<Finding<'m>> {
    let id = UnitId::new(
        Kind::of(&object.value)?,
        holder.namespace_of(object),
        object.name(),
    );
    let unit = &units[position(units, &id)?];
    if unit.spec() == object.spec() {
        return None;
    }

    let first_holder = &units[unit.parent?];
    let message = format!(
        "{unit} is declared by both {first_holder} and {holder}, and is analysed only as the first has it"
    );
    let finding = Finding::new(
        RULE,
        Severity::Warning,
        object,
        path!["metadata", "name"],
        message,
    );
    Some(finding.remedy("Declare it once: the two overwrite each other in the cluster."))
}

fn argo_applications<'m>(units: &[Unit<'m>]) -> Option<Finding<'m>> {
    let is_application = |object: &&Object| {
        object.is("argoproj.io", "Application") || object.is("argoproj.io", "ApplicationSet")
    };
    let applications: Vec<_> = units
        .iter()
        .flat_map(Unit::objects)
        .filter(is_application)
        .collect();
    let first = *applications.first()?;

    let message = format!(
        "what Argo CD deploys is not analysed: {}",
        some_of(applications, ", ")
    );
    let finding = Finding::new(
        RULE,
        Severity::Warning,
        first,
        path!["metadata", "name"],
        message,
    );
    Some(finding.remedy(
        "`fleet` reads only Flux's objects. docs/hosts/argocd.md shows how to gate an Application.",
    ))
}

/// A run in which every chart has failed has checked nothing, and must not pass.
fn no_release_at_all<'m>(units: &[Unit<'m>]) -> Option<Finding<'m>> {
    let releases: Vec<_> = units
        .iter()
        .filter(|unit| unit.id.is_release() && !ignores(unit.declaration, RULE))
        .collect();
    if units
        .iter()
        .any(|unit| unit.id.is_release() && unit.render.is_some())
    {
        return None;
    }

    let message = format!(
        "not one of {} HelmReleases is analysed, so this report shows nothing of them",
        releases.len()
    );
    let finding = about(releases.first()?, RULE, Severity::Error, message);
    Some(finding.remedy("Mend the causes that the warnings give."))
}
