//! How a command ends: with an answer, or in trouble.

use std::process::ExitCode;

use crate::system::files;

/// A command that ran to its end has an answer. Trouble is an error instead.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Answer {
    Yes,
    No,
    /// A signal ended the prober before it had an answer. A Job replaces a pod that exits so.
    Stopped,
    /// The exit code of a program that was run for the user.
    Code(u8),
}

impl From<bool> for Answer {
    fn from(is_fine: bool) -> Self {
        if is_fine { Self::Yes } else { Self::No }
    }
}

/// Reports bad usage or bad input.
pub(super) fn trouble(message: &str) -> ExitCode {
    files::tell(&format!("error: {message}"));
    ExitCode::from(2)
}
