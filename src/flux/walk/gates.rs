//! Judges each HelmRelease's gate against the one that fits its render.

use std::collections::HashSet;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::controller::Installed;
use super::output::Applied;
use super::walker::Walk;
use crate::contract::patch::{gate_patches, objects_in};
use crate::flux::model::fleet::{Home, Unit};
use crate::flux::model::rights::Rbac;
use crate::flux::model::substitute::has_unknown;
use crate::flux::order::{Analysis, about, advice};
use crate::flux::patch::{self, GateStatus, Likeness, comparable, probed_addresses};
use crate::gates::forms::FormError;
use crate::k8s::manifest::{Manifest, View};
use crate::report::finding::{Finding, ignores};
use crate::settings::hosts::Controller;
use crate::settings::rule::{RuleId, Severity};
use crate::settings::{DEFAULT_CURL_IMAGE, GateOptions, Settings};

/// Starts the line of a patch that records the options with which it was made.
const OPTIONS_LINE: &str = "# options: ";

/// Why `--fix` can make no gate for a release.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoGate {
    #[error("a name in it comes from a value that is encrypted or not in Git")]
    UnknownName,
    #[error("the service account {account} may not {rights}")]
    TooFewRights { account: String, rights: String },
    #[error("{0}")]
    Refused(String),
}

/// A release that has a gate, or should have one.
pub(crate) struct Judgement {
    pub unit: usize,
    pub status: GateStatus,
    /// Whether the gate has to be written, and not only kept up to date.
    pub is_needed: bool,
    /// The patch that fits the render. It is `None` where there is nothing to gate.
    pub fitting: Result<Option<Value>, NoGate>,
    /// The fields of the release that weaken its gate.
    weaknesses: Vec<String>,
}

struct Fitting {
    patch: Option<Value>,
    weaknesses: Vec<String>,
}

struct Judge<'a, 'm> {
    settings: &'a Settings,
    controller: &'a Installed,
    rbac: Rbac<'m>,
}

pub(super) fn judge_all(
    analysis: &Analysis,
    walk: &Walk,
    settings: &Settings,
    controller: &Installed,
) -> Vec<Judgement> {
    let units = analysis.units();
    let objects = units.iter().flat_map(|unit| {
        unit.objects()
            .map(|object| (unit.namespace_of(object), object))
    });
    let judge = Judge {
        settings,
        controller,
        rbac: Rbac::among(objects),
    };

    let ungated = analysis.ungated_providers().into_iter();
    let awaited: HashSet<_> = ungated
        .filter(|(_, finding)| finding.severity > Severity::Note)
        .map(|(unit, _)| unit)
        .collect();

    let judge_one = |(place, unit): (usize, &Unit)| {
        let stored: Vec<_> = unit
            .release()
            .gate_patches()
            .map(|(_, patch)| patch)
            .collect();
        let is_relevant =
            awaited.contains(&place) || !stored.is_empty() || settings.lint.require_gate;
        if !unit.id.is_release() || !is_relevant {
            return None;
        }

        let earlier = walk
            .earlier
            .get(&unit.id)
            .and_then(|earlier| gate_patches(&earlier["spec"]).next());
        let last_gate = stored.first().copied().or(earlier.map(|(_, patch)| patch));
        let release = Release {
            unit,
            render: unit.render?,
            applied: walk.nodes[&unit.id].applied()?,
            recorded: last_gate.map(recorded_options).unwrap_or_default(),
            stored,
        };
        let (status, fitting) = judge.judge(&release);
        let weaknesses = fitting
            .as_ref()
            .map(|fitting| fitting.weaknesses.clone())
            .unwrap_or_default();
        let fitting = fitting.map(|fitting| fitting.patch);
        tracing::debug!("the gate of {unit}: {status:?}");
        let is_needed = awaited.contains(&place) || matches!(status, GateStatus::Faulty(_));
        Some(Judgement {
            unit: place,
            status,
            is_needed,
            fitting,
            weaknesses,
        })
    };
    units.par_iter().enumerate().filter_map(judge_one).collect()
}

struct Release<'a, 'm> {
    unit: &'a Unit<'m>,
    render: &'m Manifest<'m>,
    applied: &'a Applied,
    /// Our patches in it. There should be at most one.
    stored: Vec<&'m Value>,
    /// The options with which its gate was made.
    recorded: GateOptions,
}

impl Judge<'_, '_> {
    fn judge(&self, release: &Release) -> (GateStatus, Result<Fitting, NoGate>) {
        let recorded = &release.recorded;
        let options = self.settings.fleet.gate_options.over(recorded);
        let fitting = self.fitting(release, &options);

        let mut status = match (&release.stored[..], &fitting) {
            ([], Ok(Fitting { patch: Some(_), .. })) if self.settings.lint.require_gate => {
                GateStatus::Faulty("is missing".to_owned())
            }
            ([], _) => GateStatus::Absent,
            ([stored], Ok(fitting)) => compare(release, stored, fitting.patch.as_ref()),
            ([_], Err(NoGate::UnknownName)) => GateStatus::Undecided,
            ([_], Err(cause @ NoGate::TooFewRights { .. })) => {
                GateStatus::Faulty(format!("cannot be installed: {cause}"))
            }
            ([_], Err(_)) => release
                .applied
                .gate_fault
                .clone()
                .map_or(GateStatus::Fits, GateStatus::Faulty),
            _ => GateStatus::Faulty("is there twice, which fails the release".to_owned()),
        };

        // To rewrite a gate upgrades its provider. So a new option counts only if it changes this gate.
        if status == GateStatus::Fits
            && options != *recorded
            && let (Ok(new), Ok(old)) = (&fitting, self.fitting(release, recorded))
            && comparable(new.patch.as_ref()) != comparable(old.patch.as_ref())
            && comparable(new.patch.as_ref()) != comparable(release.stored.first().copied())
        {
            status = GateStatus::Outdated;
        }

        let is_silenced = self.settings.lint.ignore.contains(&RuleId::GateMissing)
            || ignores(release.unit.declaration, RuleId::GateMissing);
        if is_silenced && matches!(status, GateStatus::Faulty(_)) {
            status = GateStatus::Outdated;
        }
        (status, fitting)
    }

    fn fitting(&self, release: &Release, options: &GateOptions) -> Result<Fitting, NoGate> {
        let render = release.render;
        let mut settings = options
            .settings()
            .map_err(|error| NoGate::Refused(error.cause))?;
        settings.targets.namespace.clone_from(&render.namespace);

        // An option names its Service for the whole repository, and belongs to the release that has it.
        settings.targets.services.retain(|wanted| {
            let namespace = wanted.service.namespace.as_deref();
            let namesakes = render.named("", "Service", &wanted.service.name);
            namesakes
                .iter()
                .any(|own| namespace.is_none_or(|namespace| render.may_be_in(own, namespace)))
        });

        let version = settings
            .fleet
            .helm_controller
            .or(self.controller.version)
            .unwrap_or(Controller::Unknown);
        let (patch, mut weaknesses) =
            match patch::fitting(render, release.unit.release(), &settings, version) {
                Ok(fitting) => (fitting.patch, fitting.notes),
                Err(FormError::Input(error)) => return Err(NoGate::Refused(error.cause)),
                Err(error) => return Err(NoGate::Refused(error.to_string())),
            };

        // The other notes are about the chart, on which `check` reports.
        weaknesses.retain(|note| note.starts_with("spec."));
        let Some(patch) = patch else {
            return Ok(Fitting {
                patch: None,
                weaknesses,
            });
        };

        if has_unknown(&patch) {
            return Err(NoGate::UnknownName);
        }
        self.check_rights(release.unit, &patch)?;
        Ok(Fitting {
            patch: Some(with_options(patch, options)),
            weaknesses,
        })
    }

    /// Flux installs the gate as the release's service account. If that may not, the release's next upgrade fails.
    fn check_rights(&self, unit: &Unit, patch: &Value) -> Result<(), NoGate> {
        let named = unit.spec()["serviceAccountName"].nonempty();
        let Some(account) = named.or(self.controller.default_account.as_deref()) else {
            return Ok(());
        };

        // The first item is the chart's own Service, which carries the gate.
        let objects = objects_in(patch);
        let lacking = self.rbac.lacking(
            &unit.id.namespace,
            account,
            objects.get(1..).unwrap_or_default(),
        );
        if lacking.is_empty() {
            return Ok(());
        }
        Err(NoGate::TooFewRights {
            account: format!("{}/{account}", unit.id.namespace),
            rights: Vec::from_iter(lacking).join(", "),
        })
    }
}

fn compare(release: &Release, stored: &Value, fitting: Option<&Value>) -> GateStatus {
    if release.applied.lacks_values
        && !probed_addresses(Some(stored)).is_subset(&probed_addresses(fitting))
    {
        return GateStatus::Undecided;
    }

    match &release.applied.gate_fault {
        Some(fault) => GateStatus::Faulty(fault.clone()),
        None => GateStatus::of_patch(Some(stored), fitting, release.render, Likeness::SameJob),
    }
}

fn recorded_options(patch: &Value) -> GateOptions {
    let line = patch["patch"]
        .text()
        .lines()
        .find_map(|line| line.strip_prefix(OPTIONS_LINE));
    let recorded = line.and_then(|text| serde_json::from_str(text).ok());
    recorded.unwrap_or_else(|| shown_options(&objects_in(patch)))
}

/// A gate without a record still shows its image. A cluster that pulls only from a mirror could run no other.
fn shown_options(gate: &[Value]) -> GateOptions {
    let mut flags = serde_json::Map::new();
    for container in gate
        .iter()
        .flat_map(|object| object["spec"]["template"]["spec"]["containers"].items())
    {
        let image = container["image"].clone();
        if container["args"][0] == "probe" {
            flags.insert("image".to_owned(), image);
        } else if image != DEFAULT_CURL_IMAGE {
            flags.insert("curlImage".to_owned(), image);
        }
    }
    GateOptions::new(None, flags)
}

/// Records the options in a comment below the patch's first line.
fn with_options(mut patch: Value, options: &GateOptions) -> Value {
    if *options == GateOptions::default() {
        return patch;
    }

    // Flux would expand a dollar sign, and only ASCII is sure to stay in a block of YAML.
    let mut line = format!("\n{OPTIONS_LINE}");
    for unit in json!(options).to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') if byte != b'$' => line.push(byte.into()),
            _ => line += &format!("\\u{unit:04x}"),
        }
    }

    patch["patch"] = patch["patch"]
        .text()
        .replacen('\n', &(line + "\n"), 1)
        .into();
    patch
}

/// Adds the faults of stored gates to the findings of the analysis, and leaves one finding for each gate.
pub(super) fn merge_into<'m>(
    findings: &mut Vec<Finding<'m>>,
    judgement: &Judgement,
    unit: &Unit<'m>,
) {
    let is_its = |finding: &Finding| {
        finding.rule == RuleId::ProviderNotGated && finding.group == Some(unit.to_string())
    };
    let about = |rule, severity, fault: &str| {
        about(unit, rule, severity, format!("the gate of {unit} {fault}")).concerning(unit)
    };
    let remedy = match &judgement.fitting {
        Ok(Some(_)) if unit.home == Home::Elsewhere => {
            advice("Gate it with `webhook-gate flux --write`", &[unit])
        }
        Ok(Some(_)) => "Run with --fix, and remove any `disableWait` or `disableHooks`.".to_owned(),
        Ok(None) => advice(
            "The chart has nothing to gate. Delete any gate in spec.postRenderers",
            &[unit],
        ),
        Err(NoGate::UnknownName) => {
            "Pass the variable with --var, or put that value into Git.".to_owned()
        }
        Err(NoGate::TooFewRights { .. }) => {
            "Grant the account those rights, or gate it with `webhook-gate flux --standalone`."
                .to_owned()
        }
        Err(NoGate::Refused(_)) => "Mend that first.".to_owned(),
    };

    if matches!(judgement.status, GateStatus::Fits | GateStatus::Outdated) {
        for weakness in &judgement.weaknesses {
            let finding = about(
                RuleId::GateMissing,
                Severity::Warning,
                &format!("may not be awaited: {weakness}"),
            );
            findings.push(finding.remedy("Change that field of the HelmRelease."));
        }
    }

    match &judgement.status {
        GateStatus::Faulty(fault) => {
            findings.retain(|finding| !is_its(finding));
            findings.push(about(RuleId::GateMissing, Severity::Error, fault).remedy(remedy));
        }
        GateStatus::Undecided => {
            let doubt = "is kept, but not checked: the render lacks a value, and does not show the gate's webhook";
            let remedy = "Pass the variable with --var. If the webhook is really gone or renamed, delete the gate.";
            findings.retain(|finding| !is_its(finding));
            findings.push(about(RuleId::NotAnalysed, Severity::Warning, doubt).remedy(remedy));
        }
        GateStatus::Absent | GateStatus::Fits | GateStatus::Outdated | GateStatus::Obsolete => {
            if let Some(finding) = findings.iter_mut().find(|finding| is_its(finding)) {
                if let Err(cause) = &judgement.fitting {
                    finding.message += &format!(". No gate can be made: {cause}");
                }
                finding.remedy = Some(remedy);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recorded_options_come_back_and_hold_nothing_that_flux_expands() {
        let options: GateOptions =
            serde_json::from_value(json!({"flags": {"annotations": {"a": "${B} é\n😀"}}})).unwrap();

        let patch = with_options(json!({"patch": "# webhook-gate/v1\n[]\n"}), &options);

        assert_eq!(recorded_options(&patch), options);
        let text = patch["patch"].text();
        assert!(text.is_ascii() && !text.contains('$') && text.lines().count() == 3);
    }
}
