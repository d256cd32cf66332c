//! Runs a program to its end, and returns what it has printed.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::files;
use super::running::Running;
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

        let mut command = Command::new(&self.path);
        command.args(arguments).envs(self.variables.clone());
        let running = Running::start(&mut command, stdin)
            .with_context(|| format!("cannot start {}", self.path.display()))?;

        running.output_within(TIME_LIMIT)?.with_context(|| {
            let limit = humantime::format_duration(TIME_LIMIT);
            format!("{} did not end within {limit}", self.name())
        })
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

        let mut command = Command::new(program);
        command
            .args(own)
            .args(arguments)
            .envs(self.variables.clone());
        let mut running = Running::start(&mut command, Some(input))
            .with_context(|| format!("cannot start {name}"))?;

        let output_name = format!("the output of {name}");
        let output = files::read_limited(&mut running.stdout, &output_name, input.len());
        // There is more to read only if its output has passed the limit.
        if running.stdout.read(&mut [0])? > 0 {
            running.kill()?;
            return Ok((output?, String::new()));
        }

        let (status, stderr) = running.wait()?;
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        if status.success() {
            return Ok((output?, stderr));
        }

        // Its stdout is not quoted, since that may hold the release's Secrets.
        match stderr.trim_end() {
            "" => bail!("{name} failed ({status}): it wrote nothing to stderr"),
            said => bail!("{name} failed ({status}): {said}"),
        }
    }
}
