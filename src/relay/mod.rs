//! `webhook-gate helm`: runs Helm once, with this program as its apiserver's address and as its post-renderer.
//!
//! The post-renderer puts guarded objects last. The [server] forwards each request, and the [session] first holds
//! a write until the webhooks that [holds] names for it work. Helm keeps its one render and its one revision.

mod command;
mod definitions;
mod holds;
mod home;
mod order;
mod record;
mod route;
mod server;
mod session;

use std::process::ExitStatus;
use std::rc::Rc;

use anyhow::{Context, Result};
use tokio::sync::mpsc;

pub(crate) use command::CommandLine;
pub(crate) use home::{OwnRenderer, RENDER_COMMAND, send_render};
pub(crate) use session::Event;

use crate::cluster::api::Api;
use crate::settings::Settings;
use crate::system::caller::variable;
use crate::system::programs::Program;
use crate::system::signals::{self, Signal};
use home::Home;
use server::Listener;
use session::Session;

/// How Helm ended, and whether every webhook of the release works.
pub(crate) struct Ending {
    pub status: ExitStatus,
    pub is_working: bool,
}

pub(crate) async fn run(
    helm: &Program,
    line: CommandLine,
    mut settings: Settings,
    listener: Box<dyn Fn(Event)>,
) -> Result<Ending> {
    // This comes first, so that no signal can end us while the private folder exists.
    let mut received = signals::endings()?;
    let version = tokio::task::spawn_blocking({
        let helm = helm.clone();
        move || helm.run(["version", "--short"])
    });
    let client = line.login.connect().await?.client;
    let default_namespace = client.default_namespace().to_owned();
    let socket = Listener::bind()
        .await
        .context("cannot listen on loopback")?;
    let has_plugins = !version.await??.starts_with(b"v3.");
    let home = Home::create(&socket, &default_namespace, has_plugins, &line.own_renderer)?;
    // Helm shows its namespace in its first request. Until then, this is the one that it would take.
    let namespace = line
        .namespace
        .clone()
        .or_else(|| variable("HELM_NAMESPACE"))
        .unwrap_or(default_namespace);
    settings.targets.namespace = Some(namespace);
    let (cancel, mut cancelled) = mpsc::unbounded_channel();
    let api = Api::over(client);
    let session = Rc::new(Session::new(
        api,
        settings,
        line.release.clone(),
        listener,
        cancel,
    ));
    let serving = tokio::task::spawn_local(socket.serve(session.clone()));
    let mut child = helm.start(
        &line.with(&home.renderer_flags()),
        &home.variables(),
        &Vec::from_iter(crate::cluster::login::Login::helms_variables()),
    )?;
    let mut is_interrupted = false;
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            _ = cancelled.recv() => Signal::TERMINATE.send(&child),
            Some(signal) = received.recv() => {
                is_interrupted = true;
                session.interrupt().await;
                signal.send(&child);
            }
        }
    };
    serving.abort();
    drop(home);
    let is_working = tokio::select! {
        is_working = session.confirm_all(status.success()), if !is_interrupted => is_working,
        _ = received.recv(), if !is_interrupted => false,
        else => false,
    };
    session.close(status.success()).await;
    Ok(Ending { status, is_working })
}
