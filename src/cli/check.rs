//! `webhook-gate check`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use k8s_openapi::jiff::Timestamp;
use rayon::prelude::*;
use serde_json::json;

use super::Answer;
use super::chart::{self, ChartFlags};
use super::options::TargetFlags;
use super::probe::block_on;
use super::report::{self, FindingFlags, Format};
use crate::check::check;
use crate::check::live::{Cluster, Kubectl};
use crate::cluster::api::Api;
use crate::cluster::inventory::Inventory;
use crate::cluster::login::Login;
use crate::k8s::manifest::{Budget, Manifest, Reading};
use crate::report::Entry;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::settings::{LintSettings, Settings, TargetSettings};
use crate::syntax::stream::Source;
use crate::system::files;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  webhook-gate check ./chart -n op -f values.yaml
  helm template op ./chart -n op --include-crds | webhook-gate check -n op
  webhook-gate check new.yaml --previous old.yaml --format github
  webhook-gate check --cluster")]
pub(super) struct Arguments {
    /// One release: a chart's folder or archive, or files and folders of manifests [default: stdin]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The chart or the render of the version that is installed, to find faults of the upgrade
    #[arg(long, value_name = "FILE")]
    previous: Option<PathBuf>,
    /// Check the live cluster instead. Nothing is written to it
    #[arg(long, conflicts_with_all = ["files", "previous", "require_gate", "namespace"])]
    cluster: bool,
    /// The kubeconfig file [default: as kubectl]
    #[arg(long, value_name = "FILE", requires = "cluster")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME", requires = "cluster")]
    context: Option<String>,
    /// Report a target that has no gate, or a stale one
    #[arg(long)]
    require_gate: bool,
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    findings: FindingFlags,
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    chart: ChartFlags,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let Settings { targets, lint, .. } = arguments.targets.settings()?;
    let mut lint = arguments.findings.over(lint);
    lint.require_gate |= arguments.require_gate;

    if arguments.charts().is_empty() && arguments.chart != ChartFlags::default() {
        bail!("values and the other flags of `helm template` need a chart's folder or archive");
    }

    if arguments.cluster {
        in_cluster(arguments, &targets, &lint)
    } else {
        in_release(arguments, targets, &lint)
    }
}

impl Arguments {
    /// The inputs that Helm has to render.
    fn charts(&self) -> Vec<&PathBuf> {
        let inputs = self.files.iter().chain(&self.previous);
        inputs.filter(|path| chart::is_chart(path)).collect()
    }
}

fn in_release(
    arguments: &Arguments,
    mut targets: TargetSettings,
    lint: &LintSettings,
) -> Result<Answer> {
    let charts = arguments.charts();
    if !charts.is_empty() {
        targets.namespace.get_or_insert("default".to_owned());
    }
    let namespace = targets.namespace.as_deref();

    let stdin = arguments.chart.stdin()?;
    let read = |paths: &[PathBuf]| arguments.chart.read(paths, namespace, stdin.as_ref());
    let sources = read(&arguments.files)?;
    let previous_sources = match &arguments.previous {
        Some(path) => Some(read(std::slice::from_ref(path))?),
        None => None,
    };

    let budget = Budget::default();
    let load = |sources| Manifest::load_within(&budget, sources, Reading::Objects, namespace);
    let manifest = load(&sources)?;
    let previous = previous_sources.as_ref().map(load).transpose()?;
    if manifest.all().is_empty() {
        files::tell("the input holds no Kubernetes object, so nothing was checked");
    }

    let now = Timestamp::now().as_second();
    let findings = check(&manifest, previous.as_ref(), &targets, lint, now)?;

    let mut renders: Vec<_> = sources.iter().collect();
    renders.extend(previous_sources.iter().flatten());
    conclude(arguments, findings, lint, |entries| {
        for chart in charts {
            chart::point_at_templates(entries, chart, &renders);
        }
    })
}

/// Applies the baseline and prints the report. `relocate` may move its entries to other files.
fn conclude(
    arguments: &Arguments,
    mut findings: Vec<Finding>,
    lint: &LintSettings,
    relocate: impl FnOnce(&mut [Entry]),
) -> Result<Answer> {
    let mut extra = json!({});
    arguments
        .findings
        .leave_new(&mut findings, &mut extra, lint)?;

    let mut entries: Vec<_> = findings.par_iter().map(Entry::of).collect();
    relocate(&mut entries);
    report::print_entries(arguments.format, &entries, extra, "")?;

    Ok(report::answer(&findings, lint))
}

fn in_cluster(
    arguments: &Arguments,
    targets: &TargetSettings,
    lint: &LintSettings,
) -> Result<Answer> {
    let mut inventory = block_on(async {
        let login = Login::new(arguments.kubeconfig.clone(), arguments.context.clone());
        let api = Api::over(login.connect().await?.client);
        Ok(Inventory::take(&api).await?)
    })?;
    let gaps = gaps_in(&inventory);

    // A note on what could not be read needs an object to stand at.
    let user = json!({"kind": "User", "metadata": {"name": "you"}});
    inventory.objects.insert(0, user);
    let source = Source {
        name: "the cluster".to_owned(),
        text: String::new(),
    };
    let manifest = Manifest::of_values(inventory.objects, &source);
    let operators = inventory
        .operators
        .map(|objects| Manifest::of_values(objects, &source));

    let cluster = Cluster {
        manifest: &manifest,
        seen: &inventory.seen,
        operators: operators.as_ref(),
        kubectl: &kubectl(arguments),
        now: Timestamp::now().as_second(),
    };
    let mut findings = cluster.findings(targets, lint);

    if !lint.ignore.contains(&RuleId::NotAnalysed) {
        let user = &manifest.all()[0];
        for (message, remedy) in gaps {
            let note = Finding::new(RuleId::NotAnalysed, Severity::Note, user, vec![], message);
            findings.push(note.remedy(remedy));
        }
    }
    conclude(arguments, findings, lint, |_| {})
}

/// A message and a remedy for each reason why part of the cluster was not read.
fn gaps_in(inventory: &Inventory) -> Vec<(String, &'static str)> {
    const MAX_NAMED: usize = 5;
    let mut gaps = Vec::new();

    if !inventory.forbidden.is_empty() {
        let paths = inventory.forbidden.join(", ");
        let message = format!(
            "you have no right to list these, so what they would show is not checked: {paths}"
        );
        gaps.push((message, "Run it as a user who may list them."));
    }

    let kinds = &inventory.unread_kinds;
    if !kinds.is_empty() {
        let mut named = kinds[..kinds.len().min(MAX_NAMED)].join(", ");
        if kinds.len() > MAX_NAMED {
            named += &format!(" and {} more", kinds.len() - MAX_NAMED);
        }
        let message =
            format!("these cannot be listed, so any that is stuck Terminating is missed: {named}");
        let remedy = "Run it as a user who may list them, or mend their conversion.";
        gaps.push((message, remedy));
    }

    gaps
}

fn kubectl(arguments: &Arguments) -> Kubectl {
    let mut flags = Vec::new();
    if let Some(path) = &arguments.kubeconfig {
        flags.push(format!("--kubeconfig={}", path.display()));
    }
    if let Some(context) = &arguments.context {
        flags.push(format!("--context={context}"));
    }
    Kubectl { flags }
}
