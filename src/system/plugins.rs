//! Helm's plugins: where they are kept, and how one is run.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::programs::Filter;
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
    let listed = env::var_os("HELM_PLUGINS")
        .filter(|it| !it.is_empty())
        .map(|list| env::split_paths(&list).collect());
    let folders: Vec<_> = listed.unwrap_or_else(|| Vec::from_iter(default_folder()));
    folders
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Helm's own rules, so that this works where Helm is not on the PATH.
pub(crate) fn default_folder() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(first) = variable("HELM_PLUGINS").and_then(|list| env::split_paths(&list).next()) {
        return Ok(first);
    }
    let platform_data = || match env::consts::OS {
        "windows" => variable("APPDATA").map(PathBuf::from),
        "macos" => Some(env::home_dir()?.join("Library")),
        _ => Some(env::home_dir()?.join(".local/share")),
    };
    let helm_data = || {
        Some(
            variable("XDG_DATA_HOME")
                .map(PathBuf::from)
                .or_else(platform_data)?
                .join("helm"),
        )
    };
    let data = variable("HELM_DATA_HOME")
        .map(PathBuf::from)
        .or_else(helm_data);
    Ok(data
        .context("cannot tell where Helm keeps its plugins: pass --dir")?
        .join("plugins"))
}

pub(crate) fn manifest_in(plugin: &Path) -> Option<serde_json::Value> {
    yaml::parse(&fs::read_to_string(plugin.join("plugin.yaml")).ok()?).ok()
}

/// The post-renderer plugin with this name, as Helm would run it.
pub(crate) fn post_renderer(name: &str) -> Result<Option<Filter>> {
    let mut described = installed().filter_map(|folder| Some((manifest_in(&folder)?, folder)));
    let Some((manifest, folder)) =
        described.find(|(it, _)| it["name"] == name && it["type"] == "postrenderer/v1")
    else {
        return Ok(None);
    };
    if manifest["runtime"] != "subprocess" {
        bail!(
            "the plugin {name} has the runtime {}, which only Helm can run",
            manifest["runtime"]
        );
    }
    let command = for_this_platform(manifest["runtimeConfig"]["platformCommand"].items());
    let command =
        command.with_context(|| format!("the plugin {name} has no command for this platform"))?;
    let variables = vec![
        ("HELM_PLUGIN_DIR", folder.display().to_string()),
        ("HELM_PLUGIN_NAME", name.to_owned()),
    ];
    let value = |key: &str| {
        variables
            .iter()
            .find(|it| it.0 == key)
            .map(|it| it.1.clone())
            .or_else(|| env::var(key).ok())
    };
    let pattern = regex_lite::Regex::new(r"\$(?:\{(\w+)\}|(\w+))")?;
    let expand = |word: &str| {
        let key = |found: &regex_lite::Captures| {
            found
                .iter()
                .flatten()
                .last()
                .and_then(|key| value(key.as_str()))
        };
        pattern
            .replace_all(word, |found: &regex_lite::Captures| {
                key(found).unwrap_or_default()
            })
            .into_owned()
    };
    let words = command["command"]
        .text()
        .split_whitespace()
        .chain(command["args"].items().iter().map(View::text));
    Ok(Some(Filter {
        name: format!("the plugin {name}"),
        words: words.map(expand).collect(),
        variables,
    }))
}

/// The entry that names most of this platform, and nothing of another. Helm uses Go's words for it.
fn for_this_platform(commands: &[Value]) -> Option<&Value> {
    let os = env::consts::OS.replace("macos", "darwin");
    let arch = env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    let fits = |given: &Value, own: &str| {
        given
            .nonempty()
            .is_none_or(|it| it.eq_ignore_ascii_case(own))
    };
    let fitting = commands
        .iter()
        .filter(|it| fits(&it["os"], &os) && fits(&it["arch"], &arch));
    fitting.min_by_key(|it| {
        (
            it["os"].nonempty().is_none(),
            it["arch"].nonempty().is_none(),
        )
    })
}
