//! The canary: a webhook that dials a target as admission does, on one reserved proxy request.
//!
//! It has no caBundle, so the call ends in the TLS handshake and never reaches a handler. The
//! error that the apiserver returns tells how far it got.

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, RuleWithOperations, ServiceReference, ValidatingWebhook,
    ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    LabelSelector, LabelSelectorRequirement, ObjectMeta,
};

use crate::contract::spec::{Canary, Target};

/// How long the apiserver tries a canary's call. A prober must wait longer than this.
pub(crate) const TIMEOUT_SECONDS: i32 = 3;

/// The canary of the `index`th target of `owner`, which must be a DNS label.
pub(crate) fn reserve(owner: &str, index: usize) -> Canary {
    Canary {
        webhook: format!("t{index}.{owner}.canary.webhook-gate"),
        path: format!("/webhook-gate-canary/{owner}/{index}"),
    }
}

/// Makes one webhook for each target that has a canary. Each matches only requests by `username`.
pub(crate) fn configuration(
    mut metadata: ObjectMeta,
    username: &str,
    targets: &[Target],
) -> ValidatingWebhookConfiguration {
    // Without this, AKS edits every configuration so that it leaves the system namespaces alone.
    metadata
        .annotations
        .get_or_insert_default()
        .insert("admissions.enforcer/disabled".to_owned(), "true".to_owned());
    let webhooks = targets
        .iter()
        .filter_map(|target| Some(webhook(target, target.canary.as_ref()?, username)));
    ValidatingWebhookConfiguration {
        metadata,
        webhooks: Some(webhooks.collect()),
    }
}

fn webhook(target: &Target, canary: &Canary, username: &str) -> ValidatingWebhook {
    let one = |word: &str| Some(vec![word.to_owned()]);
    let condition = |name: &str, expression: String| MatchCondition {
        name: name.to_owned(),
        expression,
    };
    ValidatingWebhook {
        name: canary.webhook.clone(),
        admission_review_versions: vec!["v1".to_owned()],
        side_effects: "None".to_owned(),
        failure_policy: Some("Fail".to_owned()),
        timeout_seconds: Some(TIMEOUT_SECONDS),
        client_config: WebhookClientConfig {
            service: Some(ServiceReference {
                namespace: target.namespace.clone(),
                name: target.service.clone(),
                port: Some(target.port.into()),
                path: Some("/webhook-gate-canary".to_owned()),
            }),
            ..Default::default()
        },
        rules: Some(vec![RuleWithOperations {
            api_groups: one(""),
            api_versions: one("v1"),
            operations: one("CONNECT"),
            resources: one("services/proxy"),
            scope: Some("Namespaced".to_owned()),
        }]),
        namespace_selector: Some(LabelSelector {
            // AKS adds its own rule to this list. An upgrade removes that only if it sets the list too.
            match_expressions: Some(vec![LabelSelectorRequirement {
                key: "kubernetes.io/metadata.name".to_owned(),
                operator: "In".to_owned(),
                values: one(&target.namespace),
            }]),
            match_labels: None,
        }),
        match_conditions: Some(vec![
            condition(
                "caller",
                format!("request.userInfo.username == {}", cel_string(username)),
            ),
            condition(
                "service",
                format!("request.name == {}", cel_string(&target.proxy_name())),
            ),
            condition(
                "path",
                format!(
                    "has(object.path) && object.path == {}",
                    cel_string(&canary.path)
                ),
            ),
        ]),
        ..Default::default()
    }
}

/// Every JSON string is a CEL string with the same value.
fn cel_string(text: &str) -> String {
    crate::syntax::json::without_dollars(&text.into())
}
