//! Fetches charts with Helm and other repositories with git, each with the user's own login.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nodejs_semver::{Range, Version};
use serde_json::{Value, json};

use super::registry;
use super::tools::Tools;
use super::tree::Tree;
use crate::syntax::json::View;
use crate::syntax::yaml;

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub(crate) struct RemoteChart {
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
    pub(crate) fn in_repository(
        url: &str,
        name: &str,
        version: Option<&str>,
        is_plain_http: bool,
    ) -> Self {
        let (url, name) = match url.starts_with("oci://") {
            true => (format!("{}/{name}", url.trim_end_matches('/')), None),
            false => (url.to_owned(), Some(name.to_owned())),
        };
        Self {
            url,
            name,
            version: Some(version.unwrap_or("*").to_owned()),
            filter: None,
            is_plain_http,
        }
    }

    fn admits(&self, tag: &str) -> bool {
        self.filter
            .as_ref()
            .is_none_or(|filter| regex_lite::Regex::new(filter).is_ok_and(|it| it.is_match(tag)))
    }

    /// Whether it can come to mean another chart with no commit.
    pub(crate) fn can_move(&self) -> bool {
        let version = self
            .version
            .as_deref()
            .or_else(|| self.url.rsplit(':').next())
            .unwrap_or_default();
        !self.url.contains("@sha") && !is_exact(version)
    }
}

impl std::fmt::Display for RemoteChart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let words = [self.name.as_ref(), self.version.as_ref()]
            .into_iter()
            .flatten();
        write!(
            f,
            "{}{}",
            self.url,
            words.map(|word| format!(" {word}")).collect::<String>()
        )
    }
}

fn is_exact(version: &str) -> bool {
    let core = version
        .trim_start_matches('v')
        .split(['-', '+', '_'])
        .next()
        .unwrap_or_default();
    !version.contains(' ')
        && core
            .split('.')
            .map(|part| part.parse::<u64>().is_ok())
            .eq([true; 3])
}

pub(crate) fn chart_file(chart: &Tree) -> Result<Value> {
    let file = chart
        .files
        .get("Chart.yaml")
        .context("there is no Chart.yaml")?;
    yaml::parse(&file.source("Chart.yaml")?.text).context("Chart.yaml")
}

impl Tools {
    fn download(
        &self,
        key: &Value,
        can_move: bool,
        fetch: impl FnOnce(&Path) -> Result<Tree>,
    ) -> Result<Arc<Tree>> {
        let fetch = || {
            Ok(fetch(self.cache.scratch()?.path())
                .map_err(|error| self.tidied(&error))?
                .packed())
        };
        self.downloads.get(&key.to_string(), || {
            Tree::unpacked(&self.cache.fetched(key, can_move, fetch)?)
        })
    }

    pub(crate) fn chart(&self, wanted: &RemoteChart) -> Result<Arc<Tree>> {
        // Helm passes over tags that start with `v`, and has no filter. It is asked only where we may not list them.
        let tagged = self.newest_tag(wanted).map(|tag| RemoteChart {
            url: format!("{}:{tag}", wanted.url),
            version: None,
            filter: None,
            ..wanted.clone()
        });
        let chosen = tagged.as_ref().unwrap_or(wanted);
        let pulled = self.download(&json!(["chart", chosen]), chosen.can_move(), |scratch| {
            self.pull(chosen, scratch)
        });
        let chart = pulled.with_context(|| format!("the chart {wanted} cannot be had"))?;
        let version = chart_file(&chart)?["version"].scalar().unwrap_or_default();
        if !chosen.admits(&version) {
            bail!("the newest chart for {wanted} is {version}, which fails its semverFilter");
        }
        Ok(chart)
    }

    fn newest_tag(&self, wanted: &RemoteChart) -> Option<String> {
        let range = wanted
            .version
            .as_ref()
            .filter(|_| wanted.url.starts_with("oci://") && wanted.can_move())?;
        let list = || {
            Ok(registry::tags(&wanted.url, wanted.is_plain_http)?
                .join("\n")
                .into_bytes())
        };
        let listed = String::from_utf8(
            self.cache
                .fetched(&json!(["tags", wanted.url]), true, list)
                .ok()?,
        )
        .ok()?;
        newest(listed.lines().filter(|tag| wanted.admits(tag)), range).map(str::to_owned)
    }

    fn pull(&self, wanted: &RemoteChart, scratch: &Path) -> Result<Tree> {
        if !["oci://", "https://", "http://"]
            .iter()
            .any(|scheme| wanted.url.starts_with(scheme))
        {
            bail!("Flux takes only http, https and oci URLs");
        }
        let (helm, files) = (self.helm()?, scratch.join("files"));
        let indexes = format!("--repository-cache={}", scratch.join("indexes").display());
        let mut arguments = vec![
            "pull".to_owned(),
            "--untar".to_owned(),
            format!("--untardir={}", files.display()),
        ];
        arguments.extend(
            wanted
                .version
                .iter()
                .map(|version| format!("--version={version}")),
        );
        arguments.extend(wanted.is_plain_http.then(|| "--plain-http".to_owned()));
        let reference = match (
            &wanted.name,
            wanted
                .name
                .as_ref()
                .and_then(|_| self.name_in_helm(&wanted.url)),
        ) {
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
        helm.run(
            arguments
                .into_iter()
                .chain([indexes, "--".to_owned(), reference]),
        )?;
        let all = Tree::read(&files, &HashSet::new(), false)?;
        let folder = all
            .files
            .keys()
            .filter_map(|name| name.strip_suffix("/Chart.yaml"))
            .min_by_key(|it| it.len());
        Ok(all.subtree(folder.context("it holds no chart")?))
    }

    /// The name under which the user has added this repository to Helm.
    fn name_in_helm(&self, url: &str) -> Option<String> {
        let listed: Value = serde_json::from_slice(
            &self
                .helm()
                .ok()?
                .run(["repo", "list", "--output=json"])
                .ok()?,
        )
        .ok()?;
        let is_it =
            |it: &&Value| it["url"].text().trim_end_matches('/') == url.trim_end_matches('/');
        listed.items().iter().find(is_it)?["name"].scalar()
    }

    /// `reference` is a GitRepository's `spec.ref`.
    pub(crate) fn repository(&self, url: &str, reference: &Value) -> Result<Arc<Tree>> {
        let can_move = reference["commit"].is_null();
        let cloned = self.download(&json!(["git", url, reference]), can_move, |scratch| {
            let (git, folder) = (self.git()?, scratch.to_string_lossy());
            // In a Git hook, the environment names the user's own repository. These flags win over it.
            let own = [
                format!("--git-dir={folder}/.git"),
                format!("--work-tree={folder}"),
            ];
            let run = |words: &[&str]| {
                git.run(own.iter().map(String::as_str).chain(words.iter().copied()))
            };
            run(&["init", "--quiet"])?;
            run(&[
                "fetch",
                "--quiet",
                "--depth=1",
                "--",
                url,
                &self.revision(url, reference)?,
            ])?;
            run(&[
                "-c",
                "core.autocrlf=false",
                "checkout",
                "--quiet",
                "FETCH_HEAD",
            ])?;
            Tree::read(scratch, &HashSet::new(), false)
        });
        cloned.with_context(|| format!("the repository {url} cannot be had"))
    }

    fn revision(&self, url: &str, reference: &Value) -> Result<String> {
        if let Some(exact) = reference["commit"].scalar().or(reference["name"].scalar()) {
            return Ok(exact);
        }
        let Some(range) = reference["semver"].scalar() else {
            let branch = || {
                format!(
                    "refs/heads/{}",
                    reference["branch"].scalar().unwrap_or("master".to_owned())
                )
            };
            return Ok(reference["tag"]
                .scalar()
                .map_or_else(branch, |tag| format!("refs/tags/{tag}")));
        };
        let listed =
            String::from_utf8(
                self.git()?
                    .run(["ls-remote", "--tags", "--refs", "--", url])?,
            )?;
        let tags = listed
            .lines()
            .filter_map(|line| Some(line.split_once("refs/tags/")?.1));
        Ok(format!(
            "refs/tags/{}",
            newest(tags, &range).with_context(|| format!("no tag is in the range {range}"))?
        ))
    }
}

/// The tag that Flux takes for `range`. A range that names one pre-release admits all, and a registry writes `+` as `_`.
fn newest<'t>(tags: impl Iterator<Item = &'t str>, range: &str) -> Option<&'t str> {
    let words = || range.split([',', ' ']);
    let excluded: Vec<_> = words()
        .filter_map(|word| Version::parse(word.strip_prefix("!=")?).ok())
        .collect();
    let parsed = Range::parse(
        words()
            .filter(|word| !word.starts_with("!="))
            .collect::<Vec<_>>()
            .join(" "),
    )
    .ok()?;
    let admits_all = words().any(|word| word != "-" && word.contains('-'));
    let versions = tags.filter_map(|tag| Some((Version::parse(tag.replace('_', "+")).ok()?, tag)));
    let fitting = versions.filter(|(it, _)| {
        parsed.satisfies_with_prerelease(it, admits_all) && !excluded.contains(it)
    });
    fitting.max().map(|(_, tag)| tag)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_range_takes_the_newest_tag_in_it() {
        let tags = [
            "latest",
            "1.0.0",
            "v1.10.0",
            "1.9.0_build.1",
            "1.11.0-rc.1",
            "2.0.0",
            "sha256-0a.sig",
        ];
        for (range, expected) in [
            ("*", Some("2.0.0")),
            ("1.x", Some("v1.10.0")),
            (">= 1.0.0-0, <2.0.0", Some("1.11.0-rc.1")),
            (">=1.0.0 <2 !=1.10.0", Some("1.9.0_build.1")),
            ("~1.0 || 3.x", Some("1.0.0")),
            (">=3", None),
        ] {
            assert_eq!(super::newest(tags.into_iter(), range), expected, "{range}");
        }
    }
}
