//! The stages, and what one look at a stage can conclude.

use std::borrow::Cow;

use serde::Serialize;

use super::cause::Cause;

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

/// The levels are listed from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Proved,
    /// The check cannot be made, and waiting would not help.
    Unproved,
    /// It may be on its way, or be meant to stay so. It is awaited for half the limit.
    Slow,
    /// The apiserver does not let us look just now. That is awaited for the whole limit.
    Blind,
    /// A fault was seen.
    Fault,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub cause: Cause,
    /// This is the cause's own level, unless the spec gives a reason for less.
    pub level: Level,
    pub text: String,
    pub remedy: Cow<'static, str>,
}

impl Verdict {
    pub(crate) const PROVED: Self = Self {
        cause: Cause::Proved,
        level: Level::Proved,
        text: String::new(),
        remedy: Cow::Borrowed(""),
    };

    /// Returns the first of the gravest. With no verdict, there was nothing to object to.
    pub(crate) fn gravest(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts
            .into_iter()
            .reduce(|worst, next| {
                if next.level > worst.level {
                    next
                } else {
                    worst
                }
            })
            .unwrap_or(Self::PROVED)
    }

    pub(crate) fn at_most(self, level: Level) -> Self {
        Self {
            level: self.level.min(level),
            ..self
        }
    }
}
