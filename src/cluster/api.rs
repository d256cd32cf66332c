//! Requests to the apiserver. Each has its own time limit, and ends in a [`Reply`] even if it fails.

use std::cell::Cell;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use http::{Method, Request, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::Resource;
use kube::api::ListParams;
use kube::client::Body;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use crate::syntax::json::View;
use crate::syntax::url::url_segment;

/// This is longer than a canary's call, so that the apiserver can tell us how that ended.
const REQUEST_LIMIT: Duration =
    Duration::from_secs(crate::contract::canary::TIMEOUT_SECONDS as u64 + 2);
/// This is shorter than a request, so that a dead apiserver is not taken for a silent backend.
pub(super) const CONNECT_LIMIT: Duration = REQUEST_LIMIT.saturating_sub(Duration::from_secs(1));
/// One CRD can take a megabyte, so lists come in small pages, each with a generous limit.
const PAGE_SIZE: u32 = 50;
const PAGE_LIMIT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 512 << 20;
const MAX_IN_FLIGHT: usize = 64;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const MAX_RETRY_AFTER_SECONDS: u64 = 30;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reply {
    Http {
        code: u16,
        body: String,
    },
    TimedOut,
    /// No connection to the apiserver.
    Unreachable(String),
}

impl Reply {
    pub(crate) fn code(&self) -> Option<u16> {
        if let Self::Http { code, .. } = self {
            Some(*code)
        } else {
            None
        }
    }

    /// The object that was asked for.
    pub(crate) fn object(&self) -> Option<Value> {
        match self {
            Self::Http {
                code: 200 | 201,
                body,
            } => serde_json::from_str(body).ok(),
            _ => None,
        }
    }

    /// The message of a `Status` body. Any other body comes from a backend.
    pub(crate) fn status_message(&self) -> Option<String> {
        let Self::Http { body, .. } = self else {
            return None;
        };
        let status: Value = serde_json::from_str(body)
            .ok()
            .filter(|value: &Value| value["kind"] == "Status")?;
        Some(status["message"].as_str().unwrap_or_default().to_owned())
    }

    /// Whether the same request may fare better in a moment.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.code(), None | Some(429 | 500..))
    }
}

impl std::fmt::Display for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self, self.status_message()) {
            (Self::Http { code, .. }, Some(message)) => write!(f, "{message} ({code})"),
            (Self::Http { code, .. }, None) => write!(f, "HTTP {code}"),
            (Self::TimedOut, _) => f.write_str("the request timed out"),
            (Self::Unreachable(error), _) => write!(f, "cannot reach the apiserver: {error}"),
        }
    }
}

pub(crate) struct Api {
    pub client: kube::Client,
    /// No request starts before this time, which `Retry-After` sets.
    not_before: Cell<Instant>,
    in_flight: Semaphore,
}

impl Api {
    pub(crate) fn new(mut config: kube::Config) -> Result<Self, kube::Error> {
        config.connect_timeout = Some(CONNECT_LIMIT);
        // kube's own policy would repeat a 503, which for a proxy request is the answer that we want.
        config.default_retry = false;
        Ok(Self::over(kube::Client::try_from(config)?))
    }

    /// Wraps an existing client, which must not retry requests by itself.
    pub(crate) fn over(client: kube::Client) -> Self {
        Self {
            client,
            not_before: Cell::new(Instant::now()),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.request(Method::GET, path, None, REQUEST_LIMIT).await
    }

    pub(crate) async fn post(&self, path: &str, object: &Value) -> Reply {
        self.request(Method::POST, path, Some(object), REQUEST_LIMIT)
            .await
    }

    /// Sends a strategic merge patch, which adds to a list of named items and does not replace it.
    pub(crate) async fn patch(&self, path: &str, changes: &Value) -> Reply {
        self.request(Method::PATCH, path, Some(changes), REQUEST_LIMIT)
            .await
    }

    pub(crate) async fn delete(&self, path: &str) -> Reply {
        self.request(Method::DELETE, path, None, REQUEST_LIMIT)
            .await
    }

    /// Deletes the object unless it has changed since `resource_version`.
    pub(crate) async fn delete_version(&self, path: &str, resource_version: &str) -> Reply {
        let options = serde_json::json!({"preconditions": {"resourceVersion": resource_version}});
        self.request(Method::DELETE, path, Some(&options), REQUEST_LIMIT)
            .await
    }

    /// Lists a collection page by page. The schemas of CRDs are dropped on the way.
    pub(crate) async fn list(&self, path: &str) -> Result<Vec<Value>, Reply> {
        let mut items = Vec::new();
        let mut paging = ListParams::default().limit(PAGE_SIZE);

        loop {
            let request = kube::core::Request::new(path)
                .list(&paging)
                .map_err(|error| Reply::Unreachable(error.to_string()))?;
            let reply = self
                .request(Method::GET, &request.uri().to_string(), None, PAGE_LIMIT)
                .await;

            let mut page = reply.object().ok_or(reply)?;
            items.extend(take_items(&mut page).into_iter().map(without_schemas));
            match page["metadata"]["continue"].nonempty() {
                Some(token) => paging = paging.continue_token(token),
                None => return Ok(items),
            }
        }
    }

    /// The few objects at `path` that have this label.
    pub(crate) async fn select(
        &self,
        path: &str,
        label: &str,
        value: &str,
    ) -> Result<Vec<Value>, Reply> {
        let selector = url_segment(&format!("{label}={value}"));
        let reply = self.get(&format!("{path}?labelSelector={selector}")).await;
        Ok(take_items(&mut reply.object().ok_or(reply)?))
    }

    async fn request(
        &self,
        method: Method,
        path: &str,
        object: Option<&Value>,
        limit: Duration,
    ) -> Reply {
        let _turn = self.in_flight.acquire().await;
        sleep_until(self.not_before.get()).await;

        match timeout(limit, self.exchange(method, path, object)).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => Reply::Unreachable(root_cause(&*error)),
            Err(_) => Reply::TimedOut,
        }
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        object: Option<&Value>,
    ) -> Result<Reply, Box<dyn std::error::Error + Send + Sync>> {
        let body = object.map_or_else(Body::empty, |object| object.to_string().into_bytes().into());
        let content_type = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, content_type)
            .body(body)?;

        let response = self.client.send(request).await?;
        let code = response.status().as_u16();
        self.obey_retry_after(code, response.headers());

        let bytes = Limited::new(response.into_body(), MAX_BODY_BYTES)
            .collect()
            .await?
            .to_bytes();
        Ok(Reply::Http {
            code,
            body: String::from_utf8_lossy(&bytes).into_owned(),
        })
    }

    /// Delays all later requests if an overloaded apiserver asks for a pause.
    fn obey_retry_after(&self, code: u16, headers: &http::HeaderMap) {
        let asked = headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let seconds = match (code, asked) {
            (429 | 500.., Some(seconds)) => seconds.min(MAX_RETRY_AFTER_SECONDS),
            (429, None) => 1,
            _ => return,
        };

        self.not_before
            .set(Instant::now() + Duration::from_secs(seconds));
    }
}

/// The outcome of a request that may be worth repeating.
pub(crate) trait Outcome {
    fn failure(&self) -> Option<&Reply>;
}

impl Outcome for Reply {
    fn failure(&self) -> Option<&Reply> {
        Some(self)
    }
}

impl<T> Outcome for Result<T, Reply> {
    fn failure(&self) -> Option<&Reply> {
        self.as_ref().err()
    }
}

/// Repeats a request while it fails for a transient reason, until `deadline`. Returns the last outcome.
pub(crate) async fn persist<T: Outcome, F: Future<Output = T>>(
    deadline: Instant,
    request: impl Fn() -> F,
) -> T {
    let attempt = || async {
        let outcome = request().await;
        if outcome.failure().is_some_and(Reply::is_transient) {
            Err(outcome)
        } else {
            Ok(outcome)
        }
    };
    let pauses = ConstantBuilder::new()
        .with_delay(RETRY_PAUSE)
        .without_max_times();

    attempt
        .retry(pauses)
        .when(|_| Instant::now() < deadline)
        .await
        .unwrap_or_else(|last| last)
}

/// Gives each item its `apiVersion` and `kind`, which the apiserver leaves out in a list.
pub(crate) fn typed(
    items: Vec<Value>,
    api_version: &str,
    kind: &str,
) -> impl Iterator<Item = Value> {
    items
        .into_iter()
        .filter(Value::is_object)
        .map(move |mut item| {
            (item["apiVersion"], item["kind"]) = (api_version.into(), kind.into());
            item
        })
}

fn take_items(list: &mut Value) -> Vec<Value> {
    list.get_mut("items")
        .and_then(Value::as_array_mut)
        .map(std::mem::take)
        .unwrap_or_default()
}

fn without_schemas(mut object: Value) -> Value {
    let versions = object
        .pointer_mut("/spec/versions")
        .and_then(Value::as_array_mut);
    for version in versions.into_iter().flatten() {
        if let Some(schema) = version.get_mut("schema") {
            *schema = Value::Null;
        }
    }
    object
}

pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The URL of a namespaced collection. `prefix` is `api/v1` or `apis/GROUP/VERSION`.
pub(crate) fn collection(prefix: &str, namespace: &str, plural: &str) -> String {
    format!("/{prefix}/namespaces/{}/{plural}", url_segment(namespace))
}

/// The URL of all objects of one kind in a namespace.
pub(crate) fn all<R: Resource>(namespace: &str) -> String {
    let prefix = if R::GROUP.is_empty() { "api" } else { "apis" };
    collection(
        &format!("{prefix}/{}", R::API_VERSION),
        namespace,
        R::URL_PATH_SEGMENT,
    )
}
