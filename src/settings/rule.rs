//! What `check` and `order` can find. Each rule's page is a section of `templates/rules.md`.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

const PAGES: &str = include_str!("../../templates/rules.md");
const REMEDY: &str = "**Remedy:** ";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Note,
    Warning,
    Error,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RuleId {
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
    HookCrashesFlux,
    SecondWriter,
    LeftAfterUninstall,
    ConversionMisrouted,
    SelectorTooWide,
    CrdInSameRelease,
    PolicyBlocksApiserver,
    CertificateTooLate,
    RuleMatchesNothing,
    KubeletPort,
}

impl RuleId {
    pub(crate) fn id(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }

    /// The rule's page as Markdown, from its heading on.
    pub(crate) fn page(self) -> String {
        let heading = format!("### {}", self.id());
        let below = PAGES
            .lines()
            .skip_while(|line| *line != heading)
            .skip(1)
            .take_while(|line| !line.starts_with("##"));
        format!(
            "{heading}\n{}\n",
            below.collect::<Vec<_>>().join("\n").trim_end()
        )
    }

    /// The page's first paragraph.
    pub(crate) fn summary(self) -> String {
        self.page()
            .split("\n\n")
            .nth(1)
            .unwrap_or_default()
            .replace('\n', " ")
    }

    pub(crate) fn remedy(self) -> String {
        self.page()
            .split_once(REMEDY)
            .map(|(_, remedy)| remedy.trim().replace('\n', " "))
            .unwrap_or_default()
    }
}

/// Every page, as `docs/checks.md` holds them.
pub(crate) fn reference() -> String {
    PAGES.replace('\r', "")
}
