//! The private folder of one run: Helm's kubeconfig, and this program as its post-renderer.

use std::ffi::OsString;
use std::path::Path;
use std::{env, fs, io};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::server::{Listener, RENDER_PATH};
use crate::cluster::api::Reply;
use crate::cluster::login::Login;
use crate::system::plugins;

/// The hidden command by which Helm runs us.
pub(crate) const RENDER_COMMAND: &str = "relay-render";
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

pub(super) struct Home {
    folder: TempDir,
    /// The value of `--post-renderer`.
    renderer: String,
    has_plugins: bool,
}

impl Home {
    pub(super) fn create(
        listener: &Listener,
        namespace: &str,
        has_plugins: bool,
        own: &OwnRenderer,
    ) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder
            .prefix("webhook-gate-")
            .tempdir()
            .context("cannot make a private folder")?;
        // A panic aborts, and so would run no destructor.
        let (path, report) = (folder.path().to_owned(), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            let _ = fs::remove_dir_all(&path);
            report(panic);
        }));
        let kubeconfig = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay", "user": "relay", "namespace": namespace}}],
            "clusters": [{"name": "relay", "cluster": {
                "server": format!("https://{}", listener.address),
                "certificate-authority-data": STANDARD.encode(&listener.certificate),
            }}],
            "users": [{"name": "relay", "user": {"token": listener.token}}],
        });
        // Such a file is its owner's alone, and Helm warns of one that is not.
        let file = tempfile::NamedTempFile::new_in(&folder)?;
        serde_json::to_writer(&file, &kubeconfig)?;
        file.persist(folder.path().join(KUBECONFIG))?;
        fs::write(folder.path().join(RENDERER), serde_json::to_vec(own)?)?;
        let program = env::current_exe()?;
        if has_plugins {
            lay_out_plugins(&folder.path().join("plugins"), &program)
                .context("cannot offer Helm a plugin")?;
        }
        let renderer = if has_plugins {
            PLUGIN.to_owned()
        } else {
            program.display().to_string()
        };
        Ok(Self {
            folder,
            renderer,
            has_plugins,
        })
    }

    pub(super) fn renderer_flags(&self) -> Vec<String> {
        let arguments = [RENDER_COMMAND, &self.folder.path().to_string_lossy()]
            .map(|it| format!("--post-renderer-args={it}"));
        [format!("--post-renderer={}", self.renderer)]
            .into_iter()
            .chain(arguments)
            .collect()
    }

    pub(super) fn variables(&self) -> Vec<(&'static str, OsString)> {
        // Helm's cache is kept by the server's address, which is new in each run.
        let places = [("KUBECONFIG", KUBECONFIG), ("KUBECACHEDIR", "cache")].into_iter();
        let places = places.chain(self.has_plugins.then_some(("HELM_PLUGINS", "plugins")));
        places
            .map(|(name, place)| (name, self.folder.path().join(place).into()))
            .collect()
    }
}

/// The user's own plugins stay within reach, since one may fetch the chart or its values.
fn lay_out_plugins(folder: &Path, program: &Path) -> io::Result<()> {
    let own = folder.join(PLUGIN);
    fs::create_dir_all(&own)?;
    fs::write(own.join("plugin.yaml"), plugins::manifest(PLUGIN))?;
    link(program, &own.join(plugins::program_name()))?;
    let mut others = plugins::installed()
        .enumerate()
        .filter(|(_, it)| it.is_dir());
    others.try_for_each(|(number, other)| {
        link(
            &std::path::absolute(other)?,
            &folder.join(number.to_string()),
        )
    })
}

#[cfg(unix)]
fn link(target: &Path, place: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, place)
}

#[cfg(windows)]
fn link(target: &Path, place: &Path) -> io::Result<()> {
    if target.is_dir() {
        std::os::windows::fs::symlink_dir(target, place)
    } else {
        fs::copy(target, place).map(drop)
    }
}

/// Runs in the post-renderer's process. It hands the render to the relay, and returns what Helm should apply.
pub(crate) async fn send_render(home: &Path, render: String) -> Result<String> {
    let login = Login::new(Some(home.join(KUBECONFIG)), None);
    let client = login.connect().await?.client;
    let response = client
        .send(http::Request::post(RENDER_PATH).body(render.into_bytes().into())?)
        .await?;
    let code = response.status().as_u16();
    let body = String::from_utf8(response.into_body().collect_bytes().await?.into())?;
    if code != 200 {
        bail!(
            Reply::Http { code, body }
                .status_message()
                .unwrap_or_default()
        );
    }
    Ok(body)
}
