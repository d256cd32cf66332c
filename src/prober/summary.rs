//! What a probe found, as a table and as JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::patience::{Progress, State};
use super::verdict::Stage;
use crate::contract::spec::Target;
use crate::syntax::text::{self, one_line};

#[derive(Debug, Serialize)]
pub struct Summary {
    pub ready: bool,
    pub seconds: f32,
    pub targets: Vec<TargetSummary>,
}

#[derive(Debug, Serialize)]
pub struct TargetSummary {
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
pub struct StageSummary {
    pub state: State,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cause: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub remedy: String,
}

impl State {
    fn name(self) -> &'static str {
        ["proved", "unproved", "failed", "waiting"][self as usize]
    }
}

impl TargetSummary {
    pub fn new(target: &Target, progress: &Progress, warnings: Vec<String>) -> Self {
        let stages = Stage::ALL.map(|stage| {
            let (cause, remedy) =
                progress.verdict(stage).map(|it| (it.cause.clone(), it.remedy.clone())).unwrap_or_default();
            (stage, StageSummary { state: progress.state(stage), cause, remedy })
        });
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

    pub fn name(&self) -> String {
        one_line(&format!("{}/{}:{}", self.namespace, self.service, self.port))
    }

    /// One line on where the target stands now.
    pub fn status(&self) -> String {
        let holding = self.stages.iter().find(|(_, stage)| matches!(stage.state, State::Waiting | State::Failed));
        match holding {
            Some((stage, it)) => one_line(&format!("{}: {}: {}", stage.name(), it.state.name(), it.cause)),
            None if self.ready => "ready".to_owned(),
            None => "confirming".to_owned(),
        }
    }

    fn explain(&self, state: State) -> impl Iterator<Item = String> {
        self.stages.iter().filter(move |(_, it)| it.state == state).map(move |(stage, it)| {
            format!(
                "{} {}: {}\n  cause:  {}\n  remedy: {}\n",
                self.name(),
                stage.name(),
                state.name(),
                one_line(&it.cause),
                it.remedy
            )
        })
    }
}

impl Summary {
    pub fn to_text(&self) -> String {
        let header = ["target"].into_iter().chain(Stage::ALL.map(Stage::name)).map(str::to_uppercase);
        let mut rows = vec![header.collect()];
        for target in &self.targets {
            rows.push(
                [target.name()]
                    .into_iter()
                    .chain(target.stages.values().map(|it| it.state.name().to_owned()))
                    .collect(),
            );
        }
        let mut report = text::table(&rows);
        for target in &self.targets {
            report.extend(
                target.warnings.iter().map(|warning| format!("warning: {}: {}\n", target.name(), one_line(warning))),
            );
            report.extend(target.explain(State::Unproved));
        }
        report + &self.failures()
    }

    /// The failed stages alone, which fit a termination message.
    pub fn failures(&self) -> String {
        let explain = |target: &TargetSummary| -> String {
            target
                .explain(State::Failed)
                .chain(target.diagnosis.iter().map(|fact| format!("  found:  {}\n", one_line(fact))))
                .collect()
        };
        self.targets.iter().map(explain).collect()
    }
}
