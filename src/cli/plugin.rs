//! `webhook-gate plugin`: Helm 4 runs a post-renderer only as a plugin.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use fs_err as fs;

use super::Answer;
use crate::system::files;
use crate::system::plugins::{self, default_folder, manifest, manifest_in, program_name};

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
    let folder = location.dir.clone().map_or_else(default_folder, Ok)?;

    let own = folder.join(NAME);
    let is_ours = manifest_in(&own).is_some_and(|manifest| manifest["name"] == NAME);
    if own.exists() && !is_ours {
        bail!("{} is not this plugin, so it is left alone", own.display());
    }

    let report = match command {
        Command::Install(_) => {
            spare_helm3(&folder, is_ours)?;
            install(&folder, &own)
                .with_context(|| format!("cannot install into {}", folder.display()))?;

            let variable = match &location.dir {
                Some(dir) => format!("HELM_PLUGINS={} ", quoted(dir)),
                None => String::new(),
            };
            format!(
                "Installed in {}. Use it with:\n  {variable}helm install ... --post-renderer {NAME}\n",
                own.display()
            )
        }
        Command::Uninstall(_) if is_ours => {
            fs::remove_dir_all(&own)?;
            format!("Removed {}.\n", own.display())
        }
        Command::Uninstall(_) => format!("Not installed in {}.\n", folder.display()),
    };
    files::print(&[&report])?;
    Ok(Answer::Yes)
}

/// Helm sees either the old plugin or the whole new one.
fn install(folder: &Path, own: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    let staged = staging.path().join(NAME);

    let (program, description) = (program_name(), "plugin.yaml");
    fs::create_dir(&staged)?;
    fs::copy(env::current_exe()?, staged.join(&program))?;
    fs::write(staged.join(description), manifest(NAME))?;

    if own.exists() {
        fs::rename(staged.join(&program), own.join(&program))?;
        fs::rename(staged.join(description), own.join(description))?;
    } else {
        fs::rename(staged, own)?;
    }
    Ok(())
}

/// Helm 3 loads no plugin at all from a folder that holds one of Helm 4's, and both Helms use the
/// same folder by default. Helm 4 runs the older kind too, so those alone do not show a Helm 3.
fn spare_helm3(folder: &Path, is_installed: bool) -> Result<()> {
    let names = plugins::of_helm3_in(folder);
    if names.is_empty() {
        return Ok(());
    }

    let other = quoted(&folder.with_file_name("plugins-helm4"));
    let advice = format!(
        "Helm 3 cannot load any plugin from a folder that holds a Helm 4 one, and {} has: {}.\n\
         To run both, give Helm 4 a folder of its own:\n  \
         {NAME} plugin install --dir {other}\n  \
         HELM_PLUGINS={other} helm ...",
        folder.display(),
        names.join(", "),
    );

    if is_installed {
        let shared = quoted(folder);
        files::tell(&format!(
            "warning: {advice}\n  {NAME} plugin uninstall --dir {shared}"
        ));
    } else if let Some(helm3) = plugins::helm3_on_path() {
        bail!("nothing was installed, because {helm3} is Helm 3. {advice}");
    } else {
        files::tell(&format!("warning: {advice}"));
    }
    Ok(())
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).unwrap_or_default().into_owned()
}
