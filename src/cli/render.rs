//! The commands that take manifests on stdin and write a gate: `render` and `template`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use super::options::GateFlags;
use super::{Answer, Cli, files, trouble};
use crate::gates::forms::render::render;
use crate::gates::forms::{chart, krm};
use crate::settings::{Config, Host};
use crate::syntax::stream::{HELM4_FILENAME, Source};
use crate::syntax::text;
use crate::system::caller::Caller;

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
    if let Some(list) = krm::resource_list(source)? {
        let (text, notes) = krm::transform(&list, &under_argo(flags.over(krm::function_config(&list)?)?))?;
        files::tell_all(&notes);
        return files::print(&[&text]);
    }
    let rendered = render(source, &under_argo(flags.config()?), || Caller::find().host())?;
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

/// Argo CD tells its plugins what Helm does not. It applies the result, whichever Helm rendered it.
fn under_argo(mut config: Config) -> Config {
    let variable = |name| std::env::var(name).ok().filter(|value: &String| !value.is_empty());
    if config.host == Host::Auto && variable("ARGOCD_APP_NAME").is_some() {
        config.host = Host::Argocd;
    }
    config.namespace = config.namespace.or(variable("ARGOCD_APP_NAMESPACE"));
    config
}

/// `webhook-gate template`.
pub fn template(flags: &GateFlags) -> Result<Answer> {
    let (template, notes) = chart::template(&files::read_stdin()?, &flags.config()?)?;
    files::tell_all(&notes);
    files::print(&[&template])?;
    Ok(Answer::Yes)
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
