//! Finds the `dependsOn` edges that a fleet of HelmReleases lacks.

mod database;
mod findings;
mod needs;
mod picture;

use std::collections::BTreeSet;

use serde_json::json;

use crate::flux::fleet::{Fleet, Unit, UnitId};
use crate::flux::graph::Graph;
use crate::k8s::admission::Catalog;
use crate::k8s::manifest::{Change, Object, View};
use crate::lint::finding::{Finding, ignores};
use crate::settings::LintSettings;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use database::{Database, Databases, built_in_kinds};
use needs::Needs;

/// A first start includes an image pull and `initdb`, for which Flux's 5m is tight.
const DATABASE_TIMEOUT: &str = "10m";

type Edge = (usize, usize);

/// What becomes of a need that no edge meets.
#[derive(Clone, Debug, PartialEq)]
enum Gap {
    Proposed,
    /// The proposed edges meet it too.
    Covered,
    /// The provider already waits for the consumer, by this way.
    WouldCycle(Vec<usize>),
    /// It rests on a "may" alone.
    Doubtful,
}

pub struct Analysis<'m> {
    releases: Vec<Unit<'m>>,
    catalog: Catalog<'m>,
    databases: Databases<'m>,
    needs: Needs<'m>,
    /// The `dependsOn` entries that name a release of the fleet.
    written: Vec<Edge>,
    /// The written edges, and those that a release inherits from the one that creates it.
    actual: Graph,
    /// The actual edges, and the proposed ones.
    mended: Graph,
    gaps: Vec<(Edge, Gap)>,
    ignored: Vec<RuleId>,
}

impl<'m> Analysis<'m> {
    pub(crate) fn of(fleet: Fleet<'m>, settings: &LintSettings) -> Self {
        let Fleet { units: releases, loose_objects } = fleet;
        let catalog = Catalog::new(loose_objects.into_iter().chain(releases.iter().flat_map(Unit::objects)));
        let databases = Databases::new(&releases, &[settings.database_kinds.clone(), built_in_kinds()].concat());
        let needs = needs::find(&releases, &catalog, &databases);
        let (written, inherited) = edges(&releases);
        let graph = || Graph::new(releases.len(), written.iter().chain(&inherited).copied());
        let (actual, mended) = (graph(), graph());
        let mut analysis = Self {
            releases,
            catalog,
            databases,
            needs,
            written,
            actual,
            mended,
            gaps: Vec::new(),
            ignored: settings.ignore.clone(),
        };
        analysis.close_gaps();
        analysis
    }

    /// The releases that create this one, nearest first.
    fn ancestors(&self, release: usize) -> impl Iterator<Item = usize> {
        ancestors(&self.releases, release)
    }

    /// The reasons for an edge that the present edges do not already meet.
    fn unmet(&self, (consumer, provider): Edge) -> impl Iterator<Item = &needs::Reason<'m>> {
        self.needs[&(consumer, provider)].iter().filter(move |reason| {
            // A chart's CRDs are there before Flux gets to the HelmReleases in it.
            let is_met_by = |other: usize| {
                self.actual.waits_for(consumer, other)
                    || reason.webhook.is_none() && self.ancestors(consumer).any(|it| it == other)
            };
            !is_met_by(provider) && !reason.alternatives.iter().copied().any(is_met_by)
        })
    }

    fn is_wanted(&self, rule: RuleId, release: usize) -> bool {
        !self.ignored.contains(&rule) && !ignores(self.releases[release].declaration, rule)
    }

    fn close_gaps(&mut self) {
        let wanted = self.needs.keys().filter(|(consumer, _)| self.is_wanted(RuleId::MissingDependency, *consumer));
        let mut open: Vec<_> = wanted.filter_map(|&edge| Some((edge, self.unmet(edge).next()?.severity))).collect();
        // Where two needs contradict each other, the graver gets its edge.
        open.sort_by_key(|(_, severity)| std::cmp::Reverse(*severity));
        for ((consumer, provider), severity) in open {
            let gap = if self.mended.waits_for(consumer, provider) {
                Gap::Covered
            } else if self.mended.waits_for(provider, consumer) {
                Gap::WouldCycle(self.mended.way(provider, consumer))
            } else if self.ancestors(consumer).any(|it| it == provider)
                || self.ancestors(provider).any(|it| it == consumer)
            {
                // A release waits for the releases that it creates, and they exist only through it.
                Gap::WouldCycle(vec![provider, consumer])
            } else if severity == Severity::Note {
                Gap::Doubtful
            } else {
                self.mended.add(consumer, provider);
                Gap::Proposed
            };
            self.gaps.push(((consumer, provider), gap));
        }
        // An edge that was taken early may be implied by later ones.
        let mut dropped = BTreeSet::new();
        for ((consumer, provider), gap) in self.gaps.iter_mut().filter(|(_, gap)| *gap == Gap::Proposed) {
            let graph = &self.mended;
            let leads_there = |next: usize| graph.waits_for(next, *provider) && !graph.waits_for(next, *consumer);
            if graph
                .direct(*consumer)
                .any(|next| next != *provider && !dropped.contains(&(*consumer, next)) && leads_there(next))
            {
                dropped.insert((*consumer, *provider));
                *gap = Gap::Covered;
            }
        }
        self.gaps.sort_by_key(|(edge, _)| *edge);
    }

    pub(crate) fn all_findings(&self) -> Vec<Finding<'m>> {
        crate::lint::finding::sift(findings::all(self), &self.ignored)
    }

    /// Databases that another release waits for, or should, while Flux does not watch their health.
    fn unwatched(&self) -> impl Iterator<Item = &Database<'m>> {
        self.databases.all.iter().filter(|database| {
            let release = &self.releases[database.release].release();
            let spec = release.0.spec();
            let is_watched = spec["healthCheckExprs"].items().iter().any(|entry| database.is_checked_by(entry))
                && spec["waitStrategy"]["name"] != "legacy"
                && release.switch("disableWait").is_none();
            !is_watched
                && !ignores(database.object, RuleId::MissingHealthCheck)
                && self.mended.is_awaited(database.release)
        })
    }

    /// What `--fix` writes.
    pub fn changes(&self) -> Vec<(&'m Object<'m>, Change)> {
        let mut changes = Vec::new();
        for ((consumer, provider), _) in self.gaps.iter().filter(|(_, gap)| *gap == Gap::Proposed) {
            let (consumer, UnitId { namespace, name, .. }) = (&self.releases[*consumer], &self.releases[*provider].id);
            let entry = if *namespace == consumer.id.namespace {
                json!({"name": name})
            } else {
                json!({"name": name, "namespace": namespace})
            };
            changes.push((consumer.declaration, Change::Append(path!["spec", "dependsOn"], vec![entry])));
        }
        let mut done = BTreeSet::new();
        for database in self.unwatched().filter(|it| self.is_wanted(RuleId::MissingHealthCheck, it.release)) {
            let release = self.releases[database.release].declaration;
            let spec = release.spec();
            // Flux refuses two entries for one kind.
            let is_listed = spec["healthCheckExprs"].items().iter().any(|entry| database.is_checked_by(entry));
            if done.insert((database.release, database.object.group(), database.object.kind())) && !is_listed {
                changes
                    .push((release, Change::Append(path!["spec", "healthCheckExprs"], vec![database.health_check()])));
            }
            if spec["waitStrategy"]["name"] != "poller" {
                changes.push((release, Change::Set(path!["spec", "waitStrategy", "name"], "poller".into())));
            }
            if spec["timeout"].is_null() {
                changes.push((release, Change::Set(path!["spec", "timeout"], DATABASE_TIMEOUT.into())));
            }
        }
        changes
    }

    /// Whether `object` is a HelmRelease that was read from a render, where an edit does not last.
    pub fn is_generated(&self, object: &Object) -> bool {
        self.releases.iter().any(|release| release.is_generated && std::ptr::addr_eq(release.declaration, object))
    }

    /// The order of installation, once the proposed edges are in.
    pub fn waves(&self) -> Vec<Vec<String>> {
        self.mended
            .waves()
            .iter()
            .map(|wave| wave.iter().map(|&release| self.releases[release].to_string()).collect())
            .collect()
    }

    pub fn not_analysed(&self) -> Vec<String> {
        self.releases.iter().filter(|release| release.render.is_none()).map(ToString::to_string).collect()
    }
}

fn ancestors(releases: &[Unit], release: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(releases[release].parent, |&parent| releases[parent].parent).take(releases.len())
}

fn position(releases: &[Unit], id: &UnitId) -> Option<usize> {
    releases.binary_search_by(|release| release.id.cmp(id)).ok()
}

/// The written edges, and the inherited: a release exists only once its parent's edges are met.
fn edges(releases: &[Unit]) -> (Vec<Edge>, Vec<Edge>) {
    let awaited = |release: usize| releases[release].depends_on().filter_map(|id| position(releases, &id));
    let written = (0..releases.len()).flat_map(|from| awaited(from).map(move |to| (from, to)));
    let inherited =
        (0..releases.len()).flat_map(|from| ancestors(releases, from).flat_map(awaited).map(move |to| (from, to)));
    (written.collect(), inherited.collect())
}
