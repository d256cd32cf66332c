//! The requests and limits of the gate's container.
//!
//! It asks for no more than the webhook's own container. So it fits the same quota and the same
//! LimitRange, and a node that has little room left.

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::Value;

use crate::gates::plan::Gate;
use crate::k8s::manifest::View;

/// These fit common LimitRanges: their minimum, their maximum, and their ratio of the two.
const CPU_REQUEST_MILLIS: u64 = 100;
const CPU_LIMIT_MILLIS: u64 = 200;
const MEMORY_REQUEST: &str = "64Mi";
const MEMORY_LIMIT: &str = "128Mi";

/// A resource that the user names at all gets no default, which might contradict their figure.
pub(super) fn resources(gate: &Gate) -> ResourceRequirements {
    let mut resources = gate.pod.resources.clone().unwrap_or_default();
    let (cpu_request, cpu_limit) = cpu_millis(gate);
    let in_millis = |amount: u64| format!("{amount}m");
    let defaults = [
        ("cpu", cpu_request.map(in_millis), cpu_limit.map(in_millis)),
        (
            "memory",
            Some(MEMORY_REQUEST.to_owned()),
            Some(MEMORY_LIMIT.to_owned()),
        ),
    ];

    for (name, request, limit) in defaults {
        let mut given = resources.requests.iter().chain(&resources.limits);
        if given.any(|figures| figures.contains_key(name)) {
            continue;
        }
        let pairs = [
            (&mut resources.requests, request),
            (&mut resources.limits, limit),
        ];
        for (figures, amount) in pairs {
            if let Some(amount) = amount {
                let figures = figures.get_or_insert_default();
                figures.insert(name.to_owned(), Quantity(amount));
            }
        }
    }
    resources
}

/// The request and the limit. Where the workload has none, the cluster does not demand one.
fn cpu_millis(gate: &Gate) -> (Option<u64>, Option<u64>) {
    let Some(pod) = gate.workload_pods.first() else {
        return (Some(CPU_REQUEST_MILLIS), Some(CPU_LIMIT_MILLIS));
    };
    let largest = |kind: &str| {
        let containers = pod["containers"].items().iter();
        containers
            .filter_map(|container| millis(&container["resources"][kind]["cpu"]))
            .max()
    };

    // Kubernetes takes the limit for the request where none is given.
    let limit = largest("limits");
    let request = largest("requests").or(limit);
    (
        request.map(|amount| amount.min(CPU_REQUEST_MILLIS)),
        limit.map(|amount| amount.min(CPU_LIMIT_MILLIS)),
    )
}

fn millis(quantity: &Value) -> Option<u64> {
    let text = quantity.scalar()?;
    let amount = match text.strip_suffix('m') {
        Some(thousandths) => thousandths.parse::<f64>().ok()?,
        None => text.parse::<f64>().ok()? * 1000.0,
    };
    Some(amount.round() as u64)
}
