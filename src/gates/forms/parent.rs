//! The gate by itself, as a Sync hook of the Argo CD Application that creates the release's own.

use super::{FormError, Output, detect, gate_objects, yaml_stream};
use crate::gates::plan::{Form, Planner};
use crate::k8s::manifest::{Manifest, Reading};
use crate::settings::{Settings, hosts};
use crate::syntax::stream::Source;

const HEADER: &str =
    "# Written by `webhook-gate template --standalone`. Write it again when the chart changes.\n";

/// `render` is what `helm template` prints for the release.
pub(crate) fn hook(render: &Source, settings: &Settings) -> Result<Output, FormError> {
    if settings.delivery.sync_wave.is_none() {
        return Err(FormError::NoWave);
    }
    if settings
        .delivery
        .mode
        .is_some_and(|mode| mode != hosts::for_parent().delivery)
    {
        return Err(FormError::TemplateIsAlwaysHook);
    }

    // A gate in the release holds no other Application, so it does not replace this one.
    let mut objects = Manifest::load([render], Reading::Objects, None)?.into_objects();
    objects.retain(|object| object.gate().is_none());
    let manifest = Manifest::new(objects, settings.targets.namespace.as_deref());

    let detection = detect(&manifest, settings)?;
    let planner = Planner {
        form: Form::Stored,
        ..Planner::new(&manifest, settings, hosts::for_parent(), 0)
    };
    let plan = planner.plan(&detection)?;
    if plan.gates.is_empty() {
        return Err(FormError::NothingToGate);
    }

    Ok(Output {
        text: HEADER.to_owned() + &yaml_stream(&gate_objects(&plan)),
        notes: plan.notes,
    })
}
