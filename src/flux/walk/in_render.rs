//! The findings of `check` in a release's render, as they apply under Flux.

use crate::check::check;
use crate::contract::marks::LOG_POLICY_ANNOTATION;
use crate::flux::model::fleet::{Cluster, Retry, Unit};
use crate::flux::order::about;
use crate::k8s::manifest::{Manifest, Object};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::settings::{LintSettings, Settings, TargetSettings};
use crate::targets::CRASHES_FLUX;

/// `now` is Unix time.
pub(super) fn find<'m>(
    release: &Unit<'m>,
    cluster: Cluster,
    settings: &Settings,
    now: i64,
) -> Vec<Finding<'m>> {
    let Some(render) = release.render else {
        return Vec::new();
    };

    // The gates are judged elsewhere, and a Service that an option names may belong to another release.
    let targets = TargetSettings {
        namespace: render.namespace.clone(),
        services: Vec::new(),
        ..settings.targets.clone()
    };
    let lint = LintSettings {
        require_gate: false,
        ..settings.lint.clone()
    };
    let findings = check(render, None, &targets, &lint, now).unwrap_or_else(|error| {
        vec![about(
            release,
            RuleId::NotAnalysed,
            Severity::Warning,
            format!("its webhooks are not checked: {error}"),
        )]
    });

    findings
        .into_iter()
        .filter_map(|finding| under_flux(finding, release, cluster))
        .chain(crashing_hooks(render))
        .map(|finding| in_release(finding, release))
        .collect()
}

/// `check` speaks of the Helm program, which neither retries nor is told what waits for it.
fn under_flux<'m>(
    mut finding: Finding<'m>,
    release: &Unit<'m>,
    cluster: Cluster,
) -> Option<Finding<'m>> {
    match finding.rule {
        // Where it matters that Ready comes early, `provider-not-gated` says so, and names who suffers.
        RuleId::ReadinessOffPort if release.release().gate_patch().is_some() => return None,
        RuleId::ReadinessOffPort => finding.severity = Severity::Note,
        RuleId::InterceptsOwnObject if release.on_failure(cluster) == Retry::Endlessly => {
            finding.severity = finding.severity.min(Severity::Warning);
            finding = finding.remedy("Flux tries again, which mends this. To spare the failed attempt, move the object to a second release that depends on this one.");
        }
        RuleId::InterceptsOwnObject => {
            finding = finding.remedy("Set spec.install.strategy.name to RetryOnFailure, or move the object to a second release that depends on this one.");
        }
        RuleId::CrdInSameRelease => {
            finding = finding.remedy("Move the object to a second release that depends on this one, or turn it off in the values.");
        }
        _ => {}
    }

    if finding
        .remedy
        .clone()
        .unwrap_or_else(|| finding.rule.remedy())
        .contains("webhook-gate helm")
    {
        finding = finding.remedy("Move the objects to a second release that depends on this one, so that Flux can order the two.");
    }
    Some(finding)
}

fn crashing_hooks<'m>(render: &'m Manifest<'m>) -> impl Iterator<Item = Finding<'m>> {
    let prints_its_log = |object: &&Object| {
        object.hook().is_some()
            && ["Job", "Pod"].contains(&object.kind())
            && object.annotation(LOG_POLICY_ANNOTATION).is_some()
    };
    render.all().iter().filter(prints_its_log).map(|hook| {
        let message = format!("the hook {hook} {CRASHES_FLUX}");
        Finding::new(
            RuleId::HookCrashesFlux,
            Severity::Error,
            hook,
            Vec::new(),
            message,
        )
    })
}

fn in_release<'m>(mut finding: Finding<'m>, release: &Unit<'m>) -> Finding<'m> {
    finding.message = format!("in {release}, {}", finding.message);
    if let Some(template) = finding.place.object.document.template() {
        finding.message += &format!(" (from {template})");
    }
    finding
        .see(release.declaration, Vec::new(), "")
        .concerning(release)
}
