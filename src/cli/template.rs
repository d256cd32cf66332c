//! `webhook-gate template`.

use anyhow::Result;

use super::Answer;
use super::options::GateFlags;
use crate::gates::forms::chart;
use crate::system::files;

pub(super) fn run(flags: &GateFlags) -> Result<Answer> {
    let output = chart::template(&files::read_stdin()?, &flags.settings()?)?;
    files::tell_all(&output.notes);
    files::print(&[&output.text])?;
    Ok(Answer::Yes)
}
