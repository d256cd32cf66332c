//! One of Helm's requests, kept whole so that it can be changed or sent again.

use std::io::Read;
use std::time::Duration;

use http::{HeaderMap, Method, Request, Response, header};
use hyper::body::Bytes;
use kube::client::Body;

use crate::cluster::api::{Api, Reply, root_cause};
use crate::cluster::login::was_turned_away;

/// As an `Accept` header, this asks for a list that has only each object's metadata.
pub(super) const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// How long a request of our own may take.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// A request that the apiserver turns away unread is sent again this often. One of thousands that
/// are queued may meet the end of several connections.
const MAX_RESENDS: usize = 50;

/// These belong to one connection, or say who the caller is, which is the login's to say.
const NOT_FORWARDED: [&str; 9] = [
    "authorization",
    "proxy-",
    "impersonate-",
    "host",
    "connection",
    "keep-alive",
    "transfer-encoding",
    "upgrade",
    "expect",
];

/// Why Helm gets no answer of the apiserver's.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// We did not forward the request. Helm prints the words.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Transport(#[from] kube::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Refused(format!("webhook-gate: {error:#}"))
    }
}

/// What Helm gets. The body of a response is streamed, unless we had to read it.
pub(super) type Answer = Result<Response<Body>, Failure>;

#[derive(Clone)]
pub(super) struct Call {
    pub method: Method,
    /// Only the path and the query are taken from Helm, so a call can reach no other server.
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub(super) fn from_helm(mut head: http::request::Parts, body: Bytes) -> Self {
        strip(&mut head.headers);
        // We may change the body.
        head.headers.remove(header::CONTENT_LENGTH);

        Self {
            method: head.method,
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            headers: head.headers,
            body,
        }
    }

    /// A request of our own, which sends and asks for JSON.
    pub(super) fn new(method: Method, path: impl Into<String>, body: impl Into<Bytes>) -> Self {
        let call = Self {
            method,
            path: path.into(),
            query: String::new(),
            headers: HeaderMap::new(),
            body: body.into(),
        };
        call.with_header(header::ACCEPT, "application/json")
            .with_header(header::CONTENT_TYPE, "application/json")
    }

    pub(super) fn with_header(mut self, name: header::HeaderName, value: &'static str) -> Self {
        self.headers
            .insert(name, header::HeaderValue::from_static(value));
        self
    }

    pub(super) fn with_query(mut self, query: &str) -> Self {
        query.clone_into(&mut self.query);
        self
    }

    /// The answer of an apiserver that has stored the body as it is.
    pub(super) fn echo(&self) -> Response<Body> {
        let mut response = Response::new(self.body.clone().into());
        if let Some(encoding) = self.headers.get(header::CONTENT_TYPE) {
            let headers = response.headers_mut();
            headers.insert(header::CONTENT_TYPE, encoding.clone());
        }
        response
    }

    pub(super) async fn send(&self, api: &Api) -> Answer {
        for _ in 0..MAX_RESENDS {
            match self.send_once(api).await {
                Err(Failure::Transport(error)) if was_turned_away(&error) => {
                    tracing::debug!("the apiserver has turned a request away, so it is sent again");
                }
                answer => return answer,
            }
        }
        self.send_once(api).await
    }

    async fn send_once(&self, api: &Api) -> Answer {
        let target = if self.query.is_empty() {
            self.path.clone()
        } else {
            format!("{}?{}", self.path, self.query)
        };
        let body = if self.body.is_empty() {
            Body::empty()
        } else {
            self.body.clone().into()
        };

        let request = Request::builder().method(&self.method).uri(target);
        let mut request = request.body(body).map_err(kube::Error::HttpError)?;
        request.headers_mut().clone_from(&self.headers);

        let mut response = api.client.send(request).await?;
        strip(response.headers_mut());
        Ok(response)
    }

    /// Sends it on our own behalf.
    pub(super) async fn exchange(&self, api: &Api) -> Reply {
        let exchange =
            async { Ok::<_, Failure>(Whole::read(self.send(api).await?).await?.reply()) };

        match tokio::time::timeout(TIME_LIMIT, exchange).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => Reply::Unreachable(root_cause(&error)),
            Err(_) => Reply::TimedOut,
        }
    }
}

fn strip(headers: &mut HeaderMap) {
    let is_unwanted = |name: &&header::HeaderName| {
        NOT_FORWARDED
            .iter()
            .any(|start| name.as_str().starts_with(start))
    };

    let unwanted: Vec<_> = headers.keys().filter(is_unwanted).cloned().collect();
    for name in unwanted {
        headers.remove(name);
    }
}

/// A response whose body has been read.
pub(super) struct Whole(Response<Bytes>);

impl Whole {
    pub(super) async fn read(response: Response<Body>) -> Result<Self, Failure> {
        let (head, body) = response.into_parts();
        Ok(Self(Response::from_parts(
            head,
            body.collect_bytes().await?,
        )))
    }

    pub(super) fn reply(&self) -> Reply {
        let encoding = self.0.headers().get(header::CONTENT_ENCODING);
        let mut body = Vec::new();
        if encoding.is_some_and(|encoding| encoding == "gzip") {
            let _ = flate2::read::GzDecoder::new(&self.0.body()[..]).read_to_end(&mut body);
        } else {
            body.extend(self.0.body());
        }

        Reply::Http {
            code: self.0.status().as_u16(),
            body: String::from_utf8_lossy(&body).into_owned(),
        }
    }

    pub(super) fn into_response(self) -> Response<Body> {
        self.0.map(Body::from)
    }

    /// The same response with another body, which Helm must not cache as the apiserver's.
    pub(super) fn with_body(mut self, body: String) -> Response<Body> {
        for name in [
            header::CONTENT_LENGTH,
            header::CONTENT_ENCODING,
            header::ETAG,
        ] {
            self.0.headers_mut().remove(name);
        }
        self.0.map(|_| body.into_bytes().into())
    }
}
