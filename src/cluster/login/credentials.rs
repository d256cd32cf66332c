//! What a request proves its user by: a token, a client certificate, or both.

use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;

use super::LoginError;
use super::tls::Identity;

#[derive(Clone, Default)]
pub(super) struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
    pub expiry: Option<Timestamp>,
}

impl Credentials {
    pub(super) fn have_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= Timestamp::now())
    }
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, LoginError> {
    let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
    let mut header = header.map_err(|_| LoginError::BadToken)?;
    header.set_sensitive(true);
    Ok(header)
}
