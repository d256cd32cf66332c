//! Helm's plugins: where they are kept, and how one is run.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::programs::{Filter, Program};
use crate::syntax::json::View;
use crate::syntax::yaml;

/// The `plugin.yaml` of this program as a plugin with this name.
pub(crate) fn manifest(name: &str) -> String {
    let template =
        include_str!("../../templates/plugin.yaml").replace("VERSION", env!("CARGO_PKG_VERSION"));
    template.replace("name: webhook-gate", &format!("name: {name}"))
}

/// The file that the manifest runs.
pub(crate) fn program_name() -> String {
    format!("webhook-gate{}", env::consts::EXE_SUFFIX)
}

/// The folder of each plugin that Helm would see.
pub(crate) fn installed() -> impl Iterator<Item = PathBuf> {
    let folders: Vec<_> = match path_variable("HELM_PLUGINS") {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(default_folder()),
    };
    folders.into_iter().flat_map(|folder| entries(&folder))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn path_variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

/// Follows Helm's own rules, so that this works where Helm is not on the PATH.
pub(crate) fn default_folder() -> Result<PathBuf> {
    if let Some(list) = path_variable("HELM_PLUGINS")
        && let Some(first) = env::split_paths(&list).next()
    {
        return Ok(first);
    }
    if let Some(data) = path_variable("HELM_DATA_HOME") {
        return Ok(data.join("plugins"));
    }

    let data = path_variable("XDG_DATA_HOME").or_else(|| match env::consts::OS {
        "windows" => path_variable("APPDATA"),
        "macos" => Some(env::home_dir()?.join("Library")),
        _ => Some(env::home_dir()?.join(".local/share")),
    });
    let data = data.context("cannot tell where Helm keeps its plugins: pass --dir")?;
    Ok(data.join("helm/plugins"))
}

/// The names of the plugins in `folder` that Helm 3 can run.
pub(crate) fn of_helm3_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = entries(folder)
        .iter()
        .filter_map(|plugin| manifest_in(plugin))
        .filter(|manifest| manifest["apiVersion"] != "v1")
        .filter_map(|manifest| manifest["name"].scalar())
        .collect();
    names.sort();
    names
}

/// The path of a Helm 3 that is on the PATH under one of its usual names.
pub(crate) fn helm3_on_path() -> Option<String> {
    let suffixes = ["", "3", "-3", "_3", "-v3", "v3"];
    let mut candidates = suffixes
        .into_iter()
        .map(|suffix| format!("helm{suffix}"))
        .flat_map(which::which_all)
        .flatten()
        .map(|path| path.display().to_string());

    candidates.find(|path| {
        let version = Program::find(path, &[]).map(|helm| helm.run(["version", "--short"]));
        matches!(version, Some(Ok(text)) if text.starts_with(b"v3."))
    })
}

pub(crate) fn manifest_in(plugin: &Path) -> Option<serde_json::Value> {
    yaml::parse(&fs::read_to_string(plugin.join("plugin.yaml")).ok()?).ok()
}

/// The post-renderer plugin with this name, as Helm would run it.
pub(crate) fn post_renderer(name: &str) -> Result<Option<Filter>> {
    let found = installed()
        .filter_map(|folder| Some((manifest_in(&folder)?, folder)))
        .find(|(manifest, _)| manifest["name"] == name && manifest["type"] == "postrenderer/v1");
    let Some((manifest, folder)) = found else {
        return Ok(None);
    };

    let runtime = &manifest["runtime"];
    if runtime != "subprocess" {
        bail!("the plugin {name} has the runtime {runtime}, which only Helm can run");
    }
    let command = for_this_platform(manifest["runtimeConfig"]["platformCommand"].items())
        .with_context(|| format!("the plugin {name} has no command for this platform"))?;

    let variables = vec![
        ("HELM_PLUGIN_DIR", folder.display().to_string()),
        ("HELM_PLUGIN_NAME", name.to_owned()),
    ];
    let program = command["command"].text().split_whitespace();
    let arguments = command["args"].items().iter().map(View::text);
    let words = program
        .chain(arguments)
        .map(|word| expand(word, &variables))
        .collect();

    Ok(Some(Filter {
        name: format!("the plugin {name}"),
        words,
        variables,
    }))
}

/// Replaces `$NAME` and `${NAME}` by one of `variables`, or else by the environment's value.
fn expand(word: &str, variables: &[(&str, String)]) -> String {
    let mut pieces = word.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();

    for piece in pieces {
        let braced = piece
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or_else(|| {
            let end = piece.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            piece.split_at(end.unwrap_or(piece.len()))
        });

        match variables.iter().find(|(own, _)| *own == name) {
            Some((_, value)) => expanded += value,
            None if name.is_empty() => expanded.push('$'),
            None => expanded += &env::var(name).unwrap_or_default(),
        }
        expanded += rest;
    }
    expanded
}

/// The entry that names most of this platform, and nothing of another. Helm uses Go's words for it.
fn for_this_platform(commands: &[Value]) -> Option<&Value> {
    let os = env::consts::OS.replace("macos", "darwin");
    let arch = env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    let is_open = |given: &Value| given.text().is_empty();
    let fits = |given: &Value, own: &str| is_open(given) || given.text().eq_ignore_ascii_case(own);

    commands
        .iter()
        .filter(|command| fits(&command["os"], &os) && fits(&command["arch"], &arch))
        .min_by_key(|command| (is_open(&command["os"]), is_open(&command["arch"])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_with_and_without_braces() {
        let variables = [("DIR", "/plugin".to_owned())];
        assert_eq!(expand("$DIR/a${DIR}b$", &variables), "/plugin/a/pluginb$");
    }
}
