//! The gate's container: its program, its size, and the probes by which the kubelet watches it.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ExecAction, Probe, SecurityContext, TCPSocketAction,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{runner, script, size};
use crate::contract::spec::{PASSED_FILE, READY_PORT, SCRATCH_DIR, Spec};
use crate::gates::plan::{Gate, Prober};

/// Linux refuses an argument longer than 128 KiB.
const MAX_ARGUMENT_CHARS: usize = 30_000;

pub(super) fn container(gate: &Gate) -> Container {
    let program = match &gate.prober {
        Prober::Native(image) => native(image, &gate.spec),
        Prober::Script(image) => script::container(image, &gate.spec),
    };

    let is_sentinel = gate.spec.sentinel;
    // Common policies demand a readiness probe and a liveness probe, and that the two differ. A Job
    // has no use for them, so there they start only after its deadline.
    let every = |period_seconds| Probe {
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(5),
        initial_delay_seconds: (!is_sentinel).then(|| runner::deadline_seconds(gate)),
        ..has_passed(gate)
    };

    Container {
        name: "gate".to_owned(),
        // The readiness and liveness probes start only once this one has passed.
        startup_probe: is_sentinel.then(|| Probe {
            failure_threshold: Some(i32::MAX),
            ..every(1)
        }),
        readiness_probe: Some(every(10)),
        liveness_probe: Some(every(300)),
        resources: Some(size::resources(gate)),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities {
                drop: Some(vec!["ALL".to_owned()]),
                add: None,
            }),
            ..Default::default()
        }),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        ..program
    }
}

/// Runs this program's `probe` command. A long spec is split over several arguments.
fn native(image: &str, spec: &Spec) -> Container {
    let json: Vec<char> = spec.to_json().chars().collect();
    let mut args = vec!["probe".to_owned(), "--".to_owned()];
    args.extend(json.chunks(MAX_ARGUMENT_CHARS).map(String::from_iter));

    Container {
        image: Some(image.to_owned()),
        args: Some(args),
        ..Default::default()
    }
}

/// How the kubelet asks a sentinel whether it has passed.
fn has_passed(gate: &Gate) -> Probe {
    let exec = |words: [&str; 3]| Probe {
        exec: Some(ExecAction {
            command: Some(words.map(str::to_owned).into()),
        }),
        ..Default::default()
    };

    match gate.prober {
        Prober::Script(_) => exec(["test", "-f", &format!("{SCRATCH_DIR}/{PASSED_FILE}")]),
        // The image may keep the binary anywhere, but it is always the container's first process.
        Prober::Native(_) if gate.spec.host_network => {
            exec(["/proc/1/exe", "probe", "--has-passed"])
        }
        Prober::Native(_) => {
            let port = TCPSocketAction {
                port: IntOrString::Int(READY_PORT.into()),
                host: None,
            };
            Probe {
                tcp_socket: Some(port),
                ..Default::default()
            }
        }
    }
}
