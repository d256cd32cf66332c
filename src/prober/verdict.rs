//! The stages, and what one look at a stage can conclude.

use serde::Serialize;

use crate::contract::cause::{Cause, Level};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stage {
    Rollout,
    Reach,
    Admission,
    Trust,
    Replicas,
}

impl Stage {
    pub(crate) const ALL: [Self; 5] = [
        Self::Rollout,
        Self::Reach,
        Self::Admission,
        Self::Trust,
        Self::Replicas,
    ];

    pub(crate) fn name(self) -> &'static str {
        ["rollout", "reach", "admission", "trust", "replicas"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub cause: Cause,
    /// This is the cause's own level, unless the spec gives a reason for less.
    pub level: Level,
    pub text: String,
}

impl Cause {
    /// The verdict of a look that found this, with words for what it saw.
    pub(crate) fn seen(self, text: impl Into<String>) -> Verdict {
        Verdict {
            cause: self,
            level: self.level(),
            text: text.into(),
        }
    }
}

impl Verdict {
    pub(crate) const PROVED: Self = Self {
        cause: Cause::Proved,
        level: Level::Proved,
        text: String::new(),
    };

    /// Returns the first of the gravest. With no verdict, there was nothing to object to.
    pub(crate) fn gravest(verdicts: impl IntoIterator<Item = Self>) -> Self {
        let mut verdicts = verdicts.into_iter();
        let mut worst = verdicts.next().unwrap_or(Self::PROVED);
        for next in verdicts {
            if next.level > worst.level {
                worst = next;
            }
        }
        worst
    }

    pub(crate) fn is_proved(&self) -> bool {
        self.level == Level::Proved
    }

    pub(crate) fn at_most(self, level: Level) -> Self {
        Self {
            level: self.level.min(level),
            ..self
        }
    }
}
