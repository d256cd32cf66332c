//! Webhook entries of our own, which make the apiserver dial a target as admission does.
//!
//! Each entry matches one request that only the prober sends, and the apiserver's answer to that
//! request says how the call ended.
//!
//! - A *canary* has no caBundle. Its call ends in the TLS handshake, on a new connection each
//!   time, so many calls sample every replica.
//! - A *twin* has the caBundle of a real entry, so the apiserver itself judges trust. A twin that
//!   also has the real path sends a review to the handler.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingWebhook, ValidatingWebhookConfiguration,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

/// How long the apiserver tries a call. A prober must wait longer than this.
pub(crate) const TIMEOUT_SECONDS: i32 = 3;

/// The name of each of our entries ends with this.
pub(crate) const NAME_SUFFIX: &str = ".canary.webhook-gate";

/// No server has a handler here, so a call to it asks nothing of the webhook.
pub(crate) const RESERVED_PATH: &str = "/webhook-gate-canary";

/// What a prober posts to a handler where no twin can: a dry run on an empty ConfigMap.
pub(crate) const ADMISSION_REVIEW: &str = concat!(
    r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"webhook-gate","#,
    r#""dryRun":true,"operation":"CREATE","userInfo":{},"kind":{"version":"v1","kind":"ConfigMap"},"#,
    r#""resource":{"version":"v1","resource":"configmaps"},"#,
    r#""object":{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"webhook-gate"}}}}"#,
);

/// The same for a conversion webhook: it is asked to convert no objects.
pub(crate) const CONVERSION_REVIEW: &str = concat!(
    r#"{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","#,
    r#""request":{"uid":"webhook-gate","desiredAPIVersion":"webhook-gate/v1","objects":[]}}"#,
);

/// One of our entries, and the request that makes the apiserver call it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub webhook: String,
    #[serde(flatten)]
    pub trigger: Trigger,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Trigger {
    /// A dry run that puts the call's label on the gate's own ConfigMap, which has this name.
    ConfigMap(String),
    /// A dry run that creates a ConfigMap with this name and the call's label.
    NewConfigMap(String),
    /// A GET of this path through the target's proxy. Its entry needs `matchConditions`: an
    /// apiserver that drops them would call it for everybody's proxy requests.
    Path(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Twin {
    pub call: Call,
    /// The real path that it posts to. Without one, it only tests trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler: Option<String>,
    /// The prober cannot see the real entry, and takes the twin's caBundle for the real one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stands_alone: bool,
}

impl Call {
    /// The canary of the `index`th target of `owner`, which must be a DNS label.
    pub(crate) fn canary(owner: &str, index: usize, trigger: Trigger) -> Self {
        Self {
            webhook: format!("t{index}.{owner}{NAME_SUFFIX}"),
            trigger,
        }
    }

    /// The `owner` that was given to [`Self::canary`].
    pub(crate) fn owner(&self) -> &str {
        let name = self.webhook.trim_end_matches(NAME_SUFFIX);
        name.rsplit('.').next().unwrap_or(name)
    }

    /// Another entry for the same target. `word` must be a DNS label.
    pub(crate) fn sibling(&self, word: &str) -> Self {
        let trigger = match &self.trigger {
            Trigger::Path(path) => Trigger::Path(format!("{path}/{word}")),
            by_label => by_label.clone(),
        };
        Self {
            webhook: format!("{word}.{}", self.webhook),
            trigger,
        }
    }

    /// The key of the label that a dry run carries.
    pub(crate) fn label(&self) -> String {
        format!("{}/call", self.webhook)
    }
}

pub(crate) fn configuration(
    mut metadata: ObjectMeta,
    entries: Vec<ValidatingWebhook>,
) -> ValidatingWebhookConfiguration {
    // Without this, AKS edits every configuration so that it leaves the system namespaces alone.
    metadata
        .annotations
        .get_or_insert_default()
        .insert("admissions.enforcer/disabled".to_owned(), "true".to_owned());

    ValidatingWebhookConfiguration {
        metadata,
        webhooks: Some(entries),
    }
}
