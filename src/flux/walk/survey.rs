//! What is wrong with one cluster, at the lines of the repository where it can be mended.

use anyhow::Result;
use rayon::prelude::*;

use super::controller::Installed;
use super::gates::{self, Judgement};
use super::parsed::Parsed;
use super::sentinels::{self, Sentinel};
use super::summary::Summary;
use super::{blind_spots, in_render};
use crate::flux::model::fleet::{Cluster, Fleet, Home, Scope, Unit};
use crate::flux::order::Analysis;
use crate::report::finding::{Finding, Place, sift};
use crate::settings::Settings;
use crate::settings::hosts::Controller;
use crate::syntax::yaml::path;

pub(crate) struct Survey<'m> {
    pub parsed: &'m Parsed<'m>,
    settings: &'m Settings,
    cluster: Cluster,
    pub analysis: Analysis<'m>,
    pub gates: Vec<Judgement>,
    pub sentinels: Vec<Sentinel>,
}

impl<'m> Survey<'m> {
    pub(crate) fn new(parsed: &'m Parsed<'m>, settings: &'m Settings) -> Result<Self> {
        let mut units = parsed.units(&settings.fleet)?;
        for unit in &mut units {
            if parsed.walk.left_by_fix.contains(&unit.id) {
                unit.home = Home::Elsewhere;
            }
        }

        let installed = Installed::among(units.iter().flat_map(Unit::objects));
        let cluster = Cluster {
            retries_by_default: settings.fleet.retry_by_default || installed.retries_by_default,
            releases_have_health_expressions: settings.fleet.helm_controller.or(installed.version)
                != Some(Controller::OrdinaryObjects),
            has_unseen_units: units
                .iter()
                .any(|unit| unit.render.is_none() && !unit.id.is_release()),
        };

        let fleet = Fleet {
            units,
            loose_objects: Vec::new(),
            scope: Scope::Repository(cluster),
        };
        let analysis = Analysis::of(fleet, settings);
        let gates = gates::judge_all(&analysis, parsed.walk, settings, &installed);
        let sentinels = sentinels::judge_all(&analysis, parsed.walk, settings);
        Ok(Self {
            parsed,
            settings,
            cluster,
            analysis,
            gates,
            sentinels,
        })
    }

    pub(crate) fn units(&self) -> &[Unit<'m>] {
        self.analysis.units()
    }

    pub(crate) fn entry(&self) -> &'m str {
        &self.parsed.walk.entry
    }

    pub(crate) fn summary(&self) -> Summary {
        Summary::new(self.entry(), &self.analysis, &self.parsed.nodes)
    }

    /// `now` is Unix time.
    pub(crate) fn findings(&self, now: i64) -> Vec<Finding<'m>> {
        let units = self.units();
        let mut findings = self.analysis.findings();
        for judgement in &self.gates {
            gates::merge_into(&mut findings, judgement, &units[judgement.unit]);
        }
        for sentinel in &self.sentinels {
            sentinels::merge_into(&mut findings, sentinel, &units[sentinel.unit]);
        }

        findings.extend(blind_spots::find(units, &self.parsed.nodes));
        let releases = units.par_iter().filter(|unit| unit.id.is_release());
        findings.par_extend(
            releases.flat_map_iter(|release| {
                in_render::find(release, self.cluster, self.settings, now)
            }),
        );

        let findings = sift(findings, &self.settings.lint.ignore);
        findings
            .into_iter()
            .map(|finding| self.in_repository(finding))
            .collect()
    }

    /// Moves a finding from builds and renders, which nobody sees, to the user's files.
    fn in_repository(&self, mut finding: Finding<'m>) -> Finding<'m> {
        for places in [&mut finding.related, &mut finding.repeats] {
            *places = places
                .drain(..)
                .filter_map(|place| self.relocated(place))
                .collect();
        }

        if let Some(place) = self
            .relocated(finding.place.clone())
            .or(finding.related.first().cloned())
        {
            finding.place = place;
        } else if let Some(object) = self.parsed.any_written() {
            finding.place = Place {
                object,
                path: Vec::new(),
                label: String::new(),
            };
        }

        for places in [&mut finding.related, &mut finding.repeats] {
            places.retain(|place| !std::ptr::eq(place.object, finding.place.object));
        }
        finding
    }

    /// What a chart or another repository holds is reported at the unit that brings it.
    fn relocated(&self, place: Place<'m>) -> Option<Place<'m>> {
        if let Some(object) = self.parsed.written(place.object) {
            return Some(Place { object, ..place });
        }

        let applier = self.parsed.applier_of(place.object)?;
        let mut above = std::iter::successors(Some(applier), |&unit| self.units()[unit].parent);
        let object = above.find_map(|unit| self.parsed.written(self.units()[unit].declaration))?;
        Some(Place {
            object,
            path: path!["metadata", "name"],
            ..place
        })
    }
}
