//! `webhook-gate helm`, and the post-renderer that it gives Helm.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::Answer;
use super::examples::ExampleFlags;
use super::options::{ProbeFlags, TargetFlags};
use super::probe::block_on;
use super::render;
use super::status::Status;
use crate::relay::{self, CommandLine, Event, Helm, Invocation, OwnRenderer, Report};
use crate::settings::hosts::HostChoice;
use crate::settings::{Settings, Timeout};
use crate::syntax::yaml;
use crate::system::caller::variable;
use crate::system::files;

const AFTER_HELP: &str = "\
These options go before Helm's command. install, upgrade, rollback and uninstall are guarded, also
where a plugin runs them. The rest pass through.

Started through a link named helm or helm-gate, the program is this command. It then takes its
options from $WEBHOOK_GATE_OPTIONS, and the Helm program from $WEBHOOK_GATE_HELM.

Examples:
  webhook-gate helm upgrade --install app ./umbrella --wait
  webhook-gate helm --helm helm3 --timeout 5m install app ./chart -n app --atomic";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Arguments {
    /// The Helm program
    #[arg(
        long,
        value_name = "PROGRAM",
        default_value = "helm",
        overrides_with = "helm"
    )]
    helm: String,
    /// Write what was held, for how long and with which verdict, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    probe: ProbeFlags,
    /// How long new pods may take before the timeout starts [default: Helm's --timeout]
    #[arg(long, value_name = "TIME")]
    rollout_timeout: Option<Timeout>,
    #[command(flatten)]
    examples: ExampleFlags,
    /// Helm's own command line
    #[arg(
        help_heading = None,
        value_name = "HELM_ARGUMENT",
        trailing_var_arg = true,
        allow_hyphen_values = true
    )]
    words: Vec<String>,
}

/// `own_words` is this process's whole command line.
pub(super) fn run(arguments: &Arguments, own_words: &[OsString]) -> Result<Answer> {
    let mut settings = arguments.probe.over(arguments.targets.settings()?)?;
    let helm = Helm::find(&arguments.helm)?;

    // Before Helm's command, `-n` is read as ours, and means the same.
    let namespace = settings.targets.namespace.take();
    let mut words = Vec::from_iter(namespace.map(|name| format!("--namespace={name}")));
    words.extend_from_slice(&arguments.words);

    let status = match Invocation::read(&words, variable)? {
        Invocation::Plain => helm.take_over(&words)?,
        Invocation::Plugin => {
            let options = own_options(own_words, arguments.words.len());
            block_on(relay::run_plugin(&helm, &words, &options))?
        }
        Invocation::Guarded(line) => return guard(arguments, &helm, *line, settings),
    };
    Ok(Answer::Code(exit_code(status)))
}

/// The words between `webhook-gate helm` and Helm's own command line.
fn own_options(own_words: &[OsString], helms_count: usize) -> Vec<String> {
    let ours = own_words[1..own_words.len() - helms_count].iter();

    ours.skip_while(|word| *word != "helm")
        .skip(1)
        .filter(|word| *word != "--")
        .map(|word| word.to_string_lossy().into_owned())
        .collect()
}

fn guard(
    arguments: &Arguments,
    helm: &Helm,
    line: CommandLine,
    mut settings: Settings,
) -> Result<Answer> {
    if arguments.examples.reads_stdin() {
        bail!("stdin is Helm's, so --admits and --refuses need a file");
    }
    let examples = arguments.examples.read()?;
    if let Some(path) = &arguments.report {
        start_report(path)?;
    }

    // Unless the user has said otherwise, we wait no longer than Helm would.
    let helms_own = Timeout {
        seconds: line.timeout.as_secs().max(1),
    };
    let probe = &mut settings.probe;
    probe.rollout_timeout = arguments
        .rollout_timeout
        .or(probe.rollout_timeout)
        .or(Some(helms_own));
    if probe.timeout == Timeout::default() && !has_own_timeout(arguments)? {
        probe.timeout.seconds = probe.timeout.seconds.min(helms_own.seconds);
    }

    let status = Status::new("webhook-gate: ");
    let listener = Box::new(move |event: Event<'_>| show(&status, event));
    let ending = block_on(relay::run(helm, line, settings, examples, listener))?;

    let code = match exit_code(ending.status) {
        0 => u8::from(!ending.is_sound),
        code => code,
    };
    if let Some(path) = &arguments.report {
        write_report(path, &ending.report, Some(code))?;
    }
    Ok(Answer::Code(code))
}

/// The settings alone cannot show a timeout that was given and equals the default.
fn has_own_timeout(arguments: &Arguments) -> Result<bool> {
    let Some(config) = arguments.targets.config_file() else {
        return Ok(arguments.probe.timeout.is_some());
    };

    let config = yaml::parse(&files::read(&config)?.text).unwrap_or_default();
    Ok(arguments.probe.timeout.is_some() || !config["timeout"].is_null())
}

/// Finds a bad path before Helm runs, and leaves no report of an earlier run to be taken for this one's.
fn start_report(path: &Path) -> Result<()> {
    if !path.is_file() {
        return Ok(fs_err::write(path, "")?);
    }

    let content = fs_err::read(path)?;
    let earlier: Value = serde_json::from_slice(&content).unwrap_or_default();
    if !content.is_empty() && !earlier["holds"].is_array() {
        bail!("{} is not a report, so it is left alone", path.display());
    }
    write_report(path, &Report::default(), None)
}

fn write_report(path: &Path, report: &Report, code: Option<u8>) -> Result<()> {
    let mut report = json!(report);
    report["exitCode"] = code.into();
    Ok(fs_err::write(path, format!("{report:#}\n"))?)
}

fn show(status: &Status, event: Event<'_>) {
    match event {
        Event::Waiting { subject, state } => status.show(subject, state),
        Event::Over { subject } => status.clear(subject),
        Event::Note(note) => status.aside(|| files::tell(note)),
    }
}

/// A shell gives 128 and the number of the signal for a program that died of one.
fn exit_code(status: ExitStatus) -> u8 {
    #[cfg(unix)]
    let signal = std::os::unix::process::ExitStatusExt::signal(&status);
    #[cfg(not(unix))]
    let signal: Option<i32> = None;

    let code = status.code().or(signal.map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}

/// Runs as Helm's post-renderer. `home` is the private folder of the run that started Helm.
pub(super) fn post_render(home: &Path) -> ExitCode {
    match relay_render(home) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => render::fail(&format!("{error:#}"), Some(""), HostChoice::default()),
    }
}

fn relay_render(home: &Path) -> Result<()> {
    let mut source = files::read_stdin()?;

    let OwnRenderer { program, arguments } = OwnRenderer::read(home)?;
    if let Some(name) = program {
        source = render::run_first(&name, &arguments, &source, HostChoice::default())?;
    }
    files::print(&[&block_on(relay::send_render(home, source.text))?])
}
