//! The report that `fleet` and `order` share.

use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::Answer;
use super::report::{self, FindingFlags, Format, GraphFormat};
use crate::contract::spec::API_VERSION;
use crate::flux::order::Analysis;
use crate::report::Entry;
use crate::report::finding::Finding;
use crate::settings::LintSettings;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::text::one_line;
use crate::system::files;

/// The config file that `fleet` reads from the repository's root, unless the user names another.
pub(super) const FOUND_CONFIG: &str = ".webhook-gate.yaml";

/// A first report with more findings than this shows only those that its list would not settle.
const FEW_FINDINGS: usize = 5;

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
    pub bootstrap: Bootstrap,
    /// The text after the findings.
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
                files::print(&[&self.prologue()])?;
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

    fn is_long(&self) -> bool {
        self.findings.len() > FEW_FINDINGS
    }

    fn prologue(&self) -> String {
        if self.bootstrap.0.is_empty() {
            return String::new();
        }

        let mut text = self.bootstrap.list();
        if self.is_long() {
            text += "The missing waits for these providers, and all notes, are counted below but not shown.\n\
                     To see them, give the file that list, even as `preinstalled: []`, or choose another --format.\n\n";
        }
        text
    }

    fn entries(&self, format: Format) -> Vec<Entry> {
        let entry_of = |finding: &Finding| {
            let mut entry = Entry::of(finding);
            if self.has_headings {
                entry.heading.clone_from(&finding.group);
            }

            entry.is_folded = self.is_long() && self.bootstrap.folds(finding);

            // The message counts the other places of one cause, and the other formats list them.
            if format == Format::Text && self.has_headings {
                entry.related.truncate(finding.related.len());
            }
            entry
        };
        self.findings.par_iter().map(entry_of).collect()
    }
}

/// The providers that a script may install before Flux, each with how many units do not wait for it.
#[derive(Default)]
pub(super) struct Bootstrap(BTreeMap<String, usize>);

impl Bootstrap {
    /// A provider comes once for each cluster that has it.
    pub(super) fn of(providers: impl Iterator<Item = (String, usize)>) -> Self {
        let mut consumers = BTreeMap::new();
        for (provider, count) in providers {
            *consumers.entry(provider).or_default() += count;
        }
        Self(consumers)
    }

    /// The text to paste.
    fn list(&self) -> String {
        let items: String = self
            .0
            .iter()
            .map(|(provider, count)| format!("  - {}  # {count} unordered\n", one_line(provider)))
            .collect();
        format!(
            "Many units need these providers and do not wait for them. If a script installs them before Flux,\n\
             say so in {FOUND_CONFIG}. Add `=crds` to one of which it installs only the CRDs.\n\n\
             apiVersion: {API_VERSION}\npreinstalled:\n{items}\n"
        )
    }

    /// Whether a finding can wait until the user has said which of these providers a script installs.
    fn folds(&self, finding: &Finding) -> bool {
        if self.0.is_empty() {
            return false;
        }

        // A group is its provider's name, after that of its cluster where there are several.
        let provider = finding
            .group
            .as_deref()
            .and_then(|group| group.rsplit(": ").next());
        let is_listed = provider.is_some_and(|provider| self.0.contains_key(provider));
        finding.severity == Severity::Note || is_listed && finding.rule == RuleId::MissingDependency
    }
}
