//! Finds the cluster and the user, as kubectl and Helm do.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use kube::config::{
    AuthInfo, Cluster, Context, KubeConfigOptions, Kubeconfig, NamedAuthInfo, NamedCluster,
    NamedContext,
};

use crate::system::caller::variable;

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

const IN_POD: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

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
}

impl Login {
    pub(crate) fn new(file: Option<PathBuf>, context: Option<String>) -> Self {
        Self {
            file,
            context,
            ..Self::default()
        }
    }

    pub(crate) fn from_helms_variables(
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<Self> {
        let mut login = Self::default();
        for (name, value) in
            variables.filter(|(name, value)| name.starts_with("HELM_KUBE") && !value.is_empty())
        {
            // Helm itself passes over any other, such as the HELM_KUBECONFIG that some scripts set.
            if let Some((_, flag)) = HELMS_VARIABLES.iter().find(|(own, _)| *own == name) {
                login.set(flag, &value).with_context(|| name.clone())?;
            } else if name == GROUPS_VARIABLE {
                login.groups = value
                    .trim_matches([',', ' '])
                    .split(',')
                    .map(str::to_owned)
                    .collect();
            }
        }
        Ok(login)
    }

    /// The variables that Helm must not see, or it would go round the relay.
    pub(crate) fn variables(&self) -> Vec<&'static str> {
        HELMS_VARIABLES
            .iter()
            .map(|(name, _)| *name)
            .chain([GROUPS_VARIABLE])
            .collect()
    }

    /// Takes one of Helm's flags, and says whether it knows it.
    pub(crate) fn set(&mut self, flag: &str, value: &str) -> Result<bool> {
        let given = Some(value.to_owned()).filter(|it| !it.is_empty());
        match flag {
            "--kubeconfig" => self.file = given.map(PathBuf::from),
            "--kube-context" => self.context = given,
            "--kube-apiserver" => self.server = given,
            "--kube-ca-file" => self.ca_file = given,
            "--kube-tls-server-name" => self.tls_server_name = given,
            "--kube-token" => self.token = given,
            "--kube-as-user" => self.user = given,
            "--kube-insecure-skip-tls-verify" => match &*value.to_lowercase() {
                "1" | "t" | "true" => self.is_insecure = true,
                "0" | "f" | "false" => self.is_insecure = false,
                _ => bail!("{flag} takes true or false"),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(crate) async fn config(&self) -> Result<kube::Config> {
        self.load().await.context("cannot load the kubeconfig")
    }

    async fn load(&self) -> Result<kube::Config> {
        let (mut cluster, mut user, namespace) = self.chosen()?;
        if let Some(server) = &self.server {
            cluster.server = Some(if server.contains("://") {
                server.clone()
            } else {
                format!("https://{server}")
            });
        }
        if self.is_insecure || self.ca_file.is_some() {
            (
                cluster.certificate_authority,
                cluster.certificate_authority_data,
            ) = (self.ca_file.clone(), None);
            cluster.insecure_skip_tls_verify = Some(self.is_insecure);
        }
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name);
        if let Some(token) = &self.token {
            user = AuthInfo {
                token: Some(token.clone().into()),
                token_file: None,
                exec: None,
                auth_provider: None,
                ..user
            };
        }
        let server = cluster
            .server
            .as_deref()
            .context("it names no cluster, and this is no pod")?;
        // Go's client sends no credential without TLS.
        if server.starts_with("http://") {
            user = AuthInfo {
                impersonate: user.impersonate,
                impersonate_groups: user.impersonate_groups,
                ..AuthInfo::default()
            };
        }
        user.impersonate = self.user.clone().or(user.impersonate);
        user.impersonate_groups = Some(self.groups.clone())
            .filter(|it| !it.is_empty())
            .or(user.impersonate_groups);
        if user.impersonate.is_none() && user.impersonate_groups.is_some() {
            bail!("a group can be impersonated only along with a user");
        }
        let own_proxy = cluster
            .proxy_url
            .as_deref()
            .filter(|it| !it.is_empty())
            .map(str::parse)
            .transpose()?;
        let mut config = kube::Config::from_custom_kubeconfig(
            alone(cluster, user, namespace),
            &KubeConfigOptions::default(),
        )
        .await?;
        // In Go's client, the kubeconfig's own proxy always applies, and that of the environment never does to loopback.
        let host = config
            .cluster_url
            .host()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let is_loopback = host == "localhost"
            || host
                .parse()
                .is_ok_and(|it: std::net::IpAddr| it.is_loopback());
        config.proxy_url = own_proxy.or(config.proxy_url.take().filter(|_| !is_loopback));
        Ok(config)
    }

    /// The cluster, the user and the namespace of the chosen context, or else those of the pod that we run in.
    fn chosen(&self) -> Result<(Cluster, AuthInfo, Option<String>)> {
        let listed =
            variable("KUBECONFIG").map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
        let usual = listed.unwrap_or_else(|| {
            Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config")))
        });
        let files = self.file.clone().map_or_else(
            || usual.into_iter().filter(|it| it.is_file()).collect(),
            |file| vec![file],
        );
        let all = files.iter().try_fold(Kubeconfig::default(), |all, file| {
            all.merge(Kubeconfig::read_from(file)?)
        })?;
        let Some(name) = self
            .context
            .as_ref()
            .or(all.current_context.as_ref())
            .filter(|it| !it.is_empty())
        else {
            return Ok(kube::Config::incluster()
                .ok()
                .filter(|_| self.server.is_none())
                .map(in_pod)
                .unwrap_or_default());
        };
        let context = all
            .contexts
            .iter()
            .find(|it| it.name == *name)
            .and_then(|it| it.context.clone());
        let context = context.with_context(|| format!("it has no context {name:?}"))?;
        let cluster = all
            .clusters
            .into_iter()
            .find(|it| it.name == context.cluster)
            .and_then(|it| it.cluster);
        let user = all
            .auth_infos
            .into_iter()
            .find(|it| Some(&it.name) == context.user.as_ref())
            .and_then(|it| it.auth_info);
        Ok((
            cluster.unwrap_or_default(),
            user.unwrap_or_default(),
            context.namespace,
        ))
    }
}

fn in_pod(config: kube::Config) -> (Cluster, AuthInfo, Option<String>) {
    let (server, certificate_authority) = (
        Some(config.cluster_url.to_string()),
        Some(format!("{IN_POD}/ca.crt")),
    );
    (
        Cluster {
            server,
            certificate_authority,
            ..Cluster::default()
        },
        config.auth_info,
        Some(config.default_namespace),
    )
}

/// A kubeconfig with this one context.
pub(crate) fn alone(cluster: Cluster, user: AuthInfo, namespace: Option<String>) -> Kubeconfig {
    let name = || "webhook-gate".to_owned();
    let context = Context {
        cluster: name(),
        user: Some(name()),
        namespace,
        ..Context::default()
    };
    Kubeconfig {
        clusters: vec![NamedCluster {
            name: name(),
            cluster: Some(cluster),
            ..Default::default()
        }],
        auth_infos: vec![NamedAuthInfo {
            name: name(),
            auth_info: Some(user),
            ..Default::default()
        }],
        contexts: vec![NamedContext {
            name: name(),
            context: Some(context),
            ..Default::default()
        }],
        current_context: Some(name()),
        ..Kubeconfig::default()
    }
}
