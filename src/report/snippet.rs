//! Findings for a person, with the source lines.

use annotate_snippets::{AnnotationKind, Element, Level, Origin, Renderer, Snippet};
use rayon::prelude::*;

use super::entry::Entry;
use super::location::Location;
use crate::settings::rule::Severity;
use crate::syntax::text::{one_line, printable};

/// How many of a finding's other places the text shows.
const MAX_PLACES: usize = 6;

pub(crate) fn text(entries: &[Entry], is_coloured: bool) -> String {
    let renderer = if is_coloured {
        Renderer::styled()
    } else {
        Renderer::plain()
    };

    let shown: Vec<_> = entries.iter().filter(|entry| !entry.is_folded).collect();
    let section = |(index, entry): (usize, &&Entry)| {
        let starts_group = index == 0 || shown[index - 1].heading != entry.heading;
        let heading = match &entry.heading {
            Some(heading) if starts_group => format!("== {} ==\n\n", one_line(heading)),
            _ => String::new(),
        };
        format!("{heading}{}\n\n", render(entry, &renderer))
    };
    let sections: String = shown.par_iter().enumerate().map(section).collect();

    sections + &totals(entries)
}

fn totals(entries: &[Entry]) -> String {
    let count = |severity, noun: &str| {
        let of_severity = entries.iter().filter(|entry| entry.severity == severity);
        match of_severity.count() {
            1 => format!("1 {noun}"),
            count => format!("{count} {noun}s"),
        }
    };
    let errors = count(Severity::Error, "error");
    let warnings = count(Severity::Warning, "warning");
    let notes = count(Severity::Note, "note");

    let hint = match entries {
        [] => "",
        _ => " `webhook-gate explain ID` says more.",
    };
    format!("{errors}, {warnings}, {notes}.{hint}\n")
}

fn render(entry: &Entry, renderer: &Renderer) -> String {
    let level = match entry.severity {
        Severity::Note => Level::NOTE,
        Severity::Warning => Level::WARNING,
        Severity::Error => Level::ERROR,
    };
    let mut group = level
        .primary_title(&entry.message)
        .id(entry.id.id())
        .element(source(&entry.location, AnnotationKind::Primary));

    for location in entry.related.iter().take(MAX_PLACES) {
        group = group.element(source(location, AnnotationKind::Context));
    }
    if entry.related.len() > MAX_PLACES {
        let more = entry.related.len() - MAX_PLACES;
        let note = format!("{more} more places are in --format json");
        group = group.element(Level::NOTE.message(note));
    }
    if let Some(template) = &entry.location.template {
        group = group.element(Level::NOTE.message(format!("from {}", one_line(template))));
    }
    group = group.element(Level::HELP.message(printable(&entry.remedy)));

    renderer.render(&[group])
}

/// The location's line, underlined. A line that cannot be shown gives only its file and number.
fn source(location: &Location, kind: AnnotationKind) -> Element<'_> {
    let file = one_line(&location.file);
    let Some(line) = &location.shown else {
        return Origin::path(file).line(location.line).into();
    };

    let indent = line.len() - line.trim_start().len();
    let label = Some(&location.label).filter(|label| !label.is_empty());
    Snippet::source(line)
        .line_start(location.line)
        .path(file)
        .annotation(kind.span(indent..line.len()).label(label))
        .into()
}
