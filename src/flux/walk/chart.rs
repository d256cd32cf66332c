//! Puts a chart together as source-controller does: with its dependencies, and with its `valuesFiles`.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::artifact::{Artifacts, Recipe};
use crate::repo::cache::Reference;
use crate::repo::chart::{SCHEMA_FILE, is_archive};
use crate::repo::download::{RemoteChart, chart_file};
use crate::repo::memo::Shared;
use crate::repo::tools::Tools;
use crate::repo::tree::{File, Tree};
use crate::syntax::json::View;
use crate::syntax::{path, yaml};

const MAX_DEPENDENCY_DEPTH: usize = 8;

/// The name of the only file of a chart that is kept as an archive.
const ARCHIVE: &str = "chart.tgz";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ChartRecipe {
    pub place: ChartPlace,
    pub values_files: Vec<String>,
    pub may_lack_values_files: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum ChartPlace {
    Remote(RemoteChart),
    /// `path` names a folder or an archive in the source.
    Local {
        source: Recipe,
        path: String,
    },
}

pub(crate) struct Chart {
    files: Tree,
    pub(super) digest: String,
    copy: Shared<PathBuf>,
    /// These replace the chart's own defaults.
    pub(super) values: Vec<String>,
    /// Its name and its version.
    pub label: String,
    /// The range or the tag that it was chosen by, if that can move with no commit.
    pub moving: Option<String>,
    questions: Questions,
}

/// What a chart may ask about the cluster's APIs.
enum Questions {
    None,
    /// It asks, and these are the words in it that look like an API group.
    About(HashSet<String>),
    /// It holds an archive, into which we do not look.
    Unknown,
}

impl Chart {
    pub(super) fn new(recipe: &ChartRecipe, artifacts: &Artifacts) -> Result<Self> {
        // `valuesFiles` are named from the root of a source, or of a chart that comes alone.
        let (mut files, values, moving) = match &recipe.place {
            ChartPlace::Remote(wanted) => {
                let files = artifacts.tools.chart(wanted)?;
                let moving = (wanted.reference() == Reference::Moving).then(|| wanted.to_string());
                (Tree::clone(&files), values_files(recipe, &files)?, moving)
            }
            ChartPlace::Local { source, path } => {
                let source = artifacts.get(source)?;
                let files = local(&source, "", path, artifacts.tools, MAX_DEPENDENCY_DEPTH)
                    .with_context(|| format!("the chart at {path} cannot be had"))?;
                (files, values_files(recipe, &source)?, None)
            }
        };

        if !values.is_empty() {
            files
                .files
                .insert("values.yaml".to_owned(), File::new(b"", None));
        }
        // A schema can send Helm to the network, and can refuse a render for a value that Git does not hold.
        files
            .files
            .retain(|name, _| path::file_name(name) != SCHEMA_FILE);

        let label = match chart_file(&files) {
            Ok(described) => format!(
                "{} {}",
                described["name"].text(),
                described["version"].scalar().unwrap_or_default()
            ),
            Err(_) => ARCHIVE.to_owned(),
        };
        Ok(Self {
            digest: files.digest(),
            questions: questions(&files),
            copy: Shared::default(),
            files,
            values,
            label,
            moving,
        })
    }

    /// What Helm is pointed at. The copy is made only when a render is not in the cache.
    pub(super) fn on_disk(&self, tools: &Tools) -> Result<PathBuf> {
        let folder = self.copy.get(|| {
            let folder = tools.cache.scratch()?.keep().join("files");
            self.files.write_to(&folder)?;
            Ok(folder)
        })?;

        let is_packed = !self.files.files.contains_key("Chart.yaml");
        Ok(if is_packed {
            folder.join(ARCHIVE)
        } else {
            folder.to_path_buf()
        })
    }

    pub(super) fn has_archive(&self) -> bool {
        matches!(self.questions, Questions::Unknown)
    }

    pub(super) fn may_ask_about_apis(&self) -> bool {
        !matches!(self.questions, Questions::None)
    }

    /// Only these CRDs' versions are passed to Helm, so that a new CRD elsewhere renders few charts again.
    pub(super) fn may_ask_for(&self, api_version: &str) -> bool {
        match &self.questions {
            Questions::None => false,
            Questions::About(groups) => {
                groups.contains(api_version.split('/').next().unwrap_or_default())
            }
            Questions::Unknown => true,
        }
    }
}

fn values_files(recipe: &ChartRecipe, holder: &Tree) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for name in &recipe.values_files {
        match path::join("", name).and_then(|name| holder.files.get(&name)) {
            Some(file) => texts.push(file.source(name)?.text),
            None if recipe.may_lack_values_files => {}
            None => bail!("{name}, of its valuesFiles, does not exist"),
        }
    }
    Ok(texts)
}

/// The chart at `place`, seen from `folder`, with each dependency that its `charts/` lacks.
fn local(source: &Tree, folder: &str, place: &str, tools: &Tools, depth: usize) -> Result<Tree> {
    let depth = depth
        .checked_sub(1)
        .context("its dependencies include each other")?;
    let folder = path::join(folder, place).context("the path leads out of its source")?;
    if let Some(archive) = source.files.get(&folder) {
        return Ok(Tree {
            files: [(ARCHIVE.to_owned(), archive.clone())].into(),
            ..Tree::default()
        });
    }

    let mut chart = source.subtree(&folder);
    for dependency in dependency_list(&chart)?["dependencies"].items() {
        let (name, url) = (dependency["name"].text(), dependency["repository"].text());
        if url.is_empty() || is_vendored(&chart, name) {
            continue;
        }

        let found = match url.strip_prefix("file://") {
            Some(place) => local(source, &folder, place, tools, depth),
            None => {
                let wanted = RemoteChart::in_repository(
                    url,
                    name,
                    dependency["version"].scalar().as_deref(),
                );
                tools.chart(&wanted).map(|files| Tree::clone(&files))
            }
        };
        let found = found.with_context(|| format!("its dependency {name}"))?;
        chart.graft(&path::below("charts", path::file_name(name)), &found);
    }
    Ok(chart)
}

/// A lock pins the versions, and the oldest charts list their dependencies in files of their own.
fn dependency_list(chart: &Tree) -> Result<Value> {
    let described = chart_file(chart)?;
    for name in ["Chart.lock", "requirements.lock", "requirements.yaml"] {
        if let Some(file) = chart.files.get(name) {
            return yaml::parse(&file.source(name)?.text).context(name);
        }
    }
    Ok(described)
}

/// Whether `charts/` has the folder `NAME` or an archive `NAME-VERSION.tgz`.
fn is_vendored(chart: &Tree, name: &str) -> bool {
    chart
        .below("charts")
        .filter_map(|(file, _)| file.strip_prefix(name))
        .any(|rest| {
            let version = rest
                .strip_prefix('-')
                .unwrap_or_default()
                .trim_start_matches('v');
            rest.starts_with('/') || version.starts_with(char::is_numeric)
        })
}

fn questions(chart: &Tree) -> Questions {
    if chart.files.keys().any(|name| is_archive(name)) {
        return Questions::Unknown;
    }
    if !chart
        .files
        .values()
        .any(|file| file.contains("APIVersions"))
    {
        return Questions::None;
    }

    let is_in_name =
        |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(byte);
    let words = chart
        .files
        .values()
        .flat_map(|file| file.bytes.split(|byte| !is_in_name(byte)));
    let dotted: HashSet<_> = words.filter(|word| word.contains(&b'.')).collect();
    Questions::About(
        dotted
            .into_iter()
            .map(|word| String::from_utf8_lossy(word).into_owned())
            .collect(),
    )
}
