//! A fail-closed webhook intercepts what the cluster needs in order to repair itself.

use serde_json::json;

use crate::check::interception::rules_path;
use crate::check::release::Release;
use crate::k8s::admission::{self, Catalog, Match};
use crate::k8s::manifest::Dial;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};

const RULE: RuleId = RuleId::GuardsSystemObjects;

/// Writes without which the cluster cannot bring a webhook back.
struct SystemWrites {
    api_version: &'static str,
    kind: &'static str,
    operations: &'static [&'static str],
    namespace: Option<&'static str>,
    words: &'static str,
}

const SYSTEM_WRITES: [SystemWrites; 4] = [
    SystemWrites {
        api_version: "v1",
        kind: "Node",
        operations: &["CREATE", "UPDATE"],
        namespace: None,
        words: "nodes",
    },
    SystemWrites {
        api_version: "coordination.k8s.io/v1",
        kind: "Lease",
        operations: &["CREATE", "UPDATE"],
        namespace: Some("kube-system"),
        words: "leases in kube-system",
    },
    SystemWrites {
        api_version: "coordination.k8s.io/v1",
        kind: "Lease",
        operations: &["CREATE", "UPDATE"],
        namespace: Some("kube-node-lease"),
        words: "leases in kube-node-lease",
    },
    SystemWrites {
        api_version: "v1",
        kind: "Pod",
        operations: &["CREATE"],
        namespace: Some("kube-system"),
        words: "new pods in kube-system",
    },
];

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release
        .all_dials()
        .filter(Dial::blocks_when_broken)
        .filter_map(|dial| in_webhook(&dial))
        .collect()
}

fn in_webhook<'m>(dial: &Dial<'m>) -> Option<Finding<'m>> {
    let guarded: Vec<_> = SYSTEM_WRITES
        .iter()
        .filter(|writes| surely_intercepts(dial, writes))
        .map(|writes| writes.words)
        .collect();
    if guarded.is_empty() {
        return None;
    }

    let message = format!(
        "the fail-closed {dial} intercepts {}: while it is down, the cluster cannot repair \
         itself, and may never bring it back",
        guarded.join(", ")
    );
    let finding = Finding::new(
        RULE,
        Severity::Warning,
        dial.object,
        rules_path(dial),
        message,
    );
    Some(finding.because(format!("{} {}", dial.object, guarded.join(","))))
}

fn surely_intercepts(dial: &Dial, writes: &SystemWrites) -> bool {
    let object = json!({"apiVersion": writes.api_version, "kind": writes.kind});
    // With an empty catalog, a namespace's name is known and its other labels are not. Those are
    // the cluster's, whatever the stream says.
    let mut request = Catalog::default().creation(&object, writes.namespace);

    writes.operations.iter().any(|operation| {
        request.operation = operation;
        admission::intercepts(dial.entry, &request) == Match::Yes
    })
}
