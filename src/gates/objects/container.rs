//! The gate's container: its program, its size, and the probes by which the kubelet watches it.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ExecAction, Probe, SecurityContext, TCPSocketAction,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{script, size};
use crate::contract::spec::{PASSED_FILE, PROGRESS_FILE, READY_PORT, SCRATCH_DIR, Spec};
use crate::gates::plan::{Gate, Prober};

/// This is time for scheduling, the image pull and evictions. The probe should end first, because a
/// Job that runs out of time loses its pod, and the log with it.
const START_ALLOWANCE_SECONDS: u64 = 600;

/// Linux refuses an argument longer than 128 KiB.
const MAX_ARGUMENT_CHARS: usize = 30_000;

/// The kubelet records 25 warnings of a pod at once, and then one in five minutes.
const PROGRESS_SECONDS: i32 = 15;

pub(super) fn container(gate: &Gate) -> Container {
    let program = match &gate.prober {
        Prober::Native(image) => native(image, &gate.spec),
        Prober::Script(image) => script::container(image, &gate.spec),
    };

    // Common policies demand a readiness probe and a liveness probe, and that the two differ.
    let every = |period_seconds, initial_delay_seconds| Probe {
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(5),
        initial_delay_seconds,
        ..has_passed(gate)
    };
    let (startup, readiness, liveness) = if gate.spec.sentinel {
        // The other two start only once this one has passed.
        let startup = Probe {
            failure_threshold: Some(i32::MAX),
            ..every(1, None)
        };
        (Some(startup), every(10, None), every(300, None))
    } else {
        // A Job is never Ready. Each failed probe puts what it waits for into an event.
        let readiness = every(PROGRESS_SECONDS, Some(PROGRESS_SECONDS));
        let never = Some(deadline_seconds(gate));
        (None, readiness, every(300, never))
    };

    Container {
        name: "gate".to_owned(),
        startup_probe: startup,
        readiness_probe: Some(readiness),
        liveness_probe: Some(liveness),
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

/// How the kubelet asks whether the gate has passed. A command also prints what the gate waits for.
fn has_passed(gate: &Gate) -> Probe {
    let exec = |words: [&str; 3]| Probe {
        exec: Some(ExecAction {
            command: Some(words.map(str::to_owned).into()),
        }),
        ..Default::default()
    };

    match gate.prober {
        Prober::Script(_) => {
            let print = format!("read -r line <{SCRATCH_DIR}/{PROGRESS_FILE} && echo \"$line\"");
            let command = format!("test -f {SCRATCH_DIR}/{PASSED_FILE} || {{ {print}; exit 1; }}");
            exec(["sh", "-c", &command])
        }
        // The image may keep the binary anywhere, but it is always the container's first process.
        Prober::Native(_) if gate.spec.host_network || !gate.spec.sentinel => {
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

pub(super) fn deadline_seconds(gate: &Gate) -> i32 {
    (gate.spec.total_seconds() + START_ALLOWANCE_SECONDS)
        .try_into()
        .unwrap_or(i32::MAX)
}
