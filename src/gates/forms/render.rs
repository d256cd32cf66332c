//! The post-renderer: the input's own bytes, and the gate after them.

use super::{HostError, plan, yaml_stream};
use crate::contract::names;
use crate::gates::plan::Plan;
use crate::k8s::manifest::{Depth, Manifest};
use crate::settings::{Config, Host};
use crate::syntax::stream::{HELM4_FILENAME, Source};

/// The output is the input with `gate` inserted at byte `at`, which is nearly always its end.
#[derive(Debug)]
pub struct Rendered {
    pub at: usize,
    pub gate: String,
    pub notes: Vec<String>,
}

impl Rendered {
    pub fn pieces<'a>(&'a self, source: &'a Source) -> [&'a str; 3] {
        [&source.text[..self.at], &self.gate, &source.text[self.at..]]
    }
}

/// `surroundings` names the host where neither the options nor the stream do.
pub fn render(source: &Source, config: &Config, surroundings: impl FnOnce() -> Host) -> Result<Rendered, HostError> {
    let manifest = Manifest::read([source], Depth::Gate, config.namespace.as_deref())?;
    let host = match config.host {
        Host::Auto if manifest.objects().any(|object| object.annotation(HELM4_FILENAME).is_some()) => Host::Helm4,
        Host::Auto => surroundings(),
        host => host,
    };
    let plan = plan(&manifest, config, host, names::digest(&source.text))?;
    let objects: Vec<_> = plan
        .gates
        .iter()
        .flat_map(|gate| crate::gates::objects::objects_for(gate, config, host == Host::Helm4))
        .collect();
    let mut at = source.text.len();
    let gate = if objects.is_empty() {
        String::new()
    } else if source.is_json_stream() {
        objects.iter().map(|object| format!("\n{object}\n")).collect()
    } else if let Some(early) =
        before_interceptor(&plan, &manifest).filter(|_| matches!(host, Host::Helm3 | Host::Plain))
    {
        at = early;
        yaml_stream(&objects)
    } else {
        let line_end = if source.text.is_empty() || source.text.ends_with('\n') { "" } else { "\n" };
        format!("{line_end}{}", yaml_stream(&objects))
    };
    Ok(Rendered { at, gate, notes: plan.notes })
}

/// Helm 3 and kubectl create objects in stream order. Behind a webhook that intercepts them, the
/// gate's objects would be refused exactly when they are needed.
fn before_interceptor(plan: &Plan, manifest: &Manifest) -> Option<usize> {
    let at = plan.gates.iter().filter_map(|gate| Some(gate.intercepted_by?.document.span.start)).min()?;
    let namespaces_exist = manifest.of_kind("", "Namespace").all(|namespace| namespace.document.span.start < at);
    (at > 0 && namespaces_exist).then_some(at)
}
