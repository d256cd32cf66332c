//! Why a login failed. No message quotes a kubeconfig or the output of a plugin.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoginError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("the kubeconfig {} is not valid YAML near line {line}", file.display())]
    NotYaml { file: PathBuf, line: usize },
    #[error("in the kubeconfig {}, `{field}` has the wrong type", file.display())]
    WrongType { file: PathBuf, field: String },
    #[error("the kubeconfig has no context {0:?}")]
    NoContext(String),
    #[error("no kubeconfig names a cluster, and this is no pod")]
    NoCluster,
    #[error("the kubeconfig's context names no cluster with a server")]
    NoServer,
    #[error("the kubeconfig's {0} is not valid")]
    Invalid(&'static str),
    #[error("the token holds a character that an Authorization header cannot carry")]
    BadToken,
    #[error("a group can be impersonated only along with a user")]
    GroupWithoutUser,
    #[error("{0} takes true or false")]
    NotBoolean(String),
    #[error("{0} cannot be honoured through the relay, so nothing was run")]
    UnknownFlag(String),
    #[error("the auth-provider {0:?} is no longer supported: use an exec plugin")]
    Provider(String),
    #[error("cannot start the login plugin {command}: {cause}. {hint}")]
    PluginStart {
        command: String,
        cause: io::Error,
        hint: String,
    },
    #[error("the login plugin {0} needs a terminal")]
    PluginNeedsTerminal(String),
    #[error("the login plugin {command} failed ({status})")]
    PluginFailed { command: String, status: ExitStatus },
    #[error("the login plugin {0} printed no ExecCredential with a token or a certificate")]
    PluginOutput(String),
    #[error("cannot set up TLS: {0}")]
    Tls(rustls::Error),
}
