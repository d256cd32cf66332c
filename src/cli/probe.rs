//! `webhook-gate probe`: the native prober in the gate's pod. `wait` shares its helpers.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::{Context, Result};
use tokio::net::TcpListener;

use super::list::Format;
use super::status::Status;
use super::{Answer, files};
use crate::cluster::api::Api;
use crate::contract::spec::{READY_PORT, SCRATCH_DIR, Spec};
use crate::prober::summary::Summary;
use crate::prober::{self, Vantage};

#[derive(clap::Args)]
pub struct Arguments {
    /// How to print the result
    #[arg(long, default_value = "text")]
    format: Format,
    /// The spec as JSON, in one piece or several
    #[arg(required_unless_present = "passed")]
    spec: Vec<String>,
    /// Only stay Ready, as a sentinel does after its pass
    #[arg(long)]
    passed: bool,
}

pub fn run(arguments: &Arguments) -> Result<Answer> {
    let work = async {
        if arguments.passed {
            stay_ready().await
        } else {
            gate(&Spec::from_json(&arguments.spec.concat())?, arguments.format).await
        }
    };
    block_on(async {
        tokio::select! {
            () = interruption()? => Ok(Answer::No),
            answer = work => answer,
        }
    })
}

async fn gate(spec: &Spec, format: Format) -> Result<Answer> {
    let config = kube::Config::incluster().context("the prober runs in a pod; elsewhere, use `webhook-gate wait`")?;
    let api = Api::new(config)?;
    loop {
        let summary = watch(&api, spec, Vantage::Pod).await;
        if !summary.ready {
            let _ = std::fs::write("/dev/termination-log", summary.failures());
        }
        if conclude(&summary, spec, format)? == Answer::Yes {
            break;
        }
        // A sentinel exits once, to leave its message. After that, restarts would only add back-off.
        if !spec.sentinel || std::fs::File::create_new(Path::new(SCRATCH_DIR).join("failed")).is_ok() {
            return Ok(Answer::No);
        }
    }
    if !spec.sentinel {
        return Ok(Answer::Yes);
    }
    // A fresh process gives back the memory that probing has touched. If that fails, this one serves.
    #[cfg(unix)]
    let _ = std::env::current_exe().map(|own| {
        std::os::unix::process::CommandExt::exec(std::process::Command::new(own).args(["probe", "--passed"]))
    });
    stay_ready().await
}

async fn stay_ready() -> Result<Answer> {
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, READY_PORT)).await {
        Ok(dual_stack) => dual_stack,
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, READY_PORT)).await.context("cannot open the ready port")?,
    };
    loop {
        let _ = listener.accept().await;
    }
}

pub async fn watch(api: &Api, spec: &Spec, vantage: Vantage) -> Summary {
    let status = Status::new(&spec.targets);
    prober::run(api, spec, vantage, &|index, target| status.show(index, target)).await
}

pub fn conclude(summary: &Summary, spec: &Spec, format: Format) -> Result<Answer> {
    if !summary.ready {
        let outcome = if spec.warn_only { "; letting it through (--warn-only)" } else { "" };
        files::tell(&format!("the webhook is not ready after {:.0}s{outcome}", summary.seconds));
    }
    files::print(&[&match format {
        Format::Text => summary.to_text(),
        Format::Json => format!("{}\n", serde_json::to_string_pretty(summary)?),
    }])?;
    Ok((summary.ready || spec.warn_only).into())
}

pub fn block_on(work: impl Future<Output = Result<Answer>>) -> Result<Answer> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(work);
    // A name lookup or an exec plugin that hangs must not hold the exit.
    runtime.shutdown_background();
    answer
}

/// Listens from the moment of the call. As a container's first process we get no default handler.
#[cfg(unix)]
pub fn interruption() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate, mut hangup) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
    })
}

#[cfg(windows)]
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
