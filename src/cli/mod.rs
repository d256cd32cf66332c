//! The command line: flags, files, the environment and exit codes.

mod answer;
mod chart;
mod check;
mod examples;
mod fleet;
mod fleet_report;
mod flux;
mod helm;
mod list;
mod options;
mod order;
mod plugin;
mod probe;
mod render;
mod report;
mod status;
mod template;
mod verbose;
mod wait;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::settings::rule::{self, RuleId};
use crate::system::files;
use answer::{Answer, trouble};

const EXAMPLES: &str = "\
Examples:
  helm install op ./chart --wait --post-renderer webhook-gate   (Helm 4: after `plugin install`)
  webhook-gate helm install app ./umbrella --wait
  helm template op ./chart | webhook-gate list
  helm template op ./chart | webhook-gate check
  webhook-gate fleet --fix                                      (in a Flux repository)
  kubectl apply -f op.yaml && webhook-gate wait -f op.yaml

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
    render: render::Arguments,
    /// Print each program that is run and each decision to stderr
    #[arg(long, global = true, display_order = 900, help_heading = None)]
    verbose: bool,
}

impl Cli {
    /// Parses a command line, in which `--verbose` may also come before the command.
    ///
    /// clap takes any flag in that place for one of `render`, and then accepts no command.
    fn from_words(mut words: Vec<OsString>) -> Result<Self, clap::Error> {
        let starts_with_verbose = words.get(1).is_some_and(|word| word == "--verbose");
        if starts_with_verbose {
            words.remove(1);
        }

        let mut cli = Self::try_parse_from(words)?;
        cli.verbose |= starts_with_verbose;
        Ok(cli)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Append a gate to the manifests on stdin (the default)
    Render(render::Arguments),
    /// Run Helm, and hold each write until its webhook works: for an operator and its objects in one release
    Helm(helm::Arguments),
    #[command(hide = true, name = crate::relay::RENDER_COMMAND)]
    RelayRender { home: std::path::PathBuf },
    /// Show what would be gated, what is skipped, and why
    List(list::Arguments),
    /// Find webhook faults in a chart, in rendered manifests or in a live cluster
    Check(check::Arguments),
    /// Find and fix missing gates and missing order in a whole Flux repository
    Fleet(fleet::Arguments),
    /// Find and fix missing dependsOn among HelmReleases that you have rendered
    Order(order::Arguments),
    /// Print the page of a finding of `check`, `fleet` or `order`, or all pages
    Explain { id: Option<RuleId> },
    /// Add a gate to a Flux HelmRelease, from its rendered chart on stdin
    Flux(flux::Arguments),
    /// Write the gate as a template for your own chart or for a parent Application, from a render on stdin
    Template(template::Arguments),
    /// Wait until webhooks in a cluster work, for scripts and pipelines
    Wait(wait::Arguments),
    /// Run the native prober on a spec; the gate's pod does this
    #[command(hide = true)]
    Probe(probe::Arguments),
    /// Register this binary with Helm 4, or remove it
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(webhook-gate completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the `webhook-gate` program on this process's arguments, stdin and stdout.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     webhook_gate::cli::run()
/// }
/// ```
pub fn run() -> ExitCode {
    let words = match crate::relay::as_own_command(std::env::args_os().collect()) {
        Ok(words) => words,
        Err(error) => return trouble(&format!("{error:#}")),
    };

    let cli = match Cli::from_words(words.clone()) {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() && render::needs_care() => {
            return render::fail(
                usage.to_string().trim_start_matches("error: "),
                None,
                Default::default(),
            );
        }
        Err(usage) => usage.exit(),
    };

    if cli.verbose {
        verbose::start_logging();
    }
    tracing::debug!("version {}", env!("CARGO_PKG_VERSION"));

    let answer = match cli.command.unwrap_or(Command::Render(cli.render)) {
        Command::Render(_) if io::stdin().is_terminal() => {
            Cli::command().print_help().ok();
            Ok(Answer::Code(2))
        }
        Command::Render(arguments) => return render::run(&arguments),
        Command::Helm(arguments) => helm::run(&arguments, &words),
        Command::RelayRender { home } => return helm::post_render(&home),
        Command::List(arguments) => list::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Fleet(arguments) => fleet::run(&arguments),
        Command::Order(arguments) => order::run(&arguments),
        Command::Explain { id: Some(rule) } => say(&rule.page()),
        Command::Explain { id: None } => say(&rule::reference()),
        Command::Completions { shell } => say(&completions(shell)),
        Command::Flux(arguments) => flux::run(&arguments),
        Command::Template(arguments) => template::run(&arguments),
        Command::Wait(arguments) => wait::run(&arguments),
        Command::Probe(arguments) => probe::run(&arguments),
        Command::Plugin(command) => plugin::run(&command),
    };

    match answer {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::FAILURE,
        Ok(Answer::Stopped) => ExitCode::from(143),
        Ok(Answer::Code(code)) => ExitCode::from(code),
        Err(error) => trouble(&format!("{error:#}")),
    }
}

fn say(text: &str) -> anyhow::Result<Answer> {
    files::print(&[text]).map(|()| Answer::Yes)
}

/// Generates into a buffer, because the generator panics when a write fails.
fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "webhook-gate", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
