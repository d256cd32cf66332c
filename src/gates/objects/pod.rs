//! The pod that probes: restricted, small, and able to run wherever the webhook runs.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, EmptyDirVolumeSource, LocalObjectReference, PodSecurityContext, PodSpec, PodTemplateSpec,
    Probe, ResourceRequirements, SeccompProfile, SecurityContext, TCPSocketAction, Toleration, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;

use super::{Builder, script};
use crate::contract::spec::{READY_PORT, SCRATCH_DIR, Spec};
use crate::k8s::manifest::View;
use crate::settings::{DEFAULT_CURL_IMAGE, Delivery};

const NON_ROOT_ID: i64 = 65532;
/// Linux refuses an argument longer than 128 KiB.
const MAX_ARGUMENT_CHARS: usize = 30_000;

pub(super) fn template(builder: &Builder) -> PodTemplateSpec {
    let Builder { gate, config, .. } = builder;
    let mut annotations = vec![("linkerd.io/inject".to_owned(), "disabled".to_owned())];
    annotations.extend(config.annotations.clone());
    if gate.delivery != Delivery::Hook {
        annotations.push((crate::contract::marks::REVISION_ANNOTATION.to_owned(), gate.revision.clone()));
    }
    let id = (!config.omit_uid).then_some(NON_ROOT_ID);
    let spec = PodSpec {
        service_account_name: Some(gate.name.clone()),
        restart_policy: (!gate.spec.sentinel).then(|| "Never".to_owned()),
        termination_grace_period_seconds: Some(1),
        enable_service_links: Some(false),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: id,
            run_as_group: id,
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
            ..Default::default()
        }),
        containers: vec![container(builder)],
        volumes: Some(vec![Volume {
            name: "scratch".to_owned(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Default::default()
        }]),
        ..scheduling(builder)
    };
    let metadata = ObjectMeta {
        labels: Some(gate.pod_labels.clone()),
        annotations: Some(annotations.into_iter().collect()),
        ..Default::default()
    };
    PodTemplateSpec { metadata: Some(metadata), spec: Some(spec) }
}

/// An option replaces what would be inherited, except that pull secrets add up.
fn scheduling(Builder { gate, config, .. }: &Builder) -> PodSpec {
    let pods = &gate.workload_pods;
    let listed = |field: &'static str| pods.iter().flat_map(move |pod| pod[field].items());
    let tolerations = listed("tolerations").filter_map(|item| serde_json::from_value::<Toleration>(item.clone()).ok());
    let secrets = listed("imagePullSecrets").filter_map(|item| item["name"].nonempty());
    let secrets = secrets.chain(config.image_pull_secrets.iter().map(String::as_str));
    // Two workloads' selectors together might fit no node.
    let first = pods.first().copied().unwrap_or(&Value::Null);
    let node_selector = config.node_selector.clone().unwrap_or_else(|| first["nodeSelector"].labels());
    let priority_class = config.priority_class_name.clone().or_else(|| first["priorityClassName"].scalar());
    PodSpec {
        tolerations: distinct(config.tolerations.clone().unwrap_or_else(|| tolerations.collect())),
        image_pull_secrets: distinct(secrets.map(|name| LocalObjectReference { name: name.to_owned() })),
        node_selector: Some(node_selector).filter(|selector| !selector.is_empty()),
        priority_class_name: priority_class.filter(|name| !name.is_empty()),
        affinity: config.affinity.clone(),
        ..Default::default()
    }
}

fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    (!kept.is_empty()).then_some(kept)
}

fn container(Builder { gate, config, .. }: &Builder) -> Container {
    let prober = match &config.image {
        Some(image) => native(image, &gate.spec),
        None => script::container(config.curl_image.as_deref().unwrap_or(DEFAULT_CURL_IMAGE), &gate.spec),
    };
    // A startup probe stops once it has passed, which keeps the sentinel Ready at no cost.
    let startup_probe = prober.startup_probe.clone().filter(|_| gate.spec.sentinel);
    Container {
        name: "gate".to_owned(),
        startup_probe: startup_probe.map(|probe| Probe {
            period_seconds: Some(1),
            failure_threshold: Some(i32::MAX),
            ..probe
        }),
        resources: Some(resources(config.resources.clone().unwrap_or_default())),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
            ..Default::default()
        }),
        volume_mounts: Some(vec![VolumeMount {
            name: "scratch".to_owned(),
            mount_path: SCRATCH_DIR.to_owned(),
            ..Default::default()
        }]),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        ..prober
    }
}

fn native(image: &str, spec: &Spec) -> Container {
    let json: Vec<char> = spec.to_json().chars().collect();
    let parts = json.chunks(MAX_ARGUMENT_CHARS).map(String::from_iter);
    let ready = TCPSocketAction { port: IntOrString::Int(READY_PORT.into()), host: None };
    Container {
        image: Some(image.to_owned()),
        args: Some(["probe".to_owned(), "--".to_owned()].into_iter().chain(parts).collect()),
        startup_probe: Some(Probe { tcp_socket: Some(ready), ..Default::default() }),
        ..Default::default()
    }
}

/// A resource that the user names at all gets no default, which might contradict their figure.
fn resources(mut given: ResourceRequirements) -> ResourceRequirements {
    for (resource, request, limit) in [("cpu", "10m", "500m"), ("memory", "32Mi", "128Mi")] {
        if ![&given.requests, &given.limits].into_iter().flatten().any(|figures| figures.contains_key(resource)) {
            given.requests.get_or_insert_default().insert(resource.to_owned(), Quantity(request.to_owned()));
            given.limits.get_or_insert_default().insert(resource.to_owned(), Quantity(limit.to_owned()));
        }
    }
    given
}
