//! `webhook-gate order`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde_json::json;

use super::Answer;
use super::options::read_settings;
use super::report::{self, FindingFlags, GraphFormat};
use crate::flux::model::rendered::{Inputs, Render};
use crate::flux::order::Analysis;
use crate::k8s::manifest;
use crate::settings::NamespacedName;
use crate::syntax::stream::Source;
use crate::syntax::text;
use crate::system::files;
use crate::system::replace::{self, Edit};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  webhook-gate order clusters/prod --rendered renders/
  webhook-gate order apps.yaml --rendered ingress/nginx=nginx.yaml --rendered shop/web=web.yaml --fix")]
pub(super) struct Arguments {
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
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: GraphFormat,
    #[command(flatten)]
    findings: FindingFlags,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let mut settings = read_settings(arguments.config.as_deref())?;
    settings.lint = arguments.findings.over(settings.lint);
    settings.targets.namespace = arguments.namespace.clone().or(settings.targets.namespace);
    settings.validate()?;
    let mut sources = files::read_all(&arguments.files)?;
    let renders = arguments
        .rendered
        .iter()
        .map(|argument| read_renders(argument))
        .collect::<Result<Vec<_>>>()?;
    let mut renders: Vec<_> = renders.into_iter().flatten().collect();
    let namespace = settings.targets.namespace.as_deref();
    if arguments.fix {
        let edited = fix(&Analysis::of(
            Inputs::load(&sources, &renders, namespace)?.fleet(),
            &settings.lint,
        ))?;
        for source in sources
            .iter_mut()
            .chain(renders.iter_mut().flat_map(|render| &mut render.sources))
        {
            edited
                .get(&source.name)
                .inspect(|&text| source.text.clone_from(text));
        }
    }
    // The process is about to end, and freeing every parsed value would take a tenth of its time.
    let inputs = std::mem::ManuallyDrop::new(Inputs::load(&sources, &renders, namespace)?);
    let analysis = Analysis::of(inputs.fleet(), &settings.lint);
    let (mut findings, waves) = (analysis.all_findings(), analysis.waves());
    let lines = waves
        .iter()
        .enumerate()
        .map(|(index, wave)| format!("  {}. {}\n", index + 1, text::one_line(&wave.join(", "))));
    let epilogue = format!(
        "\nInstall waves, with the proposed edges:\n{}",
        lines.collect::<String>()
    );
    let mut extra = json!({"findings": [], "notAnalysed": analysis.not_analysed(), "waves": waves});
    arguments
        .findings
        .leave_new(&mut findings, &mut extra, &settings.lint)?;
    match arguments.format.of_findings() {
        Some(format) => report::print(format, &findings, extra, &epilogue),
        None => files::print(&[&analysis.mermaid()]),
    }?;
    Ok(report::answer(&findings, &settings.lint))
}

fn read_renders(argument: &str) -> Result<Vec<Render>> {
    let folder = Path::new(argument);
    if !folder.is_dir() {
        let (release, path) = argument.split_once('=').with_context(|| {
            format!("--rendered {argument} is neither NS/NAME=FILE nor a folder")
        })?;
        let (namespace, name) = release
            .split_once('/')
            .map_or((None, release), |(namespace, name)| {
                (Some(namespace.to_owned()), name)
            });
        let release = NamespacedName {
            namespace,
            name: name.to_owned(),
        };
        return Ok(vec![Render {
            release,
            sources: files::read_all(&[path.into()])?,
            is_explicit: true,
        }]);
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
        release: NamespacedName {
            namespace: Some(namespace),
            name,
        },
        sources,
        is_explicit: false,
    };
    Ok(by_release.into_iter().map(render).collect())
}

/// Edits every file in memory before it writes the first. Returns the new text of each, by its name.
fn fix(analysis: &Analysis) -> Result<IndexMap<String, String>> {
    let mut by_file: IndexMap<&str, Vec<_>> = IndexMap::new();
    for change in analysis.changes() {
        by_file
            .entry(&change.0.document.source.name)
            .or_default()
            .push(change);
    }
    if by_file.contains_key(files::STDIN) {
        bail!("--fix cannot write to stdin: name the file");
    }
    let mut edited = IndexMap::new();
    let mut notes = indexmap::IndexSet::new();
    for (file, changes) in &by_file {
        let source = changes[0].0.document.source;
        manifest::refuse_sealed(source)?;
        edited.insert(source.name.clone(), manifest::edited(source, changes)?);
        notes.extend(changes.iter().map(|(release, _)| {
            match release.document.template().filter(|_| analysis.is_generated(release)) {
                Some(template) => format!(
                    "changed {release} in {file}, which is a render: make the same change in {template}, or it is lost"
                ),
                None => format!("changed {release} in {file}"),
            }
        }));
    }
    let edits: Vec<_> = by_file
        .iter()
        .map(|(&file, changes)| Edit {
            path: file.into(),
            before: Some(changes[0].0.document.source.text.as_bytes()),
            after: Some(&edited[file]),
        })
        .collect();
    replace::apply(&edits)?;
    files::tell_all(&Vec::from_iter(notes));
    Ok(edited)
}
