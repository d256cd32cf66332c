//! Finds the cluster and the user as client-go does, which is what kubectl and Helm run.
//!
//! kube's own loader differs from it in ways that reach another cluster or print a token. So this
//! folder builds the connection, and kube only sends requests over it. No error here quotes a
//! kubeconfig or the output of a plugin.

mod credentials;
mod error;
mod issuer;
mod kubeconfig;
mod plugin;
mod proxy;
mod tls;
mod transport;

use std::path::PathBuf;
use std::time::Duration;

use super::api::CONNECT_LIMIT;
use crate::system::caller::variable;
use kubeconfig::{Cluster, Kubeconfig, Profile, User};

pub(crate) use error::LoginError;
pub(crate) use transport::{Connection, is_connection_lost, was_turned_away};

/// Each of Helm's variables, and the flag that it stands for.
const HELMS_VARIABLES: [(&str, &str); 7] = [
    ("HELM_KUBEAPISERVER", "--kube-apiserver"),
    ("HELM_KUBEASUSER", "--kube-as-user"),
    ("HELM_KUBECAFILE", "--kube-ca-file"),
    ("HELM_KUBECONTEXT", "--kube-context"),
    (
        "HELM_KUBEINSECURE_SKIP_TLS_VERIFY",
        "--kube-insecure-skip-tls-verify",
    ),
    ("HELM_KUBETLS_SERVER_NAME", "--kube-tls-server-name"),
    ("HELM_KUBETOKEN", "--kube-token"),
];
const GROUPS_VARIABLE: &str = "HELM_KUBEASGROUPS";

const HELMS_CONNECT_LIMIT: Duration = Duration::from_secs(30);

/// The kubelet mounts a pod's token, CA and namespace here.
const POD_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// What the command line lays over the kubeconfig. It can hold a token, so it cannot be printed.
#[derive(Default)]
pub(crate) struct Login {
    file: Option<PathBuf>,
    context: Option<String>,
    server: Option<String>,
    ca_file: Option<String>,
    tls_server_name: Option<String>,
    is_insecure: bool,
    token: Option<String>,
    user: Option<String>,
    pub groups: Vec<String>,
    /// How long dialling may take, where that is not the prober's short limit.
    connect_limit: Option<Duration>,
}

impl Login {
    pub(crate) fn new(file: Option<PathBuf>, context: Option<String>) -> Self {
        Self {
            file,
            context,
            ..Self::default()
        }
    }

    /// Reads Helm's `HELM_KUBE*` variables through `variable`.
    pub(crate) fn from_helms_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let mut login = Self {
            connect_limit: Some(HELMS_CONNECT_LIMIT),
            ..Self::default()
        };
        for (name, flag) in HELMS_VARIABLES {
            if let Some(value) = variable(name) {
                // Helm takes a variable that is no boolean for false, although it refuses such a flag.
                let _ = login.set(flag, &value);
            }
        }

        let groups = variable(GROUPS_VARIABLE).unwrap_or_default();
        let groups = groups.trim_matches([',', ' ']);
        if !groups.is_empty() {
            login.groups = groups.split(',').map(str::to_owned).collect();
        }
        login
    }

    /// The variables that Helm must not see, or it would go round the relay.
    pub(crate) fn helms_variables() -> impl Iterator<Item = &'static str> {
        let names = HELMS_VARIABLES.into_iter().map(|(name, _)| name);
        names.chain([GROUPS_VARIABLE])
    }

    /// Takes one of Helm's flags.
    pub(crate) fn set(&mut self, flag: &str, value: &str) -> Result<(), LoginError> {
        let given = (!value.is_empty()).then(|| value.to_owned());
        match flag {
            "--kubeconfig" => self.file = given.map(PathBuf::from),
            "--kube-context" => self.context = given,
            "--kube-apiserver" => self.server = given,
            "--kube-ca-file" => self.ca_file = given,
            "--kube-tls-server-name" => self.tls_server_name = given,
            "--kube-token" => self.token = given,
            "--kube-as-user" => self.user = given,
            "--kube-insecure-skip-tls-verify" => {
                self.is_insecure =
                    go_boolean(value).ok_or_else(|| LoginError::NotBoolean(flag.to_owned()))?;
            }
            _ => return Err(LoginError::UnknownFlag(flag.to_owned())),
        }
        Ok(())
    }

    /// The flags that lead kubectl to the same cluster. They hold no credential.
    pub(crate) fn kubectl_flags(&self) -> Vec<String> {
        let file = self.file.as_ref().map(|file| file.display().to_string());
        let flags = [
            ("kubeconfig", &file),
            ("context", &self.context),
            ("server", &self.server),
        ];

        flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)))
            .collect()
    }

    pub(crate) async fn connect(&self) -> Result<Connection, LoginError> {
        let kubeconfig = Kubeconfig::load(self.file.as_deref())?;
        let pod = Pod::around_us();

        let mut profile = match (kubeconfig.profile(self.context.as_deref())?, &pod) {
            (Some(profile), _) => profile,
            (None, _) if self.server.is_some() => Profile::default(),
            // client-go takes a pod's own cluster only where nothing at all is configured.
            (None, Some(pod)) if self.user.is_none() => pod.profile(self.token.is_none()),
            (None, _) => return Err(LoginError::NoCluster),
        };
        self.lay_over(&mut profile);

        let namespace = profile
            .namespace
            .take()
            .or_else(|| pod?.namespace())
            .unwrap_or_else(|| "default".to_owned());
        let limit = self.connect_limit.unwrap_or(CONNECT_LIMIT);
        transport::connect(profile.cluster, profile.user, namespace, limit).await
    }

    fn lay_over(&self, Profile { cluster, user, .. }: &mut Profile) {
        if self.server.is_some() {
            cluster.server.clone_from(&self.server);
        }
        if self.tls_server_name.is_some() || self.server.is_some() {
            cluster.tls_server_name.clone_from(&self.tls_server_name);
        }
        if self.is_insecure || self.ca_file.is_some() {
            cluster.certificate_authority = self.ca_file.as_ref().map(PathBuf::from);
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = self.is_insecure;
        }

        // A kubeconfig's `tokenFile` wins even over this token, as it does in client-go.
        if self.token.is_some() {
            user.token.clone_from(&self.token);
        }
        if self.user.is_some() {
            user.impersonate.clone_from(&self.user);
        }
        if !self.groups.is_empty() {
            user.impersonate_groups.clone_from(&self.groups);
        }
    }
}

/// Reads a boolean as Go's `strconv.ParseBool` does.
pub(crate) fn go_boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// The pod in which this program runs.
struct Pod {
    server: String,
    account: PathBuf,
}

impl Pod {
    fn around_us() -> Option<Self> {
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let port = variable("KUBERNETES_SERVICE_PORT")?;
        let server = if host.contains(':') {
            format!("https://[{host}]:{port}")
        } else {
            format!("https://{host}:{port}")
        };

        let account = PathBuf::from(POD_ACCOUNT);
        let has_token = account.join("token").is_file();
        has_token.then_some(Self { server, account })
    }

    fn profile(&self, uses_own_token: bool) -> Profile {
        tracing::debug!("no kubeconfig names a cluster, so the pod's own is used");
        Profile {
            cluster: Cluster {
                server: Some(self.server.clone()),
                certificate_authority: Some(self.account.join("ca.crt")),
                ..Cluster::default()
            },
            user: User {
                token_file: uses_own_token.then(|| self.account.join("token")),
                ..User::default()
            },
            namespace: None,
        }
    }

    fn namespace(self) -> Option<String> {
        variable("POD_NAMESPACE").or_else(|| {
            let text = std::fs::read_to_string(self.account.join("namespace")).ok()?;
            Some(text.trim().to_owned()).filter(|name| !name.is_empty())
        })
    }
}
