//! What is wrong with one cluster, at the lines of the repository where it can be mended.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::controller::Installed;
use super::gates::{self, Judgement};
use super::walker::{Node, Walk};
use crate::check::check;
use crate::contract::marks::LOG_POLICY_ANNOTATION;
use crate::flux::model::fleet::{
    Cluster, Fleet, PREINSTALLED_ANNOTATION, Preinstalled, Scope, Unit, UnitId, position,
};
use crate::flux::order::Analysis;
use crate::k8s::manifest::{Budget, Manifest, Object, Reading, View};
use crate::report::finding::{Finding, Place, sift};
use crate::settings::hosts::Controller;
use crate::settings::rule::{RuleId, Severity};
use crate::settings::{Settings, TargetSettings};
use crate::syntax::stream::Source;
use crate::syntax::yaml::path;

/// The texts of a walk as objects.
pub(crate) struct Parsed<'w> {
    walk: &'w Walk,
    /// These are in the order of the walk's nodes, which is that of the fleet's units.
    outputs: Vec<Option<Manifest<'w>>>,
    root: Manifest<'w>,
    homes: HashMap<&'w str, Manifest<'w>>,
}

impl<'w> Parsed<'w> {
    pub(crate) fn new(walk: &'w Walk) -> Result<Self> {
        let budget = Budget::default();
        let load = |source, namespace| {
            Manifest::load_within(&budget, [source], Reading::Objects, namespace)
        };
        let outputs: Vec<_> = walk
            .nodes
            .values()
            .map(|node| node.output.as_ref().ok())
            .collect();
        let outputs = outputs.into_par_iter().map(|it| {
            it.map(|it| load(&it.source, Some(&it.namespace)))
                .transpose()
        });
        let homes = walk
            .homes
            .par_iter()
            .filter_map(|(name, source)| Some((name.as_str(), load(source, None).ok()?)));
        Ok(Self {
            walk,
            outputs: outputs.collect::<Result<_, _>>()?,
            root: load(&walk.root, None)?,
            homes: homes.collect(),
        })
    }

    fn units(&self) -> Result<Vec<Unit<'_>>> {
        let ids: Vec<_> = self.walk.nodes.keys().collect();
        let unit = |(place, (id, node)): (usize, (&UnitId, &Node))| {
            let parent = node
                .parent
                .as_ref()
                .and_then(|parent| ids.binary_search(&parent).ok());
            let holder = parent.unwrap_or(place);
            let group = node.declaration["apiVersion"]
                .text()
                .split('/')
                .next()
                .unwrap_or_default();
            let built = self.outputs[holder]
                .as_ref()
                .and_then(|it| it.find(group, &id.kind, &id.namespace, &id.name));
            let is_in_checkout = self.walk.nodes[ids[holder]]
                .output
                .iter()
                .any(|it| it.home_of(&node.declaration).is_some());
            Ok(Unit {
                id: id.clone(),
                declaration: built
                    .or(self.root.all().first())
                    .context("the root is lost")?,
                render: self.outputs[place].as_ref(),
                parent,
                is_generated: !is_in_checkout,
            })
        };
        self.walk.nodes.iter().enumerate().map(unit).collect()
    }
}

pub(crate) struct Survey<'m> {
    parsed: &'m Parsed<'m>,
    settings: &'m Settings,
    pub(crate) nodes: Vec<&'m Node>,
    /// The unit that applies the objects of each text, by the address of that text.
    appliers: HashMap<usize, usize>,
    pub analysis: Analysis<'m>,
    pub(crate) gates: Vec<Judgement>,
}

fn address(source: &Source) -> usize {
    std::ptr::from_ref(source).addr()
}

impl<'m> Survey<'m> {
    pub(crate) fn new(parsed: &'m Parsed<'m>, settings: &'m Settings) -> Result<Self> {
        let units = parsed.units()?;
        let installed = Installed::among(units.iter().flat_map(Unit::objects));
        let controller = settings
            .fleet
            .helm_controller
            .or(installed.version)
            .unwrap_or(Controller::RealHooks);
        let cluster = Cluster {
            retries_by_default: settings.fleet.retry_by_default || installed.retries_by_default,
            releases_have_health_expressions: controller == Controller::RealHooks,
            has_unseen_units: units
                .iter()
                .any(|it| it.render.is_none() && !it.id.is_release())
                || units.iter().flat_map(Unit::objects).any(is_resource_set),
        };
        let analysis = Analysis::of(
            Fleet {
                units,
                loose_objects: Vec::new(),
                scope: Scope::Repository(cluster),
            },
            &settings.lint,
        );
        let nodes: Vec<_> = parsed.walk.nodes.values().collect();
        let texts = nodes
            .iter()
            .enumerate()
            .filter_map(|(unit, node)| Some((address(&node.output.as_ref().ok()?.source), unit)));
        let gates = gates::judge_all(&analysis, parsed.walk, settings, &installed);
        let survey = Self {
            parsed,
            settings,
            appliers: texts.collect(),
            nodes,
            analysis,
            gates,
        };
        if let Some(unit) = survey
            .units()
            .iter()
            .find(|unit| Preinstalled::of(unit.declaration).is_none())
        {
            let at = path!["metadata", "annotations", PREINSTALLED_ANNOTATION];
            let written = survey.written(unit.declaration).unwrap_or(unit.declaration);
            return Err(written
                .error(
                    &at,
                    format!("{PREINSTALLED_ANNOTATION} has to be `crds` or `release`"),
                )
                .into());
        }
        Ok(survey)
    }

    pub(crate) fn units(&self) -> &[Unit<'m>] {
        self.analysis.units()
    }

    pub(crate) fn entry(&self) -> &'m str {
        &self.parsed.walk.entry
    }

    /// The file of the checkout that a built object came from.
    pub(crate) fn home(&self, built: &Object) -> Option<&'m str> {
        let applier = self.appliers.get(&address(built.document.source))?;
        self.nodes[*applier]
            .output
            .as_ref()
            .ok()?
            .home_of(&built.value)
    }

    /// The object in that file. A prefix, a suffix or a variable may have changed its name since.
    pub(crate) fn written(&self, built: &Object) -> Option<&'m Object<'m>> {
        let file = self.parsed.homes.get(self.home(built)?)?;
        let likeness = |it: &&Object| {
            let is_part = built.name().contains(it.name());
            let is_beside = it.namespace() == built.namespace();
            (
                is_part.then_some(it.name().len()),
                it.name().contains("${"),
                is_beside,
                it.namespace().is_none(),
            )
        };
        let namesakes = file
            .named(built.group(), built.kind(), built.name())
            .into_iter()
            .max_by_key(likeness);
        namesakes.or_else(|| {
            file.of_kind(built.group(), built.kind())
                .max_by_key(likeness)
        })
    }

    /// What a chart or another repository holds is reported at the unit that brings it.
    fn relocated(&self, place: Place<'m>) -> Option<Place<'m>> {
        if let Some(object) = self.written(place.object) {
            return Some(Place { object, ..place });
        }
        let object =
            self.units()[*self.appliers.get(&address(place.object.document.source))?].declaration;
        let is_other = !std::ptr::eq(object, place.object);
        is_other.then(|| {
            self.relocated(Place {
                object,
                path: path!["metadata", "name"],
                label: place.label,
            })
        })?
    }

    /// `now` is Unix time.
    pub(crate) fn findings(&self, now: i64) -> Vec<Finding<'m>> {
        let mut findings = self.analysis.all_findings();
        for judgement in &self.gates {
            gates::merge_into(&mut findings, judgement, &self.units()[judgement.unit]);
        }
        let units = self.units().par_iter().zip(&self.nodes);
        findings.par_extend(units.flat_map_iter(|(unit, node)| {
            [
                blind_spots(unit, node),
                self.second_declarations(unit),
                self.in_render(unit, now),
            ]
            .concat()
        }));
        let in_repository = |finding: Finding<'m>| {
            let mut related: Vec<_> = finding
                .related
                .iter()
                .filter_map(|it| self.relocated(it.clone()))
                .collect();
            // The root may be in no file at all.
            let anywhere = || {
                self.parsed
                    .walk
                    .homes
                    .keys()
                    .find_map(|it| self.parsed.homes.get(&**it)?.all().first())
            };
            let place = self
                .relocated(finding.place.clone())
                .or(related.first().cloned());
            let place = place.or_else(|| {
                Some(Place {
                    object: anywhere()?,
                    path: Vec::new(),
                    label: String::new(),
                })
            });
            let place = place.unwrap_or(finding.place.clone());
            related.retain(|it| !std::ptr::eq(it.object, place.object));
            let mut repeats: Vec<_> = finding
                .repeats
                .iter()
                .filter_map(|it| self.relocated(it.clone()))
                .collect();
            repeats.retain(|it| !std::ptr::eq(it.object, place.object));
            Finding {
                place,
                related,
                repeats,
                ..finding
            }
        };
        sift(findings, &self.settings.lint.ignore)
            .into_iter()
            .map(in_repository)
            .collect()
    }

    /// The units that `unit` declares otherwise than another does. The walk has followed only the other's.
    fn second_declarations(&self, unit: &Unit<'m>) -> Vec<Finding<'m>> {
        let findings = unit.objects().filter(|it| it.group().ends_with("toolkit.fluxcd.io")).filter_map(|object| {
            let [kind, namespace, name] = [object.kind(), unit.namespace_of(object), object.name()].map(str::to_owned);
            let first = &self.units()[position(self.units(), &UnitId { namespace, name, kind })?];
            let other = &self.units()[first.parent.filter(|_| first.spec() != object.spec())?];
            let message =
                format!("{first} is declared by both {other} and {unit}, and is analysed only as the first has it");
            let finding =
                Finding::new(RuleId::NotAnalysed, Severity::Warning, object, path!["metadata", "name"], message);
            Some(finding.remedy("Declare it once: the two overwrite each other in the cluster."))
        });
        findings.collect()
    }

    /// The findings of `check`, and a hook that would crash the controller.
    fn in_render(&self, unit: &Unit<'m>, now: i64) -> Vec<Finding<'m>> {
        let Some(render) = unit.render.filter(|_| unit.id.is_release()) else {
            return Vec::new();
        };
        let targets = TargetSettings {
            namespace: render.namespace.clone(),
            services: Vec::new(),
            ..self.settings.targets.clone()
        };
        let lint = crate::settings::LintSettings {
            require_gate: false,
            ..self.settings.lint.clone()
        };
        let mut findings = check(render, None, &targets, &lint, now).unwrap_or_else(|error| {
            let message = format!("its webhooks are not checked: {error}");
            vec![Finding::new(
                RuleId::NotAnalysed,
                Severity::Warning,
                unit.declaration,
                Vec::new(),
                message,
            )]
        });
        // Where it matters that Ready comes early, `provider-not-gated` says so, and names who suffers.
        findings.retain(|it| {
            it.rule != RuleId::ReadinessOffPort || unit.release().gate_patch().is_none()
        });
        findings
            .iter_mut()
            .filter(|it| it.rule == RuleId::ReadinessOffPort)
            .for_each(|it| it.severity = Severity::Note);
        let runs_a_pod = |it: &&Object| it.hook().is_some() && ["Job", "Pod"].contains(&it.kind());
        for hook in render
            .all()
            .iter()
            .filter(runs_a_pod)
            .filter(|it| it.annotation(LOG_POLICY_ANNOTATION).is_some())
        {
            let message = format!("the hook {hook} {}", crate::targets::CRASHES_FLUX);
            findings.push(Finding::new(
                RuleId::HookCrashesFlux,
                Severity::Error,
                hook,
                Vec::new(),
                message,
            ));
        }
        let about_unit = |finding: Finding<'m>| {
            let template = finding
                .place
                .object
                .document
                .template()
                .map(|it| format!(" (from {it})"))
                .unwrap_or_default();
            let finding = Finding {
                message: format!("in {unit}, {}{template}", finding.message),
                ..finding
            };
            finding
                .see(unit.declaration, Vec::new(), "")
                .concerning(unit)
        };
        findings.into_iter().map(about_unit).collect()
    }

    /// How much was analysed, and from what.
    pub(crate) fn summary(&self) -> Value {
        let of_kind = |is_release: bool| {
            let units: Vec<_> = self
                .units()
                .iter()
                .filter(|it| it.id.is_release() == is_release && it.parent.is_some())
                .collect();
            let analysed = units.iter().filter(|unit| unit.render.is_some()).count();
            json!({"found": units.len(), "analysed": analysed, "edges": units.iter().flat_map(|it| it.depends_on()).count()})
        };
        let charts = self.units().iter().zip(&self.nodes).filter_map(|(unit, node)| {
            let chart = node.chart.as_ref()?;
            Some(json!({"release": unit.to_string(), "chart": chart.label, "chosenBy": chart.moving}))
        });
        json!({
            "entry": self.entry(),
            "kustomizations": of_kind(false),
            "helmReleases": of_kind(true),
            "resourceSets": self.units().iter().flat_map(Unit::objects).filter(|it| is_resource_set(it)).count(),
            "charts": charts.collect::<Vec<_>>(),
            "waves": self.analysis.waves(),
        })
    }
}

fn is_resource_set(object: &Object) -> bool {
    object.is("fluxcd.controlplane.io", "ResourceSet")
}

fn blind_spots<'m>(unit: &Unit<'m>, node: &Node) -> Vec<Finding<'m>> {
    let finding = |severity, object, message| {
        Finding::new(
            RuleId::NotAnalysed,
            severity,
            object,
            path!["metadata", "name"],
            message,
        )
    };
    let notes = match &node.output {
        Ok(output) => output
            .notes
            .iter()
            .map(|note| finding(Severity::Note, unit.declaration, format!("{unit}: {note}"))),
        Err(cause) => {
            return vec![finding(
                Severity::Warning,
                unit.declaration,
                format!("{unit} is not analysed: {cause}"),
            )];
        }
    };
    let sets = unit.objects().filter(|it| is_resource_set(it)).map(|set| {
        finding(
            Severity::Warning,
            set,
            format!("what {set} generates is not analysed"),
        )
        .remedy("Order what it generates by hand, and gate it with `webhook-gate flux`.")
    });
    notes.chain(sets).collect()
}
