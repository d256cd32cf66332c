//! `--verbose`, which prints this crate's `tracing` events to stderr.

use std::io;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::syntax::text;
use crate::system::files;

/// Prints each later event of this crate as one line.
///
/// The events of libraries stay hidden, because an HTTP client logs headers and tokens.
pub(super) fn start_logging() {
    let only_this_crate = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG);
    let printer = tracing_subscriber::fmt::layer()
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_writer(|| EventWriter);
    let subscriber = tracing_subscriber::registry()
        .with(only_this_crate)
        .with(printer);

    // This fails only in a program that embeds `cli::run` and has a subscriber already.
    // That subscriber then gets our events.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Receives one whole event with each write, and prints it like our other messages.
struct EventWriter;

impl io::Write for EventWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        // An event may quote a name from a chart, which must not be able to start a line.
        let line = text::one_line(String::from_utf8_lossy(event).trim());
        files::tell(&format!("debug: {line}"));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
