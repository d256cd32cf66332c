//! Why a gate cannot be written in a form.

use crate::gates::plan::PlanError;
use crate::k8s::manifest::Address;
use crate::syntax::stream::InputError;
use crate::targets::DetectError;

const RENDER_AS_FLUX: &str =
    "render it as Flux will, with `helm template RELEASE CHART --namespace NAMESPACE`";

#[derive(Debug, thiserror::Error)]
pub(crate) enum FormError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Detect(#[from] DetectError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(
        "the chart has nothing to gate: `webhook-gate list` shows what was skipped. A conversion in crds/ needs --include-crds"
    )]
    NothingToGate,
    #[error("a chart's own gate is always a hook: drop --delivery")]
    TemplateIsAlwaysHook,
    #[error(
        "--standalone needs --sync-wave: a wave after the release's Application, and before those that use its webhook"
    )]
    NoWave,
    #[error(
        "{0} does not come from a template of this chart or of a subchart: pipe in the output of `helm template`, or --skip it"
    )]
    ServiceNotInChart(Address),
    #[error("{file} holds no HelmRelease")]
    NoRelease { file: String },
    #[error("choose one HelmRelease of {file} with --name: it holds {names}")]
    ReleaseNotChosen { file: String, names: String },
    #[error("{file} holds no object: did `helm template` fail?")]
    EmptyRender { file: String },
    #[error("{0} has Helm's placeholder for a release name: {RENDER_AS_FLUX}")]
    PlaceholderName(Address),
    #[error(
        "the chart dials {address}, but the HelmRelease installs into {namespace}: {RENDER_AS_FLUX}"
    )]
    WrongNamespace { address: Address, namespace: String },
    #[error(
        "the HelmRelease installs into {0}, which Flux fills in later: pass its value with --namespace"
    )]
    VariableNamespace(String),
    #[error("{host} runs no added hook: use --delivery job")]
    HookWouldNotRun { host: &'static str },
    #[error("the chart has no ordinary Service to carry the patch: use --standalone")]
    NoCarrier,
}
