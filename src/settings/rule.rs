//! What `check`, `fleet` and `order` can find. Each rule's page is a section of `templates/rules.md`.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

const PAGES: &str = include_str!("../../templates/rules.md");
const REMEDY: &str = "**Remedy:** ";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Note,
    Warning,
    Error,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RuleId {
    // The rules of `check`.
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
    SecondWriter,
    LeftAfterUninstall,
    ConversionMisrouted,
    SelectorTooWide,
    CrdInSameRelease,
    PolicyBlocksApiserver,
    CertificateTooLate,
    RuleMatchesNothing,
    KubeletPort,
    OutlivesOperator,
    RolloutOutage,
    GuardsSystemObjects,
    StuckTerminating,

    // The rules of `fleet` and `order`.
    MissingDependency,
    DanglingDependency,
    DependencyCycle,
    ProviderNotGated,
    BackendInSameRelease,
    MissingHealthCheck,
    NotAnalysed,
    HookCrashesFlux,
}

impl RuleId {
    /// The name that users see, such as `port-missing`.
    pub(crate) fn id(self) -> String {
        let value = self.to_possible_value().expect("no rule is skipped");
        value.get_name().to_owned()
    }

    /// The rule's page as Markdown, from its heading on.
    pub(crate) fn page(self) -> String {
        let heading = format!("### {}", self.id());
        let body: Vec<_> = PAGES
            .lines()
            .skip_while(|line| *line != heading)
            .skip(1)
            .take_while(|line| !line.starts_with("##"))
            .collect();

        format!("{heading}\n{}\n", body.join("\n").trim_end())
    }

    /// The page's first paragraph, on one line.
    pub(crate) fn summary(self) -> String {
        let page = self.page();
        let paragraph = page.split("\n\n").nth(1).unwrap_or_default();
        paragraph.replace('\n', " ")
    }

    /// The page's last paragraph, on one line.
    pub(crate) fn remedy(self) -> String {
        let page = self.page();
        let (_, remedy) = page.split_once(REMEDY).unwrap_or_default();
        remedy.trim().replace('\n', " ")
    }
}

/// Every page, as `docs/checks.md` holds them.
pub(crate) fn reference() -> String {
    PAGES.replace('\r', "")
}
