//! How much of a cluster was analysed, and from what. The JSON report has this under `clusters`.

use serde::Serialize;

use super::walker::Node;
use crate::flux::model::fleet::Unit;
use crate::flux::model::unit_id::Kind;
use crate::flux::order::Analysis;
use crate::syntax::json::View;
use crate::syntax::text::one_line;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    entry: String,
    kustomizations: Count,
    helm_releases: Count,
    resource_sets: usize,
    charts: Vec<ChosenChart>,
    waves: Vec<Vec<String>>,
    #[serde(skip)]
    is_partial: bool,
}

#[derive(Serialize)]
struct Count {
    found: usize,
    analysed: usize,
    edges: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ChosenChart {
    release: String,
    chart: String,
    /// The range or the tag, if that can move with no commit.
    chosen_by: Option<String>,
}

impl Summary {
    pub(super) fn new(entry: &str, analysis: &Analysis, nodes: &[&Node]) -> Self {
        let units = analysis.units();
        let charts = units.iter().zip(nodes).filter_map(|(unit, node)| {
            let chart = node.chart.as_ref()?;
            Some(ChosenChart {
                release: unit.to_string(),
                chart: chart.label.clone(),
                chosen_by: chart.moving.clone(),
            })
        });

        Self {
            entry: entry.to_owned(),
            kustomizations: Count::of(Kind::Kustomization, units),
            helm_releases: Count::of(Kind::HelmRelease, units),
            resource_sets: Count::of(Kind::ResourceSet, units).found,
            charts: charts.collect(),
            waves: analysis.waves(),
            is_partial: units.iter().any(|unit| unit.render.is_none()),
        }
    }
}

impl Count {
    /// The root is not counted.
    fn of(kind: Kind, units: &[Unit]) -> Self {
        let counted = || {
            units
                .iter()
                .filter(|unit| unit.id.kind == kind && unit.parent.is_some())
        };
        Self {
            found: counted().count(),
            analysed: counted().filter(|unit| unit.render.is_some()).count(),
            edges: counted()
                .map(|unit| unit.spec()["dependsOn"].items().len())
                .sum(),
        }
    }
}

impl std::fmt::Display for Count {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {}", self.analysed, self.found)
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            kustomizations,
            helm_releases,
            ..
        } = self;
        let entry = one_line(&self.entry);
        writeln!(
            f,
            "./{entry}: analysed the root, {kustomizations} Kustomizations and {helm_releases} HelmReleases."
        )?;
        if self.is_partial {
            writeln!(
                f,
                "  What is not analysed may need or provide more than this report shows."
            )?;
        }

        for ChosenChart {
            release,
            chart,
            chosen_by,
        } in &self.charts
        {
            if let Some(range) = chosen_by {
                writeln!(
                    f,
                    "{}",
                    one_line(&format!("  {release} has {chart} today, by {range}."))
                )?;
            }
        }
        Ok(())
    }
}
