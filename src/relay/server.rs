//! The address that Helm takes for the apiserver's. It holds the user's rights, so it lets no one else in.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use kube::client::Body;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::call::{Call, Failure};
use super::context::POLL;
use super::home::{Access, RENDER_PATH};
use super::session::Session;
use crate::cluster::api::root_cause;
use crate::cluster::login::is_connection_lost;
use crate::syntax::stream::MAX_STREAM_BYTES;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// Helm sends all objects of one kind at once, and dials anew for each request beyond this many.
/// That costs a handshake and a file each, so no release may reach it. With no limit, Go takes 1,000.
const MAX_STREAMS: u32 = 1 << 20;

pub(super) struct Listener {
    socket: TcpListener,
    tls: TlsAcceptor,
    pub access: Access,
}

impl Listener {
    pub(super) async fn bind() -> Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let socket = socket.context("cannot listen on loopback")?;

        let own = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
        let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let mut tls = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key.into())?;
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret)
            .map_err(|_| anyhow!("the system gives no random bytes"))?;

        let access = Access {
            server: format!("https://{}", socket.local_addr()?),
            certificate: own.cert.pem(),
            token: URL_SAFE_NO_PAD.encode(secret),
        };
        Ok(Self {
            socket,
            tls: Arc::new(tls).into(),
            access,
        })
    }

    /// Dropping this future closes the port and every connection.
    pub(super) async fn serve(self, session: Rc<Session>) {
        let door = Rc::new(Door {
            tls: self.tls,
            authorization: format!("Bearer {}", self.access.token),
            session,
        });

        let mut connections = JoinSet::new();
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => _ = connections.spawn_local(door.clone().serve(stream)),
                Err(_) => sleep(POLL).await,
            }
            while connections.try_join_next().is_some() {}
        }
    }
}

/// Runs HTTP/2's streams on this thread, since the session is not shared between threads.
#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

struct Door {
    tls: TlsAcceptor,
    authorization: String,
    session: Rc<Session>,
}

impl Door {
    async fn serve(self: Rc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let Ok(Ok(stream)) = timeout(HANDSHAKE_LIMIT, self.tls.accept(stream)).await else {
            return;
        };

        let service = hyper::service::service_fn(move |request| {
            let door = self.clone();
            async move { Ok::<_, Infallible>(door.answer(request).await) }
        });
        let mut http = auto::Builder::new(LocalExecutor);
        http.http1().timer(TokioTimer::new());
        http.http2().max_concurrent_streams(MAX_STREAMS);
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        if !self.admits(&request) {
            return status(StatusCode::UNAUTHORIZED, "Unauthorized");
        }
        if request.method() == Method::CONNECT {
            return status(
                StatusCode::METHOD_NOT_ALLOWED,
                "webhook-gate opens no tunnel",
            );
        }

        let (head, body) = request.into_parts();
        let call = match Limited::new(body, MAX_STREAM_BYTES).collect().await {
            Ok(body) => Call::from_helm(head, body.to_bytes()),
            Err(error) => return status(StatusCode::BAD_REQUEST, &error.to_string()),
        };

        // Each request gets a future of the size that it needs, since thousands may be open at once.
        let is_read = call.method == Method::GET;
        let answer = if call.path == RENDER_PATH {
            Box::pin(self.session.render(call)).await
        } else {
            self.session.relay(call).await
        };

        match answer {
            Ok(response) => response,
            Err(Failure::Refused(words)) => status(StatusCode::INTERNAL_SERVER_ERROR, &words),
            Err(Failure::Transport(error)) => bad_gateway(&error, is_read),
        }
    }

    fn admits(&self, request: &Request<Incoming>) -> bool {
        let given = request.headers().get(header::AUTHORIZATION);
        let given = given.map_or(&[][..], HeaderValue::as_bytes);
        aws_lc_rs::constant_time::verify_slices_are_equal(given, self.authorization.as_bytes())
            .is_ok()
    }
}

/// An answer in the apiserver's own form, whose message Helm prints.
fn status(code: StatusCode, message: &str) -> Response<Body> {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "message": message,
    });
    response(code, "application/json", status.to_string())
}

/// Passes a transport error on. Breaking Helm's connection would also end its other requests.
///
/// client-go treats a GET that has lost its connection exactly as a 5xx with `Retry-After: 1`, so
/// its own retries apply. It quotes a plain text body in every kind of request, and a `Status` not.
fn bad_gateway(error: &kube::Error, is_read: bool) -> Response<Body> {
    let text = format!("cannot reach the apiserver: {}", root_cause(error));
    tracing::debug!("{text}");

    let mut response = response(StatusCode::BAD_GATEWAY, "text/plain", text);
    if is_read && is_connection_lost(error) {
        let headers = response.headers_mut();
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

fn response(code: StatusCode, content_type: &'static str, body: String) -> Response<Body> {
    let mut response = Response::new(body.into_bytes().into());
    *response.status_mut() = code;

    let content_type = HeaderValue::from_static(content_type);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    response
}
