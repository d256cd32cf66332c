//! `webhook-gate helm`: runs the real Helm, with this program as its apiserver's address.
//!
//! The [`server`] takes each of Helm's requests, and the [`session`] decides when to forward it.
//! Helm's [`record`] of a revision shows what is about to be applied, and a [`plan`] says which
//! write has to wait for which webhook. Only [`probe`] calls the prober.

mod arrivals;
mod call;
mod command;
mod context;
mod definitions;
mod foreign;
mod home;
mod leftovers;
mod link;
mod new_paths;
mod plan;
mod probe;
mod process;
mod record;
mod removal;
mod report;
mod route;
mod server;
mod session;
mod terminating;
mod versions;

use std::process::ExitStatus;
use std::rc::Rc;

use anyhow::{Context as _, Result};
use tokio::task::{spawn_blocking, spawn_local};

pub(crate) use command::{CommandLine, Invocation, deploy_of};
pub(crate) use context::Event;
pub(crate) use home::{OwnRenderer, RENDER_COMMAND, send_render};
pub(crate) use link::{Helm, as_own_command, run_plugin};
pub(crate) use report::Report;

use crate::cluster::api::Api;
use crate::prober::examples::Example;
use crate::settings::Settings;
use crate::system::caller::variable;
use crate::system::signals::{Endings, Signal};
use arrivals::Arrivals;
use command::Action;
use context::Context;
use home::{Home, RendererKind};
use process::{Finished, Launch};
use server::Listener;
use session::Session;

pub(crate) struct Ending {
    pub status: ExitStatus,
    /// This is false where we have failed the release, even if Helm has not.
    pub is_sound: bool,
    pub report: Report,
}

pub(crate) async fn run(
    helm: &Helm,
    line: CommandLine,
    settings: Settings,
    examples: Vec<Example>,
    listener: Box<dyn Fn(Event<'_>)>,
) -> Result<Ending> {
    let renders = line.action == Action::Deploy;
    let version = renders.then(|| {
        let helm = helm.clone();
        spawn_blocking(move || helm.renderer_kind())
    });

    process::allow_many_connections();
    let connection = line.login.connect().await?;
    let namespace = line
        .namespace
        .clone()
        .or_else(|| variable("HELM_NAMESPACE"))
        .unwrap_or_else(|| connection.client.default_namespace().to_owned());
    let arrivals = renders.then(|| Arrivals::announce(&connection.server));

    let renderer = match version {
        Some(question) => Some(question.await??),
        None => None,
    };

    // Helm 4 alters the text of a release under any post-renderer. So it first runs without ours,
    // wherever it can be started a second time.
    let is_trial =
        renderer == Some(RendererKind::Plugin) && line.can_be_repeated() && record::is_in_cluster();
    let stdin = if is_trial && line.reads_stdin() {
        Some(process::read_stdin().context("cannot read stdin")?)
    } else {
        None
    };

    // From here on no signal may end us at once, or the private folder would stay.
    let mut signals = Endings::listen()?;
    let socket = Listener::bind().await?;
    let home = Home::create(&socket.access, &namespace)?;

    let api = Api::over(connection.client);
    let context = Rc::new(Context::new(api, settings, examples, &line, listener));
    let session = Rc::new(Session::new(
        context.clone(),
        &line,
        namespace,
        arrivals.flatten(),
    ));
    let serving = spawn_local(socket.serve(session.clone()));

    let launch = Launch {
        helm,
        line: &line,
        home: &home,
        stdin,
    };
    let finished = run_helm(&launch, renderer, is_trial, &session, &mut signals).await?;
    serving.abort();
    drop(home);

    let has_succeeded = finished.status.success();
    let is_sound = tokio::select! {
        is_sound = session.verdict(has_succeeded) => is_sound,
        _ = signals.next() => false,
    };
    session.close().await;
    finished.print_rest(session.cause_of_cancellation().as_deref());

    Ok(Ending {
        status: finished.status,
        is_sound,
        report: context.report.take(),
    })
}

/// Only one render is ever applied: a trial is given up only before Helm has its record.
async fn run_helm(
    launch: &Launch<'_>,
    renderer: Option<RendererKind>,
    is_trial: bool,
    session: &Session,
    signals: &mut Endings,
) -> Result<Finished> {
    if is_trial {
        let trial = launch.start(None, Some(session.start_trial()))?;
        let trial = supervise(trial, session, signals).await?;

        if !session.end_trial(trial.lacks_a_kind()) {
            return Ok(trial);
        }
        tracing::debug!("the release needs a post-renderer, so Helm is started again");
    }

    supervise(launch.start(renderer, None)?, session, signals).await
}

/// Waits for Helm to end. A cancelled Helm still needs the relay, to record its failure.
async fn supervise(
    mut helm: process::Running,
    session: &Session,
    signals: &mut Endings,
) -> Result<Finished> {
    loop {
        tokio::select! {
            status = helm.child.wait() => return Ok(helm.finish(status?).await),
            () = session.wants_to_cancel() => Signal::TERMINATE.send(&helm.child),
            signal = signals.next() => {
                session.interrupt();
                signal.send(&helm.child);
            }
        }
    }
}
