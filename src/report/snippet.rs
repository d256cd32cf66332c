//! Findings for a person, with the source lines.

use annotate_snippets::{AnnotationKind, Element, Level, Origin, Renderer, Snippet};

use rayon::prelude::*;

use super::{Entry, Location};
use crate::settings::rule::Severity;
use crate::syntax::text::{one_line, printable};

const MAX_PLACES: usize = 6;

pub(crate) fn text(entries: &[Entry], is_coloured: bool) -> String {
    let renderer = if is_coloured {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let section = |(index, entry): (usize, &Entry)| {
        let is_first = index == 0 || entries[index - 1].heading != entry.heading;
        let heading = entry
            .heading
            .as_ref()
            .filter(|_| is_first)
            .map(|it| format!("== {} ==\n\n", one_line(it)));
        heading.unwrap_or_default() + &render(entry, &renderer) + "\n\n"
    };
    let mut report: String = entries.par_iter().enumerate().map(section).collect();
    let counts = [
        (Severity::Error, "error"),
        (Severity::Warning, "warning"),
        (Severity::Note, "note"),
    ]
    .map(|(severity, word)| {
        let count = entries
            .iter()
            .filter(|entry| entry.severity == severity)
            .count();
        format!("{count} {word}{}", if count == 1 { "" } else { "s" })
    });
    report += &counts.join(", ");
    report
        + if entries.is_empty() {
            ".\n"
        } else {
            ". `webhook-gate explain ID` says more.\n"
        }
}

fn render(entry: &Entry, renderer: &Renderer) -> String {
    let level = [Level::NOTE, Level::WARNING, Level::ERROR][entry.severity as usize].clone();
    let related = entry
        .related
        .iter()
        .take(MAX_PLACES)
        .map(|location| source(location, AnnotationKind::Context));
    let more = entry
        .related
        .len()
        .checked_sub(MAX_PLACES)
        .filter(|&more| more > 0);
    let more =
        more.map(|more| Level::NOTE.message(format!("{more} more places are in --format json")));
    let template = entry
        .location
        .template
        .iter()
        .map(|template| Level::NOTE.message(format!("from {}", one_line(template))));
    let group = level
        .primary_title(&entry.message)
        .id(entry.id.id())
        .element(source(&entry.location, AnnotationKind::Primary))
        .elements(related)
        .elements(more)
        .elements(template)
        .element(Level::HELP.message(printable(&entry.remedy)));
    renderer.render(&[group])
}

fn source(location: &Location, kind: AnnotationKind) -> Element<'_> {
    let file = one_line(&location.file);
    let Some(line) = &location.shown else {
        return Origin::path(file).line(location.line).into();
    };
    let span = line.len() - line.trim_start().len()..line.len();
    let label = Some(&location.label).filter(|label| !label.is_empty());
    Snippet::source(line)
        .line_start(location.line)
        .path(file)
        .annotation(kind.span(span).label(label))
        .into()
}

/// Findings point at names and ports, never into a Secret's data. But one line of flow style or
/// JSON can hold a whole Secret, and a caBundle can hold a key by mistake.
pub(super) fn without_key_material(line: &str) -> Option<String> {
    const LONGEST_WORD: usize = 64;
    let is_flow = line.contains(['{', '[']);
    if line.contains("PRIVATE KEY")
        || is_flow
            && ["data", "Data", "env"]
                .iter()
                .any(|key| line.replace("metadata", "").contains(key))
    {
        return None;
    }
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
    let words = line.trim_end().split_inclusive(|c| !is_base64(c));
    let kept: String = words
        .map(|word| {
            if word.len() > LONGEST_WORD || word.starts_with("LS0t") {
                word.replacen(word.trim_end_matches(|c| !is_base64(c)), "...", 1)
            } else {
                word.to_owned()
            }
        })
        .collect();
    Some(one_line(&kept))
}
