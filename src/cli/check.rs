//! `webhook-gate check`.

use std::path::PathBuf;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;

use super::Answer;
use super::options::TargetFlags;
use super::report::{self, FindingFlags, Format};
use crate::k8s::manifest::{Budget, Manifest, Reading};
use crate::lint::check::check;
use crate::settings::Settings;
use crate::system::files;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  helm template op ./chart -n op | webhook-gate check -n op
  webhook-gate check new.yaml --previous old.yaml --format github")]
pub(super) struct Arguments {
    /// One release's manifests: files or folders [default: stdin]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The render of the version that is installed, to find faults of the upgrade
    #[arg(long, value_name = "FILE")]
    previous: Option<PathBuf>,
    /// Report a target that has no gate, or a stale one
    #[arg(long)]
    require_gate: bool,
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    findings: FindingFlags,
    #[command(flatten)]
    targets: TargetFlags,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let Settings { targets, lint, .. } = arguments.targets.settings()?;
    let mut lint = arguments.findings.over(lint);
    lint.require_gate |= arguments.require_gate;
    let sources = files::read_all(&arguments.files)?;
    let previous = arguments.previous.clone().map(|path| files::read_all(&[path])).transpose()?;
    let budget = Budget::default();
    let load = |sources| Manifest::load_within(&budget, sources, Reading::Objects, targets.namespace.as_deref());
    let (manifest, previous) = (load(&sources)?, previous.as_ref().map(load).transpose()?);
    if manifest.all().is_empty() {
        files::tell("the input holds no Kubernetes object, so nothing was checked");
    }
    let findings = check(&manifest, previous.as_ref(), &targets, &lint, Timestamp::now().as_second())?;
    report::print(arguments.format, &findings, serde_json::json!({}), "")?;
    Ok(report::answer(&findings, &lint))
}
