//! The report that `fleet` and `order` share.

use anyhow::Result;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::Answer;
use super::report::{self, FindingFlags, Format, GraphFormat};
use crate::flux::order::Analysis;
use crate::report::Entry;
use crate::report::finding::Finding;
use crate::settings::LintSettings;
use crate::system::files;

#[derive(clap::Args)]
pub(super) struct ReportFlags {
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: GraphFormat,
    #[command(flatten)]
    pub findings: FindingFlags,
}

#[derive(Default)]
pub(super) struct Report<'a, 'm> {
    /// One for each cluster.
    pub analyses: Vec<&'a Analysis<'m>>,
    pub findings: Vec<Finding<'m>>,
    /// Whether the text has a heading for each finding's provider.
    pub has_headings: bool,
    pub not_analysed: Vec<String>,
    /// The command's own keys in the JSON.
    pub details: Vec<(&'static str, Value)>,
    /// The text before and after the findings.
    pub prologue: String,
    pub epilogue: String,
}

impl Report<'_, '_> {
    pub(super) fn print(mut self, flags: &ReportFlags, lint: &LintSettings) -> Result<Answer> {
        let mut extra = json!({"findings": [], "notAnalysed": self.not_analysed});
        for (key, value) in std::mem::take(&mut self.details) {
            extra[key] = value;
        }
        flags
            .findings
            .leave_new(&mut self.findings, &mut extra, lint)?;

        if let Some(format) = flags.format.of_findings() {
            if format == Format::Text && !self.findings.is_empty() {
                files::print(&[&self.prologue])?;
            }
            report::print_entries(format, &self.entries(format), extra, &self.epilogue)?;
        } else {
            let pictures: Vec<_> = self
                .analyses
                .iter()
                .map(|analysis| analysis.mermaid())
                .collect();
            files::print(&[&pictures.join("\n")])?;
        }
        Ok(report::answer(&self.findings, lint))
    }

    fn entries(&self, format: Format) -> Vec<Entry> {
        let entry_of = |finding: &Finding| {
            let mut entry = Entry::of(finding);
            if self.has_headings {
                entry.heading.clone_from(&finding.group);
            }

            // The message counts the other places of one cause, and the other formats list them.
            if format == Format::Text && self.has_headings {
                entry.related.truncate(finding.related.len());
            }
            entry
        };
        self.findings.par_iter().map(entry_of).collect()
    }
}
