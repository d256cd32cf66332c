//! `webhook-gate fleet`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::Answer;
use super::fleet_report::{Bootstrap, FOUND_CONFIG, Report, ReportFlags};
use super::options::{ConfigFile, GateFlags, pair};
use crate::flux::fix::Fix;
use crate::flux::walk::{Location, Parsed, Repository, Survey, Walk, Walker};
use crate::repo::tools::Tools;
use crate::report::finding::Finding;
use crate::settings::hosts::Controller;
use crate::settings::{FleetSettings, GateOptions, Settings};
use crate::syntax::path;
use crate::syntax::url::url_segment;
use crate::system::files;

#[derive(clap::Args)]
#[command(
    after_help = "It runs kustomize (or kubectl) and helm, and needs no cluster. Without --config, it reads .webhook-gate.yaml at the repository's root.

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
    /// Write nothing, and exit 1 exactly if --fix would change a file
    #[arg(long, conflicts_with_all = ["fix", "write_baseline"])]
    check: bool,
    #[command(flatten)]
    report: ReportFlags,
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
    /// The version of helm-controller [default: the one in Git, else a gate for any]
    #[arg(long, value_name = "VERSION")]
    helm_controller: Option<Controller>,
    /// helm-controller runs with DefaultToRetryOnFailure
    #[arg(long)]
    retry_by_default: bool,
}

impl ClusterFlags {
    fn lay_over(&self, fleet: &mut FleetSettings) {
        fleet.kube_version = self.kube_version.clone().or(fleet.kube_version.take());
        fleet.api_versions.extend(self.api_versions.clone());
        fleet.variables.extend(self.variables.clone());
        fleet.sources.extend(
            self.sources
                .iter()
                .map(|(name, folder)| (name.clone(), folder.into())),
        );
        fleet.helm_controller = self.helm_controller.or(fleet.helm_controller);
        fleet.retry_by_default |= self.retry_by_default;
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let location = Location::of(&arguments.folder)?;
    let settings = &settings(arguments, &location.root)?;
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

    let mut changed_files = Vec::new();
    let mut left_units = Vec::new();
    if arguments.fix || arguments.check {
        let fix = Fix::prepare(&walker, &walks)?;
        left_units = fix.notes();
        changed_files = if arguments.fix {
            fix.write(&walker, &mut walks)?
        } else {
            let differences = fix.differences(&walker)?.into_iter();
            differences
                .map(|difference| {
                    format!("--fix would change {}", repository.shown(difference.name))
                })
                .collect()
        };
    }

    // The progress bar goes before anything is printed.
    drop(walker);
    files::tell_all(&changed_files);
    files::tell_all(&left_units);
    if let Some(folder) = &arguments.save {
        save(&walks, folder).with_context(|| {
            format!(
                "cannot save into {}, which has to be a new folder",
                folder.display()
            )
        })?;
    }

    let answer = report(&walks, &arguments.report, settings)?;
    Ok(if arguments.check {
        changed_files.is_empty().into()
    } else {
        answer
    })
}

fn settings(arguments: &Arguments, root: &Path) -> Result<Settings> {
    let named = arguments.gate.config_file()?;
    let is_named = named.is_some();
    let file = if is_named { named } else { found_config(root)? };

    let mut from_file = file
        .as_ref()
        .map(|file| file.settings.clone())
        .unwrap_or_default();
    for (source, folder) in std::mem::take(&mut from_file.fleet.sources) {
        if is_named {
            from_file.fleet.sources.insert(source, root.join(folder));
        } else {
            from_file
                .fleet
                .sources_in_checkout
                .insert(source, inside_checkout(&folder)?);
        }
    }

    let mut settings = arguments.gate.over(from_file.clone())?;
    settings.lint = arguments.report.findings.over(settings.lint);
    arguments.cluster.lay_over(&mut settings.fleet);
    if !arguments.entry.is_empty() {
        settings.fleet.entries.clone_from(&arguments.entry);
    }
    settings.validate()?;

    // A flag that gives the default still replaces what a gate has recorded.
    let mut from_flags = settings.changes_from(&from_file);
    let given = [
        ("timeout", arguments.gate.has_timeout()),
        (
            "helmController",
            arguments.cluster.helm_controller.is_some(),
        ),
    ];
    from_flags.extend(
        settings
            .options()
            .into_iter()
            .filter(|(key, _)| given.contains(&(key, true))),
    );

    let file_options = file
        .map(|file| Settings::options_in(&file.source))
        .transpose()?;
    settings.fleet.lists_preinstalled = file_options
        .as_ref()
        .is_some_and(|options| options.contains_key("preinstalled"));
    settings.fleet.gate_options = GateOptions::new(file_options, from_flags);
    Ok(settings)
}

/// A pull request can change this file, so it must lead to nothing outside the checkout.
fn found_config(root: &Path) -> Result<Option<ConfigFile>> {
    let file = root.join(FOUND_CONFIG);
    if file.is_symlink() {
        bail!(
            "{} is a symbolic link: name the file with --config",
            file.display()
        );
    }
    file.exists().then(|| ConfigFile::read(&file)).transpose()
}

fn inside_checkout(folder: &Path) -> Result<String> {
    match path::join("", &folder.to_string_lossy()) {
        Some(inside) if !folder.has_root() => Ok(inside),
        _ => bail!(
            "{FOUND_CONFIG} names {}, which is outside the repository: pass it with --source",
            folder.display()
        ),
    }
}

fn report(walks: &[Walk], flags: &ReportFlags, settings: &Settings) -> Result<Answer> {
    let parsed = walks.iter().map(Parsed::new).collect::<Result<Vec<_>>>()?;
    let surveys = parsed
        .iter()
        .map(|parsed| Survey::new(parsed, settings))
        .collect::<Result<Vec<_>>>()?;
    let summaries: Vec<_> = surveys.iter().map(Survey::summary).collect();

    let mut report = Report {
        has_headings: true,
        details: vec![("clusters", json!(summaries))],
        epilogue: summaries.iter().map(ToString::to_string).collect(),
        ..Report::default()
    };
    if !settings.fleet.lists_preinstalled {
        let providers = surveys
            .iter()
            .flat_map(|survey| survey.analysis.likely_preinstalled());
        report.bootstrap = Bootstrap::of(providers);
    }

    let now = Timestamp::now().as_second();
    for survey in &surveys {
        let prefix = if surveys.len() > 1 {
            format!("{}: ", survey.entry())
        } else {
            String::new()
        };
        report
            .findings
            .extend(by_provider(survey.findings(now), &prefix));
        report.not_analysed.extend(
            survey
                .analysis
                .not_analysed()
                .iter()
                .map(|unit| format!("{prefix}{unit}")),
        );
        report.analyses.push(&survey.analysis);
    }
    report.print(flags, &settings.lint)
}

/// Keeps each provider's findings together, the gravest provider first. `prefix` names the cluster.
fn by_provider<'m>(mut findings: Vec<Finding<'m>>, prefix: &str) -> Vec<Finding<'m>> {
    // The findings come with the gravest first.
    let mut gravest = HashMap::new();
    for finding in &mut findings {
        finding.group = Some(format!(
            "{prefix}{}",
            finding.group.as_deref().unwrap_or("the rest")
        ));
        finding.message.insert_str(0, prefix);
        gravest
            .entry(finding.group.clone())
            .or_insert(finding.severity);
    }

    findings
        .sort_by_cached_key(|finding| (Reverse(gravest[&finding.group]), finding.group.clone()));
    findings
}

/// The texts can hold Secrets, so the folder is new and private.
fn save(walks: &[Walk], folder: &Path) -> std::io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.create(folder)?;

    for walk in walks {
        let own = folder.join(&walk.entry);
        std::fs::create_dir_all(&own)?;
        for (id, node) in &walk.nodes {
            if let Some(applied) = node.applied() {
                let name = url_segment(&format!(
                    "{}.{}.{}.yaml",
                    id.kind.name(),
                    id.namespace,
                    id.name
                ));
                std::fs::write(own.join(name), &applied.source.text)?;
            }
        }
    }
    Ok(())
}
