//! The one place that starts a program.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Output;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::files;
use crate::syntax::stream::Source;

/// A program that waits for a server or a password must not hold a CI job for ever.
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// A program on the PATH. It is run with no shell.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    path: PathBuf,
    variables: Vec<(&'static str, String)>,
}

impl Program {
    pub(crate) fn find(
        name: &str,
        variables: &'static [(&'static str, &'static str)],
    ) -> Option<Self> {
        Some(Self {
            path: which::which(name).ok()?,
            variables: variables
                .iter()
                .map(|&(name, value)| (name, value.to_owned()))
                .collect(),
        })
    }

    pub(crate) fn with_variables(mut self, more: &[(&'static str, String)]) -> Self {
        self.variables.extend_from_slice(more);
        self
    }

    pub(crate) fn helm(
        name: &str,
        variables: &'static [(&'static str, &'static str)],
    ) -> Result<Self> {
        Self::find(name, variables).with_context(|| {
            format!("{name} is not on the PATH. Install Helm 3 or 4: https://helm.sh/docs/intro/install/")
        })
    }

    /// Text that changes when the program is replaced. Asking for its version would cost a start.
    pub(crate) fn identity(&self) -> String {
        let stamp = self
            .path
            .metadata()
            .map(|metadata| (metadata.len(), metadata.modified().ok()));
        format!("{:?} {:?}", self.path, stamp.ok())
    }

    /// Gives it no stdin, and returns its stdout. The error holds what it wrote to stderr.
    pub(crate) fn run<A: AsRef<OsStr>>(
        &self,
        arguments: impl IntoIterator<Item = A>,
    ) -> Result<Vec<u8>> {
        self.run_on(None, arguments)
    }

    pub(crate) fn run_on<A: AsRef<OsStr>>(
        &self,
        stdin: Option<&str>,
        arguments: impl IntoIterator<Item = A>,
    ) -> Result<Vec<u8>> {
        self.stdout_of(self.output(stdin, arguments)?)
    }

    /// Runs it to its end, whatever its exit code.
    pub(crate) fn output<A: AsRef<OsStr>>(
        &self,
        stdin: Option<&str>,
        arguments: impl IntoIterator<Item = A>,
    ) -> Result<Output> {
        let arguments: Vec<OsString> = arguments
            .into_iter()
            .map(|word| word.as_ref().to_owned())
            .collect();
        // Any later argument may hold a value or a password.
        let first = arguments.first().cloned().unwrap_or_default();
        tracing::debug!("running {} {}", self.path.display(), first.display());

        let mut command = duct::cmd(&self.path, arguments)
            .stdout_capture()
            .stderr_capture()
            .unchecked();
        for (name, value) in &self.variables {
            command = command.env(name, value);
        }
        command = match stdin {
            Some(text) => command.stdin_bytes(text),
            None => command.stdin_null(),
        };

        let child = command
            .start()
            .with_context(|| format!("cannot start {}", self.path.display()))?;
        if child.wait_timeout(TIME_LIMIT)?.is_none() {
            child.kill()?;
            bail!(
                "{} did not end within {}",
                self.name(),
                humantime::format_duration(TIME_LIMIT)
            );
        }
        Ok(child.into_output()?)
    }

    /// What a run has printed, or an error with its stderr if it has failed.
    pub(crate) fn stdout_of(&self, output: Output) -> Result<Vec<u8>> {
        if output.status.success() {
            return Ok(output.stdout);
        }

        let stderr = String::from_utf8_lossy(&output.stderr);
        let said = Vec::from_iter(stderr.split_whitespace()).join(" ");
        if said.is_empty() {
            bail!("{} failed: {}", self.name(), output.status);
        }
        bail!("{} failed: {said}", self.name())
    }

    fn name(&self) -> impl std::fmt::Display {
        self.path.file_name().unwrap_or_default().display()
    }
}

/// A post-renderer of the user's. It is run with no shell.
pub(crate) struct Filter {
    /// What messages call it.
    pub name: String,
    /// The program, and its own first arguments.
    pub words: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
}

impl Filter {
    pub(crate) fn program(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            words: vec![name.to_owned()],
            variables: Vec::new(),
        }
    }

    /// Returns what it printed for `input`, and what it wrote to stderr.
    pub(crate) fn run(&self, arguments: &[String], input: &str) -> Result<(Source, String)> {
        let name = &self.name;
        let (program, own) = self
            .words
            .split_first()
            .with_context(|| format!("{name} has no command"))?;
        tracing::debug!("running {name}");

        let mut command = duct::cmd(program, own.iter().chain(arguments));
        for (key, value) in &self.variables {
            command = command.env(key, value);
        }
        let started = command
            .stdin_bytes(input)
            .stderr_capture()
            .unchecked()
            .reader();
        let child = started.with_context(|| format!("cannot start {name}"))?;

        // It still runs only if its output has passed the limit.
        let output = files::read_limited(&child, &format!("the output of {name}"), input.len());
        let Some(ended) = child.try_wait()? else {
            child.kill()?;
            return Ok((output?, String::new()));
        };

        let stderr = String::from_utf8_lossy(&ended.stderr).into_owned();
        if ended.status.success() {
            return Ok((output?, stderr));
        }

        // Its stdout is not quoted, since that may hold the release's Secrets.
        match stderr.trim_end() {
            "" => bail!(
                "{name} failed ({}): it wrote nothing to stderr",
                ended.status
            ),
            said => bail!("{name} failed ({}): {said}", ended.status),
        }
    }
}
