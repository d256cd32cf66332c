//! The programs that apply a gate, each as a row of what it can do. No other file names a host.

use clap::builder::PossibleValue;
use serde::{Deserialize, Serialize};

use super::Delivery;
use crate::syntax::stream::HELM4_FILENAME;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Profile {
    /// The value of `--host`.
    pub name: &'static str,
    /// What `--help` says of it. A row without this cannot be chosen by name.
    help: Option<&'static str>,
    /// Its name in a sentence.
    pub title: &'static str,
    is_shown_by: fn(&Clues) -> bool,
    /// The variable in which it passes the release's namespace.
    namespace_variable: Option<&'static str>,
    pub delivery: Delivery,
    /// Whether a hook that we add is run as a hook, and not applied as an ordinary object.
    pub runs_added_hooks: bool,
    pub hook_dialect: HookDialect,
    pub chart_hooks: ChartHooks,
    pub creates_in_stream_order: bool,
    /// Whether it keeps the chart's hooks from a post-renderer.
    pub hides_hooks: bool,
    /// Whether each deploy sets a sentinel's replicas again, with no conflict and no fight over drift.
    pub restores_replicas: bool,
    /// Whether it ends a hook at a timeout of its own, which the user sets to suit the release.
    pub limits_hooks: bool,
    /// Whether only the flags on Helm's command line decide what is awaited.
    pub waits_by_flags: bool,
    /// Whether it may be Helm 3 after all, and so take the gate for a host that it is not.
    pub may_be_helm3: bool,
    /// Whether it can be asked to print a hook's log. A program that embeds Helm may crash on that.
    pub prints_hook_log: bool,
    /// Whether its wait counts a ReplicaSet as ready when the cluster refuses to create the pod.
    pub passes_empty_replica_set: bool,
    /// Whether its wait fails at once for a workload that is gone, and the next deploy creates that again.
    pub stops_at_missing_workload: bool,
    /// Whether it refuses a document that is only a string, and shows that string to the user.
    pub quotes_a_bare_string: bool,
    /// Whether it stops when we fail. One that does not would take our empty output for an empty release.
    pub heeds_exit_code: bool,
    /// Whether its own post-renderers are plugins, which `--after` may then name.
    pub has_plugins: bool,
    /// How many seconds it gives a hook by default, where that is short, and the setting that gives more.
    pub time_limit: Option<(u64, &'static str)>,
    /// How the name of its process starts, where that does not say that it embeds Helm.
    program: Option<&'static str>,
}

/// The annotations that a host reads on a hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookDialect {
    /// `helm.sh/hook`, with weights.
    Events,
    /// `argocd.argoproj.io/hook`, with sync waves.
    Waves,
}

/// When the chart's own post hooks run, as seen from a gate that is an ordinary object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChartHooks {
    /// They wait for the gate, so the gate must not wait for them.
    AfterObjects,
    /// They are applied along with everything else.
    WithObjects,
    /// The gate is no part of the release, so nothing in the release waits for it.
    Apart,
}

/// The process that runs us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallerKind {
    Helm,
    EmbedsHelm,
    /// The program of the row with this name, which embeds Helm.
    Row(&'static str),
    /// The stream is Helm's, and the caller is hidden or has Helm's code in it.
    MaybeHelm,
    Other,
}

/// What a host is recognised by. Each is a function, because most are never needed.
pub(crate) struct Clues<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub has_annotation: &'a dyn Fn(&str) -> bool,
    pub caller: &'a dyn Fn() -> CallerKind,
}

const PLAIN: Profile = Profile {
    name: "plain",
    help: Some("kubectl apply, and anything else"),
    title: "kubectl",
    is_shown_by: |_| true,
    namespace_variable: None,
    delivery: Delivery::Job,
    runs_added_hooks: false,
    hook_dialect: HookDialect::Events,
    chart_hooks: ChartHooks::WithObjects,
    creates_in_stream_order: true,
    hides_hooks: false,
    restores_replicas: false,
    limits_hooks: false,
    waits_by_flags: false,
    may_be_helm3: false,
    prints_hook_log: false,
    passes_empty_replica_set: false,
    stops_at_missing_workload: false,
    quotes_a_bare_string: false,
    heeds_exit_code: true,
    has_plugins: false,
    time_limit: None,
    program: None,
};

const HELM3: Profile = Profile {
    name: "helm3",
    help: Some("Helm 3: added hooks are ordinary objects"),
    title: "Helm 3",
    is_shown_by: |clues| !matches!((clues.caller)(), CallerKind::MaybeHelm | CallerKind::Other),
    delivery: Delivery::Sentinel,
    chart_hooks: ChartHooks::AfterObjects,
    hides_hooks: true,
    restores_replicas: true,
    waits_by_flags: true,
    passes_empty_replica_set: true,
    stops_at_missing_workload: true,
    ..PLAIN
};

/// It may be Helm 3, or a pipe from `helm template` to anything. So it gets a Job and a sentinel.
const UNSEEN: Profile = Profile {
    name: "unseen",
    help: None,
    title: "The program that runs us",
    is_shown_by: |clues| (clues.caller)() == CallerKind::MaybeHelm,
    chart_hooks: ChartHooks::AfterObjects,
    passes_empty_replica_set: true,
    may_be_helm3: true,
    ..PLAIN
};

const HELM4: Profile = Profile {
    name: "helm4",
    help: Some("The Helm 4 program: added hooks are real"),
    title: "Helm 4",
    is_shown_by: |clues| (clues.has_annotation)(HELM4_FILENAME),
    delivery: Delivery::Hook,
    runs_added_hooks: true,
    chart_hooks: ChartHooks::AfterObjects,
    creates_in_stream_order: false,
    limits_hooks: true,
    waits_by_flags: true,
    prints_hook_log: true,
    quotes_a_bare_string: true,
    has_plugins: true,
    ..PLAIN
};

const HELM4_EMBEDDED: Profile = Profile {
    name: "helm4-embedded",
    help: Some("Another program with Helm 4 inside: the same, but it is not asked to print a log"),
    is_shown_by: |clues| {
        (clues.has_annotation)(HELM4_FILENAME)
            && matches!(
                (clues.caller)(),
                CallerKind::EmbedsHelm | CallerKind::Row(_)
            )
    },
    prints_hook_log: false,
    ..HELM4
};

const ARGO_CD: Profile = Profile {
    name: "argocd",
    help: Some("Argo CD"),
    title: "Argo CD",
    is_shown_by: |clues| (clues.variable)("ARGOCD_APP_NAME").is_some(),
    namespace_variable: Some("ARGOCD_APP_NAMESPACE"),
    hook_dialect: HookDialect::Waves,
    limits_hooks: false,
    ..HELM4_EMBEDDED
};

const TERRAFORM: Profile = Profile {
    name: "terraform",
    help: Some("Terraform's and OpenTofu's helm_release, which has Helm 3 inside"),
    title: "helm_release",
    is_shown_by: |clues| (clues.caller)() == CallerKind::Row("terraform"),
    program: Some("terraform-provider-helm"),
    ..HELM3
};

/// Its Release has Helm 3 inside, and its Chart applies the objects itself. Both wait for a Deployment.
const PULUMI: Profile = Profile {
    name: "pulumi",
    help: Some("Pulumi's Release and Chart"),
    title: "Pulumi",
    is_shown_by: |clues| (clues.caller)() == CallerKind::Row("pulumi"),
    program: Some("pulumi-resource-kubernetes"),
    restores_replicas: false,
    passes_empty_replica_set: false,
    stops_at_missing_workload: false,
    ..HELM3
};

/// It runs us from its own post-renderer, and by default has Helm wait for nothing. It then watches Deployments itself.
const SKAFFOLD: Profile = Profile {
    name: "skaffold",
    help: Some("Skaffold, with Helm 3"),
    title: "Skaffold",
    is_shown_by: |clues| (clues.variable)("SKAFFOLD_CMDLINE").is_some(),
    heeds_exit_code: false,
    waits_by_flags: false,
    passes_empty_replica_set: false,
    stops_at_missing_workload: false,
    ..HELM3
};

const SKAFFOLD_ON_HELM4: Profile = Profile {
    name: "skaffold-helm4",
    help: Some("Skaffold, with Helm 4"),
    title: "Skaffold",
    is_shown_by: |clues| (SKAFFOLD.is_shown_by)(clues) && (HELM4.is_shown_by)(clues),
    heeds_exit_code: false,
    waits_by_flags: false,
    ..HELM4
};

/// It runs no post-renderer program. A sentinel in a bundle's manifests holds its Ready with no limit on time.
const RANCHER_FLEET: Profile = Profile {
    name: "rancher-fleet",
    help: Some("Rancher Fleet"),
    title: "Rancher Fleet",
    is_shown_by: |_| false,
    delivery: Delivery::Sentinel,
    time_limit: Some((30, "helm.timeoutSeconds")),
    limits_hooks: false,
    ..HELM4_EMBEDDED
};

const FLUX: Profile = Profile {
    name: "flux",
    help: None,
    title: "helm-controller",
    ..HELM4_EMBEDDED
};

/// Nothing says which version runs. The gate is a hook, and also works as an ordinary Job.
const FLUX_OF_ANY_VERSION: Profile = Profile {
    may_be_helm3: true,
    ..FLUX
};

const FLUX_ON_HELM3: Profile = Profile {
    name: "flux-1.4",
    help: None,
    title: "helm-controller 1.4",
    // Drift detection would put the object back.
    stops_at_missing_workload: false,
    ..HELM3
};

/// It starts along with the release, and Flux never runs a failed Job again. A sentinel keeps trying.
const FLUX_KUSTOMIZATION: Profile = Profile {
    name: "flux-kustomization",
    help: None,
    title: "kustomize-controller",
    delivery: Delivery::Sentinel,
    chart_hooks: ChartHooks::Apart,
    ..PLAIN
};

/// An Application that creates the release's own. Nothing in the release waits for its hook.
const ARGO_CD_PARENT: Profile = Profile {
    name: "argocd-parent",
    help: None,
    chart_hooks: ChartHooks::Apart,
    ..ARGO_CD
};

/// The hosts that run this program. The first that its clues show is taken.
const TABLE: [Profile; 11] = [
    ARGO_CD,
    SKAFFOLD_ON_HELM4,
    SKAFFOLD,
    HELM4_EMBEDDED,
    HELM4,
    TERRAFORM,
    PULUMI,
    HELM3,
    UNSEEN,
    RANCHER_FLEET,
    PLAIN,
];

/// The row that knows the process with this name.
pub(crate) fn caller_named(program: &str) -> Option<CallerKind> {
    TABLE
        .iter()
        .find(|row| {
            row.program
                .is_some_and(|prefix| program.starts_with(prefix))
        })
        .map(|row| CallerKind::Row(row.name))
}

/// The namespace of the release, where a host passes it.
pub(crate) fn namespace_from(variable: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    TABLE
        .iter()
        .find_map(|row| variable(row.namespace_variable?))
}

/// The host of a patch in a HelmRelease.
pub(crate) fn for_patch(controller: Controller) -> Profile {
    match controller {
        Controller::OrdinaryObjects => FLUX_ON_HELM3,
        Controller::RealHooks => FLUX,
        Controller::Unknown => FLUX_OF_ANY_VERSION,
    }
}

/// The host of a gate that is kept apart from its HelmRelease.
pub(crate) fn for_standalone() -> Profile {
    FLUX_KUSTOMIZATION
}

/// The host of a gate that stands between two waves of Applications.
pub(crate) fn for_parent() -> Profile {
    ARGO_CD_PARENT
}

/// The version of helm-controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Controller {
    /// Flux 2.7 and earlier: the gate is a sentinel
    OrdinaryObjects,
    /// Flux 2.8 and later: the gate is a real hook
    RealHooks,
    /// Nothing says which version runs
    Unknown,
}

/// The value of `--host`: a row of the table, or `auto`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Name", into = "Name")]
pub(crate) struct HostChoice(Option<Profile>);

#[derive(Serialize, Deserialize)]
struct Name(String);

const AUTO: &str = "auto";

impl HostChoice {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let row = TABLE
            .into_iter()
            .find(|row| row.name == name && row.help.is_some());
        (row.is_some() || name == AUTO).then_some(Self(row))
    }

    pub(crate) fn possible_values() -> impl Iterator<Item = PossibleValue> {
        let auto = PossibleValue::new(AUTO)
            .help("Tell from the stream, the environment and the calling process");
        std::iter::once(auto).chain(
            TABLE
                .iter()
                .filter_map(|row| Some(PossibleValue::new(row.name).help(row.help?))),
        )
    }

    /// The host of a stream that is applied as we write it.
    pub(crate) fn for_stream(self, clues: &Clues) -> Profile {
        self.0
            .or_else(|| TABLE.into_iter().find(|row| (row.is_shown_by)(clues)))
            .unwrap_or(PLAIN)
    }

    /// The host, as far as it shows before `text` is parsed.
    pub(crate) fn for_unparsed(
        self,
        text: &str,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Profile {
        self.for_stream(&Clues {
            variable,
            has_annotation: &|key| text.contains(key),
            caller: &|| CallerKind::Other,
        })
    }

    /// The host of what kustomize builds, which may end up in a chart that any program installs.
    pub(crate) fn for_resource_list(self, variable: &dyn Fn(&str) -> Option<String>) -> Profile {
        let clues = Clues {
            variable,
            has_annotation: &|_| false,
            caller: &|| CallerKind::Other,
        };
        Profile {
            prints_hook_log: false,
            ..self.for_stream(&clues)
        }
    }

    /// The host of a chart's own template. Every host runs that as a hook, Flux included.
    pub(crate) fn for_template(self) -> Profile {
        let Profile {
            title, time_limit, ..
        } = self.0.unwrap_or(HELM4_EMBEDDED);
        self.0
            .filter(|row| row.hook_dialect != HookDialect::Events)
            .unwrap_or(Profile {
                title,
                time_limit,
                ..HELM4_EMBEDDED
            })
    }
}

impl TryFrom<Name> for HostChoice {
    type Error = serde::de::value::Error;

    fn try_from(Name(name): Name) -> Result<Self, Self::Error> {
        let known = || {
            Self::possible_values()
                .map(|value| format!("`{}`", value.get_name()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        // These are serde's words for an enum, which the config file's reader turns into a suggestion.
        Self::named(&name).ok_or_else(|| {
            serde::de::Error::custom(format!(
                "unknown variant `{name}`, expected one of {}",
                known()
            ))
        })
    }
}

impl From<HostChoice> for Name {
    fn from(choice: HostChoice) -> Self {
        Self(choice.0.map_or(AUTO, |row| row.name).to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_is_told_by_its_clues() {
        let cases = [
            (true, true, CallerKind::Helm, "argocd"),
            (false, true, CallerKind::Helm, "helm4"),
            (false, true, CallerKind::Other, "helm4"),
            (false, true, CallerKind::EmbedsHelm, "helm4-embedded"),
            (false, false, CallerKind::Helm, "helm3"),
            (false, false, CallerKind::EmbedsHelm, "helm3"),
            (
                false,
                false,
                caller_named("terraform-provider-helm_v3.1.2").unwrap(),
                "terraform",
            ),
            (
                false,
                true,
                caller_named("terraform-provider-helm_v4").unwrap(),
                "helm4-embedded",
            ),
            (
                false,
                false,
                caller_named("pulumi-resource-kubernetes").unwrap(),
                "pulumi",
            ),
            (false, false, CallerKind::MaybeHelm, "unseen"),
            (false, true, CallerKind::MaybeHelm, "helm4"),
            (false, false, CallerKind::Other, "plain"),
        ];
        for (has_variable, has_annotation, caller, name) in cases {
            let variable =
                |name: &str| (has_variable && name.starts_with("ARGOCD")).then(String::new);
            let clues = Clues {
                variable: &variable,
                has_annotation: &|_| has_annotation,
                caller: &|| caller,
            };
            assert_eq!(HostChoice::default().for_stream(&clues).name, name);
        }
    }
}
