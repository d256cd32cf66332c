//! A NetworkPolicy keeps the apiserver from the webhook's port.

use std::collections::HashMap;

use serde_json::Value;

use crate::check::Release;
use crate::check::workloads::{backends, declarations, pod_spec, served_port};
use crate::k8s::admission::selector_matches;
use crate::k8s::manifest::{Labels, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

/// The policies for ingress, by their namespace and by one label that they demand.
type Policies<'m> = HashMap<(Option<String>, Option<(String, String)>), Vec<&'m Object<'m>>>;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    // These can open what a NetworkPolicy closes.
    let is_other_policy = |it: &Object| {
        it.kind().ends_with("NetworkPolicy")
            && ["cilium.io", "projectcalico.org"]
                .iter()
                .any(|own| it.group().ends_with(own))
    };
    if release.manifest.objects().any(is_other_policy) {
        return Vec::new();
    }
    let mut policies = Policies::new();
    for policy in release
        .manifest
        .of_kind("networking.k8s.io", "NetworkPolicy")
        .filter(|it| it.is_installed())
    {
        let spec = policy.spec();
        if spec["policyTypes"].items().is_empty() || spec["policyTypes"].has_item("Ingress") {
            let label = spec["podSelector"]["matchLabels"].labels().pop_first();
            policies
                .entry((
                    release.manifest.namespace_of(policy).map(str::to_owned),
                    label,
                ))
                .or_default()
                .push(policy);
        }
    }
    release.per_target(|target| {
        backends(target).find_map(|workload| shut_out(target, workload, &policies))
    })
}

fn shut_out<'m>(
    target: &Target<'m>,
    workload: &Object,
    policies: &Policies<'m>,
) -> Option<Finding<'m>> {
    let port = served_port(target, workload)
        .filter(|_| !policies.is_empty() && !pod_spec(workload)["hostNetwork"].is_true())?;
    // Some operators give their pods the selected labels only at run time.
    let labels: Labels = workload
        .pod_labels()
        .into_iter()
        .chain(target.service?.spec()["selector"].labels())
        .collect();
    let keys = labels.clone().into_iter().map(Some).chain([None]);
    let keys = keys.flat_map(|label| {
        [
            (Some(target.address.namespace.clone()), label.clone()),
            (None, label),
        ]
    });
    let found = keys.filter_map(|key| policies.get(&key)).flatten().copied();
    let applying: Vec<_> = found
        .filter(|it| selector_matches(&it.spec()["podSelector"], &labels))
        .collect();
    let opens = |rule: &Value| opens_port(rule, port, workload) && admits_apiserver(rule);
    // A baseline stores this policy's name, so the order of the stream must not choose it.
    let first = applying.iter().min_by_key(|it| it.name()).filter(|_| {
        !applying
            .iter()
            .flat_map(|it| it.spec()["ingress"].items())
            .any(opens)
    })?;
    let message = format!(
        "{first} selects the pods of {workload}, and no policy opens their port {port} to the apiserver: where policies are \
         enforced, each call to {} times out",
        target.address
    );
    let finding = Finding::new(
        RuleId::PolicyBlocksApiserver,
        Severity::Warning,
        first,
        path!["spec", "ingress"],
        message,
    );
    Some(finding.because(format!("{}/{workload}:{port}", target.address.namespace)))
}

fn opens_port(rule: &Value, port: u16, workload: &Object) -> bool {
    let fits = |entry: &Value| match entry["port"].port() {
        _ if !matches!(entry["protocol"].text(), "" | "TCP") => false,
        Some(first) => (first..=entry["endPort"].port().unwrap_or(first)).contains(&port),
        None => {
            entry["port"].is_null()
                || declarations(workload, port).any(|it| it["name"] == entry["port"])
        }
    };
    rule["ports"].items().is_empty() || rule["ports"].items().iter().any(fits)
}

/// The apiserver is no pod, but its tunnel's agents are, in `kube-system`.
fn admits_apiserver(rule: &Value) -> bool {
    let system = Labels::from([(
        "kubernetes.io/metadata.name".to_owned(),
        "kube-system".to_owned(),
    )]);
    let may_be_it = |peer: &Value| {
        peer["ipBlock"].is_object()
            || peer["namespaceSelector"].is_object()
                && selector_matches(&peer["namespaceSelector"], &system)
    };
    rule["from"].items().is_empty() || rule["from"].items().iter().any(may_be_it)
}
