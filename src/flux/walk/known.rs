//! The objects that a walk has found so far, and the files or the chart that each source among them stands for.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::artifact::{Copy, Recipe};
use super::chart::{ChartPlace, ChartRecipe};
use crate::flux::model::substitute::UNKNOWN;
use crate::repo::download::RemoteChart;
use crate::settings::FleetSettings;
use crate::syntax::json::View;

/// Sources can include each other.
const MAX_SOURCE_DEPTH: usize = 8;

/// An object's kind, namespace and name.
pub(crate) type Key<'a> = [&'a str; 3];

pub(crate) fn key_of(object: &Value) -> Key<'_> {
    [
        object["kind"].text(),
        object["metadata"]["namespace"].text(),
        object["metadata"]["name"].text(),
    ]
}

/// What `reference`, in `owner`, names.
pub(crate) fn referent<'a>(reference: &'a Value, owner: &'a Value) -> Key<'a> {
    [
        reference["kind"].text(),
        reference["namespace"]
            .nonempty()
            .unwrap_or(key_of(owner)[1]),
        reference["name"].text(),
    ]
}

pub(crate) fn shown([kind, namespace, name]: Key) -> String {
    format!("{kind} {namespace}/{name}")
}

pub(crate) struct Known<'a> {
    objects: HashMap<Key<'a>, &'a Value>,
    /// The source of the Kustomization at the entry.
    root_source: Key<'a>,
    checkout: &'a Path,
    pub settings: &'a FleetSettings,
}

impl<'a> Known<'a> {
    pub(crate) fn new(
        objects: impl Iterator<Item = &'a Value>,
        root: &'a Value,
        checkout: &'a Path,
        settings: &'a FleetSettings,
    ) -> Self {
        let objects = objects.map(|object| (key_of(object), object)).collect();
        Self {
            objects,
            root_source: referent(&root["spec"]["sourceRef"], root),
            checkout,
            settings,
        }
    }

    pub(crate) fn get<'k>(&'k self, key: Key<'k>) -> Option<&'k Value> {
        self.objects.get(&key).copied()
    }

    fn source<'k>(&'k self, key: Key<'k>) -> Result<&'k Value> {
        let source = self
            .get(key)
            .with_context(|| format!("{} is not in Git", shown(key)))?;
        if ["url", "ref", "chart", "version"]
            .iter()
            .any(|it| source["spec"][it].any_text(&|it| it.contains(UNKNOWN)))
        {
            bail!(
                "{} has a variable that is not in Git: pass it with --var",
                shown(key)
            );
        }
        Ok(source)
    }

    pub(crate) fn files(&self, key: Key) -> Result<Recipe> {
        self.files_within(key, MAX_SOURCE_DEPTH)
    }

    fn files_within(&self, key @ [kind, namespace, name]: Key, depth: usize) -> Result<Recipe> {
        let depth = depth
            .checked_sub(1)
            .with_context(|| format!("{} includes itself", shown(key)))?;
        let spec = self.get(key).map_or(&Value::Null, |source| &source["spec"]);
        let root_spec = self
            .get(self.root_source)
            .map_or(&Value::Null, |source| &source["spec"]);
        let is_twin = !spec.is_null()
            && ["url", "ref"]
                .iter()
                .all(|field| spec[field] == root_spec[field]);
        let ignore = spec["ignore"].text().to_owned();
        let hint = || format!("name its folder with --source {namespace}/{name}=FOLDER");
        let own = match self.settings.sources.get(&format!("{namespace}/{name}")) {
            Some(path) if path.canonicalize().ok() == self.checkout.canonicalize().ok() => {
                Recipe::Checkout { ignore }
            }
            Some(path) => Recipe::Folder {
                path: path.clone(),
                ignore,
            },
            None if key == self.root_source
                || key == ["GitRepository", "flux-system", "flux-system"]
                || is_twin =>
            {
                Recipe::Checkout { ignore }
            }
            None if kind == "ExternalArtifact" => {
                return self.generated(key, depth).with_context(hint);
            }
            None if spec.is_null() => bail!("{} is not in Git: {}", shown(key), hint()),
            None if kind == "GitRepository" => {
                self.source(key)?;
                Recipe::Git {
                    url: spec["url"].text().to_owned(),
                    reference: spec["ref"].clone(),
                    ignore,
                }
            }
            None => bail!("the files of {} cannot be fetched: {}", shown(key), hint()),
        };
        let copy = |source, from: &str, to: &str| Copy {
            source,
            from: format!("{from}/**"),
            to: to.to_owned(),
            exclude: Vec::new(),
        };
        let included = spec["include"].items().iter().map(|entry| {
            let name = entry["repository"]["name"].text();
            let source = self.files_within([kind, namespace, name], depth)?;
            Ok(copy(
                source,
                entry["fromPath"].text(),
                entry["toPath"].nonempty().unwrap_or(name),
            ))
        });
        let included = included.collect::<Result<Vec<_>>>()?;
        Ok(if included.is_empty() {
            own
        } else {
            Recipe::Copies([vec![copy(own, "", "")], included].concat())
        })
    }

    fn generated(&self, key @ [_, namespace, name]: Key, depth: usize) -> Result<Recipe> {
        let generators = self
            .objects
            .iter()
            .filter(|(own, _)| own[..2] == ["ArtifactGenerator", namespace]);
        let mut artifacts = generators.flat_map(|(_, it)| {
            it["spec"]["artifacts"]
                .items()
                .iter()
                .map(move |own| (it, own))
        });
        let (generator, artifact) = artifacts
            .find(|(_, artifact)| artifact["name"] == name)
            .with_context(|| format!("no ArtifactGenerator in Git makes {}", shown(key)))?;
        let copies = artifact["copy"].items().iter().map(|copy| {
            if let Some(strategy) = copy["strategy"].nonempty().filter(|it| *it != "Overwrite") {
                bail!(
                    "{} is made with the strategy {strategy}, which is not simulated",
                    shown(key)
                );
            }
            let split = |field: &str| {
                copy[field]
                    .text()
                    .trim_start_matches('@')
                    .split_once('/')
                    .unwrap_or_default()
            };
            let ((alias, from), (_, to)) = (split("from"), split("to"));
            let source = generator["spec"]["sources"]
                .items()
                .iter()
                .find(|source| source["alias"] == alias);
            let source = source
                .with_context(|| format!("{} has no source {alias:?}", shown(key_of(generator))))?;
            let exclude = copy["exclude"]
                .items()
                .iter()
                .filter_map(View::scalar)
                .collect();
            let source = self.files_within(referent(source, generator), depth)?;
            Ok(Copy {
                source,
                from: from.to_owned(),
                to: to.to_owned(),
                exclude,
            })
        });
        Ok(Recipe::Copies(copies.collect::<Result<_>>()?))
    }

    pub(crate) fn chart(&self, release: &Value) -> Result<ChartRecipe> {
        let spec = &release["spec"];
        let whole = |place| {
            Ok(ChartRecipe {
                place,
                values_files: Vec::new(),
                may_lack_values_files: false,
            })
        };
        match referent(&spec["chartRef"], release) {
            ["", ..] => self.chart_from(&spec["chart"]["spec"], release),
            key @ ["HelmChart", ..] => self
                .source(key)
                .and_then(|chart| self.chart_from(&chart["spec"], chart)),
            key @ ["OCIRepository", ..] if !self.is_replaced(key) => {
                whole(ChartPlace::Remote(oci_chart(&self.source(key)?["spec"])))
            }
            key => whole(ChartPlace::Local(self.files(key)?, String::new())),
        }
    }

    /// `spec` is that of a HelmChart.
    fn chart_from(&self, spec: &Value, owner: &Value) -> Result<ChartRecipe> {
        let name = spec["chart"].nonempty().context("it names no chart")?;
        let place = match referent(&spec["sourceRef"], owner) {
            key @ ["HelmRepository", ..] if !self.is_replaced(key) => {
                let (repository, version) = (&self.source(key)?["spec"], spec["version"].scalar());
                let (url, is_insecure) =
                    (repository["url"].text(), repository["insecure"].is_true());
                ChartPlace::Remote(RemoteChart::in_repository(
                    url,
                    name,
                    version.as_deref(),
                    is_insecure,
                ))
            }
            key => ChartPlace::Local(self.files(key)?, name.to_owned()),
        };
        let values_files = spec["valuesFiles"]
            .items()
            .iter()
            .filter_map(View::scalar)
            .collect();
        Ok(ChartRecipe {
            place,
            values_files,
            may_lack_values_files: spec["ignoreMissingValuesFiles"].is_true(),
        })
    }

    /// Whether the user has named a folder for this source.
    fn is_replaced(&self, [_, namespace, name]: Key) -> bool {
        self.settings
            .sources
            .contains_key(&format!("{namespace}/{name}"))
    }
}

fn oci_chart(spec: &Value) -> RemoteChart {
    let field = |name: &str| spec["ref"][name].scalar();
    let (suffix, version) = match (field("digest"), field("semver")) {
        (Some(digest), _) => (format!("@{digest}"), None),
        (None, Some(range)) => (String::new(), Some(range)),
        (None, None) => (
            format!(":{}", field("tag").unwrap_or("latest".to_owned())),
            None,
        ),
    };
    RemoteChart {
        url: spec["url"].text().to_owned() + &suffix,
        name: None,
        filter: field("semverFilter").filter(|_| version.is_some()),
        version,
        is_plain_http: spec["insecure"].is_true(),
    }
}
