//! Turns documents into objects, within limits that hold for the whole input.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use super::{DEFINITION, Labels, Manifest, Needs, Object, Reading, View};
use crate::syntax::stream::{
    Document, InputError, MAX_DOCUMENT_BYTES, MAX_DOCUMENTS, Source, outline, skim, tree,
};
use crate::syntax::yaml::{self, Step, YamlError, parse};

/// With the input itself and the parser's own needs, this keeps a run under 1 GiB.
const MAX_PARSED_BYTES: usize = 320 << 20;

/// The memory that parsed objects have taken so far. Manifests that are held together share one.
#[derive(Debug, Default)]
pub(crate) struct Budget(AtomicUsize);

impl Budget {
    fn charge(&self, value: &Value, document: &Document) -> Result<(), InputError> {
        let bytes = estimated_bytes(value);
        if self.0.fetch_add(bytes, Ordering::Relaxed) + bytes <= MAX_PARSED_BYTES {
            return Ok(());
        }
        let limit = MAX_PARSED_BYTES >> 20;
        Err(document.error(
            1,
            format!("parsed, with aliases expanded, the input passes the limit of {limit} MiB"),
        ))
    }
}

fn estimated_bytes(value: &Value) -> usize {
    const ALLOCATION: usize = 32;
    let slots = |count: usize, size: usize| count.next_power_of_two().max(4) * size;
    match value {
        Value::String(text) => ALLOCATION + text.len(),
        Value::Array(items) => {
            items.capacity() * size_of::<Value>() + items.iter().map(estimated_bytes).sum::<usize>()
        }
        Value::Object(map) => {
            let entries = map
                .iter()
                .map(|(key, value)| ALLOCATION + key.len() + estimated_bytes(value));
            slots(map.len(), size_of::<(u64, usize, String, Value)>()) + entries.sum::<usize>()
        }
        _ => 0,
    }
}

impl<'a> Manifest<'a> {
    pub(crate) fn load(
        sources: impl IntoIterator<Item = &'a Source>,
        reading: Reading,
        namespace: Option<&str>,
    ) -> Result<Self, InputError> {
        Self::load_within(&Budget::default(), sources, reading, namespace)
    }

    pub(crate) fn load_within(
        budget: &Budget,
        sources: impl IntoIterator<Item = &'a Source>,
        reading: Reading,
        namespace: Option<&str>,
    ) -> Result<Self, InputError> {
        let documents = all_documents(sources)?;
        let mut objects = Vec::new();
        let mut read = |document: &Document<'a>, reading| {
            let Some(value) = read_document(document, reading)? else {
                return Ok(false);
            };
            if matches!(reading, Reading::Only(_)) && !value.is_object() && !value.is_null() {
                let line = yaml::line_of(document.body(), &[]);
                return Err(
                    document.error(line, "expected a Kubernetes object, which is a mapping")
                );
            }
            budget.charge(&value, document)?;
            collect(value, document, Vec::new(), &mut objects);
            Ok(true)
        };
        let mut passed_over = Vec::new();
        for document in &documents {
            if !read(document, reading)? {
                passed_over.push(document);
            }
        }
        if matches!(reading, Reading::Only(readers) if readers.iter().any(|needs| needs.definitions_of_hooks))
        {
            for document in definitions_of_hooks(&objects, passed_over) {
                let value = read_document(document, Reading::Objects)?.unwrap_or_default();
                budget.charge(&value, document)?;
                collect(value, document, Vec::new(), &mut objects);
            }
        }
        tracing::debug!(
            documents = documents.len(),
            parsed_objects = objects.len(),
            "read manifests"
        );
        Ok(Self::new(objects, namespace))
    }
}

fn all_documents<'a>(
    sources: impl IntoIterator<Item = &'a Source>,
) -> Result<Vec<Document<'a>>, InputError> {
    let mut documents = Vec::new();
    for source in sources {
        documents.extend(source.documents());
        if let Some(first_too_many) = documents.get(MAX_DOCUMENTS) {
            return Err(InputError {
                file: source.name.clone(),
                line: Some(first_too_many.first_line),
                document: None,
                template: None,
                cause: format!("more documents than the limit of {MAX_DOCUMENTS}"),
            });
        }
    }
    Ok(documents)
}

/// The documents among `candidates` that may define the kind of a hook.
fn definitions_of_hooks<'d, 'a>(
    objects: &[Object],
    mut candidates: Vec<&'d Document<'a>>,
) -> Vec<&'d Document<'a>> {
    let hooks = objects
        .iter()
        .filter(|object| object.is_any_hook() && !object.is_built_in());
    let kinds: BTreeSet<_> = hooks.map(Object::kind).collect();
    candidates.retain(|it| {
        kinds.iter().any(|kind| it.body().contains(kind)) && it.body().contains(DEFINITION)
    });
    candidates
}

/// The whole document, or null for an empty one.
pub(crate) fn parse_document(document: &Document) -> Result<Value, InputError> {
    Ok(read_document(document, Reading::Full)?.unwrap_or_default())
}

/// Returns `None` for a document that no reader needs.
fn read_document(document: &Document, reading: Reading) -> Result<Option<Value>, InputError> {
    let body = document.body();
    if document.is_empty() {
        return Ok(Some(Value::Null));
    }
    if body.len() > MAX_DOCUMENT_BYTES {
        let cause = format!(
            "the document is larger than the limit of {} MiB",
            MAX_DOCUMENT_BYTES >> 20
        );
        return Err(document.error(1, cause));
    }
    let is_needed = |readers: &[Needs], kind: &str| {
        kind.ends_with("List") || readers.iter().any(|needs| needs.covers(kind, body))
    };
    if matches!(reading, Reading::Only(readers) if skim::is_definition(body) && !is_needed(readers, DEFINITION))
    {
        return Ok(None);
    }
    if !matches!(reading, Reading::Full)
        && let Some(outline) = outline::scan(body)
    {
        let shortened = match (reading, outline.kind) {
            (Reading::Only(readers), kind) if !is_needed(readers, kind) => return Ok(None),
            (_, DEFINITION) => Some(outline.without_schemas(body)),
            (Reading::WithHeaders(readers), kind) if !is_needed(readers, kind) => {
                Some(outline.header(body))
            }
            _ => None,
        };
        let text = shortened.as_deref().unwrap_or(body);
        let quick = yaml::check_node_count(text)
            .ok()
            .and_then(|()| tree::read(text));
        if let Some(value) = quick.or_else(|| parse(&shortened?).ok()) {
            return Ok(Some(value));
        }
    }
    parse(body)
        .map(Some)
        .map_err(|error| document.error(error.line, explain(&error)))
}

fn explain(error: &YamlError) -> String {
    if error.message.contains("unknown anchor") {
        return "not valid YAML: an alias has no anchor in its document. Where the items of a List share one, write the \
                value out in each: Helm 4 has split a List before a post-renderer sees it"
            .to_owned();
    }
    match error.message.contains("limit") {
        true => error.to_string(),
        false => format!("not valid YAML: {error}"),
    }
}

/// Whether any object in `source` has this annotation, those that were not parsed included.
pub(crate) fn has_annotation(source: &Source, parsed: &Manifest, key: &str) -> bool {
    let is_annotated = |object: &Object| object.annotation(key).is_some();
    let in_header = |document: Document| {
        let header = read_document(&document, Reading::WithHeaders(&[]))
            .ok()
            .flatten()
            .unwrap_or_default();
        is_annotated(&Object {
            value: header,
            document,
            path: Vec::new(),
        })
    };
    let has_word = |text: &str| memchr::memmem::find(text.as_bytes(), key.as_bytes()).is_some();
    parsed.all().iter().any(is_annotated)
        || has_word(&source.text)
            && source
                .documents()
                .into_iter()
                .filter(|it| has_word(it.body()))
                .any(in_header)
}

/// Whether `source` has only what a host passes over: comments, `null`, and Lists without items.
pub(crate) fn holds_no_object(source: &Source) -> bool {
    source.documents().iter().all(|document| {
        let mut objects = Vec::new();
        let header = read_document(document, Reading::WithHeaders(&[]));
        header
            .map(|value| {
                collect(
                    value.unwrap_or_default(),
                    document,
                    Vec::new(),
                    &mut objects,
                )
            })
            .is_ok()
            && objects.is_empty()
    })
}

impl Object<'_> {
    /// The same as [`Self::data`], also where only the object's header has been parsed.
    pub(crate) fn complete_data(&self) -> Labels {
        match self.path.is_empty().then(|| parse_document(&self.document)) {
            Some(Ok(value)) => Object {
                value,
                document: self.document.clone(),
                path: Vec::new(),
            }
            .data(),
            _ => self.data(),
        }
    }
}

fn collect<'a>(
    mut value: Value,
    document: &Document<'a>,
    path: Vec<Step<'static>>,
    objects: &mut Vec<Object<'a>>,
) {
    let kind = value["kind"].text().to_owned();
    if let Some(item_kind) = kind.strip_suffix("List")
        && let Some(items) = value.get_mut("items").and_then(Value::as_array_mut)
    {
        for (index, mut item) in std::mem::take(items).into_iter().enumerate() {
            // The items of a typed list, such as a ServiceList, may leave their type out.
            if item.is_object() && item["kind"].is_null() {
                item["kind"] = item_kind.into();
                item["apiVersion"] = value["apiVersion"].clone();
            }
            collect(
                item,
                document,
                [&path[..], &[Step::Key("items"), Step::Index(index)]].concat(),
                objects,
            );
        }
    } else if !kind.is_empty() {
        objects.push(Object {
            value,
            document: document.clone(),
            path,
        });
    }
}
