//! What a probe found, as a table and as JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::examples::Judged;
use super::patience::{Progress, State};
use super::verdict::{Stage, Verdict};
use crate::contract::cause::Level;
use crate::contract::spec::Target;
use crate::syntax::text::{self, one_line};

#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    pub ready: bool,
    pub seconds: f32,
    pub targets: Vec<TargetSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<Judged>,
}

#[derive(Debug, Serialize)]
pub(crate) struct TargetSummary {
    pub namespace: String,
    pub service: String,
    pub port: u16,
    pub ready: bool,
    pub stages: BTreeMap<Stage, StageSummary>,
    pub warnings: Vec<String>,
    /// What else the cluster shows about a target that failed.
    pub diagnosis: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct StageSummary {
    pub state: State,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cause: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub remedy: String,
}

impl State {
    fn name(self) -> &'static str {
        match self {
            Self::Proved => "proved",
            Self::Unproved => "unproved",
            Self::Failed => "failed",
            Self::Waiting => "waiting",
        }
    }
}

impl StageSummary {
    /// `root` is the fault that explains why the target cannot be connected to, if there is one.
    fn of(stage: Stage, progress: &Progress, root: Option<&Verdict>) -> Self {
        let state = match progress.state(stage) {
            // Another stage has failed, so this one is not awaited any further.
            State::Waiting if !progress.is_waiting() => State::Unproved,
            state => state,
        };
        let Some(verdict) = progress.verdict(stage) else {
            return Self {
                state,
                cause: String::new(),
                remedy: String::new(),
            };
        };

        // A failure to connect shows in several stages, and they all get the remedy of its root.
        let advising = match root {
            Some(root) if verdict.cause.is_about_connecting() => root,
            _ => verdict,
        };
        Self {
            state,
            cause: verdict.text.clone(),
            remedy: advising.cause.remedy().to_owned(),
        }
    }
}

impl TargetSummary {
    pub(crate) fn of(target: &Target, progress: &Progress, warnings: Vec<String>) -> Self {
        let root = [Stage::Reach, Stage::Replicas]
            .into_iter()
            .filter_map(|stage| progress.verdict(stage))
            .find(|verdict| verdict.level == Level::Fault && verdict.cause.is_about_connecting());
        let stages = Stage::ALL.map(|stage| (stage, StageSummary::of(stage, progress, root)));

        Self {
            namespace: target.namespace.clone(),
            service: target.service.clone(),
            port: target.port,
            ready: progress.has_passed(),
            stages: stages.into(),
            warnings,
            diagnosis: Vec::new(),
        }
    }

    pub(crate) fn name(&self) -> String {
        one_line(&format!(
            "{}/{}:{}",
            self.namespace, self.service, self.port
        ))
    }

    /// One line on where the target stands now.
    pub(crate) fn status(&self) -> String {
        let holding = self
            .stages
            .iter()
            .find(|(_, stage)| matches!(stage.state, State::Waiting | State::Failed));
        match holding {
            Some((stage, found)) => one_line(&format!(
                "{}: {}: {}",
                stage.name(),
                found.state.name(),
                found.cause
            )),
            None if self.ready => "ready".to_owned(),
            None => "confirming".to_owned(),
        }
    }

    /// One sentence for each stage in `state`: the target, the stage, the cause and the remedy.
    pub(crate) fn sentences(&self, state: State) -> Vec<String> {
        let mut sentences = Vec::new();
        for (stage, found) in &self.stages {
            if found.state == state {
                let (target, stage) = (self.name(), stage.name());
                let StageSummary { cause, remedy, .. } = found;
                sentences.push(format!("{target} {stage}: {cause}. {remedy}"));
            }
        }
        sentences
    }

    fn explain(&self, state: State) -> impl Iterator<Item = String> {
        self.stages
            .iter()
            .filter(move |(_, found)| found.state == state)
            .map(move |(stage, found)| {
                format!(
                    "{} {}: {}\n  cause:  {}\n  remedy: {}\n",
                    self.name(),
                    stage.name(),
                    state.name(),
                    one_line(&found.cause),
                    found.remedy
                )
            })
    }
}

impl Summary {
    pub(crate) fn to_text(&self) -> String {
        let header = ["target"]
            .into_iter()
            .chain(Stage::ALL.map(Stage::name))
            .map(str::to_uppercase);
        let mut rows = vec![header.collect()];
        for target in &self.targets {
            let mut row = vec![target.name()];
            for stage in target.stages.values() {
                row.push(stage.state.name().to_owned());
            }
            rows.push(row);
        }

        let mut report = String::new();
        if !self.targets.is_empty() || self.examples.is_empty() {
            report = text::table(&rows) + &self.remarks();
        }
        for example in &self.examples {
            report += &format!("{}\n", one_line(&example.to_string()));
        }
        report
    }

    /// The warnings, and each stage that was not proved.
    pub(crate) fn remarks(&self) -> String {
        let mut report = String::new();
        for target in &self.targets {
            for warning in &target.warnings {
                report += &format!("warning: {}: {}\n", target.name(), one_line(warning));
            }
            report.extend(target.explain(State::Unproved));
        }
        report + &self.failures()
    }

    fn failures(&self) -> String {
        let mut report = String::new();
        for target in &self.targets {
            report.extend(target.explain(State::Failed));
            for fact in &target.diagnosis {
                report += &format!("  found:  {}\n", one_line(fact));
            }
        }
        report
    }
}
