//! Puts a chart together as source-controller does: with its dependencies, and with its `valuesFiles`.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};

use super::artifact::{Artifact, Artifacts, Recipe};
use crate::repo::download::{RemoteChart, chart_file};
use crate::repo::tools::Tools;
use crate::repo::tree::{File, Tree};
use crate::syntax::json::View;
use crate::syntax::{path, yaml};

const MAX_DEPENDENCY_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ChartRecipe {
    pub place: ChartPlace,
    pub values_files: Vec<String>,
    pub may_lack_values_files: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ChartPlace {
    Remote(RemoteChart),
    /// A source, and the path in it of a folder or an archive.
    Local(Recipe, String),
}

pub(crate) struct Chart {
    pub files: Artifact,
    /// What Helm is pointed at among the files: nothing, or an archive.
    pub entrance: String,
    /// These replace the chart's own defaults.
    pub values: Vec<String>,
    /// Its name and its version.
    pub label: String,
    /// The range or the tag that it was chosen by, if that can move with no commit.
    pub moving: Option<String>,
    /// The words that may be an API group that it asks the cluster about. With an archive in it, any may be.
    groups: Option<HashSet<String>>,
}

impl Chart {
    pub(crate) fn new(recipe: &ChartRecipe, artifacts: &Artifacts) -> Result<Self> {
        let (mut tree, holder, moving) = match &recipe.place {
            ChartPlace::Remote(wanted) => {
                let tree = Tree::clone(&*artifacts.tools.chart(wanted)?);
                (tree, None, wanted.can_move().then(|| wanted.to_string()))
            }
            ChartPlace::Local(source, place) => {
                let holder = artifacts.get(source)?;
                let tree = local(
                    &holder.tree,
                    "",
                    place,
                    artifacts.tools,
                    MAX_DEPENDENCY_DEPTH,
                );
                (
                    tree.with_context(|| format!("the chart at {place} cannot be had"))?,
                    Some(holder),
                    None,
                )
            }
        };
        let mut values = Vec::new();
        for name in &recipe.values_files {
            let files = &holder.as_ref().map_or(&tree, |holder| &holder.tree).files;
            match path::join("", name).and_then(|name| files.get(&name)) {
                Some(file) => values.push(file.source(name)?.text),
                None if recipe.may_lack_values_files => {}
                None => bail!("{name}, of its valuesFiles, does not exist"),
            }
        }
        if !values.is_empty() {
            tree.files
                .insert("values.yaml".to_owned(), File::new(b"", None));
        }
        // A schema can send Helm to the network, and can refuse a render for a value that Git does not hold.
        tree.files
            .retain(|name, _| path::file_name(name) != "values.schema.json");
        let described = chart_file(&tree).ok();
        let entrance = tree
            .files
            .keys()
            .next()
            .filter(|_| described.is_none())
            .cloned()
            .unwrap_or_default();
        let label = described.map(|it| {
            format!(
                "{} {}",
                it["name"].text(),
                it["version"].scalar().unwrap_or_default()
            )
        });
        let groups = named_groups(&tree);
        Ok(Self {
            label: label.unwrap_or(entrance.clone()),
            files: Artifact::new(tree),
            entrance,
            values,
            moving,
            groups,
        })
    }

    /// Only these API versions are passed to Helm, so that a new CRD elsewhere renders few charts again.
    pub(crate) fn may_ask_for(&self, api_version: &str) -> bool {
        self.groups
            .as_ref()
            .is_none_or(|groups| groups.contains(api_version.split('/').next().unwrap_or_default()))
    }
}

/// The chart at `place`, seen from `folder`, with each dependency that its `charts/` lacks.
fn local(source: &Tree, folder: &str, place: &str, tools: &Tools, depth: usize) -> Result<Tree> {
    let depth = depth
        .checked_sub(1)
        .context("its dependencies include each other")?;
    let folder = path::join(folder, place).context("the path leads out of its source")?;
    if let Some(archive) = source.files.get(&folder) {
        return Ok(Tree {
            files: [("chart.tgz".to_owned(), archive.clone())].into(),
            ..Tree::default()
        });
    }
    let mut chart = source.subtree(&folder);
    // A lock pins the versions, and the oldest charts list their dependencies in files of their own.
    let lists =
        ["Chart.lock", "requirements.lock", "requirements.yaml"].map(|name| chart.files.get(name));
    let list = lists
        .into_iter()
        .flatten()
        .find_map(|file| yaml::parse(&file.source("").ok()?.text).ok());
    let described = chart_file(&chart)?;
    for dependency in list.unwrap_or(described)["dependencies"].items() {
        let (name, url) = (dependency["name"].text(), dependency["repository"].text());
        let is_it = |file: &str| {
            let version = file
                .strip_prefix(name)
                .and_then(|rest| rest.strip_prefix('-'))
                .unwrap_or_default();
            file.split('/').next() == Some(name)
                || version
                    .trim_start_matches('v')
                    .starts_with(char::is_numeric)
        };
        if url.is_empty() || chart.below("charts").any(|(file, _)| is_it(file)) {
            continue;
        }
        let found = match url.strip_prefix("file://") {
            Some(place) => local(source, &folder, place, tools, depth),
            None => {
                let wanted = RemoteChart::in_repository(
                    url,
                    name,
                    dependency["version"].scalar().as_deref(),
                    false,
                );
                tools.chart(&wanted).map(|tree| Tree::clone(&tree))
            }
        };
        let found = found.with_context(|| format!("its dependency {name}"))?;
        chart.graft(&path::below("charts", path::file_name(name)), &found);
    }
    Ok(chart)
}

fn named_groups(chart: &Tree) -> Option<HashSet<String>> {
    if chart.files.keys().any(|name| name.ends_with(".tgz")) {
        return None;
    }
    let texts = || chart.files.values().map(|file| &*file.bytes);
    let asks = texts().any(|text| memchr::memmem::find(text, b"APIVersions").is_some());
    let is_in_name =
        |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(byte);
    let words = texts()
        .filter(|_| asks)
        .flat_map(|text| text.split(|byte| !is_in_name(byte)));
    let dotted: HashSet<_> = words.filter(|word| word.contains(&b'.')).collect();
    Some(
        dotted
            .into_iter()
            .map(|word| String::from_utf8_lossy(word).into_owned())
            .collect(),
    )
}
