//! The address that Helm takes for the apiserver's. It holds the user's rights, so it lets no one else in.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::request::Parts;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::client::Body;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::route::Route;
use super::session::Session;
use crate::cluster::api::{Reply, root_cause};
use crate::syntax::stream::MAX_STREAM_BYTES;

/// The post-renderer's process sends the render here.
pub(super) const RENDER_PATH: &str = "/webhook-gate/render";

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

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

pub(super) struct Listener {
    socket: TcpListener,
    tls: TlsAcceptor,
    pub address: SocketAddr,
    /// The certificate is for this run alone, as PEM. Its key never leaves this process.
    pub certificate: String,
    pub token: String,
}

impl Listener {
    pub(super) async fn bind() -> Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let own = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
        let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
        let tls = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key.into())?;
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret)
            .map_err(|_| anyhow!("the system gives no random bytes"))?;
        let (address, token) = (socket.local_addr()?, URL_SAFE_NO_PAD.encode(secret));
        Ok(Self {
            socket,
            tls: Arc::new(tls).into(),
            address,
            certificate: own.cert.pem(),
            token,
        })
    }

    /// Dropping this future closes the port and every connection.
    pub(super) async fn serve(self, session: Rc<Session>) {
        let expected: Rc<str> = format!("Bearer {}", self.token).into();
        let mut connections = tokio::task::JoinSet::new();
        loop {
            let Ok((stream, _)) = self.socket.accept().await else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let (tls, session, expected) = (self.tls.clone(), session.clone(), expected.clone());
            connections.spawn_local(async move {
                stream.set_nodelay(true).ok()?;
                let stream = timeout(HANDSHAKE_LIMIT, tls.accept(stream))
                    .await
                    .ok()?
                    .ok()?;
                let service =
                    hyper::service::service_fn(|request| answer(request, &expected, &session));
                let mut http = hyper::server::conn::http1::Builder::new();
                http.timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await
                    .ok()
            });
        }
    }
}

async fn answer(
    request: Request<Incoming>,
    expected: &str,
    session: &Rc<Session>,
) -> Result<Response<Body>, Infallible> {
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .map_or(&[][..], |value| value.as_bytes());
    if aws_lc_rs::constant_time::verify_slices_are_equal(given, expected.as_bytes()).is_err() {
        return Ok(refusal(StatusCode::UNAUTHORIZED, "Unauthorized"));
    }
    let (parts, body) = request.into_parts();
    if parts.method == Method::CONNECT {
        return Ok(refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "webhook-gate opens no tunnel",
        ));
    }
    // A request's body is kept, so that it can be sent again. A response is streamed.
    let outcome = match Limited::new(body, MAX_STREAM_BYTES)
        .collect()
        .await
        .map(|it| it.to_bytes())
    {
        Ok(body) if parts.uri.path() == RENDER_PATH => session
            .render(body.into())
            .await
            .map(|it| Response::new(it.into_bytes().into())),
        Ok(body) => relay(&parts, &body, session).await,
        Err(error) => Err(anyhow!(error)),
    };
    Ok(outcome
        .unwrap_or_else(|error| refusal(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}"))))
}

async fn relay(parts: &Parts, body: &Bytes, session: &Rc<Session>) -> Result<Response<Body>> {
    let route = Route::read(&parts.method, parts.uri.path(), body);
    if let Some(route) = &route {
        session.overhear(route, parts.uri.query());
        session.before(route, body).await?;
    }
    let started = Instant::now();
    loop {
        let (mut head, answer) = forward(parts, body, session).await?.into_parts();
        strip(&mut head.headers);
        let Some(route) = &route else {
            return Ok(Response::from_parts(head, answer));
        };
        if head.status != StatusCode::INTERNAL_SERVER_ERROR {
            session.after(route, body, head.status.is_success()).await;
            return Ok(Response::from_parts(head, answer));
        }
        let answer = answer.collect_bytes().await?;
        let text = String::from_utf8_lossy(&answer).into_owned();
        let message = Reply::Http {
            code: 500,
            body: text.clone(),
        }
        .status_message()
        .unwrap_or(text);
        if !session.tries_again(route, &message, started) {
            return Ok(Response::from_parts(head, answer.into()));
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Only the path and the query are taken from the request, so it can reach no other server.
async fn forward(parts: &Parts, body: &Bytes, session: &Session) -> Result<Response<Body>> {
    let path = parts.uri.path_and_query().map_or("/", |it| it.as_str());
    let mut request = Request::builder()
        .method(&parts.method)
        .uri(path)
        .body(Body::from(body.clone()))?;
    request.headers_mut().clone_from(&parts.headers);
    strip(request.headers_mut());
    let sent = session.api.client.send(request).await;
    sent.map_err(|error| {
        anyhow!(
            "webhook-gate cannot reach the apiserver: {}",
            root_cause(&error)
        )
    })
}

fn strip(headers: &mut HeaderMap) {
    let unwanted = headers.keys().filter(|name| {
        NOT_FORWARDED
            .iter()
            .any(|start| name.as_str().starts_with(start))
    });
    unwanted
        .cloned()
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|name| _ = headers.remove(name));
}

/// An answer in the apiserver's own form, whose message Helm prints.
fn refusal(code: StatusCode, message: &str) -> Response<Body> {
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "message": message});
    let mut response = Response::new(status.to_string().into_bytes().into());
    *response.status_mut() = code;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static("application/json"),
    );
    response
}
