//! The twenty rules of the release.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::settings::rule::RuleId;
pub use crate::settings::rule::{Severity, reference};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    ServiceMissing,
    PortMissing,
    NoBackend,
    SanMismatch,
    CaMismatch,
    CertificateExpired,
    CaSourceMissing,
    ReadinessOffPort,
    InterceptsOwnObject,
    SelfDeadlock,
    GateMissing,
    ServiceRenamed,
    CaChangedWithoutRestart,
    MissingDependency,
    DanglingDependency,
    DependencyCycle,
    ProviderNotGated,
    BackendInSameRelease,
    MissingHealthCheck,
    NotAnalysed,
}

impl Rule {
    /// New rules are added after these, so each has the same place in both enums.
    pub(super) fn current(self) -> RuleId {
        RuleId::value_variants()[self as usize]
    }

    pub(super) fn released(id: RuleId) -> Option<Self> {
        Self::value_variants().get(id as usize).copied()
    }

    pub fn id(self) -> String {
        self.current().id()
    }

    pub fn page(self) -> String {
        self.current().page()
    }

    pub fn summary(self) -> String {
        self.current().summary()
    }

    pub fn remedy(self) -> String {
        self.current().remedy()
    }
}
