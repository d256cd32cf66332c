//! The labels and annotations by which a gate is recognised.

/// Every object of a gate has this label, and so has its pod. The value is the gate's name.
pub(crate) const GATE_LABEL: &str = "webhook-gate/gate";

/// The object that runs a gate lists its targets here, as `NAMESPACE/SERVICE:PORT=FINGERPRINT` with spaces between.
pub(crate) const TARGETS_ANNOTATION: &str = "webhook-gate/targets";

/// A gate that is an ordinary object has this on its pod. It changes when the release does.
pub(crate) const REVISION_ANNOTATION: &str = "webhook-gate/revision";

/// This has Helm print a hook's log. A program that embeds Helm may crash on it, as Flux's helm-controller does.
pub(crate) const LOG_POLICY_ANNOTATION: &str = "helm.sh/hook-output-log-policy";

/// This stands beside the log policy, and names the host that is known to bear it.
pub(crate) const HOST_ANNOTATION: &str = "webhook-gate/host";
