//! Sends requests to the apiserver, over HTTP/2 where it can, with credentials that are current.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode, Uri, header};
use hyper::body::Incoming;
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName,
};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::legacy::{self, ResponseFuture};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{AuthInfo, AuthProviderConfig};
use rustls::ClientConfig;
use rustls::client::danger::ServerCertVerifier;
use tokio::sync::Mutex;
use tower::{BoxError, ServiceBuilder};

use super::credentials::Credentials;
use super::issuer::Issuer;
use super::kubeconfig::{Cluster, User};
use super::tls::{self, Identity};
use super::{LoginError, proxy};
use crate::system::caller::variable;

/// These are client-go's limits for noticing a connection that has died.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_LIMIT: Duration = Duration::from_secs(15);

/// A pool of connections, whatever kind of proxy they go through.
type Pool = Arc<dyn Fn(Request<Body>) -> ResponseFuture + Send + Sync>;

/// A client that is logged in. Its default namespace is the one that Helm would take.
pub(crate) struct Connection {
    pub client: kube::Client,
    pub server: String,
}

pub(super) async fn connect(
    cluster: Cluster,
    mut user: User,
    namespace: String,
    connect_limit: Duration,
) -> Result<Connection, LoginError> {
    let server = server_url(&cluster)?;
    let has_tls = server.scheme_str() == Some("https");
    let host = server.host().unwrap_or_default();
    tracing::debug!("the apiserver is {host}, and the default namespace {namespace}");

    // Go's client sends no credential without TLS.
    let (verifier, mut issuer) = if has_tls {
        (tls::verifier(&cluster)?, Issuer::of(&mut user, &cluster)?)
    } else {
        (user.username, user.auth_provider) = (None, None);
        (tls::no_verifier(), Issuer::Fixed(Credentials::default()))
    };
    let dialer = Dialer {
        proxy: proxy::choose(&server, cluster.proxy_url.as_deref(), variable)?,
        server_name: server_name(&cluster)?,
        connect_limit,
        verifier,
    };

    let credentials = issuer.issue().await?;
    let state = State {
        pools: dialer.pools(credentials.identity.as_ref())?,
        credentials,
        issuer,
    };
    let transport = Arc::new(Transport {
        dialer,
        state: Mutex::new(state),
    });

    let mut config = kube::Config::new(server.clone());
    config.auth_info = left_to_kube(user)?;
    let provider = config.auth_layer();
    let impersonation = config.extra_headers_layer();
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(provider.map_err(|_| LoginError::Invalid("auth-provider"))?)
        .layer(impersonation.map_err(|_| LoginError::Invalid("impersonation"))?)
        .service_fn(move |request| transport.clone().send(request));

    Ok(Connection {
        client: kube::Client::new(service, namespace),
        server: server.to_string(),
    })
}

fn server_url(cluster: &Cluster) -> Result<Uri, LoginError> {
    let server = cluster.server.as_deref().ok_or(LoginError::NoServer)?;
    let url = if server.contains("://") {
        server.parse::<Uri>()
    } else {
        format!("https://{server}").parse()
    };

    url.ok()
        .filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        .ok_or(LoginError::Invalid("server"))
}

fn server_name(cluster: &Cluster) -> Result<Arc<dyn ResolveServerName + Send + Sync>, LoginError> {
    let Some(name) = cluster.tls_server_name.clone() else {
        return Ok(Arc::new(DefaultServerNameResolver::default()));
    };

    let name = name
        .try_into()
        .map_err(|_| LoginError::Invalid("tls-server-name"))?;
    Ok(Arc::new(FixedServerNameResolver::new(name)))
}

/// kube's own layers add the headers for impersonation, a password and an OIDC provider.
fn left_to_kube(user: User) -> Result<AuthInfo, LoginError> {
    if user.impersonate.is_none() && !user.impersonate_groups.is_empty() {
        return Err(LoginError::GroupWithoutUser);
    }

    let auth_provider = match user.auth_provider {
        Some(provider) if provider.name != "oidc" => {
            return Err(LoginError::Provider(provider.name));
        }
        Some(provider) => Some(AuthProviderConfig {
            name: provider.name,
            config: provider.config,
            other: Default::default(),
        }),
        None => None,
    };
    Ok(AuthInfo {
        username: user.username,
        password: user.password.map(Into::into),
        auth_provider,
        impersonate: user.impersonate,
        impersonate_uid: user.impersonate_uid,
        impersonate_groups: Some(user.impersonate_groups),
        impersonate_user_extra: Some(user.impersonate_extra),
        ..AuthInfo::default()
    })
}

struct Transport {
    dialer: Dialer,
    state: Mutex<State>,
}

struct State {
    issuer: Issuer,
    credentials: Credentials,
    pools: Pools,
}

impl Transport {
    async fn send(
        self: Arc<Self>,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, BoxError> {
        let pool = self.authorise(&mut request).await?;
        let response = pool(request).await?;

        // A credential may be revoked before its time, so the next request asks for another.
        if response.status() == StatusCode::UNAUTHORIZED {
            self.state.lock().await.credentials.expiry = Some(Default::default());
        }
        Ok(response)
    }

    /// Adds the token to `request`, and returns the pool that it has to go through.
    async fn authorise(&self, request: &mut Request<Body>) -> Result<Pool, LoginError> {
        let mut state = self.state.lock().await;
        if state.credentials.have_expired() {
            let renewed = state.issuer.issue().await?;
            // An open connection goes on showing the certificate that it began with.
            if renewed.identity != state.credentials.identity {
                state.pools = self.dialer.pools(renewed.identity.as_ref())?;
            }
            state.credentials = renewed;
        }

        if let Some(token) = &state.credentials.authorization {
            let headers = request.headers_mut();
            headers.insert(header::AUTHORIZATION, token.clone());
        }

        // HTTP/2 has no upgrade. Watches last, and enough of them would use up a connection's streams.
        let query = request.uri().query().unwrap_or_default();
        if request.headers().contains_key(header::UPGRADE) || query.contains("watch=true") {
            Ok(state.pools.http1.clone())
        } else {
            Ok(state.pools.any.clone())
        }
    }
}

struct Pools {
    any: Pool,
    http1: Pool,
}

struct Dialer {
    proxy: Option<Intercept>,
    connect_limit: Duration,
    server_name: Arc<dyn ResolveServerName + Send + Sync>,
    verifier: Arc<dyn ServerCertVerifier>,
}

impl Dialer {
    fn pools(&self, identity: Option<&Identity>) -> Result<Pools, LoginError> {
        let http1 = tls::config(self.verifier.clone(), identity)?;
        let mut any = http1.clone();
        any.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

        Ok(Pools {
            any: self.pool(any)?,
            http1: self.pool(http1)?,
        })
    }

    fn pool(&self, tls: ClientConfig) -> Result<Pool, LoginError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(self.connect_limit));
        tcp.set_keepalive(Some(PING_INTERVAL));

        let name = self.server_name.clone();
        let Some(proxy) = &self.proxy else {
            return Ok(pool_of(HttpsConnector::new(tcp, tls, false, name)));
        };

        let scheme = proxy.uri().scheme_str().unwrap_or_default();
        if scheme.starts_with("socks") {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            return Ok(pool_of(HttpsConnector::new(socks, tls, false, name)));
        }

        // Go verifies an HTTPS proxy with the same roots as the server behind it.
        let to_proxy = HttpsConnector::from((tcp, tls::config(self.verifier.clone(), None)?));
        let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        Ok(pool_of(HttpsConnector::new(tunnel, tls, false, name)))
    }
}

fn pool_of(connector: impl Connect + Clone + Send + Sync + 'static) -> Pool {
    let client = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_LIMIT)
        .build(connector);
    Arc::new(move |request| client.request(request))
}

/// Whether a connection broke, rather than could not be made. client-go repeats a GET after that.
pub(crate) fn is_connection_lost(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| {
        let was_connected = cause
            .downcast_ref::<legacy::Error>()
            .is_some_and(|error| !error.is_connect());
        let was_cut = cause.downcast_ref::<io::Error>().is_some_and(|error| {
            matches!(
                error.kind(),
                ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof
            )
        });
        was_connected || was_cut
    })
}

/// Whether the server has surely not looked at the request, so that even a write can be sent again.
/// An apiserver ends HTTP/2 connections to spread its load, and turns away what it has not read.
pub(crate) fn was_turned_away(error: &(dyn Error + 'static)) -> bool {
    let was_refused = |error: &h2::Error| {
        let is_leaving = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
        error.is_remote() && (is_leaving || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    };

    // hyper cancels a request that is still in its queue when the connection ends.
    causes(error).any(|cause| {
        cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
            || cause.downcast_ref().is_some_and(was_refused)
    })
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
