//! Follows a cluster from its entry until nothing new turns up.
//!
//! A source, a variable or a value may come from any other unit, and a chart may ask for any CRD. So the
//! walk goes in rounds. Each works out every unit's inputs from all that is known, and runs those that changed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde_json::Value;

use super::artifact::Artifacts;
use super::build::Build;
use super::chart::{Chart, ChartRecipe};
use super::entry::{Repository, first_kustomization, is_kustomization};
use super::known::{Known, key_of, referent};
use super::output::Output;
use super::render::Render;
use crate::flux::model::fleet::UnitId;
use crate::flux::model::helm_release;
use crate::k8s::manifest::View;
use crate::repo::cache::Memo;
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::settings::Settings;
use crate::syntax::stream::Source;
use crate::syntax::{path, yaml};

/// Real repositories need about six. One whose units make ever new ones never ends.
const MAX_ROUNDS: usize = 60;
const MAX_UNITS: usize = 20_000;

#[derive(Clone, PartialEq)]
pub(crate) enum Job {
    Build(Box<Build>),
    Render(Box<Render>),
}

/// One unit, as the walk has left it.
pub(crate) struct Node {
    pub parent: Option<UnitId>,
    pub declaration: Arc<Value>,
    pub job: Result<Job, String>,
    pub chart: Option<Arc<Chart>>,
    api_versions: Vec<String>,
    /// The error says why the unit is not analysed.
    pub output: Result<Output, String>,
}

pub(crate) struct Walk {
    pub entry: String,
    pub(crate) nodes: BTreeMap<UnitId, Node>,
    /// The root's declaration, for where Git does not hold it.
    pub(crate) root: Source,
    /// The files of the checkout that objects came from.
    pub(crate) homes: BTreeMap<String, Source>,
}

impl Walk {
    /// Each unit that was built or rendered, with its text.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = (&UnitId, &str)> {
        self.nodes
            .iter()
            .filter_map(|(id, node)| Some((id, node.output.as_ref().ok()?.source.text.as_str())))
    }
}

pub(crate) struct Walker<'a> {
    pub repository: &'a Repository,
    pub settings: &'a Settings,
    pub tools: &'a Tools,
    pub progress: ProgressBar,
}

/// A unit with its parent and its declaration.
type Declared = BTreeMap<UnitId, (Option<UnitId>, Arc<Value>)>;

impl Walker<'_> {
    pub(crate) fn walk(&self, entry: &str) -> Result<Walk> {
        let walk = self.walk_tree(&self.repository.tree, entry, true)?;
        match walk
            .nodes
            .values()
            .find(|node| node.parent.is_none())
            .map(|root| &root.output)
        {
            Some(Err(cause)) => bail!(
                "cannot build the entry {}: {cause}",
                self.repository.shown(entry)
            ),
            _ => Ok(walk),
        }
    }

    /// Walks one state of the checkout. Without `renders`, it stops at each HelmRelease.
    pub(crate) fn walk_tree(&self, tree: &Tree, entry: &str, renders: bool) -> Result<Walk> {
        let (artifacts, charts) = (Artifacts::new(self.tools, tree), Memo::default());
        let mut root = Arc::new(first_kustomization(tree, entry));
        let mut nodes: BTreeMap<UnitId, Node> = BTreeMap::new();
        // Two charts may each bring a CRD only where it is absent, so none is ever taken away again.
        let mut servers: BTreeMap<String, BTreeSet<UnitId>> = BTreeMap::new();
        for _ in 0..MAX_ROUNDS {
            root = redeclared(&root, &nodes, entry).unwrap_or(root);
            let declared = declared(&root, &nodes);
            if declared.len() > MAX_UNITS {
                bail!(
                    "{entry} leads to more Kustomizations and HelmReleases than the limit of {MAX_UNITS}"
                );
            }
            nodes.retain(|id, _| declared.contains_key(id));
            for (id, node) in &mut nodes {
                (node.parent, node.declaration) = declared[id].clone();
                for version in node.output.iter().flat_map(|output| &output.api_versions) {
                    servers
                        .entry(version.clone())
                        .or_default()
                        .insert(id.clone());
                }
            }
            let served = |id: &UnitId, chart: &Chart| {
                let by_others = servers
                    .iter()
                    .filter(|(_, units)| units.iter().any(|other| other != id));
                by_others
                    .map(|it| it.0)
                    .filter(|version| chart.may_ask_for(version))
                    .cloned()
                    .collect::<Vec<_>>()
            };
            let facts = nodes
                .values()
                .flat_map(|node| &node.output)
                .flat_map(|output| &output.facts);
            let known = Known::new(
                facts.map(|it| &**it),
                &root,
                &self.repository.root,
                &self.settings.fleet,
            );
            let changed = |is_release: bool| -> Vec<_> {
                let of_kind = declared
                    .par_iter()
                    .filter(|(id, _)| id.is_release() == is_release);
                let jobs = of_kind.map(|(id, (parent, it))| {
                    (id, job(it, parent.is_none().then_some(entry), &known))
                });
                let is_current = |id: &UnitId, job: &Result<Job, String>, node: &Node| {
                    node.job == *job
                        && node
                            .chart
                            .as_ref()
                            .is_none_or(|chart| node.api_versions == served(id, chart))
                };
                jobs.filter(|(id, job)| {
                    !nodes.get(id).is_some_and(|node| is_current(id, job, node))
                })
                .collect()
            };
            // Charts come last, since a Kustomization that is yet to be built may hold their values.
            let mut due = changed(false);
            if due.is_empty() && renders {
                due = changed(true);
                due.first().map(|_| self.tools.helm()).transpose()?;
            }
            if due.is_empty() {
                return Ok(self.finish(tree, entry, &root, nodes, declared));
            }
            self.progress.inc_length(due.len() as u64);
            let run = |(id, job): (&UnitId, _)| {
                let node = self.run(
                    id,
                    declared[id].clone(),
                    job,
                    &artifacts,
                    &charts,
                    &|chart| served(id, chart),
                );
                (id.clone(), node)
            };
            let done: Vec<_> = due.into_par_iter().with_max_len(1).map(run).collect();
            nodes.extend(done);
        }
        bail!(
            "the walk from {entry} has not settled after {MAX_ROUNDS} rounds: do units change each other's inputs?"
        )
    }

    fn run(
        &self,
        id: &UnitId,
        (parent, declaration): (Option<UnitId>, Arc<Value>),
        job: Result<Job, String>,
        artifacts: &Artifacts,
        charts: &Memo<ChartRecipe, Chart>,
        served: &dyn Fn(&Chart) -> Vec<String>,
    ) -> Node {
        self.progress
            .set_message(crate::syntax::text::one_line(&id.title()));
        let title = format!("what {} applies", id.title());
        let (mut chart, mut api_versions) = (None, Vec::new());
        let output = job.clone().and_then(|job| {
            let output = match job {
                Job::Build(build) => build.run(&title, artifacts),
                Job::Render(render) => charts
                    .get(&render.chart, || Chart::new(&render.chart, artifacts))
                    .and_then(|found| {
                        api_versions = served(&found);
                        render.run(&title, chart.insert(found), &api_versions, self.tools)
                    }),
            };
            output.map_err(|error| format!("{error:#}"))
        });
        self.progress.inc(1);
        Node {
            parent,
            declaration,
            job,
            chart,
            api_versions,
            output,
        }
    }

    fn finish(
        &self,
        tree: &Tree,
        entry: &str,
        root: &Value,
        mut nodes: BTreeMap<UnitId, Node>,
        all: Declared,
    ) -> Walk {
        for (id, (parent, declaration)) in all {
            let cause = || "it was not rendered".to_owned();
            let (job, output) = (Err(cause()), Err(cause()));
            nodes.entry(id).or_insert(Node {
                parent,
                declaration,
                job,
                chart: None,
                api_versions: Vec::new(),
                output,
            });
        }
        let outputs = nodes.values().flat_map(|node| &node.output);
        let names: BTreeSet<&str> = outputs
            .flat_map(|output| output.homes.values().flatten())
            .map(|it| &**it)
            .collect();
        let read = |name: &str| {
            Some((
                name.to_owned(),
                tree.files
                    .get(name)?
                    .source(&self.repository.shown(name))
                    .ok()?,
            ))
        };
        let homes = names.into_iter().filter_map(read).collect();
        let root = Source {
            name: self.repository.shown(entry),
            text: yaml::to_string(root),
        };
        Walk {
            entry: entry.to_owned(),
            nodes,
            root,
            homes,
        }
    }
}

/// The root is built at `entry`, whatever path it names.
fn job(declaration: &Value, entry: Option<&str>, known: &Known) -> Result<Job, String> {
    let job = match declaration {
        _ if declaration["spec"]["kubeConfig"].is_object() => {
            return Err("it is applied to another cluster".to_owned());
        }
        _ if is_kustomization(declaration) => Build::of(declaration, known).map(|mut build| {
            build.folder = entry.map_or(build.folder, str::to_owned);
            Job::Build(Box::new(build))
        }),
        _ => Render::of(declaration, known).map(|render| Job::Render(Box::new(render))),
    };
    job.map_err(|error| format!("{error:#}"))
}

fn unit_id(object: &Value) -> Option<UnitId> {
    let is_release = object["kind"] == helm_release::KIND
        && object["apiVersion"].text().starts_with(helm_release::GROUP);
    let [kind, namespace, name] = key_of(object).map(str::to_owned);
    (is_release || is_kustomization(object)).then_some(UnitId {
        namespace,
        name,
        kind,
    })
}

/// The root as its own build declares it: under its name, or with its path and its source.
fn redeclared(root: &Value, nodes: &BTreeMap<UnitId, Node>, entry: &str) -> Option<Arc<Value>> {
    let source = |it| referent(&Value::get(it, "spec").unwrap_or_default()["sourceRef"], it);
    let has_entry =
        |it: &Value| path::join("", it["spec"]["path"].text()).as_deref() == Some(entry);
    let facts = &nodes.get(&unit_id(root)?)?.output.as_ref().ok()?.facts;
    let own = || facts.iter().filter(|it| is_kustomization(it));
    let by_path = || own().find(|it| has_entry(it) && source(it)[0] == source(root)[0]);
    own()
        .find(|it| key_of(it) == key_of(root))
        .or_else(by_path)
        .cloned()
}

/// Of two units that declare the same one, the nearer to the root counts.
fn declared(root: &Arc<Value>, nodes: &BTreeMap<UnitId, Node>) -> Declared {
    let (mut all, mut queue) = (Declared::new(), VecDeque::from([(None, root)]));
    while let Some((parent, declaration)) = queue.pop_front() {
        let Some(id) = unit_id(declaration).filter(|id| !all.contains_key(id)) else {
            continue;
        };
        let facts = nodes
            .get(&id)
            .into_iter()
            .flat_map(|node| &node.output)
            .flat_map(|output| &output.facts);
        queue.extend(facts.map(|fact| (Some(id.clone()), fact)));
        all.insert(id, (parent, declaration.clone()));
    }
    all
}
