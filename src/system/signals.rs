//! The signals that ask this process to stop.

use std::io::Result;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

#[cfg(unix)]
use rustix::process::Signal as Os;

/// Listens from the moment of the call. As a container's first process we get no default handler.
pub(crate) fn interruption() -> Result<impl Future<Output = ()>> {
    let mut endings = Endings::listen()?;
    Ok(async move {
        endings.next().await;
    })
}

/// A signal that can be passed on.
#[derive(Clone, Copy)]
pub(crate) struct Signal(#[cfg(unix)] Os);

#[cfg(unix)]
impl Signal {
    pub(crate) const TERMINATE: Self = Self(Os::TERM);

    pub(crate) fn send(self, child: &tokio::process::Child) {
        let id = child.id().and_then(|id| i32::try_from(id).ok());
        if let Some(pid) = id.and_then(rustix::process::Pid::from_raw) {
            let _ = rustix::process::kill_process(pid, self.0);
        }
    }
}

/// A console gives Ctrl-C to every process in it, and there is no other signal to send.
#[cfg(windows)]
impl Signal {
    pub(crate) const TERMINATE: Self = Self();

    pub(crate) fn send(self, _: &tokio::process::Child) {}
}

/// Catches each signal that would end this process.
pub(crate) struct Endings(UnboundedReceiver<Signal>);

impl Endings {
    pub(crate) fn listen() -> Result<Self> {
        #[cfg(unix)]
        let streams = unix_streams()?;
        #[cfg(windows)]
        let streams = [(tokio::signal::windows::ctrl_c()?, Signal())];

        let (sender, receiver) = unbounded_channel();
        for (mut stream, signal) in streams {
            let sender = sender.clone();
            tokio::spawn(async move {
                while stream.recv().await.is_some() && sender.send(signal).is_ok() {}
            });
        }
        Ok(Self(receiver))
    }

    pub(crate) async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }
}

#[cfg(unix)]
fn unix_streams() -> Result<Vec<(tokio::signal::unix::Signal, Signal)>> {
    let mut signals = vec![Os::INT, Os::TERM, Os::QUIT, Os::USR1, Os::USR2, Os::ALARM];

    // A handler would undo `nohup`, for us and for each program that we start.
    if !is_ignored(Os::HUP) {
        signals.push(Os::HUP);
    }

    signals
        .into_iter()
        .map(|signal| {
            Ok((
                tokio::signal::unix::signal(signal.as_raw().into())?,
                Signal(signal),
            ))
        })
        .collect()
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "no safe call reads a signal's disposition")]
fn is_ignored(signal: Os) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
