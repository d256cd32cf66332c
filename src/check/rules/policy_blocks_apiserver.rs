//! A NetworkPolicy keeps the apiserver from the webhook's port.

use std::collections::HashMap;

use serde_json::Value;

use crate::check::release::Release;
use crate::check::workloads::{backends, declarations, served_port, uses_host_network};
use crate::k8s::admission::{NAMESPACE_NAME, selector_matches};
use crate::k8s::manifest::{Labels, Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

const RULE: RuleId = RuleId::PolicyBlocksApiserver;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    if release.manifest.objects().any(may_open_more) {
        return Vec::new();
    }

    let policies = IngressPolicies::new(release.manifest);
    release.per_target(|target| {
        backends(target).find_map(|workload| shut_out(target, workload, &policies))
    })
}

/// Cilium's and Calico's own policies can open what a NetworkPolicy closes.
fn may_open_more(object: &Object) -> bool {
    let group = object.group();
    object.kind().ends_with("NetworkPolicy")
        && (group.ends_with("cilium.io") || group.ends_with("projectcalico.org"))
}

/// The policies for ingress, filed so that a pod need not be held against all of them.
struct IngressPolicies<'m>(HashMap<Key, Vec<&'m Object<'m>>>);

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// This is `None` where the stream does not show the policy's namespace.
    namespace: Option<String>,
    /// One of the labels that the policy's `podSelector` demands, if it has any.
    label: Option<(String, String)>,
}

impl<'m> IngressPolicies<'m> {
    fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut filed: HashMap<_, Vec<_>> = HashMap::new();
        for policy in manifest.of_kind("networking.k8s.io", "NetworkPolicy") {
            let types = &policy.spec()["policyTypes"];
            let is_for_ingress = types.items().is_empty() || types.has_item("Ingress");
            if !is_for_ingress || !policy.is_installed() {
                continue;
            }

            let mut demanded = policy.spec()["podSelector"]["matchLabels"].labels();
            let key = Key {
                namespace: manifest.namespace_of(policy).map(str::to_owned),
                label: demanded.pop_first(),
            };
            filed.entry(key).or_default().push(policy);
        }
        Self(filed)
    }

    /// The policies that select a pod with `labels` in `namespace`.
    fn selecting(&self, namespace: &str, labels: &Labels) -> Vec<&'m Object<'m>> {
        let mut policies: Vec<&Object> = Vec::new();
        for label in labels.clone().into_iter().map(Some).chain([None]) {
            for namespace in [Some(namespace.to_owned()), None] {
                let label = label.clone();
                policies.extend(self.0.get(&Key { namespace, label }).into_iter().flatten());
            }
        }

        policies.retain(|policy| selector_matches(&policy.spec()["podSelector"], labels));
        policies
    }
}

fn shut_out<'m>(
    target: &Target<'m>,
    workload: &Object,
    policies: &IngressPolicies<'m>,
) -> Option<Finding<'m>> {
    if uses_host_network(workload) {
        return None;
    }
    let (address, port) = (&target.address, served_port(target, workload)?);

    // Some operators give their pods the selected labels only at run time.
    let mut labels = workload.pod_labels();
    labels.extend(target.service?.spec()["selector"].labels());
    let applying = policies.selecting(&address.namespace, &labels);

    let mut rules = applying
        .iter()
        .flat_map(|policy| policy.spec()["ingress"].items());
    if rules.any(|rule| opens_port(rule, port, workload) && admits_apiserver(rule)) {
        return None;
    }

    // A baseline stores this policy's name, so the order of the stream must not choose it.
    let policy = applying.iter().min_by_key(|policy| policy.name())?;
    let message = format!(
        "{policy} selects the pods of {workload}, and no policy opens their port {port} to the \
         apiserver: where policies are enforced, each call to {address} times out"
    );
    let place = path!["spec", "ingress"];
    let finding = Finding::new(RULE, Severity::Warning, policy, place, message);
    Some(finding.because(format!("{}/{workload}:{port}", address.namespace)))
}

fn opens_port(rule: &Value, port: u16, workload: &Object) -> bool {
    let entries = rule["ports"].items();
    entries.is_empty() || entries.iter().any(|entry| covers(entry, port, workload))
}

/// Whether one entry of a rule's `ports` covers this TCP port, by number, range or name.
fn covers(entry: &Value, port: u16, workload: &Object) -> bool {
    if !matches!(entry["protocol"].text(), "" | "TCP") {
        return false;
    }

    if let Some(first) = entry["port"].port() {
        let last = entry["endPort"].port().unwrap_or(first);
        return (first..=last).contains(&port);
    }

    entry["port"].is_null()
        || declarations(workload, port).any(|declared| declared["name"] == entry["port"])
}

/// The apiserver is no pod, but its tunnel's agents are, in `kube-system`.
fn admits_apiserver(rule: &Value) -> bool {
    let kube_system = Labels::from([(NAMESPACE_NAME.to_owned(), "kube-system".to_owned())]);
    let may_be_apiserver = |peer: &Value| {
        let namespaces = &peer["namespaceSelector"];
        peer["ipBlock"].is_object()
            || (namespaces.is_object() && selector_matches(namespaces, &kube_system))
    };

    let peers = rule["from"].items();
    peers.is_empty() || peers.iter().any(may_be_apiserver)
}
