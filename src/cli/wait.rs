//! `webhook-gate wait`: the prober, run from outside the cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::Instant;

use super::Answer;
use super::examples::ExampleFlags;
use super::list::Format;
use super::options::{ProbeFlags, TargetFlags};
use super::probe::{block_on, conclude};
use super::status::Status;
use crate::cluster::api::Api;
use crate::cluster::discover::{Found, Search};
use crate::cluster::login::Login;
use crate::contract::spec::{Spec, Target};
use crate::prober::examples::{self, Example, Judged};
use crate::prober::own_canary::OwnCanary;
use crate::prober::summary::{Summary, TargetSummary};
use crate::prober::{self, Vantage, diagnose};
use crate::settings::Settings;
use crate::syntax::stream::Source;
use crate::system::files;
use crate::system::signals::interruption;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl apply -f op.yaml && webhook-gate wait -f op.yaml && kubectl apply -f cr.yaml
  webhook-gate wait --service cert-manager/cert-manager-webhook:443
  webhook-gate wait -f gatekeeper.yaml --admits good-pod.yaml --refuses privileged-pod.yaml
  webhook-gate wait --all --read-only")]
pub(super) struct Arguments {
    /// Wait for the webhooks in this file or folder; `-` is stdin (repeatable)
    #[arg(short, long = "filename", value_name = "FILE", conflicts_with = "all")]
    files: Vec<PathBuf>,
    /// Wait for every webhook that the cluster has now
    #[arg(long)]
    all: bool,
    /// Create no canary, which leaves the admission stage unproved
    #[arg(long)]
    read_only: bool,
    /// The kubeconfig file [default: as kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// How to print the result
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    probe: ProbeFlags,
    #[command(flatten)]
    examples: ExampleFlags,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let settings = arguments.probe.over(arguments.targets.settings()?)?;
    let examples = arguments.examples.read()?;
    if !has_targets(arguments, &settings) && examples.is_empty() {
        bail!(
            "say what to wait for: -f FILE, --service NS/NAME:PORT, --all, --admits or --refuses"
        );
    }
    if settings.probe.strict && arguments.read_only {
        bail!("--strict cannot pass with --read-only, which leaves the admission stage unproved");
    }

    let sources = if arguments.files.is_empty() {
        Vec::new()
    } else {
        files::read_all(&arguments.files)?
    };
    block_on(wait(arguments, &settings, &sources, &examples))
}

fn has_targets(arguments: &Arguments, settings: &Settings) -> bool {
    !arguments.files.is_empty() || arguments.all || !settings.targets.services.is_empty()
}

async fn wait(
    arguments: &Arguments,
    settings: &Settings,
    sources: &[Source],
    examples: &[Example],
) -> Result<Answer> {
    let deadline = Instant::now() + Duration::from_secs(settings.probe.timeout.seconds);
    let login = Login::new(arguments.kubeconfig.clone(), arguments.context.clone());
    let api = Api::over(login.connect().await?.client);

    let namespace = settings
        .targets
        .namespace
        .clone()
        .unwrap_or(api.client.default_namespace().to_owned());
    let search = Search {
        targets: &settings.targets,
        probe: &settings.probe,
        namespace: &namespace,
    };
    let found = match sources {
        [] if !has_targets(arguments, settings) => Found::default(),
        [] => search.in_cluster(&api, arguments.all, deadline).await?,
        _ => search.in_files(sources)?,
    };
    files::tell_all(&found.notes);

    let mut targets = found.targets;
    let mut canary = None;
    if targets.is_empty() && examples.is_empty() {
        files::tell("nothing to wait for");
    } else if !targets.is_empty() && !arguments.read_only && !settings.probe.proxy_only {
        canary = OwnCanary::prepare(&api, &mut targets, deadline)
            .await
            .inspect_err(|reply| files::tell(&format!("no canary: {reply}")))
            .ok();
    }

    let remaining = deadline.saturating_duration_since(Instant::now());
    let spec = Spec {
        timeout_seconds: remaining.as_secs_f32().round() as u64,
        ..crate::targets::spec(&settings.probe, targets)
    };

    let Some(mut summary) = watch_with_canary(&api, &spec, canary.as_ref()).await? else {
        files::tell("interrupted");
        return Ok(Answer::No);
    };
    if summary.ready {
        tokio::select! {
            () = interruption()? => {
                files::tell("interrupted");
                return Ok(Answer::No);
            }
            () = add_answers(&api, examples, &namespace, deadline, &mut summary) => {}
        }
    }

    tokio::select! {
        () = interruption()? => {}
        () = add_diagnoses(&api, &spec.targets, &mut summary) => {}
    }
    conclude(&summary, &spec, arguments.format)
}

/// Returns `None` after a signal. Either way the canary is gone.
async fn watch_with_canary(
    api: &Api,
    spec: &Spec,
    canary: Option<&OwnCanary<'_>>,
) -> Result<Option<Summary>> {
    let interrupted = interruption()?;
    let probing = async {
        let status = Status::new("");
        let listener = |_, target: &TargetSummary| status.show(&target.name(), &target.status());
        let summary = tokio::select! {
            () = interrupted => None,
            summary = prober::run(api, spec, Vantage::Outside, &listener) => Some(summary),
        };
        canary.inspect(|canary| canary.release());
        summary
    };
    let keeping = async {
        if let Some(canary) = canary
            && let Err(problem) = canary.keep().await
        {
            files::tell(&problem);
        }
    };
    Ok(tokio::join!(probing, keeping).0)
}

async fn add_answers(
    api: &Api,
    examples: &[Example],
    namespace: &str,
    deadline: Instant,
    summary: &mut Summary,
) {
    let (status, started) = (Status::new(""), Instant::now());
    let show = |wrong: &Judged| status.show("waiting:", &wrong.to_string());

    summary.examples = examples::judge(api, examples, namespace, deadline, &show).await;
    summary.ready = summary.examples.iter().all(|example| example.ready);
    summary.seconds += started.elapsed().as_secs_f32();
}

async fn add_diagnoses(api: &Api, targets: &[Target], summary: &mut Summary) {
    // A namespace's stuck gates are reported once, with its first target.
    let mut namespaces = std::collections::HashSet::new();
    for result in &mut summary.targets {
        if namespaces.insert(result.namespace.clone()) {
            let stuck = diagnose::stuck_gates(api, &result.namespace).await;
            result.warnings.extend(stuck);
        }
    }

    diagnose::complete(api, targets, summary).await;
}
