//! `webhook-gate render`, the post-renderer.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use super::options::GateFlags;
use super::{Cli, trouble};
use crate::gates::forms::{krm, stream};
use crate::gates::plan;
use crate::settings::Settings;
use crate::settings::hosts::{self, Clues};
use crate::syntax::stream::Source;
use crate::syntax::text;
use crate::system::caller::{Caller, variable};
use crate::system::files;

pub(super) fn run(flags: &GateFlags) -> ExitCode {
    if io::stdin().is_terminal() {
        let _ = Cli::command().print_help();
        return ExitCode::from(2);
    }
    match files::read_stdin() {
        Ok(source) => match gate(flags, &source) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => fail(&format!("{error:#}"), Some(&source)),
        },
        Err(error) => fail(&format!("{error:#}"), None),
    }
}

fn gate(flags: &GateFlags, source: &Source) -> Result<()> {
    let settings_over = |base: Settings| -> Result<Settings> {
        let mut settings = flags.over(base)?;
        settings.targets.namespace = settings.targets.namespace.or_else(|| hosts::namespace_from(&variable));
        Ok(settings)
    };
    if let Some(list) = krm::resource_list(source)? {
        let settings = settings_over(krm::function_settings(&list)?)?;
        let output = krm::transform(&list, &settings, settings.delivery.host.for_resource_list(&variable))?;
        files::tell_all(&output.notes);
        return files::print(&[&output.text]);
    }
    let settings = settings_over(Settings::default())?;
    let caller = std::cell::LazyCell::new(Caller::find);
    // The process is about to end, and freeing every parsed value would take a tenth of its time.
    let manifest = std::mem::ManuallyDrop::new(plan::read(source, &settings)?);
    let rendered = stream::render_parsed(source, &manifest, &settings, |has_annotation| {
        settings.delivery.host.for_stream(&Clues { variable: &variable, has_annotation, caller: &|| caller.kind() })
    })?;
    for note in rendered.notes.iter().map(|note| text::one_line(note)) {
        if !caller.relay(&note) {
            files::tell(&note);
        }
    }
    files::print(&rendered.pieces(source))
}

/// Reports `message` so that the user sees it, also where a plugin's stderr is discarded.
pub(super) fn fail(message: &str, source: Option<&Source>) -> ExitCode {
    let code = trouble(message);
    let caller = Caller::find();
    if !caller.is_helm_plugin() || caller.relay(&format!("error: {}", text::printable(message))) {
        return code;
    }
    // As a last resort, the host is made to show it, by refusing it. Only the stream can tell that it surely will.
    let is_quoted = |source: &Source| hosts::sender_of(&source.text).quotes_a_bare_string;
    if !source.map_or_else(|| files::read_stdin().is_ok_and(|source| is_quoted(&source)), is_quoted) {
        return code;
    }
    let document = serde_json::Value::from(format!("webhook-gate: error: {}", message.replace('\n', " ")));
    files::print(&[&document.to_string(), "\n"]).map_or(code, |()| ExitCode::SUCCESS)
}
