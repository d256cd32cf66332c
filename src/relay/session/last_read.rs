//! Remembers what Helm has read, to tell later whether a failed write has changed it.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::{Value, json};

use crate::cluster::api::Reply;
use crate::relay::plan::Contents;
use crate::relay::route::Route;

/// A fingerprint of each custom resource as Helm last read it, by its position in the revision.
#[derive(Default)]
pub(super) struct LastRead(RefCell<HashMap<usize, u64>>);

impl LastRead {
    pub(super) fn note(&self, contents: &Contents, route: &Route, reply: &Reply) {
        if let Some(position) = contents.position(route)
            && contents.items[position].is_custom
            && let Some(live) = reply.object()
        {
            self.0.borrow_mut().insert(position, fingerprint(&live));
        }
    }

    pub(super) fn is(&self, contents: &Contents, route: &Route, live: &Value) -> bool {
        let position = contents.position(route);
        position.is_some_and(|position| self.0.borrow().get(&position) == Some(&fingerprint(live)))
    }
}

/// Covers what Helm writes. The `resourceVersion` would also change when an operator writes a status.
fn fingerprint(live: &Value) -> u64 {
    let parts = ["uid", "generation", "labels", "annotations"].map(|name| &live["metadata"][name]);
    xxhash_rust::xxh3::xxh3_64(json!(parts).to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_changes_with_helms_writes_and_not_with_a_status() {
        let with = |name: &str, value: Value| {
            let mut live = json!({"metadata": {"generation": 1, "resourceVersion": "1"}});
            live["metadata"][name] = value;
            fingerprint(&live)
        };
        let unchanged = with("generation", json!(1));

        assert_eq!(with("resourceVersion", json!("2")), unchanged);
        assert_ne!(with("generation", json!(2)), unchanged);
        assert_ne!(with("labels", json!({"a": "b"})), unchanged);
    }
}
