//! `webhook-gate render`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use super::caller::Caller;
use super::options::GateFlags;
use super::{Cli, files, trouble};
use crate::config::Config;
use crate::host::render::render;
use crate::stream::{HELM4_FILENAME, Source};
use crate::text;

pub fn run(flags: &GateFlags) -> ExitCode {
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
    let rendered = render(source, &with_argo_namespace(flags.config()?), || Caller::find().host())?;
    if !rendered.notes.is_empty() {
        let caller = Caller::find();
        for note in rendered.notes.iter().map(|note| text::one_line(note)) {
            if !caller.relay(&note) {
                files::tell(&note);
            }
        }
    }
    files::print(&rendered.pieces(source))
}

fn with_argo_namespace(mut config: Config) -> Config {
    config.namespace = config.namespace.or(std::env::var("ARGOCD_APP_NAMESPACE").ok().filter(|name| !name.is_empty()));
    config
}

/// Reports `message` so that the user sees it, also under Helm 4, which discards our stderr.
pub fn fail(message: &str, source: Option<&Source>) -> ExitCode {
    let code = trouble(message);
    let caller = Caller::find();
    if !caller.is_helm_plugin() || caller.relay(&format!("error: {}", text::printable(message))) {
        return code;
    }
    // The last resort: Helm 4 refuses a document that is only a string, and quotes it. Helm 3 might
    // not refuse it, so the stream has to be Helm 4's beyond doubt.
    let from_helm4 = |source: &Source| source.text.contains(HELM4_FILENAME);
    if !source.map_or_else(|| files::read_stdin().is_ok_and(|source| from_helm4(&source)), from_helm4) {
        return code;
    }
    let document = serde_json::Value::from(format!("webhook-gate: error: {}", message.replace('\n', " ")));
    files::print(&[&document.to_string(), "\n"]).map_or(code, |()| ExitCode::SUCCESS)
}
