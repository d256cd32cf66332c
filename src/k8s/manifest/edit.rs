//! Changes to objects, made in the text that they were read from.

use serde_json::Value;

use super::index::Manifest;
use super::needs::Reading;
use super::object::Object;
use super::read::parse_document;
use crate::syntax::stream::{InputError, Source};
use crate::syntax::yaml::edit::{self, EditError};
use crate::syntax::yaml::{self, Step};

#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// Sets the value at a path below the object.
    Set(Vec<Step<'static>>, Value),
    /// Adds items to the list at a path below the object.
    Append(Vec<Step<'static>>, Vec<Value>),
}

/// The text of `source` after `changes` to objects that were read from it.
pub(crate) fn edited(source: &Source, changes: &[(&Object, Change)]) -> Result<String, InputError> {
    let mut changes: Vec<_> = changes.iter().collect();
    changes.sort_by_key(|(object, _)| object.document.span.start);
    let by_document = changes.chunk_by(|(a, _), (b, _)| a.document.span == b.document.span);

    let mut text = String::new();
    let mut copied_up_to = 0;
    for changes in by_document {
        let (first_object, _) = changes[0];
        let document = &first_object.document;

        let mut body = document.body().to_owned();
        for (object, change) in changes {
            body = apply(&body, &object.path, change)
                .map_err(|error| object.error(&[], format!("cannot edit it: {error}")))?;
        }

        let body_start = document.span.end - document.body().len();
        text += &source.text[copied_up_to..body_start];
        text += &body;
        copied_up_to = document.span.end;
    }
    text += &source.text[copied_up_to..];

    // A text that cannot be read again must never reach the user's file.
    let result = Source {
        name: source.name.clone(),
        text,
    };
    Manifest::load([&result], Reading::Objects, None)?;
    Ok(result.text)
}

/// Fails on a file that is encrypted with SOPS. SOPS signs all its documents together, so any change
/// would make every one of them unreadable.
pub(crate) fn refuse_sealed(source: &Source) -> Result<(), InputError> {
    for document in source.documents() {
        if !document.body().contains("sops") {
            continue;
        }

        if parse_document(&document)?["sops"].get("mac").is_some() {
            let line = yaml::line_of(document.body(), &[Step::Key("sops")]);
            let cause = "the file is encrypted with SOPS, and a change would break its MAC. \
                         It is left alone: decrypt it, run this again, and encrypt it";
            return Err(document.error(line, cause));
        }
    }
    Ok(())
}

fn apply(body: &str, base: &[Step], change: &Change) -> Result<String, EditError> {
    match change {
        Change::Set(path, value) => edit::set(body, &[base, path].concat(), value.clone()),
        Change::Append(path, items) => edit::append(body, &[base, path].concat(), items.clone()),
    }
}
