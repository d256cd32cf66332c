//! A place in a file, as a report shows it.

use serde::Serialize;

use super::finding::Place;
use super::redact::without_key_material;
use crate::syntax::text::one_line;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Location {
    pub file: String,
    pub line: usize,
    pub template: Option<String>,
    pub object: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
    /// The source line, where it is safe to show.
    #[serde(skip)]
    pub(super) shown: Option<String>,
}

impl From<&Place<'_>> for Location {
    fn from(place: &Place) -> Self {
        let document = &place.object.document;
        let line = place.object.line(&place.path);
        let source_line = document.body().lines().nth(line - document.first_line);

        Self {
            file: document.source.name.clone(),
            line,
            template: document.template().map(str::to_owned),
            object: place.object.to_string(),
            label: one_line(&place.label),
            shown: source_line.and_then(without_key_material),
        }
    }
}

impl Location {
    /// Moves from a line of a render to the line of its `template` that is most like it.
    pub(crate) fn move_to(&mut self, file: String, template: &str) {
        let rendered = self.shown.take().unwrap_or_default();
        self.file = file;
        self.line = 1;

        if let Some((index, line)) = most_like(rendered.trim(), template) {
            self.line = index + 1;
            self.shown = without_key_material(line);
        }
    }
}

/// The index and text of the line of `template` that `rendered` most likely comes from.
fn most_like<'t>(rendered: &str, template: &'t str) -> Option<(usize, &'t str)> {
    let key = rendered.split_inclusive(':').next()?;
    let lines_starting_with = |start: &str| -> Vec<_> {
        let lines = template.lines().enumerate();
        lines
            .filter(|(_, line)| line.trim().starts_with(start))
            .collect()
    };

    if let Some(&same) = lines_starting_with(rendered).first() {
        return Some(same);
    }

    // The key alone is a weak sign, so it counts only where it stands once.
    match lines_starting_with(key)[..] {
        [only] => Some(only),
        _ => None,
    }
}
