//! `webhook-gate fleet`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use k8s_openapi::jiff::Timestamp;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::Answer;
use super::options::{GateFlags, pair};
use super::report::{self, FindingFlags, GraphFormat};
use crate::flux::fix::fix;
use crate::flux::walk::{Location, Parsed, Repository, Survey, Walk, Walker};
use crate::repo::tools::Tools;
use crate::report::Entry;
use crate::report::finding::Finding;
use crate::settings::hosts::Controller;
use crate::settings::{GateOptions, Settings};
use crate::syntax::json::View;
use crate::syntax::text::one_line;
use crate::syntax::url::url_segment;
use crate::system::files;

#[derive(clap::Args)]
#[command(
    after_help = "It runs kustomize (or kubectl) and helm, and needs no cluster.

Examples:
  webhook-gate fleet
  webhook-gate fleet --entry clusters/staging --entry clusters/production --fix
  webhook-gate fleet --kube-version 1.33 --var DOMAIN=shop.example --format github"
)]
pub(super) struct Arguments {
    /// The repository
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// The folder at which a cluster starts (repeatable) [default: the only one found]
    #[arg(long, value_name = "PATH")]
    entry: Vec<String>,
    /// Write the missing gates, edges and health checks, then report what is left
    #[arg(long)]
    fix: bool,
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: GraphFormat,
    #[command(flatten)]
    findings: FindingFlags,
    /// Fetch nothing, and take charts from the cache alone
    #[arg(long)]
    offline: bool,
    /// Where charts and renders are kept [default: the user's cache folder]
    #[arg(long, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// Save what each Kustomization and HelmRelease applies, Secrets included, in this new folder
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    gate: GateFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What Git does not hold")]
struct ClusterFlags {
    /// The cluster's version of Kubernetes [default: 1.34.0]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// An API that the cluster has beside the repository's own CRDs (repeatable)
    #[arg(long, value_name = "GROUP/VERSION", value_delimiter = ',')]
    api_versions: Vec<String>,
    /// A variable of postBuild that is encrypted or not in Git (repeatable)
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    variables: Vec<(String, String)>,
    /// Take a source's files from this folder (repeatable)
    #[arg(long = "source", value_name = "NS/NAME=FOLDER", value_parser = pair)]
    sources: Vec<(String, String)>,
    /// The version of helm-controller [default: the one in Git, else 1.5]
    #[arg(long, value_name = "VERSION")]
    helm_controller: Option<Controller>,
    /// helm-controller runs with DefaultToRetryOnFailure
    #[arg(long)]
    retry_by_default: bool,
}

fn settings(arguments: &Arguments) -> Result<Settings> {
    let (mut settings, flags) = (arguments.gate.settings()?, &arguments.cluster);
    settings.lint = arguments.findings.over(settings.lint);
    let fleet = &mut settings.fleet;
    if !arguments.entry.is_empty() {
        fleet.entries.clone_from(&arguments.entry);
    }
    fleet.kube_version = flags.kube_version.clone().or(fleet.kube_version.take());
    fleet.api_versions.extend(flags.api_versions.clone());
    fleet.variables.extend(flags.variables.clone());
    // A config file serves a repository from wherever it is run.
    fleet
        .sources
        .values_mut()
        .for_each(|folder| *folder = arguments.folder.join(&folder));
    fleet.sources.extend(
        flags
            .sources
            .iter()
            .map(|(name, folder)| (name.clone(), folder.into())),
    );
    fleet.helm_controller = flags.helm_controller.or(fleet.helm_controller);
    fleet.retry_by_default |= flags.retry_by_default;
    settings.validate()?;

    let file = arguments
        .gate
        .config_file()
        .map(|path| files::read(&path))
        .transpose()?;
    let from_file = file
        .as_ref()
        .map(Settings::read)
        .transpose()?
        .unwrap_or_default();
    let mut from_flags = settings.changes_from(&from_file);
    // A flag that gives the default still replaces what a gate has recorded.
    let repeated = [
        ("timeout", arguments.gate.has_timeout()),
        ("helmController", flags.helm_controller.is_some()),
    ];
    from_flags.extend(
        settings
            .options()
            .into_iter()
            .filter(|(key, _)| repeated.contains(&(key, true))),
    );
    settings.fleet.gate_options = GateOptions::new(
        file.as_ref().map(Settings::options_in).transpose()?,
        from_flags,
    );
    Ok(settings)
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let settings = &settings(arguments)?;
    let location = Location::of(&arguments.folder)?;
    let tools = &Tools::find(
        &location.root,
        arguments.cache_dir.as_deref(),
        arguments.offline,
    )?;
    let repository = &Repository::open(location, &settings.fleet.entries, tools)?;
    let style = ProgressStyle::with_template("{bar:20} {pos}/{len} {wide_msg}")?;
    let progress = ProgressBar::new(0)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let walker = Walker {
        repository,
        settings,
        tools,
        progress,
    };
    let mut walks = repository
        .entries
        .iter()
        .map(|entry| walker.walk(entry))
        .collect::<Result<Vec<_>>>()?;
    let mut notes = Vec::new();
    if arguments.fix {
        (walks, notes) = fix(&walker, walks)?;
    }
    drop(walker);
    files::tell_all(&notes);
    arguments
        .save
        .as_deref()
        .map(|folder| save(&walks, folder))
        .transpose()?;
    let parsed = walks.iter().map(Parsed::new).collect::<Result<Vec<_>>>()?;
    let surveys = parsed
        .iter()
        .map(|parsed| Survey::new(parsed, settings))
        .collect::<Result<Vec<_>>>()?;
    let now = Timestamp::now().as_second();
    let of_cluster = |(survey, walk): (&Survey<'_>, &Walk)| (survey.summary(), walk.entry.clone());
    let (clusters, entries): (Vec<_>, Vec<_>) = surveys.iter().zip(&walks).map(of_cluster).unzip();
    let prefix = |index: usize| {
        if entries.len() > 1 {
            format!("{}: ", entries[index])
        } else {
            String::new()
        }
    };
    let (mut findings, mut not_analysed) = (Vec::new(), Vec::new());
    for (index, survey) in surveys.iter().enumerate() {
        findings.extend(grouped(survey.findings(now), &prefix(index)));
        not_analysed.extend(
            survey
                .analysis
                .not_analysed()
                .into_iter()
                .map(|unit| prefix(index) + &unit),
        );
    }
    let mut extra = json!({"findings": [], "notAnalysed": not_analysed, "clusters": clusters});
    arguments
        .findings
        .leave_new(&mut findings, &mut extra, &settings.lint)?;
    match arguments.format.of_findings() {
        Some(format) => {
            let entries: Vec<_> = findings
                .par_iter()
                .map(|it| Entry {
                    heading: it.group.clone(),
                    ..Entry::of(it)
                })
                .collect();
            let epilogue: String = clusters.iter().map(summary).collect();
            report::print_entries(format, &entries, extra, &epilogue)
        }
        None => files::print(&[&surveys
            .iter()
            .map(|it| it.analysis.mermaid())
            .collect::<Vec<_>>()
            .join("\n")]),
    }?;
    Ok(report::answer(&findings, &settings.lint))
}

/// Keeps each provider's findings together, the gravest provider first. `prefix` names the cluster.
fn grouped<'m>(mut findings: Vec<Finding<'m>>, prefix: &str) -> Vec<Finding<'m>> {
    let mut gravest = HashMap::new();
    for finding in &mut findings {
        let group = finding.group.insert(format!(
            "{prefix}{}",
            finding.group.as_deref().unwrap_or("the rest")
        ));
        gravest.entry(group.clone()).or_insert(finding.severity);
        finding.message.insert_str(0, prefix);
    }
    findings.sort_by_cached_key(|it| {
        (
            Reverse(it.group.as_ref().map(|group| gravest[group])),
            it.group.clone(),
        )
    });
    findings
}

/// Says how much was analysed, so that silence never reads as safety.
fn summary(cluster: &Value) -> String {
    let count = |key: &str| format!("{} of {}", cluster[key]["analysed"], cluster[key]["found"]);
    let (entry, kustomizations, releases) = (
        cluster["entry"].text(),
        count("kustomizations"),
        count("helmReleases"),
    );
    let mut lines = vec![format!(
        "./{entry}: analysed the root, {kustomizations} Kustomizations and {releases} HelmReleases."
    )];
    let is_partial = ["kustomizations", "helmReleases"]
        .iter()
        .any(|key| cluster[key]["analysed"] != cluster[key]["found"]);
    if is_partial || cluster["resourceSets"] != 0 {
        lines.push(
            "  What is not analysed may need or provide more than this report shows.".to_owned(),
        );
    }
    lines.extend(cluster["charts"].items().iter().filter_map(|it| {
        let (release, chart) = (it["release"].text(), it["chart"].text());
        Some(format!(
            "  {release} has {chart} today, by {}.",
            it["chosenBy"].as_str()?
        ))
    }));
    lines.iter().map(|line| one_line(line) + "\n").collect()
}

fn save(walks: &[Walk], folder: &Path) -> Result<()> {
    let context = || {
        format!(
            "cannot save into {}, which has to be a new folder",
            folder.display()
        )
    };
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.create(folder).with_context(context)?;
    for walk in walks {
        let own = folder.join(&walk.entry);
        std::fs::create_dir_all(&own).with_context(context)?;
        for (id, node) in &walk.nodes {
            let Some(applied) = node.applied() else {
                continue;
            };
            let name = url_segment(&format!("{}.{}.{}.yaml", id.kind, id.namespace, id.name));
            std::fs::write(own.join(name), &applied.source.text).with_context(context)?;
        }
    }
    Ok(())
}
