//! Shows a probe's progress on stderr: live lines on a terminal, one line for each change elsewhere.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::syntax::text::one_line;

const TEMPLATE: &str = "{spinner:.cyan} {elapsed:>3} {prefix} {wide_msg}";

struct Line {
    bar: ProgressBar,
    /// What was last logged, without its digits.
    gist: String,
}

pub(super) struct Status {
    started: Instant,
    screen: MultiProgress,
    /// One line for each subject.
    lines: RefCell<HashMap<String, Line>>,
    /// This starts each line in a log that other programs write to as well.
    prefix: &'static str,
}

impl Status {
    pub(super) fn new(prefix: &'static str) -> Self {
        Self {
            started: Instant::now(),
            screen: MultiProgress::new(),
            lines: RefCell::default(),
            prefix,
        }
    }

    pub(super) fn show(&self, subject: &str, state: &str) {
        let mut lines = self.lines.borrow_mut();
        let line = lines.entry(subject.to_owned()).or_insert_with(|| Line {
            bar: self.bar(subject),
            gist: String::new(),
        });

        let (subject, state) = (one_line(subject), one_line(state));
        if !self.screen.is_hidden() {
            line.bar.set_message(state);
            return;
        }

        // Counts, addresses and times change from try to try while the cause stays the same.
        let gist = state.replace(|letter: char| letter.is_ascii_digit(), "");
        if line.gist != gist {
            line.gist = gist;
            let (prefix, seconds) = (self.prefix, self.started.elapsed().as_secs());
            let _ = writeln!(std::io::stderr(), "{prefix}{seconds:4}s {subject} {state}");
        }
    }

    pub(super) fn clear(&self, subject: &str) {
        if let Some(line) = self.lines.borrow_mut().remove(subject) {
            line.bar.finish_and_clear();
        }
    }

    /// Lets `print` write above the live lines.
    pub(super) fn aside(&self, print: impl FnOnce()) {
        self.screen.suspend(print);
    }

    fn bar(&self, subject: &str) -> ProgressBar {
        // The console crate leaves the colour out under NO_COLOR.
        let style = match ProgressStyle::with_template(TEMPLATE) {
            Ok(style) if !self.screen.is_hidden() => style,
            _ => return ProgressBar::hidden(),
        };

        let spinner = ProgressBar::new_spinner().with_style(style);
        let bar = self.screen.add(spinner.with_prefix(one_line(subject)));
        bar.enable_steady_tick(Duration::from_millis(120));
        bar
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        for line in self.lines.get_mut().values() {
            line.bar.finish_and_clear();
        }
    }
}
