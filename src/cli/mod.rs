//! The command line: flags, files, the environment and exit codes.

mod caller;
mod discover;
mod files;
mod flux;
mod list;
mod options;
mod plugin;
mod probe;
mod render;
mod status;
mod wait;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use caller::Caller;

const EXAMPLES: &str = "\
Examples:
  helm install op ./chart --wait --post-renderer webhook-gate   Helm 3; Helm 4 after `plugin install`
  helm template op ./chart | webhook-gate list                  what would be gated

Exit codes: 0 fine; 1 errors found, drift, or not ready; 2 bad usage or bad input.";

/// Holds a release until the apiserver can really call its webhooks.
///
/// With no command it renders: manifests on stdin, the same manifests and a gate on stdout.
#[derive(Parser)]
#[command(name = "webhook-gate", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    render: options::GateFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Append a gate to the manifests on stdin (the default)
    Render(options::GateFlags),
    /// Show what would be gated, what is skipped, and why
    List(list::Arguments),
    /// Add a gate to a Flux HelmRelease, from its rendered chart on stdin
    Flux(flux::Arguments),
    /// Write the gate as a template for your own chart, from its render on stdin
    #[command(
        after_help = "Example:\n  helm template op ./chart | webhook-gate template > gate.yaml && mv gate.yaml chart/templates/"
    )]
    Template(options::GateFlags),
    /// Wait until webhooks in a cluster work, for scripts and pipelines
    Wait(wait::Arguments),
    /// Run the native prober on a spec; the gate's pod does this
    #[command(hide = true)]
    Probe(probe::Arguments),
    /// Register this binary with Helm 4, or remove it
    #[command(subcommand)]
    Plugin(plugin::Command),
}

/// A command that ran to its end has an answer. Trouble is an error instead.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Yes,
    No,
}

impl From<bool> for Answer {
    fn from(is_fine: bool) -> Self {
        if is_fine { Self::Yes } else { Self::No }
    }
}

pub fn run() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() && Caller::find().is_helm_plugin() => {
            return render::fail(usage.to_string().trim_start_matches("error: "), None);
        }
        Err(usage) => usage.exit(),
    };
    let answer = match cli.command.unwrap_or(Command::Render(cli.render)) {
        Command::Render(flags) => return render::run(&flags),
        Command::List(arguments) => list::run(&arguments),
        Command::Flux(arguments) => flux::run(&arguments),
        Command::Template(flags) => render::template(&flags),
        Command::Wait(arguments) => wait::run(&arguments),
        Command::Probe(arguments) => probe::run(&arguments),
        Command::Plugin(command) => plugin::run(&command),
    };
    match answer {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::FAILURE,
        Err(error) => trouble(&format!("{error:#}")),
    }
}

fn trouble(message: &str) -> ExitCode {
    files::tell(&format!("error: {message}"));
    ExitCode::from(2)
}
