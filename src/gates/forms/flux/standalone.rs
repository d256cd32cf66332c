//! The gate as a Flux Kustomization of its own, made of documented features alone.

use serde_json::{Value, json};

use super::{detect_as_released, read_render, stable_digest, substitution_proof};
use crate::contract::spec::Arrival;
use crate::flux::helm_release::HelmRelease;
use crate::gates::forms::{HostError, gate_objects};
use crate::gates::plan::Planner;
use crate::settings::{Config, Delivery, Host, NamespacedName};
use crate::syntax::stream::Source;

pub const STANDALONE_HEADER: &str = "# Written by `webhook-gate flux --standalone`, which replaces it on each run.\n";

/// Where Flux finds the files.
pub struct Placement<'a> {
    /// From the repository's root, with `/` between folders.
    pub folder: &'a str,
    pub source_kind: &'a str,
    pub source: &'a NamespacedName,
}

/// Each file's path below the folder and its text, then notes.
pub type Files = (Vec<(&'static str, String)>, Vec<String>);

pub fn standalone(
    render: &Source,
    release: HelmRelease,
    config: &Config,
    placement: &Placement,
) -> Result<Files, HostError> {
    let manifest = read_render(render, release, config)?;
    let detection = detect_as_released(&manifest, config)?;
    // It starts along with the release, and Flux never runs a failed Job again. A sentinel keeps trying.
    let config = &Config { delivery: config.delivery.or(Some(Delivery::Sentinel)), ..config.clone() };
    let mut plan = Planner { manifest: &manifest, config, host: Host::Plain, content: stable_digest(&detection) }
        .plan(&detection)?;
    if plan.gates.is_empty() {
        return Err(HostError::NothingToGate);
    }
    // No hook of the chart waits for this gate, so it can wait for all of them.
    let configurations =
        plan.gates.iter_mut().flat_map(|gate| &mut gate.spec.targets).flat_map(|target| &mut target.configurations);
    configurations.filter(|it| it.arrival == Arrival::Later).for_each(|it| it.arrival = Arrival::Certain);
    let sync = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {
            "name": format!("{}-gate", release.0.name()),
            "namespace": placement.source.namespace.as_deref().unwrap_or("flux-system"),
        },
        "spec": {
            "sourceRef": {"kind": placement.source_kind, "name": placement.source.name},
            "path": format!("./{}/gate", placement.folder),
            "interval": "10m",
            "retryInterval": "15s",
            "timeout": format!("{}s", config.timeout.seconds + 60),
            "wait": true,
            "prune": true,
            "force": true,
        },
    });
    // This keeps a parent Kustomization from applying the gate's objects itself.
    let index =
        json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": ["sync.yaml"]});
    let stream = |objects: &[Value]| {
        objects.iter().fold(STANDALONE_HEADER.to_owned(), |text, object| text + "---\n" + &substitution_proof(object))
    };
    let files = vec![
        ("kustomization.yaml", stream(&[index])),
        ("sync.yaml", stream(&[sync])),
        ("gate/gate.yaml", stream(&gate_objects(&plan, config))),
    ];
    Ok((files, plan.notes))
}
