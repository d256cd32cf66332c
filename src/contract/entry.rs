//! A canary or a twin, as an entry of a ValidatingWebhookConfiguration.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, RuleWithOperations, ServiceReference, ValidatingWebhook, WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::canary::{Call, TIMEOUT_SECONDS, Trigger};
use super::spec::Target;

impl Call {
    /// The entry that dials `path` of `target`, and trusts the PEM in `ca_bundle`.
    pub(crate) fn entry(
        &self,
        target: &Target,
        path: &str,
        ca_bundle: Option<Vec<u8>>,
    ) -> ValidatingWebhook {
        let service = ServiceReference {
            namespace: target.namespace.clone(),
            name: target.service.clone(),
            port: Some(target.port.into()),
            path: Some(path.to_owned()),
        };
        let mut entry = ValidatingWebhook {
            name: self.webhook.clone(),
            admission_review_versions: vec!["v1".to_owned()],
            side_effects: "None".to_owned(),
            failure_policy: Some("Fail".to_owned()),
            timeout_seconds: Some(TIMEOUT_SECONDS),
            client_config: WebhookClientConfig {
                service: Some(service),
                ca_bundle: ca_bundle.map(ByteString),
                url: None,
            },
            namespace_selector: Some(selector("kubernetes.io/metadata.name", &target.namespace)),
            ..Default::default()
        };

        let (operation, resource) = match &self.trigger {
            Trigger::ConfigMap(_) => ("UPDATE", "configmaps"),
            Trigger::NewConfigMap(_) => ("CREATE", "configmaps"),
            Trigger::Path(_) => ("CONNECT", "services/proxy"),
        };
        entry.rules = Some(vec![RuleWithOperations {
            api_groups: one(""),
            api_versions: one("v1"),
            operations: one(operation),
            resources: one(resource),
            scope: Some("Namespaced".to_owned()),
        }]);

        if let Trigger::Path(path) = &self.trigger {
            entry.match_conditions = Some(vec![is_request_for(path)]);
        } else {
            entry.object_selector = Some(selector(&self.label(), "true"));
        }
        entry
    }
}

fn one(word: &str) -> Option<Vec<String>> {
    Some(vec![word.to_owned()])
}

/// This uses expressions, not `matchLabels`. AKS adds a rule of its own to that list, and an
/// upgrade removes the rule only if it sets the list too.
fn selector(key: &str, value: &str) -> LabelSelector {
    let requirement = LabelSelectorRequirement {
        key: key.to_owned(),
        operator: "In".to_owned(),
        values: one(value),
    };
    LabelSelector {
        match_expressions: Some(vec![requirement]),
        match_labels: None,
    }
}

fn is_request_for(path: &str) -> MatchCondition {
    // Every JSON string is a CEL string with the same value.
    let path = serde_json::Value::from(path);
    MatchCondition {
        name: "path".to_owned(),
        expression: format!("has(object.path) && object.path == {path}"),
    }
}
