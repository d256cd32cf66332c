//! Gets credentials from the kubeconfig itself, from a token file or from a plugin.

use std::path::{Path, PathBuf};
use std::time::Duration;

use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;

use super::LoginError;
use super::credentials::{Credentials, bearer};
use super::kubeconfig::{Cluster, User};
use super::plugin::Plugin;
use super::tls::{Identity, data_or_file};

/// The kubelet replaces a pod's token, so a token file is read again this often.
const TOKEN_FILE_LIFE: Duration = Duration::from_secs(50);

/// Where credentials come from, at first and whenever they have expired.
pub(super) enum Issuer {
    Fixed(Credentials),
    TokenFile {
        path: PathBuf,
        /// This serves while the file cannot be read.
        fallback: Credentials,
    },
    Plugin(Box<Plugin>),
}

impl Issuer {
    pub(super) fn of(user: &mut User, cluster: &Cluster) -> Result<Self, LoginError> {
        let mut given = Credentials {
            authorization: user.token.as_deref().map(bearer).transpose()?,
            identity: identity(user)?,
            expiry: None,
        };

        if let Some(path) = user.token_file.take() {
            if given.authorization.is_none() {
                given.authorization = Some(read_token(&path)?);
            }
            return Ok(Self::TokenFile {
                path,
                fallback: given,
            });
        }

        // client-go runs a plugin only for a user who has no other credential.
        let has_other =
            given.authorization.is_some() || given.identity.is_some() || user.username.is_some();
        match user.exec.take() {
            Some(exec) if !has_other => Ok(Self::Plugin(Box::new(Plugin::new(exec, cluster)?))),
            _ => Ok(Self::Fixed(given)),
        }
    }

    pub(super) async fn issue(&mut self) -> Result<Credentials, LoginError> {
        match self {
            Self::Fixed(credentials) => Ok(credentials.clone()),
            Self::TokenFile { path, fallback } => {
                if let Ok(token) = read_token(path) {
                    fallback.authorization = Some(token);
                }
                Ok(Credentials {
                    expiry: Some(Timestamp::now() + TOKEN_FILE_LIFE),
                    ..fallback.clone()
                })
            }
            Self::Plugin(plugin) => plugin.run().await,
        }
    }
}

fn identity(user: &User) -> Result<Option<Identity>, LoginError> {
    let certificate = data_or_file(&user.client_certificate_data, &user.client_certificate)?;
    let Some(certificate) = certificate else {
        return Ok(None);
    };

    let key = data_or_file(&user.client_key_data, &user.client_key)?;
    let key = key.ok_or(LoginError::Invalid("client key"))?;
    Ok(Some(Identity { certificate, key }))
}

fn read_token(path: &Path) -> Result<HeaderValue, LoginError> {
    bearer(&fs_err::read_to_string(path)?)
}
