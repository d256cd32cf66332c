//! The flags, the reports and the exit code that `check`, `order` and `fleet` share.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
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
        [Format::Text, Format::Json, Format::Sarif, Format::Github]
            .get(self as usize)
            .copied()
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
    /// Writes or reads the baseline, and leaves the findings that are not in it. What is to say of it goes into `extra`.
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
        let all = findings.len();
        let unneeded = baseline.subtract_from(findings, &lint.ignore);
        let (known, path) = (all - findings.len(), path.display());
        let notes = unneeded
            .iter()
            .map(|it| format!("{path} no longer needs {it}: run --write-baseline again"));
        files::tell_all(
            &notes
                .chain([format!("{known} of {all} findings are in {path}")])
                .collect::<Vec<_>>(),
        );
        extra["baseline"] = json!({"known": known, "unneeded": unneeded});
        Ok(())
    }

    pub(super) fn over(&self, mut settings: LintSettings) -> LintSettings {
        settings.ignore.extend(&self.ignore);
        LintSettings {
            fail_on: self.fail_on.or(settings.fail_on),
            ..settings
        }
    }
}

/// A slip on the command line must not cost the user a manifest.
fn refuse_other_file(path: &Path) -> Result<()> {
    if path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
        && !Baseline::is_in(&files::read(path)?)
    {
        bail!(
            "{} is no baseline, so it is not overwritten",
            path.display()
        );
    }
    Ok(())
}

/// `extra` goes into the JSON beside the findings, and `epilogue` ends the text.
pub(super) fn print(
    format: Format,
    findings: &[Finding],
    extra: Value,
    epilogue: &str,
) -> Result<()> {
    print_entries(
        format,
        &findings.par_iter().map(Entry::of).collect::<Vec<_>>(),
        extra,
        epilogue,
    )
}

pub(super) fn print_entries(
    format: Format,
    entries: &[Entry],
    mut extra: Value,
    epilogue: &str,
) -> Result<()> {
    let mut stdout = anstream::stdout();
    let report = match format {
        Format::Text => {
            report::text(
                entries,
                stdout.current_choice() != anstream::ColorChoice::Never,
            ) + epilogue
        }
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

pub(super) fn answer(findings: &[Finding], settings: &LintSettings) -> Answer {
    findings
        .iter()
        .all(|finding| finding.severity < settings.fail_on.unwrap_or(Severity::Error))
        .into()
}
