//! `webhook-gate render`, the post-renderer.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use super::options::GateFlags;
use super::{Cli, trouble};
use crate::contract::names;
use crate::gates::forms::{krm, stream};
use crate::gates::plan;
use crate::k8s::manifest::Manifest;
use crate::settings::Settings;
use crate::settings::hosts::{self, Clues};
use crate::syntax::stream::{HELM4_FILENAME, InputError, Source};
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
    let (manifest, content) = parse_and_digest(source, &settings);
    // The process is about to end, and freeing every parsed value would take a tenth of its time.
    let manifest = std::mem::ManuallyDrop::new(manifest?);
    let rendered = stream::render_parsed(source, &manifest, content, &settings, |has_annotation| {
        settings.delivery.host.for_stream(&Clues { variable: &variable, has_annotation, caller: &|| caller.kind() })
    })?;
    for note in rendered.notes.iter().map(|note| text::one_line(note)) {
        if !caller.relay(&note) {
            files::tell(&note);
        }
    }
    files::print(&rendered.pieces(source))
}

/// Each of the two reads the whole stream, so they run side by side.
fn parse_and_digest<'s>(source: &'s Source, settings: &Settings) -> (Result<Manifest<'s>, InputError>, u64) {
    let digest = || names::digest(&source.text);
    std::thread::scope(|scope| {
        let helper = std::thread::Builder::new().spawn_scoped(scope, digest);
        let manifest = plan::read(source, settings);
        (manifest, helper.ok().and_then(|helper| helper.join().ok()).unwrap_or_else(digest))
    })
}

/// Reports `message` so that the user sees it, also under Helm 4, which discards our stderr.
pub(super) fn fail(message: &str, source: Option<&Source>) -> ExitCode {
    let code = trouble(message);
    let caller = Caller::find();
    if !caller.is_helm_plugin() || caller.relay(&format!("error: {}", text::printable(message))) {
        return code;
    }
    // As a last resort, Helm is made to show it. Helm 4 refuses a document that is only a string, and quotes it. Helm 3 might
    // not refuse it, so the stream has to be Helm 4's beyond doubt.
    let from_helm4 = |source: &Source| source.text.contains(HELM4_FILENAME);
    if !source.map_or_else(|| files::read_stdin().is_ok_and(|source| from_helm4(&source)), from_helm4) {
        return code;
    }
    let document = serde_json::Value::from(format!("webhook-gate: error: {}", message.replace('\n', " ")));
    files::print(&[&document.to_string(), "\n"]).map_or(code, |()| ExitCode::SUCCESS)
}
