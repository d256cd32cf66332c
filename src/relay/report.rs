//! What `--report` writes: each request that was held, and each webhook that was probed.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::route::Route;
use crate::prober::examples::Judged;

#[derive(Default, Serialize)]
pub(crate) struct Report {
    holds: Vec<Hold>,
    /// Each has the form of a target in the JSON of `wait`.
    pub(super) webhooks: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) examples: Vec<Judged>,
}

#[derive(Serialize)]
struct Hold {
    object: String,
    namespace: Option<String>,
    awaited: String,
    seconds: f64,
    verdict: Verdict,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Passed,
    Failed,
}

impl Report {
    /// `awaited` says what the request waited for, and `has_passed` whether that came about.
    pub(super) fn add(&mut self, route: &Route, awaited: &str, time: Duration, has_passed: bool) {
        self.holds.push(Hold {
            object: route.to_string(),
            namespace: route.namespace.clone(),
            awaited: awaited.to_owned(),
            seconds: (time.as_secs_f64() * 1000.0).round() / 1000.0,
            verdict: if has_passed {
                Verdict::Passed
            } else {
                Verdict::Failed
            },
        });
    }
}
