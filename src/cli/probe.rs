//! `webhook-gate probe`: the native prober in the gate's pod. `wait` shares its helpers.

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result};

use super::Answer;
use super::list::Format;
use super::status::Status;
use crate::cluster::api::Api;
use crate::contract::spec::Spec;
use crate::prober::in_pod;
use crate::prober::outcome::last_line;
use crate::prober::summary::{Summary, TargetSummary};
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
    /// Print what the prober in this container waits for, and exit 0 if it has passed
    #[arg(long)]
    has_passed: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    if arguments.has_passed {
        files::print(&[&in_pod::progress()])?;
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

    // A quiet gate logs its progress only when its host's time is nearly up.
    let (status, started) = (Status::new(""), Instant::now());
    let listener = |_, target: &TargetSummary| {
        if !spec.quiet || started.elapsed().as_secs() >= spec.patience() {
            status.show(&target.name(), &target.status());
        }
    };

    // A pod's two streams may be read out of order, so all text goes where the progress does.
    // The exit code carries the verdict, so a log that cannot be written must not change it.
    let report = |summary: &Summary| match arguments.format {
        Format::Json => _ = conclude(summary, &spec, Format::Json),
        Format::Text => {
            if !spec.quiet {
                let _ = std::io::stderr().write_all(summary.to_text().as_bytes());
            }
            files::tell(&last_line(summary, &spec));
        }
    };

    let passed = in_pod::run(&Api::new(config)?, &spec, &listener, &report).await;
    Ok(passed
        .context("cannot show the kubelet that the gate has passed")?
        .into())
}

/// Prints the result, and turns it into the command's answer.
pub(super) fn conclude(summary: &Summary, spec: &Spec, format: Format) -> Result<Answer> {
    let report = match format {
        Format::Text => summary.to_text(),
        Format::Json => format!("{}\n", serde_json::to_string_pretty(summary)?),
    };
    files::print(&[&report])?;
    if !summary.targets.is_empty() || !summary.examples.is_empty() {
        files::tell(&last_line(summary, spec));
    }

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
