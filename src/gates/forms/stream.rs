//! The post-renderer: the input's own bytes, and the gate after them.

use super::{FOR_RELEASE, FormError, detect_with, gate_objects, yaml_stream};
use crate::contract::names;
use crate::gates::plan::{self, Deploy, Plan, Planner};
use crate::k8s::manifest::{Manifest, has_annotation};
use crate::settings::Settings;
use crate::settings::hosts::Profile;
use crate::syntax::stream::Source;
use crate::targets::Hints;

/// The output is the input with `gate` inserted at byte `at`, which is nearly always its end.
#[derive(Debug)]
pub(crate) struct Rendered {
    pub at: usize,
    pub gate: String,
    pub notes: Vec<String>,
}

impl Rendered {
    pub(crate) fn pieces<'a>(&'a self, source: &'a Source) -> [&'a str; 3] {
        [&source.text[..self.at], &self.gate, &source.text[self.at..]]
    }
}

/// Reads `source` and gates it. `choose_host` is given a way to ask whether any object has an annotation.
pub(crate) fn render(
    source: &Source,
    settings: &Settings,
    choose_host: impl FnOnce(&dyn Fn(&str) -> bool) -> Profile,
) -> Result<Rendered, FormError> {
    let manifest = plan::read(source, settings)?;
    render_parsed(source, &manifest, settings, &Deploy::default(), choose_host)
}

/// `manifest` is what [`plan::read`] makes of `source`.
pub(crate) fn render_parsed(
    source: &Source,
    manifest: &Manifest,
    settings: &Settings,
    deploy: &Deploy,
    choose_host: impl FnOnce(&dyn Fn(&str) -> bool) -> Profile,
) -> Result<Rendered, FormError> {
    let host = choose_host(&|key| has_annotation(source, manifest, key));
    let hints = Hints {
        namespace: deploy.namespace.as_deref(),
        hooks_are_hidden: host.hides_hooks,
        ..FOR_RELEASE
    };
    let planner = Planner {
        deploy: deploy.clone(),
        ..Planner::new(manifest, settings, host, names::digest(&source.text))
    };
    let plan = planner.plan(&detect_with(manifest, settings, hints)?)?;

    let objects = gate_objects(&plan);
    let mut at = source.text.len();
    let gate = if objects.is_empty() {
        String::new()
    } else if source.is_json_stream() {
        objects
            .iter()
            .map(|object| format!("\n{object}\n"))
            .collect()
    } else if let Some(early) =
        before_interceptor(&plan, manifest).filter(|_| host.creates_in_stream_order)
    {
        at = early;
        yaml_stream(&objects)
    } else {
        let line_end = if source.text.is_empty() || source.text.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        format!("{line_end}{}", yaml_stream(&objects))
    };
    Ok(Rendered {
        at,
        gate,
        notes: plan.notes,
    })
}

/// Some hosts create objects in stream order. Behind a webhook that intercepts them, the
/// gate's objects would be refused exactly when they are needed.
fn before_interceptor(plan: &Plan, manifest: &Manifest) -> Option<usize> {
    let at = plan
        .gates
        .iter()
        .filter_map(|gate| Some(gate.intercepted_by?.document.span.start))
        .min()?;
    let namespaces_exist = manifest
        .of_kind("", "Namespace")
        .all(|namespace| namespace.document.span.start < at);
    (at > 0 && namespaces_exist).then_some(at)
}

#[cfg(test)]
mod tests;
