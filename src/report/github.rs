//! Workflow commands, which GitHub Actions shows as annotations.

use super::entry::Entry;
use crate::settings::rule::Severity;

pub(crate) fn github(entries: &[Entry]) -> String {
    entries.iter().map(annotation).collect()
}

fn annotation(entry: &Entry) -> String {
    let level = match entry.severity {
        Severity::Note => "notice",
        Severity::Warning => "warning",
        Severity::Error => "error",
    };
    let file = escape_property(&entry.location.file);
    let (line, title) = (entry.location.line, entry.id.id());

    let mut message = entry.message.clone();
    if let Some(template) = &entry.location.template {
        message += &format!("\nFrom {template}");
    }
    let message = escape_data(&format!("{message}\n{}", entry.remedy));

    format!("::{level} file={file},line={line},title={title}::{message}\n")
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}
