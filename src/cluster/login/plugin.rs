//! Runs a kubeconfig's exec plugin, which prints a token or a client certificate.

use std::io::IsTerminal;
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::LoginError;
use super::credentials::{Credentials, bearer};
use super::kubeconfig::{Cluster, Exec};
use super::tls::{Identity, data_or_file};
use crate::syntax::json::View;
use crate::syntax::yaml;

/// A cluster's extension of this name is meant for the plugin.
const EXTENSION: &str = "client.authentication.k8s.io/exec";

pub(super) struct Plugin {
    exec: Exec,
    is_interactive: bool,
    /// The ExecCredential that tells the plugin what is asked of it.
    request: Value,
}

impl Plugin {
    pub(super) fn new(exec: Exec, cluster: &Cluster) -> Result<Self, LoginError> {
        let is_interactive = exec.interactive_mode != "Never" && std::io::stdin().is_terminal();
        if exec.interactive_mode == "Always" && !is_interactive {
            let command = exec.command.display().to_string();
            return Err(LoginError::PluginNeedsTerminal(command));
        }

        let mut request = json!({
            "apiVersion": exec.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": is_interactive},
        });
        if exec.provide_cluster_info {
            request["spec"]["cluster"] = describe(cluster)?;
        }

        Ok(Self {
            exec,
            is_interactive,
            request,
        })
    }

    pub(super) async fn run(&self) -> Result<Credentials, LoginError> {
        let command = self.exec.command.display().to_string();
        tracing::debug!("running the login plugin {command}");

        // A pipe on stdin may hold Helm's values, which the plugin must not consume.
        let stdin = if self.is_interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        };
        let variables = self.exec.env.iter();
        let started = tokio::process::Command::new(&self.exec.command)
            .args(&self.exec.args)
            .envs(variables.map(|variable| (&variable.name, &variable.value)))
            .env("KUBERNETES_EXEC_INFO", self.request.to_string())
            .stdin(stdin)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        let child = started.map_err(|cause| LoginError::PluginStart {
            command: command.clone(),
            cause,
            hint: self.exec.install_hint.clone(),
        })?;

        let output = child.wait_with_output().await?;
        if !output.status.success() {
            let status = output.status;
            return Err(LoginError::PluginFailed { command, status });
        }
        credentials_in(&output.stdout).ok_or(LoginError::PluginOutput(command))
    }
}

fn describe(cluster: &Cluster) -> Result<Value, LoginError> {
    let authority = data_or_file(
        &cluster.certificate_authority_data,
        &cluster.certificate_authority,
    )?;
    let mut extensions = cluster.extensions.iter();
    let extension = extensions.find(|extension| extension["name"] == EXTENSION);

    let mut description = json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority.map(|pem| STANDARD.encode(pem)),
        "proxy-url": cluster.proxy_url,
        "config": extension.map(|extension| &extension["extension"]),
    });
    if let Some(fields) = description.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
    }
    Ok(description)
}

fn credentials_in(output: &[u8]) -> Option<Credentials> {
    let answer = yaml::parse(str::from_utf8(output).ok()?).ok()?;
    let status = &answer["status"];

    let mut credentials = Credentials::default();
    if let Some(token) = status["token"].nonempty() {
        credentials.authorization = Some(bearer(token).ok()?);
    }
    if let Some(certificate) = status["clientCertificateData"].nonempty() {
        credentials.identity = Some(Identity {
            certificate: certificate.into(),
            key: status["clientKeyData"].nonempty()?.into(),
        });
    }
    if let Some(expiry) = status["expirationTimestamp"].nonempty() {
        credentials.expiry = Some(expiry.parse().ok()?);
    }

    let proves_a_user = credentials.authorization.is_some() || credentials.identity.is_some();
    proves_a_user.then_some(credentials)
}
