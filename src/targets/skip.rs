//! The webhooks that get no gate, and why.

use super::SKIP_ANNOTATION;
use super::candidate::Candidate;
use crate::k8s::manifest::{Address, Object, View};
use crate::settings::TargetSettings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Service(Address),
    Url(String),
}

impl Subject {
    pub(crate) fn address(&self) -> Option<&Address> {
        if let Self::Service(address) = self {
            Some(address)
        } else {
            None
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Service(address) => address.fmt(f),
            Self::Url(url) => url.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Skipped {
    pub subject: Subject,
    pub reason: SkipReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SkipReason {
    DialledByUrl,
    SkipOption,
    SkipAnnotation,
    NotInStream,
    ExternalName,
    NoSelector,
    ScaledToZero,
}

impl std::fmt::Display for SkipReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::DialledByUrl => "it is dialled by URL, not through a Service",
            Self::SkipOption => "--skip names it",
            Self::SkipAnnotation => "the Service has the webhook-gate/skip annotation",
            Self::NotInStream => {
                "the Service is not in the stream. If another release or the operator makes it, pass --service"
            }
            Self::ExternalName => "it is an ExternalName Service, which the apiserver cannot proxy",
            Self::NoSelector => {
                "the Service has no selector, and the apiserver proxies only to pods"
            }
            Self::ScaledToZero => "its workload is scaled to zero",
        })
    }
}

pub(super) fn reason(
    address: &Address,
    candidate: &Candidate,
    service: Option<&Object>,
    workloads: &[&Object],
    settings: &TargetSettings,
) -> Option<SkipReason> {
    if settings.skip.iter().any(|name| name.covers(address)) {
        return Some(SkipReason::SkipOption);
    }
    let Some(service) = service else {
        return (!candidate.is_demanded).then_some(SkipReason::NotInStream);
    };

    let has_no_pod = !workloads.is_empty()
        && workloads
            .iter()
            .all(|workload| workload.is_scaled_to_zero());
    if service.value["metadata"]["annotations"][SKIP_ANNOTATION].is_true() {
        Some(SkipReason::SkipAnnotation)
    } else if service.spec()["type"] == "ExternalName" {
        Some(SkipReason::ExternalName)
    } else if service.spec()["selector"].labels().is_empty() && !candidate.is_demanded {
        Some(SkipReason::NoSelector)
    } else if has_no_pod {
        Some(SkipReason::ScaledToZero)
    } else {
        None
    }
}
