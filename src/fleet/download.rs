//! Fetches charts with Helm and other repositories with git, each with the user's own login.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nodejs_semver::{Range, Version};
use serde_json::{Value, json};

use super::tools::Tools;
use super::tree::Tree;
use crate::syntax::json::View;
use crate::syntax::yaml;

/// Helm cannot list tags, so a `semverFilter` is met by asking for one older version after another.
const MAX_FILTERED_VERSIONS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub(super) struct RemoteChart {
    /// A Helm repository's URL, or `oci://` and a chart's whole reference.
    pub url: String,
    /// The chart's name in a Helm repository.
    pub name: Option<String>,
    /// A version or a range. It is `None` where the reference has a tag or a digest.
    pub version: Option<String>,
    pub filter: Option<String>,
    pub is_plain_http: bool,
}

impl RemoteChart {
    pub(super) fn in_repository(url: &str, name: &str, version: Option<&str>, is_plain_http: bool) -> Self {
        let (url, name) = match url.starts_with("oci://") {
            true => (format!("{}/{name}", url.trim_end_matches('/')), None),
            false => (url.to_owned(), Some(name.to_owned())),
        };
        Self { url, name, version: Some(version.unwrap_or("*").to_owned()), filter: None, is_plain_http }
    }

    /// Whether it can come to mean another chart with no commit.
    pub(super) fn can_move(&self) -> bool {
        let version = self.version.as_deref().or_else(|| self.url.rsplit(':').next()).unwrap_or_default();
        !self.url.contains("@sha") && !is_exact(version)
    }
}

impl std::fmt::Display for RemoteChart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let words = [self.name.as_ref(), self.version.as_ref()].into_iter().flatten();
        write!(f, "{}{}", self.url, words.map(|word| format!(" {word}")).collect::<String>())
    }
}

fn is_exact(version: &str) -> bool {
    let core = version.trim_start_matches('v').split(['-', '+', '_']).next().unwrap_or_default();
    !version.contains(' ') && core.split('.').map(|part| part.parse::<u64>().is_ok()).eq([true; 3])
}

pub(super) fn chart_file(chart: &Tree) -> Result<Value> {
    let file = chart.files.get("Chart.yaml").context("there is no Chart.yaml")?;
    yaml::parse(&file.source("Chart.yaml")?.text).context("Chart.yaml")
}

impl Tools {
    fn download(&self, key: &Value, can_move: bool, fetch: impl FnOnce(&Path) -> Result<Tree>) -> Result<Arc<Tree>> {
        let fetch = || Ok(fetch(self.cache.scratch()?.path()).map_err(|error| self.tidied(&error))?.packed());
        self.downloads.get(&key.to_string(), || Tree::unpacked(&self.cache.fetched(key, can_move, fetch)?))
    }

    pub(super) fn chart(&self, wanted: &RemoteChart) -> Result<Arc<Tree>> {
        let pulled = self.download(&json!(["chart", wanted]), wanted.can_move(), |scratch| self.pull(wanted, scratch));
        let mut chart = pulled.with_context(|| format!("the chart {wanted} cannot be had"))?;
        let Some(filter) = &wanted.filter else { return Ok(chart) };
        let pattern = regex_lite::Regex::new(filter).context("semverFilter")?;
        for _ in 0..MAX_FILTERED_VERSIONS {
            let found = chart_file(&chart)?["version"].scalar().unwrap_or_default();
            if pattern.is_match(&found) {
                return Ok(chart);
            }
            let older = wanted.version.iter().flat_map(|range| range.split("||")).map(|it| format!("{it} <{found}"));
            let version = Some(older.collect::<Vec<_>>().join(" || "));
            chart = self.chart(&RemoteChart { version, filter: None, ..wanted.clone() })?;
        }
        bail!("none of the newest {MAX_FILTERED_VERSIONS} versions of {wanted} passes its semverFilter")
    }

    fn pull(&self, wanted: &RemoteChart, scratch: &Path) -> Result<Tree> {
        if !["oci://", "https://", "http://"].iter().any(|scheme| wanted.url.starts_with(scheme)) {
            bail!("Flux takes only http, https and oci URLs");
        }
        let (helm, files) = (self.helm()?, scratch.join("files"));
        let indexes = format!("--repository-cache={}", scratch.join("indexes").display());
        let mut arguments = vec!["pull".to_owned(), "--untar".to_owned(), format!("--untardir={}", files.display())];
        arguments.extend(wanted.version.iter().map(|version| format!("--version={version}")));
        arguments.extend(wanted.is_plain_http.then(|| "--plain-http".to_owned()));
        let reference = match (&wanted.name, wanted.name.as_ref().and_then(|_| self.name_in_helm(&wanted.url))) {
            // Helm uses a repository's stored login only when it is called by its name.
            (Some(name), Some(repository)) => {
                helm.run(["repo", "update", &indexes, "--", &repository])?;
                format!("{repository}/{name}")
            }
            (Some(name), None) => {
                arguments.push(format!("--repo={}", wanted.url));
                name.clone()
            }
            (None, _) => wanted.url.clone(),
        };
        helm.run(arguments.into_iter().chain([indexes, "--".to_owned(), reference]))?;
        let all = Tree::read(&files, &HashSet::new(), false)?;
        let folder = all.files.keys().filter_map(|name| name.strip_suffix("/Chart.yaml")).min_by_key(|it| it.len());
        Ok(all.subtree(folder.context("it holds no chart")?))
    }

    /// The name under which the user has added this repository to Helm.
    fn name_in_helm(&self, url: &str) -> Option<String> {
        let listed: Value =
            serde_json::from_slice(&self.helm().ok()?.run(["repo", "list", "--output=json"]).ok()?).ok()?;
        let is_it = |it: &&Value| it["url"].text().trim_end_matches('/') == url.trim_end_matches('/');
        listed.items().iter().find(is_it)?["name"].scalar()
    }

    /// `reference` is a GitRepository's `spec.ref`.
    pub(super) fn repository(&self, url: &str, reference: &Value) -> Result<Arc<Tree>> {
        let can_move = reference["commit"].is_null();
        let cloned = self.download(&json!(["git", url, reference]), can_move, |scratch| {
            let (git, folder) = (self.git()?, scratch.to_string_lossy());
            // In a Git hook, the environment names the user's own repository. These flags win over it.
            let own = [format!("--git-dir={folder}/.git"), format!("--work-tree={folder}")];
            let run = |words: &[&str]| git.run(own.iter().map(String::as_str).chain(words.iter().copied()));
            run(&["init", "--quiet"])?;
            run(&["fetch", "--quiet", "--depth=1", "--", url, &self.revision(url, reference)?])?;
            run(&["-c", "core.autocrlf=false", "checkout", "--quiet", "FETCH_HEAD"])?;
            Tree::read(scratch, &HashSet::new(), false)
        });
        cloned.with_context(|| format!("the repository {url} cannot be had"))
    }

    fn revision(&self, url: &str, reference: &Value) -> Result<String> {
        if let Some(exact) = reference["commit"].scalar().or(reference["name"].scalar()) {
            return Ok(exact);
        }
        let Some(range) = reference["semver"].scalar() else {
            let branch = || format!("refs/heads/{}", reference["branch"].scalar().unwrap_or("master".to_owned()));
            return Ok(reference["tag"].scalar().map_or_else(branch, |tag| format!("refs/tags/{tag}")));
        };
        let parsed = Range::parse(range.replace(',', " ")).ok().with_context(|| format!("{range:?} is no range"))?;
        let listed = String::from_utf8(self.git()?.run(["ls-remote", "--tags", "--refs", "--", url])?)?;
        let tags = listed.lines().filter_map(|line| Some(line.split_once("refs/tags/")?.1));
        let fitting =
            tags.filter_map(|tag| Some((Version::parse(tag).ok()?, tag))).filter(|it| parsed.satisfies(&it.0));
        Ok(format!("refs/tags/{}", fitting.max().with_context(|| format!("no tag is in the range {range}"))?.1))
    }
}
