//! `webhook-gate helm`, and the post-renderer that it gives Helm.

use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;

use super::Answer;
use super::options::{ProbeFlags, TargetFlags};
use super::probe::block_on;
use super::render;
use super::status::Status;
use crate::relay::{self, CommandLine, Ending, Event, OwnRenderer};
use crate::settings::Timeout;
use crate::settings::hosts::HostChoice;
use crate::system::files;
use crate::system::programs::Program;

#[derive(clap::Args)]
#[command(
    after_help = "These options go before Helm's command. install, upgrade and rollback are guarded, and the rest \
pass through.

Examples:
  webhook-gate helm upgrade --install app ./umbrella --wait
  webhook-gate helm --helm helm3 --timeout 5m install app ./chart -n app --atomic"
)]
pub(super) struct Arguments {
    /// The Helm program
    #[arg(long, value_name = "PROGRAM", default_value = "helm")]
    helm: String,
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    probe: ProbeFlags,
    /// How long new pods may take before the timeout starts [default: Helm's --timeout]
    #[arg(long, value_name = "TIME")]
    rollout_timeout: Option<Timeout>,
    /// Helm's own command line
    #[arg(
        value_name = "HELM_ARGUMENT",
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true
    )]
    words: Vec<String>,
}

/// Helm gives each of its waits this long, unless it is told otherwise.
const HELMS_TIMEOUT_SECONDS: u64 = 300;

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let mut settings = arguments.probe.over(arguments.targets.settings()?)?;
    let helm = Program::helm(&arguments.helm, &[])?;
    // Before Helm's command, `-n` is read as ours, and means the same.
    let namespace = settings
        .targets
        .namespace
        .iter()
        .map(|namespace| format!("--namespace={namespace}"));
    let words: Vec<_> = namespace.chain(arguments.words.clone()).collect();
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let Some(line) = CommandLine::read(&words, variables)? else {
        return Ok(as_helm(helm.take_over(&words)?));
    };
    let helms_own = Timeout {
        seconds: line
            .timeout
            .map_or(HELMS_TIMEOUT_SECONDS, |it| it.as_secs().max(1)),
    };
    let probe = &mut settings.probe;
    probe.rollout_timeout = arguments
        .rollout_timeout
        .or(probe.rollout_timeout)
        .or(Some(helms_own));
    if probe.timeout == Timeout::default() {
        probe.timeout.seconds = probe.timeout.seconds.min(helms_own.seconds);
    }
    let status = Status::new("webhook-gate: ");
    let Ending { status, is_working } = block_on(relay::run(
        &helm,
        line,
        settings,
        Box::new(move |event| show(&status, event)),
    ))?;
    Ok(if status.success() {
        is_working.into()
    } else {
        as_helm(status)
    })
}

fn show(status: &Status, event: Event) {
    match event {
        Event::Waiting { subject, state } => status.show(subject, state),
        Event::Over { subject } => status.clear(subject),
        Event::Note(note) => status.aside(|| files::tell_all(&[note.to_owned()])),
        Event::Probed(summary) => status.aside(|| {
            let names: Vec<_> = summary.targets.iter().map(|target| target.name()).collect();
            let verdict = if summary.ready {
                "passed"
            } else {
                "does not work"
            };
            let line = format!(
                "{} {verdict} after {:.1}s\n{}",
                names.join(", "),
                summary.seconds,
                summary.remarks()
            );
            files::tell(line.trim_end());
        }),
    }
}

/// A shell gives 128 and the number of the signal for a program that died of one.
fn as_helm(status: ExitStatus) -> Answer {
    #[cfg(unix)]
    let code = status
        .code()
        .or(std::os::unix::process::ExitStatusExt::signal(&status).map(|signal| 128 + signal));
    #[cfg(not(unix))]
    let code = status.code();
    Answer::Code(code.and_then(|code| code.try_into().ok()).unwrap_or(1))
}

/// Runs as Helm's post-renderer. `home` is the private folder of the run that started Helm.
pub(super) fn post_render(home: &Path) -> ExitCode {
    let rendered = files::read_stdin().and_then(|source| {
        let OwnRenderer { program, arguments } = OwnRenderer::read(home)?;
        let own = program
            .map(|name| render::run_first(&name, &arguments, &source, HostChoice::default()));
        let text = own.transpose()?.unwrap_or(source).text;
        files::print(&[&block_on(relay::send_render(home, text))?])
    });
    rendered.map_or_else(
        |error| render::fail(&format!("{error:#}"), Some(""), HostChoice::default()),
        |()| ExitCode::SUCCESS,
    )
}
