//! The gate of an operator that a Kustomization applies as plain manifests.
//!
//! A sentinel probes again only when its pod changes. So that pod holds each of the operator's images, which kustomize
//! copies there in every build, and a digest of the rest of the operator's pod.

use serde_json::{Value, json};

use super::stable::{substitution_proof, without_secrets};
use crate::contract::marks::REVISION_ANNOTATION;
use crate::contract::names;
use crate::gates::forms::{FormError, detect, gate_objects};
use crate::gates::plan::{Form, Planner};
use crate::k8s::manifest::{Manifest, Object, View};
use crate::settings::{Settings, hosts};
use crate::targets::{Detection, Target};

/// A sentinel's component is named like that of its Kustomization, with this at the end.
pub(crate) const SENTINEL_SUFFIX: &str = ".sentinel";

/// A number follows this, in the name of an annotation that holds one of the operator's images.
const IMAGE_ANNOTATION: &str = "webhook-gate/image-";

pub(crate) struct SentinelParts {
    pub objects: Vec<Value>,
    /// The entries of a kustomize file's `replacements` that copy the operator's images into those objects.
    pub replacements: Vec<Value>,
}

/// The container that serves a webhook.
///
/// Only its image is copied. A replacement fails the build once its source is gone, and sidecars come and go.
struct Server<'m> {
    workload: &'m Object<'m>,
    /// Its place in the pod's `containers`.
    place: usize,
}

impl<'m> Server<'m> {
    /// It is the container that declares the target's port, or else the first.
    fn of(target: &Target, workload: &'m Object<'m>) -> Self {
        let port = target
            .service
            .and_then(|service| service.port(target.address.port)?.target_in(workload));
        let declares_port = |container: &Value| {
            let mut declared = container["ports"].items().iter();
            declared.any(|entry| entry["containerPort"].port() == port)
        };

        let mut containers = workload.pod_spec()["containers"].items().iter();
        Self {
            workload,
            place: containers.position(declares_port).unwrap_or(0),
        }
    }

    fn container(&self) -> &'m Value {
        &self.workload.pod_spec()["containers"][self.place]
    }

    fn is_in(&self, workload: &Object) -> bool {
        self.workload.value == workload.value
    }

    /// The source names no namespace, since the kustomize file sets that only after its components have run.
    fn replacement(&self, annotation: &str, runners: &[Value]) -> Value {
        let container = self.container()["name"].text();
        let source = json!({
            "kind": self.workload.kind(),
            "name": self.workload.name(),
            "fieldPath": format!("spec.template.spec.containers.[name={container}].image"),
        });

        let target = |runner: &Value| {
            json!({
                "select": {"kind": runner["kind"], "name": runner["metadata"]["name"]},
                "fieldPaths": [format!("spec.template.metadata.annotations.{annotation}")],
            })
        };
        json!({"source": source, "targets": Vec::from_iter(runners.iter().map(target))})
    }
}

pub(crate) fn sentinel(
    manifest: &Manifest,
    settings: &Settings,
) -> Result<SentinelParts, FormError> {
    let detection = detect(manifest, settings)?;
    let servers = servers(&detection);
    let digest = digest_without_images(&detection, &servers);
    let planner = Planner {
        form: Form::Stored,
        ..Planner::new(manifest, settings, hosts::for_standalone(), digest)
    };

    let (mut runners, mut objects): (Vec<_>, Vec<_>) = gate_objects(&planner.plan(&detection)?)
        .into_iter()
        .partition(|object| object["spec"]["template"].is_object());

    let mut replacements = Vec::new();
    for (number, server) in (1..).zip(&servers) {
        let annotation = format!("{IMAGE_ANNOTATION}{number}");
        for runner in &mut runners {
            runner["spec"]["template"]["metadata"]["annotations"][&annotation] =
                server.container()["image"].text().into();
        }
        replacements.push(server.replacement(&annotation, &runners));
    }

    objects.extend(runners);
    Ok(SentinelParts {
        objects,
        replacements,
    })
}

fn servers<'m>(detection: &Detection<'m>) -> Vec<Server<'m>> {
    let mut servers: Vec<Server> = Vec::new();
    for target in &detection.targets {
        for workload in &target.workloads {
            let server = Server::of(target, workload);
            let is_known = |known: &Server| known.is_in(workload) && known.place == server.place;
            if server.container()["image"].is_string() && !servers.iter().any(is_known) {
                servers.push(server);
            }
        }
    }
    servers
}

/// A digest that changes with all else that rolls the webhook's pods, and with the names that the sentinel reads.
fn digest_without_images(detection: &Detection, servers: &[Server]) -> u64 {
    let mut pods = Vec::new();
    for workload in detection
        .targets
        .iter()
        .flat_map(|target| &target.workloads)
    {
        let Some(pod) = workload.pod() else {
            continue;
        };

        let mut spec = without_secrets(&pod["spec"]);
        for server in servers.iter().filter(|server| server.is_in(workload)) {
            spec["containers"][server.place]["image"] = Value::Null;
        }
        pods.push(json!([workload.name(), pod["metadata"]["labels"], spec]));
    }

    let mut pods = json!(pods);
    pods.sort_all_objects();
    names::digest(&pods.to_string())
}

/// The version of the operator that a sentinel's Deployment was built for: its digest and its images.
pub(crate) fn operator_version(runner: &Value) -> String {
    let mut annotations = runner["spec"]["template"]["metadata"]["annotations"].labels();
    annotations.retain(|key, _| key == REVISION_ANNOTATION || key.starts_with(IMAGE_ANNOTATION));
    json!(annotations).to_string()
}

/// A stream of objects that a Kustomization's `postBuild` leaves alone.
pub(crate) fn as_resources(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{}", substitution_proof(object)))
        .collect()
}
