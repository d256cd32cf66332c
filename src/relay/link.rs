//! This program under Helm's name: started through a link, or called by one of Helm's plugins.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, bail};

use super::home::{RENDER_COMMAND, RendererKind, link, private_folder};
use crate::system::caller::variable;
use crate::system::programs::Program;
use crate::system::signals::Endings;

/// A link has no options of its own, since all its words are Helm's. These two stand in.
const HELM_VARIABLE: &str = "WEBHOOK_GATE_HELM";
const OPTIONS_VARIABLE: &str = "WEBHOOK_GATE_OPTIONS";

/// The copies of this program that a call has passed through, so that two never call each other.
const PASSED_VARIABLE: &str = "WEBHOOK_GATE_PASSED";

/// A call that has come back to us this often goes round in a circle.
const MAX_PASSES: usize = 8;

/// Where `words` start with a name such as `helm` or `helm-gate`, turns them into our `helm` command.
pub(crate) fn as_own_command(words: Vec<OsString>) -> Result<Vec<OsString>> {
    let name = words
        .first()
        .and_then(|program| Path::new(program).file_stem());
    let name = name.unwrap_or_default().to_string_lossy().into_owned();
    let is_render = words.get(1).is_some_and(|word| word == RENDER_COMMAND);
    if !name.starts_with("helm") || is_render {
        return Ok(words);
    }

    let options = shlex::split(&variable(OPTIONS_VARIABLE).unwrap_or_default())
        .with_context(|| format!("{OPTIONS_VARIABLE} has a quote that does not end"))?;
    let helm = variable(HELM_VARIABLE).unwrap_or_else(|| name.replace("-gate", ""));

    let mut own = vec!["webhook-gate".to_owned(), "helm".to_owned()];
    own.extend(options);
    own.extend([format!("--helm={helm}"), "--".to_owned()]);

    let own = own.into_iter().map(OsString::from);
    Ok(own.chain(words.into_iter().skip(1)).collect())
}

/// The real Helm.
#[derive(Clone)]
pub(crate) struct Helm {
    path: PathBuf,
    passed: OsString,
}

impl Helm {
    /// Finds the first program of this name that is not this one.
    pub(crate) fn find(name: &str) -> Result<Self> {
        let mut passed = vec![env::current_exe()?.canonicalize()?];
        if let Some(earlier) = env::var_os(PASSED_VARIABLE) {
            passed.extend(env::split_paths(&earlier));
        }

        if passed.len() > MAX_PASSES {
            bail!("{name} keeps calling webhook-gate: name the real Helm in {HELM_VARIABLE}");
        }

        let is_other = |path: &PathBuf| {
            path.canonicalize()
                .is_ok_and(|real| !passed.contains(&real))
        };
        let path = which::which_all(name).into_iter().flatten().find(is_other);
        let path = path.with_context(|| {
            format!(
                "{name} is not on the PATH. Install Helm 3 or 4: https://helm.sh/docs/intro/install/"
            )
        })?;
        tracing::debug!("Helm is {}", path.display());

        Ok(Self {
            path: std::path::absolute(path)?,
            passed: env::join_paths(passed)?,
        })
    }

    pub(super) fn renderer_kind(&self) -> Result<RendererKind> {
        let program = Program::helm(&self.path.to_string_lossy(), &[])?;
        if program.run(["version", "--short"])?.starts_with(b"v3.") {
            Ok(RendererKind::Program)
        } else {
            Ok(RendererKind::Plugin)
        }
    }

    pub(super) fn command(&self, words: &[String]) -> std::process::Command {
        let mut command = std::process::Command::new(&self.path);
        command.args(words).env(PASSED_VARIABLE, &self.passed);
        command
    }

    pub(super) fn start(&self, command: std::process::Command) -> Result<tokio::process::Child> {
        tracing::debug!("running {}", self.path.display());
        let started = tokio::process::Command::from(command).spawn();
        started.with_context(|| format!("cannot start {}", self.path.display()))
    }

    /// Lets Helm take this process's place. Where the system cannot do that, returns how it ended.
    pub(crate) fn take_over(&self, words: &[String]) -> Result<ExitStatus> {
        tracing::debug!("this changes no release, so plain Helm runs it");
        let mut command = self.command(words);

        #[cfg(unix)]
        let ended = Err(std::os::unix::process::CommandExt::exec(&mut command));
        #[cfg(not(unix))]
        let ended = command.status();
        ended.with_context(|| format!("cannot start {}", self.path.display()))
    }
}

/// Runs one of Helm's plugins so that its own calls of Helm come back to us, with our `options`.
///
/// A plugin finds Helm on the PATH or through `HELM_BIN`, which Helm sets to its own `argv[0]`.
pub(crate) async fn run_plugin(
    helm: &Helm,
    words: &[String],
    options: &[String],
) -> Result<ExitStatus> {
    let mut signals = Endings::listen()?;
    let folder = private_folder()?;

    let program = env::current_exe()?;
    let mut stand_in = folder
        .path()
        .join(format!("helm{}", env::consts::EXE_SUFFIX));
    link(&program, &stand_in)?;

    // A plugin may also call a Helm such as `helm3` by that name.
    let name = helm.path.file_name().unwrap_or_default();
    if name.to_string_lossy().starts_with("helm") && Some(name) != stand_in.file_name() {
        stand_in = folder.path().join(name);
        link(&program, &stand_in)?;
    }

    let mut path = vec![folder.path().to_owned()];
    path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));

    let mut command = helm.command(words);
    command
        .env("PATH", env::join_paths(path)?)
        .env(HELM_VARIABLE, &helm.path)
        .env(
            OPTIONS_VARIABLE,
            shlex::try_join(options.iter().map(String::as_str))?,
        );
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, &stand_in);

    let mut child = helm.start(command)?;
    loop {
        tokio::select! {
            status = child.wait() => return Ok(status?),
            signal = signals.next() => signal.send(&child),
        }
    }
}
