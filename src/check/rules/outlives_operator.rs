//! A custom resource cannot be deleted without its operator, which an uninstall removes first.

use std::cell::LazyCell;

use indexmap::IndexMap;

use crate::check::release::Release;
use crate::check::uninstall::{is_kept, is_removed, runs_pod_on};
use crate::check::writers::{Writer, Writers, operator_finalizers};
use crate::k8s::manifest::{Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

const RULE: RuleId = RuleId::OutlivesOperator;

/// A CRD of the stream, with the objects of its kind that an uninstall deletes.
struct Kind<'m> {
    definition: &'m Object<'m>,
    objects: Vec<&'m Object<'m>>,
}

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let manifest = release.manifest;
    if runs_pod_on("pre-delete", manifest) {
        return Vec::new();
    }
    let all_writers = LazyCell::new(|| Writers::new(manifest));

    let mut findings = Vec::new();
    for Kind {
        definition,
        objects,
    } in kinds_in_use(manifest)
    {
        let converter = removed_converter(definition, release);
        let writers = LazyCell::new(|| all_writers.of(definition));

        for object in objects {
            if let Some(service) = converter {
                findings.extend(needs_conversion(object, definition, service));
            }
            if !operator_finalizers(object).is_empty() {
                findings.extend(needs_finalizer_lifted(object, &writers, manifest));
            }
        }
    }
    findings
}

fn kinds_in_use<'m>(manifest: &'m Manifest<'m>) -> impl Iterator<Item = Kind<'m>> {
    let mut kinds = IndexMap::new();
    for definition in manifest.objects() {
        if let Some(key) = definition.defined_kind() {
            let objects = Vec::new();
            kinds.insert(
                key,
                Kind {
                    definition,
                    objects,
                },
            );
        }
    }

    for object in manifest.objects() {
        if let Some(kind) = kinds.get_mut(&(object.group(), object.kind()))
            && !object.is_any_hook()
            && !is_kept(object)
        {
            kind.objects.push(object);
        }
    }

    kinds.into_values().filter(|kind| !kind.objects.is_empty())
}

/// The Service through which the CRD converts, unless it or its pods outlast an uninstall.
fn removed_converter<'m>(definition: &Object, release: &Release<'m>) -> Option<&'m Object<'m>> {
    let address = definition.dials().first()?.address()?;
    let target = release.targets().find(|target| target.address == address)?;

    let is_operator_kept = target.workloads.iter().any(|workload| is_kept(workload));
    target
        .service
        .filter(|service| is_removed(service) && !is_operator_kept)
}

/// Helm deletes an object in the version that the chart gives it, which the apiserver has to convert.
fn needs_conversion<'m>(
    object: &'m Object<'m>,
    definition: &Object,
    service: &'m Object<'m>,
) -> Option<Finding<'m>> {
    let mut versions = definition.spec()["versions"].items().iter();
    let stored = versions.find(|version| version["storage"].is_true())?["name"].text();
    let version = object.version();
    if version == stored {
        return None;
    }

    let message = format!(
        "{object} is written as {version} and stored as {stored}, so its deletion needs a \
         conversion by {service}, which Helm's uninstall removes first: the uninstall fails"
    );
    let finding = Finding::new(
        RULE,
        Severity::Warning,
        object,
        path!["apiVersion"],
        message,
    )
    .see(service, path!["metadata", "name"], "removed first")
    .because(format!("{} conversion", definition.name()));
    Some(finding)
}

fn needs_finalizer_lifted<'m>(
    object: &'m Object<'m>,
    writers: &[Writer<'m>],
    manifest: &Manifest,
) -> Option<Finding<'m>> {
    let namespace = manifest.namespace_of(object);
    let able = || {
        writers
            .iter()
            .filter(|writer| writer.reaches(object, namespace))
    };
    if able().any(|writer| is_kept(writer.workload)) {
        return None;
    }
    let operator = able().max_by_key(|writer| writer.right)?.workload;

    let finalizers = operator_finalizers(object).join(", ");
    let message = format!(
        "{object} has the finalizer {finalizers}, and Helm's uninstall removes {operator}, which \
         may lift it, first: the object stays Terminating"
    );
    let place = path!["metadata", "finalizers"];
    let finding = Finding::new(RULE, Severity::Warning, object, place, message)
        .see(operator, path!["metadata", "name"], "removed first")
        .because(format!("{}.{} finalizer", object.kind(), object.group()));
    Some(finding)
}
