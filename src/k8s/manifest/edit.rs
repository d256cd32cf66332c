//! Changes to objects, made in the text that they were read from.

use serde_json::Value;

use super::{Manifest, Object, Reading, parse_document};
use crate::syntax::stream::{InputError, Source};
use crate::syntax::yaml::Step;
use crate::syntax::yaml::edit::{self, EditError};

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Set(Vec<Step<'static>>, Value),
    Append(Vec<Step<'static>>, Vec<Value>),
}

/// The text of `source` after `changes` to objects that were read from it.
pub(crate) fn edited(source: &Source, changes: &[(&Object, Change)]) -> Result<String, InputError> {
    let mut changes: Vec<_> = changes.iter().collect();
    changes.sort_by_key(|(object, _)| object.document.span.start);
    let mut text = String::new();
    let mut done = 0;
    for in_document in changes.chunk_by(|a, b| a.0.document.span == b.0.document.span) {
        let document = &in_document[0].0.document;
        let mut body = document.body().to_owned();
        for (object, change) in in_document {
            body = apply(&body, &object.path, change)
                .map_err(|error| object.error(&[], format!("cannot edit it: {error}")))?;
        }
        text += &source.text[done..document.span.end - document.body().len()];
        text += &body;
        done = document.span.end;
    }
    text += &source.text[done..];
    // Nothing is given out that cannot be read again.
    Manifest::load(
        [&Source {
            name: source.name.clone(),
            text: text.clone(),
        }],
        Reading::Objects,
        None,
    )?;
    Ok(text)
}

/// SOPS signs all the documents of a file together, so any change makes every one of them unreadable.
pub(crate) fn refuse_sealed(source: &Source) -> Result<(), InputError> {
    for document in source
        .documents()
        .iter()
        .filter(|document| document.body().contains("sops"))
    {
        if parse_document(document)?["sops"].get("mac").is_some() {
            let cause = "the file is encrypted with SOPS, and a change would break its MAC. It is left alone: \
                         decrypt it, run this again, and encrypt it";
            return Err(document.error(
                crate::syntax::yaml::line_of(document.body(), &[Step::Key("sops")]),
                cause,
            ));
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
