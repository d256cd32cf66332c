//! Follows a cluster from its entry until nothing new turns up.
//!
//! A source, a variable or a value may come from any other unit, and a chart may ask for any CRD. So the
//! walk goes in rounds. Each works out every unit's inputs from all that is known, and runs those that changed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde_json::Value;

use super::artifact::Artifacts;
use super::build::Build;
use super::chart::{Chart, ChartRecipe};
use super::entry::{Repository, first_kustomization, is_kustomization};
use super::known::Known;
use super::output::{Applied, Failure};
use super::render::{Render, Surroundings};
use super::resource_set::Expansion;
use crate::flux::model::key::Key;
use crate::flux::model::unit_id::{Kind, UnitId};
use crate::k8s::manifest::View;
use crate::repo::memo::Memo;
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::settings::Settings;
use crate::syntax::stream::Source;
use crate::syntax::text::one_line;
use crate::syntax::{path, yaml};

/// Real repositories need about six. One whose units make ever new ones never ends.
const MAX_ROUNDS: usize = 60;
const MAX_UNITS: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// The walk stops at each HelmRelease.
    BuildsOnly,
    WithCharts,
}

#[derive(Clone, PartialEq)]
enum Job {
    Build(Box<Build>),
    Render(Box<Render>),
    Expand(Box<Expansion>),
}

/// A unit, as the unit above it has declared it.
#[derive(Clone)]
struct Declared {
    parent: Option<UnitId>,
    declaration: Arc<Value>,
}

/// One unit, as the walk has left it.
pub(crate) struct Node {
    pub parent: Option<UnitId>,
    pub declaration: Arc<Value>,
    job: Result<Job, Failure>,
    pub chart: Option<Arc<Chart>>,
    /// What its chart was told of other units' CRDs.
    api_versions: Vec<String>,
    pub output: Result<Applied, Failure>,
}

impl Node {
    fn not_run(declared: &Declared, job: Result<Job, Failure>) -> Self {
        Self {
            parent: declared.parent.clone(),
            declaration: declared.declaration.clone(),
            job,
            chart: None,
            api_versions: Vec::new(),
            output: Err(anyhow!("it was not rendered").into()),
        }
    }

    pub(crate) fn build(&self) -> Option<&Build> {
        match &self.job {
            Ok(Job::Build(build)) => Some(build),
            _ => None,
        }
    }

    pub(crate) fn applied(&self) -> Option<&Applied> {
        self.output.as_ref().ok()
    }
}

pub(crate) struct Walk {
    pub entry: String,
    pub nodes: BTreeMap<UnitId, Node>,
    /// The root's declaration, for where Git does not hold it.
    pub root: Source,
    /// The files of the checkout that objects came from.
    pub homes: BTreeMap<String, Source>,
    /// While `--fix` runs, these are the declarations as they were before it. An old gate's options outlive it there.
    pub earlier: BTreeMap<UnitId, Arc<Value>>,
    /// The units that `--fix` has tried to change, in vain.
    pub left_by_fix: BTreeSet<UnitId>,
}

impl Walk {
    pub(crate) fn following(mut self, first: &Self) -> Self {
        let declarations = first
            .nodes
            .iter()
            .map(|(id, node)| (id.clone(), node.declaration.clone()));
        self.earlier = declarations.collect();
        self
    }
}

pub(crate) struct Walker<'a> {
    pub repository: &'a Repository,
    pub settings: &'a Settings,
    pub tools: &'a Tools,
    pub progress: ProgressBar,
}

impl Walker<'_> {
    /// Walks a cluster that the user has chosen, whose entry therefore has to build.
    pub(crate) fn walk(&self, entry: &str) -> Result<Walk> {
        let walk = self.walk_tree(&self.repository.tree, entry, Depth::WithCharts)?;

        let root = walk.nodes.values().find(|node| node.parent.is_none());
        if let Some(Err(failure)) = root.map(|root| &root.output) {
            bail!(
                "cannot build the entry {}: {failure}",
                self.repository.shown(entry)
            );
        }
        Ok(walk)
    }

    /// Walks one state of the checkout.
    pub(crate) fn walk_tree(&self, tree: &Tree, entry: &str, depth: Depth) -> Result<Walk> {
        let mut rounds = Rounds {
            walker: self,
            entry,
            artifacts: Artifacts::new(self.tools, tree),
            charts: Memo::default(),
            root: Arc::new(first_kustomization(tree, entry)),
            declared: BTreeMap::new(),
            nodes: BTreeMap::new(),
            servers: BTreeMap::new(),
        };

        for _ in 0..MAX_ROUNDS {
            rounds.take_stock()?;
            let done = rounds.run_due_jobs(depth)?;
            if done.is_empty() {
                return Ok(rounds.finish(tree));
            }
            rounds.nodes.extend(done);
        }
        bail!(
            "the walk from {entry} has not settled after {MAX_ROUNDS} rounds: do units change each other's inputs?"
        )
    }
}

/// A walk that is under way.
struct Rounds<'a> {
    walker: &'a Walker<'a>,
    entry: &'a str,
    artifacts: Artifacts<'a>,
    charts: Memo<ChartRecipe, Chart>,
    root: Arc<Value>,
    declared: BTreeMap<UnitId, Declared>,
    nodes: BTreeMap<UnitId, Node>,
    /// The units whose CRDs serve each API version. Two charts may each bring a CRD only where it is absent, so an
    /// entry is never taken out again.
    servers: BTreeMap<String, BTreeSet<UnitId>>,
}

impl Rounds<'_> {
    /// Finds the units that the last round's results declare, and drops the others.
    fn take_stock(&mut self) -> Result<()> {
        if let Some(root) = self.redeclared_root() {
            self.root = root;
        }
        self.declared = self.declared_units();
        if self.declared.len() > MAX_UNITS {
            bail!(
                "{} leads to more Kustomizations and HelmReleases than the limit of {MAX_UNITS}",
                self.entry
            );
        }

        self.nodes.retain(|id, _| self.declared.contains_key(id));
        for (id, node) in &mut self.nodes {
            Declared {
                parent: node.parent,
                declaration: node.declaration,
            } = self.declared[id].clone();
            for version in node
                .applied()
                .iter()
                .flat_map(|applied| &applied.api_versions)
            {
                self.servers
                    .entry(version.clone())
                    .or_default()
                    .insert(id.clone());
            }
        }
        Ok(())
    }

    fn facts_of(&self, id: &UnitId) -> &[Arc<Value>] {
        self.nodes
            .get(id)
            .and_then(Node::applied)
            .map_or(&[], |applied| &applied.facts)
    }

    /// The root as its own build declares it: under its name, or else with its path and its kind of source.
    fn redeclared_root(&self) -> Option<Arc<Value>> {
        let facts = self.facts_of(&UnitId::of(&self.root)?);
        let find = |is_root: &dyn Fn(&Value) -> bool| {
            facts
                .iter()
                .find(|fact| is_kustomization(fact) && is_root(fact))
        };

        let by_name = find(&|fact| Key::of(fact) == Key::of(&self.root));
        let by_path = find(&|fact| {
            path::join("", fact["spec"]["path"].text()).as_deref() == Some(self.entry)
                && fact["spec"]["sourceRef"]["kind"] == self.root["spec"]["sourceRef"]["kind"]
        });
        by_name.or(by_path).cloned()
    }

    /// Of two units that declare the same one, the nearer to the root counts.
    fn declared_units(&self) -> BTreeMap<UnitId, Declared> {
        let mut all = BTreeMap::new();
        let mut queue = VecDeque::from([(None, &self.root)]);
        while let Some((parent, declaration)) = queue.pop_front() {
            if let Some(id) = UnitId::of(declaration)
                && !all.contains_key(&id)
            {
                queue.extend(
                    self.facts_of(&id)
                        .iter()
                        .map(|fact| (Some(id.clone()), fact)),
                );
                all.insert(
                    id,
                    Declared {
                        parent,
                        declaration: declaration.clone(),
                    },
                );
            }
        }
        all
    }

    fn run_due_jobs(&self, depth: Depth) -> Result<Vec<(UnitId, Node)>> {
        let Walker {
            repository,
            settings,
            tools,
            progress,
        } = self.walker;
        let applied: Vec<_> = self.nodes.values().filter_map(Node::applied).collect();
        let known = Known::new(&applied, &self.root, &repository.root, &settings.fleet);

        // Charts come last, since a Kustomization that is yet to be built may hold their values.
        let mut due = self.due_jobs(&known, |id| !id.is_release());
        if due.is_empty() && depth == Depth::WithCharts {
            due = self.due_jobs(&known, UnitId::is_release);
            if !due.is_empty() {
                tools.helm()?;
            }
        }

        progress.inc_length(due.len() as u64);
        let secrets = known.secret_variables();
        let jobs = due.into_par_iter().with_max_len(1);
        Ok(jobs
            .map(|(id, job)| (id.clone(), self.run(id, job, &secrets)))
            .collect())
    }

    /// The jobs of the wanted units that have not run yet with their present inputs.
    fn due_jobs(
        &self,
        known: &Known,
        is_wanted: fn(&UnitId) -> bool,
    ) -> Vec<(&UnitId, Result<Job, Failure>)> {
        let has_run = |id: &UnitId, job: &Result<Job, Failure>| {
            self.nodes.get(id).is_some_and(|node| {
                node.job == *job
                    && node
                        .chart
                        .as_ref()
                        .is_none_or(|chart| node.api_versions == self.served(id, chart))
            })
        };

        self.declared
            .par_iter()
            .filter(|(id, _)| is_wanted(id))
            .map(|(id, declared)| (id, self.job(id, declared, known)))
            .filter(|(id, job)| !has_run(id, job))
            .collect()
    }

    fn job(&self, id: &UnitId, declared: &Declared, known: &Known) -> Result<Job, Failure> {
        let declaration = &declared.declaration;
        if declaration["spec"]["kubeConfig"].is_object() {
            return Err(anyhow!("it is applied to another cluster").into());
        }

        Ok(match id.kind {
            Kind::HelmRelease => Job::Render(Box::new(Render::of(declaration, known)?)),
            Kind::ResourceSet => Job::Expand(Box::new(Expansion::of(declaration, known)?)),
            Kind::Kustomization => {
                // The root is built at the entry, whatever path it names.
                let mut build = Build::of(declaration, known)?;
                if declared.parent.is_none() {
                    self.entry.clone_into(&mut build.folder);
                }
                Job::Build(Box::new(build))
            }
        })
    }

    /// The API versions that other units serve, and that this unit's chart may ask for.
    fn served(&self, id: &UnitId, chart: &Chart) -> Vec<String> {
        self.servers
            .iter()
            .filter(|(version, units)| {
                chart.may_ask_for(version) && units.iter().any(|other| other != id)
            })
            .map(|(version, _)| version.clone())
            .collect()
    }

    fn run(&self, id: &UnitId, job: Result<Job, Failure>, secrets: &[String]) -> Node {
        tracing::debug!("working out what {} applies", id.title());
        self.walker.progress.set_message(one_line(&id.title()));
        let title = format!("what {} applies", id.title());

        let mut node = Node::not_run(&self.declared[id], job.clone());
        node.output = job.and_then(|job| match job {
            Job::Build(build) => build.run(&title, &self.artifacts),
            Job::Expand(set) => Ok(set.run(&title, self.walker.tools)?),
            Job::Render(render) => {
                let chart = self
                    .charts
                    .get(&render.chart, || Chart::new(&render.chart, &self.artifacts));
                let chart = node
                    .chart
                    .insert(chart.map_err(|error| render.without_chart(error))?);
                node.api_versions = self.served(id, chart);

                let around = Surroundings {
                    chart,
                    api_versions: &node.api_versions,
                    secrets,
                    tools: self.walker.tools,
                };
                Ok(render.run(&title, &around)?)
            }
        });

        self.walker.progress.inc(1);
        node
    }

    fn finish(mut self, tree: &Tree) -> Walk {
        let repository = self.walker.repository;
        for (id, declared) in self.declared {
            let job = || Err(anyhow!("it was not rendered").into());
            self.nodes
                .entry(id)
                .or_insert_with(|| Node::not_run(&declared, job()));
        }

        let applied = self.nodes.values().filter_map(Node::applied);
        let mut homes = BTreeMap::new();
        for name in applied.flat_map(|applied| applied.homes.values().flatten()) {
            if !homes.contains_key(&**name)
                && let Some(Ok(source)) = tree
                    .files
                    .get(&**name)
                    .map(|file| file.source(&repository.shown(name)))
            {
                homes.insert(name.to_string(), source);
            }
        }

        Walk {
            entry: self.entry.to_owned(),
            nodes: self.nodes,
            root: Source {
                name: repository.shown(self.entry),
                text: yaml::to_string(&self.root),
            },
            homes,
            earlier: BTreeMap::new(),
            left_by_fix: BTreeSet::new(),
        }
    }
}
