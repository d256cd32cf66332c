//! The stages, and what one look at a stage can conclude.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Rollout,
    Reach,
    Admission,
    Trust,
    Replicas,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Rollout, Self::Reach, Self::Admission, Self::Trust, Self::Replicas];

    pub fn name(self) -> &'static str {
        ["rollout", "reach", "admission", "trust", "replicas"][self as usize]
    }
}

/// From the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Proved,
    /// The check cannot be made, and waiting would not help.
    Unproved,
    /// Perhaps on its way, perhaps meant to stay so: awaited for half the limit.
    Slow,
    /// The apiserver does not let us look just now: awaited until the limit.
    Blind,
    /// A fault was seen.
    Fault,
}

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

    /// The first of the gravest. With none, there was nothing to object to.
    pub fn gravest(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().fold(Self::PROVED, |worst, next| if next.level > worst.level { next } else { worst })
    }
}
