//! The signals that ask this process to stop.

use std::io::Result;

/// Listens from the moment of the call. As a container's first process we get no default handler.
#[cfg(unix)]
pub(crate) fn interruption() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate, mut hangup) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
    })
}

#[cfg(windows)]
pub(crate) fn interruption() -> Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

/// A signal that can be passed on.
#[derive(Clone, Copy)]
pub(crate) struct Signal(#[cfg(unix)] rustix::process::Signal);

#[cfg(unix)]
impl Signal {
    pub(crate) const TERMINATE: Self = Self(rustix::process::Signal::TERM);

    pub(crate) fn send(self, child: &tokio::process::Child) {
        let pid = child
            .id()
            .and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?));
        pid.map(|pid| rustix::process::kill_process(pid, self.0));
    }
}

/// A console gives Ctrl-C to every process in it, and there is no other signal to send.
#[cfg(windows)]
impl Signal {
    pub(crate) const TERMINATE: Self = Self();

    pub(crate) fn send(self, _: &tokio::process::Child) {}
}

/// Catches each signal that would end this process, from the moment of the call.
pub(crate) fn endings() -> Result<tokio::sync::mpsc::UnboundedReceiver<Signal>> {
    let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
    #[cfg(unix)]
    let all = {
        use rustix::process::Signal as Os;
        let listen = |it: Os| Ok((tokio::signal::unix::signal(it.as_raw().into())?, Signal(it)));
        [
            Os::INT,
            Os::TERM,
            Os::HUP,
            Os::QUIT,
            Os::USR1,
            Os::USR2,
            Os::ALARM,
        ]
        .into_iter()
        .map(listen)
        .collect::<Result<Vec<_>>>()?
    };
    #[cfg(windows)]
    let all = [(tokio::signal::windows::ctrl_c()?, Signal())];
    for (mut stream, signal) in all {
        let sender = sender.clone();
        tokio::spawn(async move {
            while stream.recv().await.is_some() && sender.send(signal).is_ok() {}
        });
    }
    Ok(receiver)
}
