//! The private folder of one run: Helm's kubeconfig, and this program as its post-renderer.

use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fs_err as fs;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use crate::cluster::api::Reply;
use crate::cluster::login::Login;
use crate::system::plugins;

/// The hidden command by which Helm runs us.
pub(crate) const RENDER_COMMAND: &str = "relay-render";

/// The post-renderer's process sends the render to this path of the relay.
pub(super) const RENDER_PATH: &str = "/webhook-gate/render";

const PLUGIN: &str = "webhook-gate-relay";
const KUBECONFIG: &str = "kubeconfig";
const RENDERER: &str = "renderer.json";

/// The user's own post-renderer.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OwnRenderer {
    pub program: Option<String>,
    pub arguments: Vec<String>,
}

impl OwnRenderer {
    pub(crate) fn read(home: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(home.join(RENDERER))?)?)
    }
}

/// Helm 3 runs a program as its post-renderer, and Helm 4 only a plugin.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RendererKind {
    Program,
    Plugin,
}

/// How Helm reaches the relay. All of it is made for one run.
pub(super) struct Access {
    pub server: String,
    /// The relay's certificate, as PEM. Its key never leaves this process.
    pub certificate: String,
    pub token: String,
}

pub(super) struct Home {
    folder: TempDir,
}

impl Home {
    pub(super) fn create(access: &Access, namespace: &str) -> Result<Self> {
        let folder = private_folder()?;

        let context = json!({"cluster": "relay", "user": "relay", "namespace": namespace});
        let cluster = json!({
            "server": access.server,
            "certificate-authority-data": STANDARD.encode(&access.certificate),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": context}],
            "clusters": [{"name": "relay", "cluster": cluster}],
            "users": [{"name": "relay", "user": {"token": access.token}}],
        });

        // Such a file is its owner's alone, and Helm warns of one that is not.
        let file = NamedTempFile::new_in(&folder)?;
        serde_json::to_writer(&file, &kubeconfig)?;
        file.persist(folder.path().join(KUBECONFIG))?;
        Ok(Self { folder })
    }

    /// The variables that lead Helm to the relay.
    pub(super) fn variables(&self) -> Vec<(&'static str, PathBuf)> {
        vec![
            ("KUBECONFIG", self.folder.path().join(KUBECONFIG)),
            // Helm keeps its cache by the server's address, which is new in each run.
            ("KUBECACHEDIR", self.folder.path().join("cache")),
        ]
    }

    /// Returns the flags that make this program Helm's post-renderer, and adds to Helm's `variables`.
    pub(super) fn offer_renderer(
        &self,
        kind: RendererKind,
        own: &OwnRenderer,
        variables: &mut Vec<(&'static str, PathBuf)>,
    ) -> Result<Vec<String>> {
        let home = self.folder.path();
        fs::write(home.join(RENDERER), serde_json::to_vec(own)?)?;

        let program = env::current_exe()?;
        let name = match kind {
            RendererKind::Program => program.display().to_string(),
            RendererKind::Plugin => {
                let folder = home.join("plugins");
                lay_out_plugins(&folder, &program).context("cannot offer Helm a plugin")?;
                variables.push(("HELM_PLUGINS", folder));
                PLUGIN.to_owned()
            }
        };

        Ok(vec![
            format!("--post-renderer={name}"),
            format!("--post-renderer-args={RENDER_COMMAND}"),
            format!("--post-renderer-args={}", home.display()),
        ])
    }
}

pub(super) fn private_folder() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder
        .prefix("webhook-gate-")
        .tempdir()
        .context("cannot make a private folder")?;

    // A panic aborts, and so would run no destructor.
    let path = folder.path().to_owned();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let _ = fs::remove_dir_all(&path);
        report(panic);
    }));
    Ok(folder)
}

/// The user's own plugins stay within reach, since one may fetch the chart or its values.
fn lay_out_plugins(folder: &Path, program: &Path) -> io::Result<()> {
    let own = folder.join(PLUGIN);
    fs::create_dir_all(&own)?;
    fs::write(own.join("plugin.yaml"), plugins::manifest(PLUGIN))?;
    link(program, &own.join(plugins::program_name()))?;

    let others = plugins::installed().filter(|other| other.is_dir());
    for (number, other) in others.enumerate() {
        link(
            &std::path::absolute(other)?,
            &folder.join(number.to_string()),
        )?;
    }
    Ok(())
}

#[cfg(unix)]
pub(super) fn link(target: &Path, place: &Path) -> io::Result<()> {
    fs::os::unix::fs::symlink(target, place)
}

#[cfg(windows)]
pub(super) fn link(target: &Path, place: &Path) -> io::Result<()> {
    if target.is_dir() {
        fs::os::windows::fs::symlink_dir(target, place)
    } else {
        fs::copy(target, place).map(drop)
    }
}

/// Runs in the post-renderer's process. Hands the render to the relay, and returns what Helm should apply.
pub(crate) async fn send_render(home: &Path, render: String) -> Result<String> {
    let login = Login::new(Some(home.join(KUBECONFIG)), None);
    let client = login.connect().await?.client;

    let request = http::Request::post(RENDER_PATH).body(render.into_bytes().into())?;
    let response = client.send(request).await?;

    let code = response.status().as_u16();
    let body = String::from_utf8(response.into_body().collect_bytes().await?.into())?;
    if code != 200 {
        let reply = Reply::Http { code, body };
        bail!(reply.status_message().unwrap_or_default());
    }
    Ok(body)
}
