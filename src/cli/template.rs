//! `webhook-gate template`.

use anyhow::Result;

use super::Answer;
use super::options::GateFlags;
use crate::gates::forms::{chart, parent};
use crate::system::files;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  helm template op ./chart | webhook-gate template > gate.yaml && mv gate.yaml chart/templates/
  helm template op ./chart -n op | webhook-gate template --standalone --sync-wave 1 > apps/op-gate.yaml")]
pub(super) struct Arguments {
    /// Write the gate apart from its release, as a Sync hook for a parent Application of Argo CD
    #[arg(long)]
    standalone: bool,
    #[command(flatten)]
    gate: GateFlags,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let (render, settings) = (files::read_stdin()?, arguments.gate.settings()?);
    let output = if arguments.standalone {
        parent::hook(&render, &settings)?
    } else {
        chart::template(&render, &settings)?
    };

    files::tell_all(&output.notes);
    files::print(&[&output.text])?;
    Ok(Answer::Yes)
}
