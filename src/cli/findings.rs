//! `webhook-gate check` and `webhook-gate order`, which share their reports and exit codes.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
use k8s_openapi::jiff::Timestamp;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::options::TargetFlags;
use super::{Answer, files};
use crate::flux::fleet::{Inputs, Render};
use crate::k8s::manifest::{self, Depth, Manifest};
use crate::lint::finding::Finding;
use crate::lint::order::Analysis;
use crate::lint::report::{self, Entry};
use crate::settings::rule::{Rule, Severity};
use crate::settings::{Config, NamespacedName};
use crate::syntax::stream::Source;
use crate::syntax::text;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
    Github,
    /// For `order` alone
    Mermaid,
}

#[derive(clap::Args)]
struct ReportFlags {
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: Format,
    /// Exit 1 on a finding of this severity or above [default: error]
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Severity>,
    /// Leave out the findings with this id (repeatable)
    #[arg(long, value_name = "ID", value_delimiter = ',', hide_possible_values = true)]
    ignore: Vec<Rule>,
}

impl ReportFlags {
    fn over(&self, mut config: Config) -> Config {
        config.ignore.extend(&self.ignore);
        Config { fail_on: self.fail_on.or(config.fail_on), ..config }
    }

    /// `extra` goes into the JSON beside the findings, and `epilogue` ends the text.
    fn render(&self, findings: &[Finding], mut extra: Value, epilogue: &str) -> Result<String> {
        let entries: Vec<_> = findings.par_iter().map(Entry::from).collect();
        let is_coloured =
            std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Ok(match self.format {
            Format::Text => report::text(&entries, is_coloured) + epilogue,
            Format::Json => {
                extra["findings"] = json!(entries);
                format!("{extra:#}\n")
            }
            Format::Sarif => format!("{:#}\n", report::sarif(&entries)),
            Format::Github => report::github(&entries),
            Format::Mermaid => bail!("only `order` has a graph to draw"),
        })
    }
}

fn conclude(report: &str, findings: &[Finding], config: &Config) -> Result<Answer> {
    files::print(&[report])?;
    Ok(findings.iter().all(|finding| finding.severity < config.fail_on.unwrap_or(Severity::Error)).into())
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  helm template op ./chart -n op | webhook-gate check -n op
  webhook-gate check new.yaml --previous old.yaml --format github")]
pub struct CheckArguments {
    /// One release's manifests: files or folders [default: stdin]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The render of the version that is installed, to find faults of the upgrade
    #[arg(long, value_name = "FILE")]
    previous: Option<PathBuf>,
    /// Report a target that has no gate, or a stale one
    #[arg(long)]
    require_gate: bool,
    #[command(flatten)]
    report: ReportFlags,
    #[command(flatten)]
    targets: TargetFlags,
}

pub fn check(arguments: &CheckArguments) -> Result<Answer> {
    let mut config = arguments.report.over(arguments.targets.config()?);
    config.require_gate |= arguments.require_gate;
    let sources = files::read_all(&arguments.files)?;
    let previous = arguments.previous.clone().map(|path| files::read_all(&[path])).transpose()?;
    let manifest = Manifest::read(&sources, Depth::Objects, config.namespace.as_deref())?;
    let previous = previous
        .as_ref()
        .map(|sources| Manifest::read(sources, Depth::Objects, config.namespace.as_deref()))
        .transpose()?;
    if manifest.all().is_empty() {
        files::tell("the input holds no Kubernetes object, so nothing was checked");
    }
    let findings = crate::lint::check::check(&manifest, previous.as_ref(), &config, Timestamp::now().as_second())?;
    conclude(&arguments.report.render(&findings, json!({}), "")?, &findings, &config)
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  webhook-gate order clusters/prod --rendered renders/
  webhook-gate order apps.yaml --rendered ingress/nginx=nginx.yaml --rendered shop/web=web.yaml --fix")]
pub struct OrderArguments {
    /// HelmReleases: files or folders
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// A release's render, or a folder with NS/NAME.yaml or NS/NAME/ for each (repeatable)
    #[arg(long, value_name = "NS/NAME=FILE|FOLDER")]
    rendered: Vec<String>,
    /// Write the missing edges and health checks into the files, then report what is left
    #[arg(long)]
    fix: bool,
    /// Read options from a YAML file; flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The namespace of HelmReleases that name none
    #[arg(long, short, value_name = "NS")]
    namespace: Option<String>,
    #[command(flatten)]
    report: ReportFlags,
}

pub fn order(arguments: &OrderArguments) -> Result<Answer> {
    let mut config =
        arguments.report.over(super::options::read_config(arguments.config.as_deref(), Config::default())?);
    config.namespace = arguments.namespace.clone().or(config.namespace);
    config.validate()?;
    if arguments.fix {
        with_analysis(arguments, &config, fix)?;
    }
    with_analysis(arguments, &config, |analysis| {
        let (findings, waves) = (analysis.findings(), analysis.waves());
        let lines = waves
            .iter()
            .enumerate()
            .map(|(index, wave)| format!("  {}. {}\n", index + 1, text::one_line(&wave.join(", "))));
        let epilogue = format!("\nInstall waves, with the proposed edges:\n{}", lines.collect::<String>());
        let report = match arguments.report.format {
            Format::Mermaid => analysis.mermaid(),
            _ => arguments.report.render(
                &findings,
                json!({"findings": [], "notAnalysed": analysis.not_analysed(), "waves": waves}),
                &epilogue,
            )?,
        };
        conclude(&report, &findings, &config)
    })
}

fn with_analysis<T>(
    arguments: &OrderArguments,
    config: &Config,
    then: impl FnOnce(&Analysis) -> Result<T>,
) -> Result<T> {
    let sources = files::read_all(&arguments.files)?;
    let renders = arguments.rendered.iter().map(|argument| read_renders(argument)).collect::<Result<Vec<_>>>()?;
    let renders: Vec<_> = renders.into_iter().flatten().collect();
    // The process is about to end, and freeing every parsed value would take a tenth of its time.
    let inputs = std::mem::ManuallyDrop::new(Inputs::read(&sources, &renders, config)?);
    then(&Analysis::new(&inputs, config))
}

fn read_renders(argument: &str) -> Result<Vec<Render>> {
    let folder = Path::new(argument);
    if !folder.is_dir() {
        let (release, path) = argument
            .split_once('=')
            .with_context(|| format!("--rendered {argument} is neither NS/NAME=FILE nor a folder"))?;
        let (namespace, name) =
            release.split_once('/').map_or((None, release), |(namespace, name)| (Some(namespace.to_owned()), name));
        let release = NamespacedName { namespace, name: name.to_owned() };
        return Ok(vec![Render { release, sources: files::read_all(&[path.into()])?, is_explicit: true }]);
    }
    let mut by_release: IndexMap<_, Vec<Source>> = IndexMap::new();
    let paths = files::manifests_below(folder)?;
    let sources: Vec<_> = paths.par_iter().map(|path| files::read(path)).collect();
    for (file, source) in paths.iter().zip(sources) {
        let below = file.strip_prefix(folder)?.with_extension("");
        let mut parts = below.iter().map(|part| part.to_string_lossy().into_owned());
        let key = parts
            .next()
            .zip(parts.next())
            .ok_or_else(|| anyhow!("{} is not laid out as NAMESPACE/NAME.yaml", file.display()))?;
        by_release.entry(key).or_default().push(source?);
    }
    let render = |((namespace, name), sources)| Render {
        release: NamespacedName { namespace: Some(namespace), name },
        sources,
        is_explicit: false,
    };
    Ok(by_release.into_iter().map(render).collect())
}

/// Every file is edited in memory before the first is written.
fn fix(analysis: &Analysis) -> Result<()> {
    let mut by_file: IndexMap<&str, Vec<_>> = IndexMap::new();
    for change in analysis.changes() {
        by_file.entry(&change.0.document.source.name).or_default().push(change);
    }
    if by_file.contains_key(files::STDIN) {
        bail!("--fix cannot write to stdin: name the file");
    }
    let mut edited = Vec::new();
    let mut notes = indexmap::IndexSet::new();
    for (file, changes) in &by_file {
        edited.push((Path::new(file), manifest::edited(changes[0].0.document.source, changes)?));
        notes.extend(changes.iter().map(|(release, _)| {
            match release.document.template().filter(|_| analysis.is_generated(release)) {
                Some(template) => format!(
                    "changed {release} in {file}, which is a render: make the same change in {template}, or it is lost"
                ),
                None => format!("changed {release} in {file}"),
            }
        }));
    }
    files::replace(&edited.iter().map(|(path, text)| (*path, text.as_str())).collect::<Vec<_>>())?;
    files::tell_all(&Vec::from_iter(notes));
    Ok(())
}
