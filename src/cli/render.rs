//! `webhook-gate render`, the post-renderer.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};

use super::options::GateFlags;
use super::trouble;
use crate::gates::forms::{krm, stream};
use crate::gates::plan;
use crate::k8s::manifest::{self, Manifest};
use crate::relay::deploy_of;
use crate::settings::Settings;
use crate::settings::hosts::{self, Clues, HostChoice};
use crate::syntax::stream::Source;
use crate::syntax::text;
use crate::system::caller::{Caller, variable};
use crate::system::programs::Filter;
use crate::system::{files, plugins};

#[derive(clap::Args)]
#[group(id = "render")]
pub(super) struct Arguments {
    /// Run this post-renderer on the manifests first. Under Helm 4 it may be a plugin's name
    #[arg(long, value_name = "PROGRAM")]
    after: Option<String>,
    /// An argument for that program (repeatable)
    #[arg(
        long = "after-arg",
        value_name = "ARGUMENT",
        requires = "after",
        allow_hyphen_values = true
    )]
    after_arguments: Vec<String>,
    #[command(flatten)]
    gate: GateFlags,
}

pub(super) fn run(arguments: &Arguments) -> ExitCode {
    let source = files::read_stdin();
    let gated = match &source {
        Ok(source) => render(arguments, source),
        Err(error) => Err(anyhow!("{error:#}")),
    };

    match gated {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(
            &format!("{error:#}"),
            Some(source.as_ref().map_or("", |source| &source.text)),
            arguments.gate.host(),
        ),
    }
}

fn render(arguments: &Arguments, source: &Source) -> Result<()> {
    let flags = &arguments.gate;
    let Some(name) = &arguments.after else {
        return gate(flags, None, source);
    };

    // A mistake in our own options should not wait for the other program.
    flags.settings()?;
    let changed = run_first(name, &arguments.after_arguments, source, flags.host())?;
    gate(flags, Some(&changed), source)
}

/// Runs the post-renderer that `--after` names, and returns its output.
pub(super) fn run_first(
    name: &str,
    arguments: &[String],
    source: &Source,
    host: HostChoice,
) -> Result<Source> {
    let has_plugins = host.for_unparsed(&source.text, &variable).has_plugins;
    let plugin = if has_plugins {
        plugins::post_renderer(name)?
    } else {
        None
    };

    let (output, said) = plugin
        .unwrap_or_else(|| Filter::program(name))
        .run(arguments, &source.text)?;
    for line in said.lines() {
        files::tell(&format!("{name}: {line}"));
    }

    if manifest::holds_no_object(&output) && !manifest::holds_no_object(source) {
        bail!("{name} printed no manifest, which would delete the release");
    }
    Ok(output)
}

/// `changed` is what another post-renderer has made of the `original`.
fn gate(flags: &GateFlags, changed: Option<&Source>, original: &Source) -> Result<()> {
    let source = changed.unwrap_or(original);
    let settings_over = |base: Settings| -> Result<Settings> {
        let mut settings = flags.over(base)?;
        settings.targets.namespace = settings
            .targets
            .namespace
            .or_else(|| hosts::namespace_from(&variable));
        Ok(settings)
    };

    if let Some(list) = krm::resource_list(source)? {
        let settings = settings_over(krm::function_settings(&list, flags.file()?)?)?;
        let output = krm::transform(
            &list,
            &settings,
            settings.delivery.host.for_resource_list(&variable),
        )?;
        files::tell_all(&output.notes);
        return files::print(&[&output.text]);
    }

    let settings = settings_over(flags.file()?)?;
    let caller = Caller::find();
    let deploy = caller.helm_arguments().map(deploy_of).unwrap_or_default();
    let manifest = plan::read(source, &settings)?;
    let rendered = stream::render_parsed(source, &manifest, &settings, &deploy, |in_source| {
        // The other program may have dropped the annotation by which the host shows itself.
        let in_original =
            |key: &str| manifest::has_annotation(original, &Manifest::new(Vec::new(), None), key);
        let has_annotation = &|key: &str| in_source(key) || changed.is_some() && in_original(key);
        settings.delivery.host.for_stream(&Clues {
            variable: &variable,
            has_annotation,
            caller: &|| caller.kind(&original.text),
        })
    })?;

    for note in rendered.notes.iter().map(|note| text::one_line(note)) {
        if !caller.relay(&note) {
            files::tell(&note);
        }
    }
    files::print(&rendered.pieces(source))
}

/// Whether the host would hide or pass over an ordinary failure.
pub(super) fn needs_care() -> bool {
    Caller::find().is_helm_plugin()
        || !HostChoice::default()
            .for_unparsed("", &variable)
            .heeds_exit_code
}

/// Reports `message` so that the user sees it, also where our stderr is discarded, and so that the host stops.
/// `input` is `None` where stdin has not been read.
pub(super) fn fail(message: &str, input: Option<&str>, choice: HostChoice) -> ExitCode {
    let code = trouble(message);

    let caller = Caller::find();
    let is_heeded = [choice, HostChoice::default()]
        .iter()
        .all(|host| host.for_unparsed("", &variable).heeds_exit_code);
    let is_hidden = caller.is_helm_plugin() || !is_heeded;
    let is_seen = !is_hidden || caller.relay(&format!("error: {}", text::printable(message)));

    // No host takes a document that is only a string, and some quote it in their refusal.
    let refused = serde_json::Value::from(format!(
        "webhook-gate: error: {}",
        message.replace('\n', " ")
    ));
    let print = || files::print(&[&refused.to_string(), "\n"]);
    let is_quoted = |text: &str| {
        HostChoice::default()
            .for_unparsed(text, &|_| None)
            .quotes_a_bare_string
    };

    if !is_heeded {
        // This host ignores the exit code, so only output that it refuses can stop it.
        let _ = print();
        return code;
    }
    if is_seen {
        return code;
    }

    // The user cannot see our stderr. Succeed, so that the host reads the string and quotes it in its own error.
    let host_quotes = match input {
        Some(text) => is_quoted(text),
        None => files::read_stdin().is_ok_and(|source| is_quoted(&source.text)),
    };
    if host_quotes && print().is_ok() {
        ExitCode::SUCCESS
    } else {
        code
    }
}
