//! Visits one replica: by its IP from inside the cluster, or through a port-forward from outside.

use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::judge::{Endpoint, Visit};
use crate::cluster::api::{Api, Reply, root_cause};
use crate::contract::spec::Target;
use crate::k8s::pki::Certificates;
use crate::syntax::url::url_path;

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const STEP_LIMIT: Duration = Duration::from_secs(4);

/// The one request of a visit. With a review it is a POST, and else a GET.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub path: &'a str,
    pub review: Option<&'static str>,
}

pub(super) async fn dial(endpoint: &Endpoint, target: &Target, request: Request<'_>) -> Visit {
    let connecting = TcpStream::connect((endpoint.address.as_str(), endpoint.port));
    match timeout(CONNECT_LIMIT, connecting).await {
        Ok(Ok(stream)) => converse(stream, target, request).await,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Visit::Refused,
        Ok(Err(error)) => Visit::Blocked(error.to_string()),
        Err(_) => Visit::Blocked("the connection timed out".to_owned()),
    }
}

pub(super) async fn forward(
    api: &Api,
    endpoint: &Endpoint,
    target: &Target,
    request: Request<'_>,
) -> Visit {
    let pods = kube::Api::<Pod>::namespaced(api.client.clone(), &target.namespace);
    let ports = [endpoint.port];
    let opening = pods.portforward(&endpoint.pod, &ports);
    let mut tunnel = match timeout(STEP_LIMIT, opening).await {
        Ok(Ok(tunnel)) => tunnel,
        Ok(Err(error)) => {
            return Visit::Blocked(format!("no port-forward: {}", root_cause(&error)));
        }
        Err(_) => return Visit::Blocked("the port-forward timed out".to_owned()),
    };
    let (Some(stream), Some(failure)) = (
        tunnel.take_stream(endpoint.port),
        tunnel.take_error(endpoint.port),
    ) else {
        return Visit::Blocked("the port-forward has no stream".to_owned());
    };

    let mut visit = converse(stream, target, request).await;
    // The kubelet reports a closed port on a channel of its own.
    if matches!(visit, Visit::Blocked(_))
        && matches!(timeout(CONNECT_LIMIT, failure).await, Ok(Some(error)) if error.contains("refused"))
    {
        visit = Visit::Refused;
    }

    tunnel.abort();
    visit
}

/// Makes a TLS handshake and one request over `stream`, and reports how far that got.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    target: &Target,
    request: Request<'_>,
) -> Visit {
    let witness = Arc::new(Witness::default());
    let outcome = timeout(STEP_LIMIT, send(stream, target, request, witness.clone())).await;

    // A backend that demands a client certificate has shown its own by the time it hangs up.
    match (witness.0.get().cloned(), outcome) {
        (Some(chain), outcome) => Visit::Served {
            chain,
            answer: outcome.ok().and_then(Result::ok),
        },
        (None, Ok(Err(error))) => {
            Visit::Blocked(format!("no TLS handshake: {}", root_cause(&*error)))
        }
        (None, _) => Visit::Blocked("the TLS handshake timed out".to_owned()),
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    target: &Target,
    request: Request<'_>,
    witness: Arc<Witness>,
) -> Result<Reply, Box<dyn std::error::Error + Send + Sync>> {
    let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?;
    let config = builder
        .dangerous()
        .with_custom_certificate_verifier(witness)
        .with_no_client_auth();
    let tls = tokio_rustls::TlsConnector::from(Arc::new(config))
        .connect(ServerName::try_from(target.dns_name())?, stream)
        .await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(tls)).await?;

    let start = match request.review {
        Some(_) => http::Request::builder()
            .method("POST")
            .header("content-type", "application/json"),
        None => http::Request::builder(),
    };
    let message = start
        .uri(url_path(request.path))
        .header("host", target.dns_name())
        .header("connection", "close")
        .body(Full::new(request.review.unwrap_or_default().as_bytes()))?;

    let exchange = async move {
        let response = sender.send_request(message).await?;
        let code = response.status().as_u16();
        let body = Limited::new(response.into_body(), 1 << 20)
            .collect()
            .await?
            .to_bytes();
        Ok(Reply::Http {
            code,
            body: String::from_utf8_lossy(&body).into_owned(),
        })
    };
    // The exchange moves on only while the connection is polled.
    let (reply, _) = tokio::join!(exchange, connection);
    reply
}

/// Records the served chain and accepts it: `pki` judges it later, against each caBundle. Nothing
/// secret is sent over such a connection.
#[derive(Debug, Default)]
struct Witness(OnceLock<Certificates>);

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.0.get_or_init(|| {
            let chain = std::iter::once(leaf).chain(rest);
            Certificates(chain.map(|der| der.to_vec()).collect())
        });
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
