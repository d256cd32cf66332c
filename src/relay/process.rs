//! One start of Helm, and its output.
//!
//! Helm's final error is kept back until Helm has ended. That of a trial may be dropped, and where
//! we have cancelled Helm, our cause replaces its `context canceled`.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Read, Write};
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdout};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::command::CommandLine;
use super::home::{Home, RendererKind};
use super::link::Helm;
use super::record::CANCELLED;
use crate::cluster::login::Login;

/// A program that Helm has started may keep its pipes open after it has ended.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

/// Bytes that Helm has written and the user has not yet seen.
type Withheld = Rc<RefCell<Vec<u8>>>;

pub(super) struct Launch<'a> {
    pub helm: &'a Helm,
    pub line: &'a CommandLine,
    pub home: &'a Home,
    /// What we have read from stdin, so that each start of Helm can get it.
    pub stdin: Option<Vec<u8>>,
}

impl Launch<'_> {
    /// With `release`, Helm's stdout is withheld until that turns true.
    pub(super) fn start(
        &self,
        renderer: Option<RendererKind>,
        release: Option<watch::Receiver<bool>>,
    ) -> Result<Running> {
        let mut variables = self.home.variables();
        let mut flags = Vec::new();
        if let Some(kind) = renderer {
            flags = self
                .home
                .offer_renderer(kind, &self.line.own_renderer, &mut variables)?;
        }

        let mut command = self.helm.command(&self.line.with(&flags));
        for name in Login::helms_variables() {
            command.env_remove(name);
        }
        command.envs(variables).stderr(Stdio::piped());

        // On a terminal Helm uses colour, and a line that shows twice does no harm.
        if release.is_some() && !io::stdout().is_terminal() {
            command.stdout(Stdio::piped());
        }
        if self.stdin.is_some() {
            command.stdin(Stdio::piped());
        }

        let mut running = Running {
            child: self.helm.start(command)?,
            pipes: JoinSet::new(),
            stdout: Withheld::default(),
            error: Withheld::default(),
        };
        running.serve_pipes(self.stdin.clone(), release);
        Ok(running)
    }
}

pub(super) fn read_stdin() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(super) struct Running {
    pub child: Child,
    pipes: JoinSet<()>,
    stdout: Withheld,
    error: Withheld,
}

impl Running {
    fn serve_pipes(&mut self, stdin: Option<Vec<u8>>, release: Option<watch::Receiver<bool>>) {
        if let Some((mut pipe, bytes)) = self.child.stdin.take().zip(stdin) {
            self.pipes.spawn_local(async move {
                let _ = pipe.write_all(&bytes).await;
            });
        }
        if let Some((pipe, release)) = self.child.stdout.take().zip(release) {
            let withheld = self.stdout.clone();
            self.pipes.spawn_local(copy_stdout(pipe, release, withheld));
        }
        if let Some(pipe) = self.child.stderr.take() {
            self.pipes
                .spawn_local(copy_stderr(pipe, self.error.clone()));
        }
    }

    pub(super) async fn finish(mut self, status: ExitStatus) -> Finished {
        while let Ok(Some(_)) = timeout(DRAIN_LIMIT, self.pipes.join_next()).await {}

        Finished {
            status,
            stdout: self.stdout.take(),
            error: String::from_utf8_lossy(&self.error.take()).into_owned(),
        }
    }
}

async fn copy_stdout(
    mut pipe: ChildStdout,
    mut release: watch::Receiver<bool>,
    withheld: Withheld,
) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        tokio::select! {
            // Reading comes first, so that the pipe is empty by the time that Helm's end is handled.
            biased;
            read = pipe.read(&mut buffer) => match read {
                Ok(count @ 1..) => withheld.borrow_mut().extend(&buffer[..count]),
                _ => return,
            },
            Ok(()) = release.changed() => {}
        }

        if *release.borrow() {
            write_out(io::stdout(), &withheld.take());
        }
    }
}

async fn copy_stderr(mut pipe: ChildStderr, withheld: Withheld) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        let piece = &buffer[..count];
        let mut withheld = withheld.borrow_mut();

        let error_start = if !withheld.is_empty() || piece.starts_with(b"Error: ") {
            0
        } else {
            memmem::find(piece, b"\nError: ").map_or(count, |newline| newline + 1)
        };
        write_out(io::stderr(), &piece[..error_start]);
        withheld.extend(&piece[error_start..]);
    }
}

/// A reader that has gone away must not stop a release halfway.
fn write_out(mut stream: impl Write, bytes: &[u8]) {
    let _ = stream.write_all(bytes).and_then(|()| stream.flush());
}

pub(super) struct Finished {
    pub status: ExitStatus,
    stdout: Vec<u8>,
    error: String,
}

impl Finished {
    /// Whether Helm failed because the cluster does not serve a kind or a version.
    pub(super) fn lacks_a_kind(&self) -> bool {
        !self.status.success() && self.error.contains("no matches for kind")
    }

    /// Prints what was withheld. `cause` says why we have cancelled Helm, if we have.
    pub(super) fn print_rest(&self, cause: Option<&str>) {
        write_out(io::stdout(), &self.stdout);

        let error = self.error.replace(CANCELLED, cause.unwrap_or(CANCELLED));
        write_out(io::stderr(), error.as_bytes());
    }
}

/// Go raises its own limit on open files. Before an apiserver that speaks only HTTP/1.1, we need
/// as many connections as Helm would.
pub(super) fn allow_many_connections() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit, setrlimit};

        /// macOS refuses a higher limit, whatever it gives as the maximum.
        const WANTED: u64 = 10_240;

        let mut limit = getrlimit(Resource::Nofile);
        let allowed = limit.maximum.unwrap_or(WANTED).min(WANTED);
        limit.current = limit.current.map(|current| current.max(allowed));
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
