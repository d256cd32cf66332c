//! `webhook-gate probe`: the native prober in the gate's pod. `wait` shares its helpers.

use anyhow::{Context, Result};

use super::Answer;
use super::list::Format;
use super::status::Status;
use crate::cluster::api::Api;
use crate::contract::spec::Spec;
use crate::prober::in_pod;
use crate::prober::summary::Summary;
use crate::system::files;
use crate::system::signals::interruption;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How to print the result
    #[arg(long, default_value = "text")]
    format: Format,
    /// The spec as JSON, in one piece or several
    #[arg(required_unless_present = "has_passed")]
    spec: Vec<String>,
    /// Exit 0 if the sentinel in this container has passed
    #[arg(long)]
    has_passed: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    if arguments.has_passed {
        return Ok(in_pod::has_passed().into());
    }
    block_on(async {
        tokio::select! {
            () = interruption()? => Ok(Answer::Stopped),
            answer = probe(arguments) => answer,
        }
    })
}

async fn probe(arguments: &Arguments) -> Result<Answer> {
    let spec = Spec::from_json(&arguments.spec.concat())?;
    let config = kube::Config::incluster()
        .context("the prober runs in a pod; elsewhere, use `webhook-gate wait`")?;

    let status = Status::new("");
    // The exit code carries the verdict, so a log that cannot be written must not change it.
    let report = |summary: &Summary| _ = conclude(summary, &spec, arguments.format);

    let passed = in_pod::run(
        &Api::new(config)?,
        &spec,
        &|_, target| status.show(&target.name(), &target.status()),
        &report,
    )
    .await;
    Ok(passed
        .context("cannot show the kubelet that the gate has passed")?
        .into())
}

/// Prints the result, and turns it into the command's answer.
pub(super) fn conclude(summary: &Summary, spec: &Spec, format: Format) -> Result<Answer> {
    if !summary.ready {
        let outcome = if spec.warn_only {
            "; letting it through (--warn-only)"
        } else {
            ""
        };
        files::tell(&format!(
            "the webhook is not ready after {:.0}s{outcome}",
            summary.seconds
        ));
    }

    let report = match format {
        Format::Text => summary.to_text(),
        Format::Json => format!("{}\n", serde_json::to_string_pretty(summary)?),
    };
    files::print(&[&report])?;

    Ok((summary.ready || spec.warn_only).into())
}

pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let answer = runtime.block_on(tokio::task::LocalSet::new().run_until(work));
    // A name lookup or an exec plugin that hangs must not hold the exit.
    runtime.shutdown_background();
    answer
}
