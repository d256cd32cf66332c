//! Fetches charts with Helm and other repositories with git, each with the user's own login.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::cache::Reference;
use super::git::Revision;
use super::registry::Registry;
use super::tools::Tools;
use super::tree::Tree;
use super::versions;
use crate::syntax::json::View;
use crate::syntax::yaml;

const OCI: &str = "oci://";

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub(crate) struct RemoteChart {
    /// A Helm repository's URL, or `oci://` and a chart's whole reference.
    pub url: String,
    /// The chart's name in a Helm repository.
    pub name: Option<String>,
    /// A version or a range. It is `None` where the reference has a tag or a digest.
    pub version: Option<String>,
    /// A regular expression that a tag in the range has to match.
    pub filter: Option<String>,
    pub is_plain_http: bool,
}

impl RemoteChart {
    pub(crate) fn in_repository(url: &str, name: &str, version: Option<&str>) -> Self {
        let (url, name) = if url.starts_with(OCI) {
            (format!("{}/{name}", url.trim_end_matches('/')), None)
        } else {
            (url.to_owned(), Some(name.to_owned()))
        };
        Self {
            url,
            name,
            version: Some(version.unwrap_or("*").to_owned()),
            filter: None,
            is_plain_http: false,
        }
    }

    fn admits(&self, tag: &str) -> bool {
        let Some(filter) = &self.filter else {
            return true;
        };
        regex::Regex::new(filter).is_ok_and(|pattern| pattern.is_match(tag))
    }

    pub(crate) fn reference(&self) -> Reference {
        let tag = self.url.rsplit(':').next().unwrap_or_default();
        if self.url.contains("@sha") || versions::is_exact(self.version.as_deref().unwrap_or(tag)) {
            Reference::Pinned
        } else {
            Reference::Moving
        }
    }
}

impl std::fmt::Display for RemoteChart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.url)?;
        for word in self.name.iter().chain(&self.version) {
            write!(f, " {word}")?;
        }
        Ok(())
    }
}

pub(crate) fn chart_file(chart: &Tree) -> Result<Value> {
    let file = chart
        .files
        .get("Chart.yaml")
        .context("there is no Chart.yaml")?;
    yaml::parse(&file.source("Chart.yaml")?.text).context("Chart.yaml")
}

impl Tools {
    pub(crate) fn repository(&self, url: &str, revision: &Revision) -> Result<Arc<Tree>> {
        let reference = match revision {
            Revision::Commit(_) => Reference::Pinned,
            Revision::Named(_) | Revision::Range(_) => Reference::Moving,
        };
        let fetch = |scratch: &Path| self.git()?.fetch(url, revision, scratch);
        self.download(&json!(["git", url, revision]), reference, fetch)
            .with_context(|| format!("the repository {url} cannot be had"))
    }

    pub(crate) fn chart(&self, wanted: &RemoteChart) -> Result<Arc<Tree>> {
        // Helm passes over tags that start with `v`, and has no filter. So it chooses only if we may not list the tags.
        let chosen = match self.newest_tag(wanted) {
            Some(tag) => RemoteChart {
                url: format!("{}:{tag}", wanted.url),
                version: None,
                filter: None,
                ..wanted.clone()
            },
            None => wanted.clone(),
        };

        let pull = |scratch: &Path| self.pull(&chosen, scratch);
        let chart = self
            .download(&json!(["chart", chosen]), chosen.reference(), pull)
            .with_context(|| format!("the chart {wanted} cannot be had"))?;

        let version = chart_file(&chart)?["version"].scalar().unwrap_or_default();
        if !chosen.admits(&version) {
            bail!("the newest chart for {wanted} is {version}, which fails its semverFilter");
        }
        Ok(chart)
    }

    /// Takes files from the cache, or has `fetch` get them into an empty folder.
    fn download(
        &self,
        key: &Value,
        reference: Reference,
        fetch: impl FnOnce(&Path) -> Result<Tree>,
    ) -> Result<Arc<Tree>> {
        let fetch_packed = || {
            let scratch = self.cache.scratch()?;
            let tree = fetch(scratch.path()).map_err(|error| self.tidied(&error))?;
            Ok(tree.packed())
        };
        self.downloads.get(&key.to_string(), || {
            Tree::unpacked(&self.cache.fetched(key, reference, fetch_packed)?)
        })
    }

    fn newest_tag(&self, wanted: &RemoteChart) -> Option<String> {
        let range = wanted.version.as_ref()?;
        if !wanted.url.starts_with(OCI) || wanted.reference() == Reference::Pinned {
            return None;
        }

        let list = || {
            Ok(Registry::new(&wanted.url, wanted.is_plain_http)?
                .tags()?
                .join("\n")
                .into_bytes())
        };
        let listing = self
            .cache
            .fetched(&json!(["tags", wanted.url]), Reference::Moving, list)
            .ok()?;
        let listing = String::from_utf8(listing).ok()?;

        let tags = listing.lines().filter(|tag| wanted.admits(tag));
        versions::newest(tags, range).map(str::to_owned)
    }

    fn pull(&self, wanted: &RemoteChart, scratch: &Path) -> Result<Tree> {
        if ![OCI, "https://", "http://"]
            .iter()
            .any(|scheme| wanted.url.starts_with(scheme))
        {
            bail!("a chart's URL has to start with http://, https:// or oci://");
        }

        let (helm, wanted) = (self.helm()?, as_helm_takes_it(wanted)?);
        let unpacked = scratch.join("files");
        let indexes = format!("--repository-cache={}", scratch.join("indexes").display());
        let mut arguments = vec![
            "pull".to_owned(),
            "--untar".to_owned(),
            format!("--untardir={}", unpacked.display()),
            indexes.clone(),
        ];
        if let Some(version) = &wanted.version {
            arguments.push(format!("--version={version}"));
        }
        if wanted.is_plain_http {
            arguments.push("--plain-http".to_owned());
        }

        let mut chart = wanted.name.as_ref().unwrap_or(&wanted.url).clone();
        if wanted.name.is_some() {
            // Helm uses a repository's stored login only when it is called by its name.
            if let Some(repository) = self.name_in_helm(&wanted.url) {
                helm.run(["repo", "update", &indexes, "--", &repository])?;
                chart = format!("{repository}/{chart}");
            } else {
                arguments.push(format!("--repo={}", wanted.url));
            }
        }
        arguments.extend(["--".to_owned(), chart]);
        helm.run(arguments)?;

        let files = Tree::read(&unpacked)?;
        let charts = files
            .files
            .keys()
            .filter_map(|name| name.strip_suffix("/Chart.yaml"));
        let outermost = charts
            .min_by_key(|folder| folder.len())
            .context("it holds no chart")?;
        Ok(files.subtree(outermost))
    }

    /// The name under which the user has added this repository to Helm. Helm fails where there is none at all.
    fn name_in_helm(&self, url: &str) -> Option<String> {
        let listing = self
            .helm()
            .ok()?
            .run(["repo", "list", "--output=json"])
            .ok()?;
        let repositories: Value = serde_json::from_slice(&listing).ok()?;

        let has_url = |repository: &&Value| {
            repository["url"].text().trim_end_matches('/') == url.trim_end_matches('/')
        };
        repositories.items().iter().find(has_url)?["name"].scalar()
    }
}

/// Helm pulls from a registry only by a version or a digest, while a tag can be any word.
fn as_helm_takes_it(wanted: &RemoteChart) -> Result<RemoteChart> {
    let mut chart = wanted.clone();
    let Some((repository, tag)) = wanted.url.rsplit_once(':') else {
        return Ok(chart);
    };
    if wanted.version.is_some() || repository.contains('@') {
        return Ok(chart);
    }

    // A registry writes `+` as `_`.
    if versions::is_exact(tag) {
        repository.clone_into(&mut chart.url);
        chart.version = Some(tag.replace('_', "+"));
        return Ok(chart);
    }

    // Without a guest's access, Helm may still take a tag such as `1.2` for a range, and use its own login.
    match Registry::new(repository, wanted.is_plain_http)?.digest_of(tag) {
        Ok(digest) => chart.url = format!("{repository}@{digest}"),
        Err(_) if tag.trim_start_matches('v').starts_with(char::is_numeric) => {}
        Err(error) => {
            return Err(error.context(format!(
                "the tag {tag} is no version, and a guest cannot resolve it"
            )));
        }
    }
    Ok(chart)
}
