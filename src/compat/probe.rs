//! The prober, with verdicts that have a level and words but no named cause.

use crate::contract::spec::{Canary, Spec, Target, Workload};
use crate::prober::cause::Cause;
use crate::prober::{self, verdict as current};
pub use crate::prober::{Listener, Vantage};

pub async fn run(api: &api::Api, spec: &Spec, vantage: Vantage, listener: Listener<'_>) -> summary::Summary {
    prober::run(api, &spec.clone().into(), vantage, listener).await
}

pub mod api {
    pub use crate::cluster::api::{Api, Reply, collection, configurations};
}

pub mod diagnose {
    pub use crate::prober::diagnose::{Surroundings, configurations, diagnose, look};
}

pub mod own_canary {
    pub use crate::prober::own_canary::OwnCanary;
}

pub mod summary {
    pub use crate::prober::summary::{StageSummary, Summary, TargetSummary};

    impl TargetSummary {
        pub fn new(target: &super::Target, progress: &super::patience::Progress, warnings: Vec<String>) -> Self {
            Self::of(target, &progress.current, warnings)
        }
    }
}

pub mod verdict {
    use super::{Cause, current};
    pub use crate::prober::verdict::{Level, Stage};

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Verdict {
        pub level: Level,
        pub cause: String,
        pub remedy: String,
    }

    impl Level {
        pub fn because(self, cause: impl Into<String>, remedy: impl Into<String>) -> Verdict {
            Verdict { level: self, cause: cause.into(), remedy: remedy.into() }
        }
    }

    impl Verdict {
        pub const PROVED: Self = Self { level: Level::Proved, cause: String::new(), remedy: String::new() };

        pub fn gravest(verdicts: impl IntoIterator<Item = Self>) -> Self {
            verdicts.into_iter().fold(Self::PROVED, |worst, next| if next.level > worst.level { next } else { worst })
        }

        /// Of a released verdict's cause, all that is known is whether the look saw anything.
        pub(super) fn current(self) -> current::Verdict {
            let cause = if matches!(self.level, Level::Blind | Level::Fault) { Cause::Unseen } else { Cause::Proved };
            current::Verdict { cause, level: self.level, text: self.cause, remedy: self.remedy.into() }
        }
    }

    impl From<current::Verdict> for Verdict {
        fn from(verdict: current::Verdict) -> Self {
            verdict.level.because(verdict.text, verdict.remedy)
        }
    }
}

pub mod judge {
    use super::api::Reply;
    use super::verdict::Verdict;
    use super::{Canary, Cause, Target, Vantage, Workload};
    use crate::prober::judge;
    pub use crate::prober::judge::{
        Endpoint, Survey, Visit, dialled_services, expiry_warnings, ready_endpoints, streak,
    };

    pub fn rollout(workload: &Workload, reply: &Reply, vantage: Vantage) -> Verdict {
        judge::rollout(workload, reply, vantage).into()
    }

    pub fn reach(target: &Target, path: Option<&str>, reply: &Reply) -> Option<Verdict> {
        Some(judge::reach(target, path, reply))
            .filter(|it| it.cause != Cause::WantsClientCertificate)
            .map(Verdict::from)
    }

    pub fn admission(target: &Target, canary: &Canary, reply: &Reply) -> (Verdict, bool) {
        let verdict = judge::admission(target, canary, reply);
        let is_publicly_trusted = verdict.cause == Cause::PubliclyTrusted;
        (verdict.into(), is_publicly_trusted)
    }

    pub fn name_pod(verdict: Verdict, endpoints: &[Endpoint]) -> Verdict {
        Verdict { cause: judge::name_pod(verdict.cause, endpoints), ..verdict }
    }

    pub fn trust(target: &Target, survey: &Survey) -> Verdict {
        judge::trust(target, survey).into()
    }

    pub fn replicas(target: &Target, survey: &Survey) -> Verdict {
        judge::replicas(target, survey).into()
    }
}

pub mod patience {
    use std::collections::{BTreeMap, BTreeSet};
    use std::time::Duration;

    use super::verdict::{Stage, Verdict};
    pub use crate::prober::patience::State;
    use crate::prober::patience::{self, Limits};

    #[derive(Clone, Copy, Debug)]
    pub struct Patience {
        pub limit: Duration,
        pub strict: bool,
    }

    #[derive(Debug)]
    pub struct Progress {
        pub(super) current: patience::Progress,
        /// `verdict` lends these out, so they are kept in their released shape.
        verdicts: BTreeMap<Stage, Verdict>,
    }

    impl Progress {
        pub fn new(patience: Patience) -> Self {
            let limits = Limits { fault: patience.limit, rollout: None, strict: patience.strict, is_inferred: false };
            Self { current: patience::Progress::new(limits), verdicts: BTreeMap::new() }
        }

        pub fn record(&mut self, verdicts: Vec<(Stage, Verdict)>, elapsed: Duration) {
            self.current.record(verdicts.into_iter().map(|(stage, it)| (stage, it.current())).collect(), elapsed);
            self.freeze();
        }

        pub fn cut_short(&mut self) {
            self.current.cut_short();
            self.freeze();
        }

        fn freeze(&mut self) {
            let frozen = |stage| Some((stage, self.current.verdict(stage)?.clone().into()));
            self.verdicts = Stage::ALL.into_iter().filter_map(frozen).collect();
        }

        pub fn verdict(&self, stage: Stage) -> Option<&Verdict> {
            self.verdicts.get(&stage)
        }

        pub fn state(&self, stage: Stage) -> State {
            self.current.state(stage)
        }

        pub fn due(&self) -> BTreeSet<Stage> {
            self.current.due()
        }

        pub fn is_waiting(&self) -> bool {
            self.current.is_waiting()
        }

        pub fn has_passed(&self) -> bool {
            self.current.has_passed()
        }

        pub fn is_over(&self) -> bool {
            self.current.is_over()
        }
    }
}
