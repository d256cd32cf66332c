//! The flags, the reports and the exit code that `check`, `order` and `fleet` share.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::Answer;
use crate::report::baseline::Baseline;
use crate::report::finding::Finding;
use crate::report::{self, Entry};
use crate::settings::LintSettings;
use crate::settings::rule::{RuleId, Severity};
use crate::system::files;
use crate::system::replace::replace;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Sarif,
    Github,
}

/// The formats of a command that also has a graph.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum GraphFormat {
    Text,
    Json,
    Sarif,
    Github,
    Mermaid,
}

impl GraphFormat {
    /// Returns `None` for the graph.
    pub(super) fn of_findings(self) -> Option<Format> {
        match self {
            Self::Text => Some(Format::Text),
            Self::Json => Some(Format::Json),
            Self::Sarif => Some(Format::Sarif),
            Self::Github => Some(Format::Github),
            Self::Mermaid => None,
        }
    }
}

#[derive(clap::Args)]
pub(super) struct FindingFlags {
    /// Exit 1 on a finding of this severity or above [default: error]
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Severity>,
    /// Leave out the findings with this id (repeatable)
    #[arg(
        long,
        value_name = "ID",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    ignore: Vec<RuleId>,
    /// Leave out the findings that this file records
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Record every finding in this file
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    write_baseline: Option<PathBuf>,
}

impl FindingFlags {
    /// Writes or reads the baseline, and removes the findings that it accepts.
    ///
    /// A summary goes to stderr, and into `extra` for the JSON report.
    pub(super) fn leave_new(
        &self,
        findings: &mut Vec<Finding>,
        extra: &mut Value,
        lint: &LintSettings,
    ) -> Result<()> {
        let (path, baseline) = match (&self.write_baseline, &self.baseline) {
            (Some(path), _) => {
                refuse_other_file(path)?;
                let baseline = Baseline::of(findings);
                replace(&[(path, &baseline.text())])?;
                (path, baseline)
            }
            (None, Some(path)) => (path, Baseline::read(&files::read(path)?)?),
            (None, None) => return Ok(()),
        };

        let total = findings.len();
        let unneeded = baseline.subtract_from(findings, &lint.ignore);
        let known = total - findings.len();

        let path = path.display();
        let mut notes: Vec<_> = unneeded
            .iter()
            .map(|entry| format!("{path} no longer needs {entry}: run --write-baseline again"))
            .collect();
        notes.push(format!("{known} of {total} findings are in {path}"));
        files::tell_all(&notes);

        extra["baseline"] = json!({"known": known, "unneeded": unneeded});
        Ok(())
    }

    /// Lays these flags over the config file's `settings`.
    pub(super) fn over(&self, mut settings: LintSettings) -> LintSettings {
        settings.ignore.extend(&self.ignore);
        settings.fail_on = self.fail_on.or(settings.fail_on);
        settings
    }
}

/// A slip on the command line must not cost the user a manifest.
fn refuse_other_file(path: &Path) -> Result<()> {
    let has_content = path
        .metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);

    if has_content && !Baseline::is_in(&files::read(path)?) {
        let path = path.display();
        bail!("{path} is no baseline, so it is not overwritten");
    }
    Ok(())
}

/// `extra` goes into the JSON beside the findings, and `epilogue` ends the text.
pub(super) fn print_entries(
    format: Format,
    entries: &[Entry],
    mut extra: Value,
    epilogue: &str,
) -> Result<()> {
    let mut stdout = anstream::stdout();
    let is_coloured = stdout.current_choice() != anstream::ColorChoice::Never;

    let report = match format {
        Format::Text => report::text(entries, is_coloured) + epilogue,
        Format::Json => {
            extra["findings"] = json!(entries);
            format!("{extra:#}\n")
        }
        Format::Sarif => format!("{:#}\n", report::sarif(entries)),
        Format::Github => report::github(entries),
    };

    stdout
        .write_all(report.as_bytes())
        .and_then(|()| stdout.flush())
        .context("cannot write to stdout")
}

/// Says no if a finding is as grave as `--fail-on` names.
pub(super) fn answer(findings: &[Finding], settings: &LintSettings) -> Answer {
    let threshold = settings.fail_on.unwrap_or(Severity::Error);
    let passes = findings.iter().all(|finding| finding.severity < threshold);
    passes.into()
}
