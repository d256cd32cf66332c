//! An uninstall removes the Service, and leaves the configuration or CRD that dials it.

use crate::check::release::Release;
use crate::check::uninstall::{CrdsFolder, RESOURCE_POLICY, is_kept, is_removed, runs_pod_on};
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Address, Dial, Object};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::{Step, path};

const RULE: RuleId = RuleId::LeftAfterUninstall;

const REMEDY_FOR_A_CRD: &str = "Delete its objects before you uninstall, and the CRD afterwards. To \
    keep them, install the operator again, or patch `spec.conversion` to `strategy: None` if the \
    versions have the same fields.";

/// Why Helm leaves an object behind.
#[derive(Clone, Copy)]
enum Stays {
    Kept,
    AsHook,
    InCrdsFolder,
}

impl Stays {
    fn words(self) -> &'static str {
        match self {
            Self::Kept => "is kept",
            Self::AsHook => "is a hook",
            Self::InCrdsFolder => "comes from the chart's crds/",
        }
    }

    fn place(self) -> Vec<Step<'static>> {
        match self {
            Self::Kept => path!["metadata", "annotations", RESOURCE_POLICY],
            Self::AsHook => path!["metadata", "annotations", "helm.sh/hook"],
            Self::InCrdsFolder => path!["metadata", "name"],
        }
    }
}

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let manifest = release.manifest;
    if runs_pod_on("pre-delete", manifest) || runs_pod_on("post-delete", manifest) {
        return Vec::new();
    }
    let crds_folder = CrdsFolder::new(manifest);

    let mut findings = Vec::new();
    for (dial, address) in release.service_dials() {
        let Some(stays) = why_it_stays(&dial, &crds_folder) else {
            continue;
        };
        let Some(service) = release.service(&address).filter(|found| is_removed(found)) else {
            continue;
        };

        // A later object of the same kind and name takes this one's place in the cluster.
        let object = dial.object;
        let namesakes = manifest.named(object.group(), object.kind(), object.name());
        let removes_it = |twin: &&Object<'m>| {
            (is_removed(twin) && !crds_folder.holds(twin)) || is_passing_delete_hook(twin)
        };
        if !namesakes.iter().any(removes_it) {
            findings.push(finding(&dial, &address, service, stays));
        }
    }
    findings
}

fn why_it_stays<'m>(dial: &Dial<'m>, crds_folder: &CrdsFolder<'m>) -> Option<Stays> {
    let object = dial.object;

    if dial.kind == ConfigurationKind::CustomResourceDefinition {
        return if dial.is_dormant() {
            None
        } else if crds_folder.holds(object) {
            Some(Stays::InCrdsFolder)
        } else {
            is_kept(object).then_some(Stays::Kept)
        };
    }

    let Some(hook) = object.hook() else {
        return is_kept(object).then_some(Stays::Kept);
    };
    let events = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];
    let is_created = events.iter().any(|event| hook.runs_on(event));
    (is_created && !is_deleted_on_success(object)).then_some(Stays::AsHook)
}

fn is_deleted_on_success(hook: &Object) -> bool {
    let policy = hook.annotation("helm.sh/hook-delete-policy");
    policy.is_some_and(|policy| policy.contains("hook-succeeded"))
}

/// Whether Helm creates `object` after an uninstall, and deletes it at once.
fn is_passing_delete_hook(object: &Object) -> bool {
    let runs_last = object
        .hook()
        .is_some_and(|hook| hook.runs_on("post-delete"));
    runs_last && is_deleted_on_success(object)
}

fn finding<'m>(dial: &Dial<'m>, address: &Address, service: &Object, stays: Stays) -> Finding<'m> {
    let object = dial.object;
    let is_conversion = dial.kind == ConfigurationKind::CustomResourceDefinition;
    let any_fails_closed = object
        .dials()
        .iter()
        .any(|entry| entry.fails_closed() && entry.address().as_ref() == Some(address));

    let (severity, effect) = if is_conversion {
        let effect = "Its objects can then be read and deleted only in their stored version";
        (Severity::Warning, effect)
    } else if any_fails_closed {
        (Severity::Warning, "It then refuses all that it matches")
    } else {
        let effect = "It fails open, so it only slows what it matches";
        (Severity::Note, effect)
    };

    let why = stays.words();
    let message =
        format!("{object} {why}, so an uninstall leaves it, and removes {service}. {effect}");
    let finding = Finding::new(RULE, severity, object, stays.place(), message);
    if is_conversion {
        return finding
            .remedy(REMEDY_FOR_A_CRD)
            .because(format!("{address} conversion"));
    }
    finding.because(address)
}
