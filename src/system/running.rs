//! A started program, with its pipes. Each pipe is served by a thread, so that a full one blocks no other.

use std::io::{self, Read, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

pub(super) struct Running {
    pub stdout: ChildStdout,
    stderr: Receiver<io::Result<Vec<u8>>>,
    child: Child,
}

impl Running {
    pub(super) fn start(command: &mut Command, input: Option<&str>) -> io::Result<Self> {
        let stdin = input.map_or_else(Stdio::null, |_| Stdio::piped());
        command
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn()?;

        if let (Some(mut pipe), Some(input)) = (child.stdin.take(), input.map(str::to_owned)) {
            // A program need not read all its input, so a failed write is no error.
            thread::spawn(move || pipe.write_all(input.as_bytes()));
        }
        Ok(Self {
            stdout: child.stdout.take().expect("stdout is piped"),
            stderr: read_in_background(child.stderr.take().expect("stderr is piped")),
            child,
        })
    }

    /// Waits for the end of a program whose stdout has been read. Returns its status and its stderr.
    pub(super) fn wait(mut self) -> io::Result<(ExitStatus, Vec<u8>)> {
        let stderr = self.stderr.recv().map_err(io::Error::other)??;
        Ok((self.child.wait()?, stderr))
    }

    pub(super) fn kill(mut self) -> io::Result<()> {
        self.child.kill()?;
        self.child.wait().map(drop)
    }

    /// Returns `None`, and kills the program, if it has not ended after `limit`.
    pub(super) fn output_within(mut self, limit: Duration) -> io::Result<Option<Output>> {
        let deadline = Instant::now() + limit;
        let time_left = || deadline.saturating_duration_since(Instant::now());

        let stdout = read_in_background(self.stdout).recv_timeout(time_left());
        let stderr = self.stderr.recv_timeout(time_left());
        // The pipes close as a program ends, so this wait is short as a rule.
        while self.child.try_wait()?.is_none() && !time_left().is_zero() {
            thread::sleep(Duration::from_micros(200));
        }

        if let (Some(status), Ok(stdout), Ok(stderr)) = (self.child.try_wait()?, stdout, stderr) {
            return Ok(Some(Output {
                status,
                stdout: stdout?,
                stderr: stderr?,
            }));
        }
        self.child.kill()?;
        self.child.wait()?;
        Ok(None)
    }
}

fn read_in_background(mut pipe: impl Read + Send + 'static) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let read = pipe.read_to_end(&mut bytes);
        sender.send(read.map(|_| bytes))
    });
    receiver
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn shell(script: &str, input: Option<&str>, limit: Duration) -> Option<Output> {
        let running = Running::start(Command::new("sh").args(["-c", script]), input);
        running.unwrap().output_within(limit).unwrap()
    }

    #[test]
    fn no_full_pipe_blocks_another() {
        let input = "x".repeat(1 << 20);
        let script = "head -c 200000 /dev/zero >&2; cat; exit 3";
        let output = shell(script, Some(&input), Duration::from_secs(60)).unwrap();

        assert_eq!(output.status.code(), Some(3));
        assert_eq!(
            (output.stdout.len(), output.stderr.len()),
            (1 << 20, 200_000)
        );
    }

    #[test]
    fn a_program_is_killed_at_the_limit_even_with_its_pipes_closed() {
        for script in ["exec sleep 60", "exec sleep 60 >&- 2>&-"] {
            assert_eq!(shell(script, None, Duration::from_millis(50)), None);
        }
    }
}
