//! `webhook-gate plugin`: Helm 4 runs a post-renderer only as a plugin.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};

use super::Answer;
use crate::system::files;
use crate::system::plugins::{default_folder, manifest, manifest_in, program_name};

const NAME: &str = "webhook-gate";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Copy this binary into Helm 4's plugin folder; run it again after an upgrade
    Install(Location),
    /// Remove it from there
    Uninstall(Location),
}

#[derive(clap::Args)]
pub(super) struct Location {
    /// The folder of plugins [default: $HELM_PLUGINS, or Helm's own]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

pub(super) fn run(command: &Command) -> Result<Answer> {
    let (Command::Install(location) | Command::Uninstall(location)) = command;
    let plugins = location.dir.clone().map_or_else(default_folder, Ok)?;
    let own = plugins.join(NAME);
    if own.exists() && !manifest_in(&own).is_some_and(|manifest| manifest["name"] == NAME) {
        bail!("{} is not this plugin, so it is left alone", own.display());
    }
    let report = match command {
        Command::Install(_) => {
            install(&plugins, &own)
                .with_context(|| format!("cannot install into {}", plugins.display()))?;
            warn_of_helm3(&plugins);
            let variable = location
                .dir
                .as_ref()
                .map(|dir| format!("HELM_PLUGINS={} ", dir.display()))
                .unwrap_or_default();
            format!(
                "Installed in {}. Use it with:\n  {variable}helm install ... --post-renderer {NAME}\n",
                own.display()
            )
        }
        Command::Uninstall(_) if own.exists() => {
            fs::remove_dir_all(&own).with_context(|| format!("cannot remove {}", own.display()))?;
            format!("Removed {}.\n", own.display())
        }
        Command::Uninstall(_) => format!("Not installed in {}.\n", plugins.display()),
    };
    files::print(&[&report])?;
    Ok(Answer::Yes)
}

/// Helm sees either the old plugin or the whole new one.
fn install(plugins: &Path, own: &Path) -> Result<()> {
    fs::create_dir_all(plugins)?;
    let staging = tempfile::tempdir_in(plugins)?;
    let staged = staging.path().join(NAME);
    let names = [program_name(), "plugin.yaml".to_owned()];
    fs::create_dir(&staged)?;
    fs::copy(env::current_exe()?, staged.join(&names[0]))?;
    fs::write(staged.join(&names[1]), manifest(NAME))?;
    if own.exists() {
        names
            .iter()
            .try_for_each(|name| fs::rename(staged.join(name), own.join(name)))?;
    } else {
        fs::rename(staged, own)?;
    }
    Ok(())
}

fn warn_of_helm3(plugins: &Path) {
    let folders = fs::read_dir(plugins)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let manifests = folders.filter_map(|folder| manifest_in(&folder));
    let mut legacy: Vec<_> = manifests
        .filter(|it| it["apiVersion"] != "v1")
        .filter_map(|it| it["name"].as_str().map(str::to_owned))
        .collect();
    legacy.sort();
    if !legacy.is_empty() {
        let (shared, other) = (plugins.display(), plugins.with_file_name("plugins-helm4"));
        files::tell(&format!(
            "warning: Helm 3 cannot load any plugin from a folder that holds a Helm 4 one, and {shared} has: {}.\n\
             If you still run Helm 3, give Helm 4 a folder of its own:\n  \
             {NAME} plugin uninstall --dir {shared}\n  {NAME} plugin install --dir {other}\n  \
             HELM_PLUGINS={other} helm ...",
            legacy.join(", "),
            other = other.display(),
        ));
    }
}
