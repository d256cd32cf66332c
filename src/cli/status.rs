//! Shows a probe's progress on stderr: live lines on a terminal, one line for each change elsewhere.

use std::cell::RefCell;
use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::contract::spec::Target;
use crate::prober::summary::TargetSummary;
use crate::syntax::text::one_line;

pub(super) struct Status {
    started: Instant,
    /// Empty where stderr is no terminal.
    bars: Vec<ProgressBar>,
    last: RefCell<Vec<String>>,
}

impl Status {
    pub(super) fn new(targets: &[Target]) -> Self {
        let screen = MultiProgress::new();
        let bar = |target: &Target| {
            // The console crate leaves the colour out under NO_COLOR.
            let style = ProgressStyle::with_template("{spinner:.cyan} {elapsed:>3} {prefix} {wide_msg}").ok()?;
            let bar =
                screen.add(ProgressBar::new_spinner().with_style(style).with_prefix(one_line(&target.to_string())));
            bar.enable_steady_tick(Duration::from_millis(120));
            Some(bar)
        };
        let bars = if screen.is_hidden() { Vec::new() } else { targets.iter().filter_map(bar).collect() };
        Self { started: Instant::now(), bars, last: RefCell::new(vec![String::new(); targets.len()]) }
    }

    pub(super) fn show(&self, index: usize, target: &TargetSummary) {
        let status = target.status();
        // Counts, addresses and times change from try to try while the cause stays the same.
        let gist: String = status.chars().filter(|c| !c.is_ascii_digit()).collect();
        if let Some(bar) = self.bars.get(index) {
            bar.set_message(status);
        } else if std::mem::replace(&mut self.last.borrow_mut()[index], gist.clone()) != gist {
            let _ = writeln!(std::io::stderr(), "{:4}s {} {status}", self.started.elapsed().as_secs(), target.name());
        }
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        self.bars.iter().for_each(ProgressBar::finish_and_clear);
    }
}
