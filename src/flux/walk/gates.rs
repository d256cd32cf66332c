//! Compares each HelmRelease's gate with the one that fits its render.

use std::collections::HashSet;

use rayon::prelude::*;
use serde_json::Value;

use super::walker::Node;
use crate::flux::model::fleet::Unit;
use crate::flux::model::substitute::UNKNOWN;
use crate::flux::order::Analysis;
use crate::flux::patch::{self as flux, Fitting};
use crate::gates::forms::FormError;
use crate::k8s::manifest::{Manifest, View};
use crate::report::finding::{Finding, ignores};
use crate::settings::Settings;
use crate::settings::hosts::Controller;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

/// A release that has a gate, or should have one.
pub(crate) struct GateState {
    pub unit: usize,
    /// What is wrong with the stored gate, or with there being none where every release must have one.
    pub fault: Option<String>,
    /// Whether the gate has to be written, and not only brought up to date.
    pub is_needed: bool,
    /// The error says why no gate can be made.
    pub fitting: Result<Fitting, String>,
}

pub(crate) fn states(
    analysis: &Analysis,
    nodes: &[&Node],
    settings: &Settings,
    controller: Controller,
) -> Vec<GateState> {
    let ungated = analysis
        .ungated_providers()
        .into_iter()
        .filter(|(_, finding)| finding.severity > Severity::Note);
    let ungated: HashSet<_> = ungated.map(|(unit, _)| unit).collect();
    let state = |(place, unit): (usize, &Unit)| {
        let is_silenced = settings.lint.ignore.contains(&RuleId::GateMissing)
            || ignores(unit.declaration, RuleId::GateMissing);
        let stored: Vec<_> = unit
            .release()
            .gate_patches()
            .map(|(_, patch)| patch)
            .collect();
        let is_relevant =
            ungated.contains(&place) || !stored.is_empty() || settings.lint.require_gate;
        let render = unit
            .render
            .filter(|_| unit.id.is_release() && is_relevant)?;
        let fitting = fitting(unit, render, settings, controller);
        let not_applied = || nodes[place].output.as_ref().ok()?.gate_fault.clone();
        let fault = match (&stored[..], fitting.as_ref().map(|it| it.patch.as_ref())) {
            ([], Ok(Some(_))) => settings.lint.require_gate.then(|| "is missing".to_owned()),
            ([], _) => None,
            ([only], Ok(patch)) => not_applied().or_else(|| flux::misfit(only, patch, render)),
            ([_], Err(_)) => not_applied(),
            _ => Some("is there twice, which fails the release".to_owned()),
        };
        let fault = fault.filter(|_| !is_silenced);
        Some(GateState {
            unit: place,
            is_needed: fault.is_some() || ungated.contains(&place),
            fault,
            fitting,
        })
    };
    analysis
        .units()
        .par_iter()
        .enumerate()
        .filter_map(state)
        .collect()
}

fn fitting(
    unit: &Unit,
    render: &Manifest,
    settings: &Settings,
    controller: Controller,
) -> Result<Fitting, String> {
    let mut settings = settings.clone();
    settings.targets.namespace.clone_from(&render.namespace);
    // An option names its Service for the whole repository, and belongs to the release that has it.
    settings.targets.services.retain(|it| {
        render.of_kind("", "Service").any(|own| {
            own.name() == it.service.name
                && it
                    .service
                    .namespace
                    .as_deref()
                    .is_none_or(|namespace| render.may_be_in(own, namespace))
        })
    });
    match flux::fitting(render, unit.release(), &settings, controller) {
        Ok(Fitting {
            patch: Some(patch), ..
        }) if Value::any_text(&patch, &|text| text.contains(UNKNOWN)) => {
            Err("a name in it comes from a value that is encrypted or not in Git".to_owned())
        }
        Err(FormError::Input(error)) => Err(error.cause),
        result => result.map_err(|error| error.to_string()),
    }
}

/// Adds the faults of stored gates to the findings of the analysis, and leaves one finding for each gate.
pub(crate) fn merged<'m>(
    mut findings: Vec<Finding<'m>>,
    states: &[GateState],
    units: &[Unit<'m>],
) -> Vec<Finding<'m>> {
    for GateState {
        unit,
        fault,
        fitting,
        ..
    } in states
    {
        let unit = &units[*unit];
        let is_its = |it: &Finding| {
            it.rule == RuleId::ProviderNotGated && std::ptr::eq(it.place.object, unit.declaration)
        };
        let remedy = match fitting {
            Ok(Fitting { patch: Some(_), .. }) => {
                "Run with --fix, and remove any `disableWait` or `disableHooks`.".to_owned()
            }
            Ok(_) => {
                "The chart has nothing to gate. Run with --fix, or delete any gate in spec.postRenderers.".to_owned()
            }
            Err(cause) => format!("--fix cannot make its gate: {cause}."),
        };
        if let Some(fault) = fault {
            findings.retain(|it| !is_its(it));
            let message = format!("the gate of {unit} {fault}");
            let finding = Finding::new(
                RuleId::GateMissing,
                Severity::Error,
                unit.declaration,
                path!["metadata", "name"],
                message,
            );
            findings.push(finding.remedy(remedy).concerning(unit));
        } else if let Some(finding) = findings.iter_mut().find(|it| is_its(it)) {
            finding.remedy = Some(remedy);
        }
    }
    findings
}
