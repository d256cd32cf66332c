//! The commands that would mend a live fault. They are only printed, and never run here.

use serde_json::{Value, json};

use super::words::siblings;
use crate::contract::spec::ConfigurationKind;
use crate::k8s::admission::NAMESPACE_NAME;
use crate::k8s::manifest::{Dial, Object, View};
use crate::syntax::yaml::pointer;

pub(crate) struct Kubectl {
    /// The flags by which kubectl reaches the same cluster as we did.
    pub flags: Vec<String>,
}

impl Kubectl {
    /// A command line, quoted for a shell.
    fn line(&self, arguments: &[&str]) -> String {
        let mut words = vec!["kubectl"];
        words.extend(self.flags.iter().map(String::as_str));
        words.extend(arguments);
        shlex::try_join(words).unwrap_or_default()
    }

    fn patch(&self, dial: &Dial, operations: &[Value]) -> String {
        let patch = json!(operations).to_string();
        self.line(&["patch", &resource(dial), "--type=json", "--patch", &patch])
    }

    /// Sets one field in each of `webhooks`, which share a configuration.
    fn set(&self, webhooks: &[Dial], field: &str, value: &Value) -> String {
        let mut operations = Vec::new();
        for webhook in webhooks {
            let entry = pointer(&webhook.entry_path());
            let name = &webhook.entry["name"];
            // The test makes the patch fail if the entries have changed places meanwhile.
            operations.push(json!({"op": "test", "path": format!("{entry}/name"), "value": name}));
            operations
                .push(json!({"op": "add", "path": format!("{entry}/{field}"), "value": value}));
        }
        self.patch(&webhooks[0], &operations)
    }

    fn fail_open(&self, dial: &Dial) -> String {
        let command = self.set(&siblings(dial), "failurePolicy", &json!("Ignore"));
        format!("Until then, let requests through unchecked:\n{command}")
    }

    /// The remedy for an entry with nothing behind it. `is_whole` says that no other entry of its
    /// configuration works either.
    pub(super) fn remove(&self, dial: &Dial, is_whole: bool) -> String {
        let way_out = if dial.kind == ConfigurationKind::CustomResourceDefinition {
            // Deleting a CRD would delete its objects.
            let off = json!({"strategy": "None"});
            let operation = json!({"op": "replace", "path": "/spec/conversion", "value": off});
            let command = self.patch(dial, &[operation]);
            format!("If its versions have the same fields, you can turn conversion off:\n{command}")
        } else if is_whole || !dial.kind.is_admission() {
            let command = self.line(&["delete", &resource(dial)]);
            format!("If its operator is gone for good, remove it:\n{command}")
        } else {
            self.fail_open(dial)
        };

        format!("Install or mend the release that serves it. {way_out}")
    }

    /// The remedy for an entry whose Service has no ready endpoint.
    pub(super) fn revive(&self, dial: &Dial, workload: Option<&Object>) -> String {
        let Some(workload) = workload else {
            return self.remove(dial, false);
        };
        let name = workload.to_string().to_lowercase();
        let namespace = workload.namespace().unwrap_or_default();

        if workload.is_scaled_to_zero() {
            let command = self.line(&["scale", "-n", namespace, &name, "--replicas=1"]);
            return format!("Start its pods:\n{command}");
        }

        let command = self.line(&["rollout", "restart", "-n", namespace, &name]);
        let mut remedy = format!("See why its pods are not Ready, or restart them:\n{command}");
        if dial.blocks_when_broken() {
            remedy += &format!("\n{}", self.fail_open(dial));
        }
        remedy
    }

    /// A command that copies the CA from the Secret of the workload's pods into the caBundle.
    pub(super) fn copy_ca(
        &self,
        dial: &Dial,
        namespace: &str,
        workload: Option<&Object>,
    ) -> String {
        const PLACEHOLDER: &str = "CA_BUNDLE";
        const TEMPLATE: &str = r#"--template={{or (index .data "ca.crt") (index .data "ca") (index .data "tls.crt")}}"#;

        let secret = workload.and_then(certificate_secret).unwrap_or("NAME");
        let read = self.line(&[
            "get",
            "-n",
            namespace,
            &format!("secret/{secret}"),
            TEMPLATE,
        ]);

        let operation = |sibling: Dial| {
            let path = pointer(&sibling.path_to(&["caBundle"]));
            json!({"op": "add", "path": path, "value": PLACEHOLDER})
        };
        let operations: Value = siblings(dial).into_iter().map(operation).collect();
        // The operations hold no name from the cluster, so they can stand in quotes as they are.
        let operations = operations.to_string().replace(PLACEHOLDER, r#"'"$ca"'"#);
        let patch = self.line(&["patch", &resource(dial), "--type=json", "--patch"]);

        format!("ca=$({read}) && {patch} '{operations}'")
    }

    /// A command that makes the webhook pass over `namespace`.
    pub(super) fn exempt(&self, dial: &Dial, namespace: &str) -> String {
        let mut selector = dial.entry["namespaceSelector"].clone();
        let mut expressions = selector["matchExpressions"].items().to_vec();
        expressions
            .push(json!({"key": NAMESPACE_NAME, "operator": "NotIn", "values": [namespace]}));
        selector["matchExpressions"] = expressions.into();

        self.set(std::slice::from_ref(dial), "namespaceSelector", &selector)
    }

    /// A command that removes the finalizers of a custom resource.
    pub(super) fn lift_finalizers(&self, resource: &Object, definition: &Object) -> String {
        // With the version in which it was listed, the request needs no conversion.
        let plural = definition.spec()["names"]["plural"].text();
        let (version, group) = (resource.version(), resource.group());
        let name = format!("{plural}.{version}.{group}/{}", resource.name());

        // The test keeps the command from a later object of the same name.
        let uid = &resource.value["metadata"]["uid"];
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "remove", "path": "/metadata/finalizers"},
        ]);
        let patch = patch.to_string();

        let mut arguments = vec!["patch", &name, "--type=json", "--patch", &patch];
        if let Some(namespace) = resource.namespace() {
            arguments.extend(["-n", namespace]);
        }
        self.line(&arguments)
    }
}

fn resource(dial: &Dial) -> String {
    format!("{}/{}", dial.kind.plural(), dial.object.name())
}

/// The mounted Secret that most likely holds the workload's certificate.
fn certificate_secret<'w>(workload: &'w Object) -> Option<&'w str> {
    let secrets = workload.mounted_secrets();
    let likely = secrets
        .iter()
        .find(|secret| secret.name.contains("tls") || secret.name.contains("cert"));
    Some(likely.or(secrets.first())?.name)
}
