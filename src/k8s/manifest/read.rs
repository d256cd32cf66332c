//! Turns documents into objects, within limits that hold for the whole input.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use super::index::Manifest;
use super::needs::{DEFINITION, Needs, Reading};
use super::object::Object;
use crate::syntax::json::{Labels, View};
use crate::syntax::stream::{
    Document, InputError, MAX_DOCUMENT_BYTES, MAX_DOCUMENTS, Source, outline, skim, tree,
};
use crate::syntax::yaml::{self, Fault, Step, YamlError, parse};

/// With the input itself and the parser's own needs, this keeps a run under 1 GiB.
const MAX_PARSED_BYTES: usize = 320 << 20;

/// The memory that parsed objects have taken so far. Manifests that are held together share one.
#[derive(Debug, Default)]
pub(crate) struct Budget(AtomicUsize);

impl Budget {
    fn charge(&self, value: &Value, document: &Document) -> Result<(), InputError> {
        let bytes = estimated_bytes(value);
        let total = self.0.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if total <= MAX_PARSED_BYTES {
            return Ok(());
        }

        let limit = MAX_PARSED_BYTES >> 20;
        let cause =
            format!("parsed, with aliases expanded, the input passes the limit of {limit} MiB");
        Err(document.error(1, cause))
    }
}

/// The heap memory that `value` holds.
fn estimated_bytes(value: &Value) -> usize {
    const ALLOCATION_OVERHEAD: usize = 32;
    // A map's slot holds a hash, an index, the key and the value.
    const SLOT_BYTES: usize = size_of::<(u64, usize, String, Value)>();

    match value {
        Value::String(text) => ALLOCATION_OVERHEAD + text.len(),
        Value::Array(items) => {
            let contents: usize = items.iter().map(estimated_bytes).sum();
            items.capacity() * size_of::<Value>() + contents
        }
        Value::Object(map) => {
            let slots = map.len().next_power_of_two().max(4);
            let contents: usize = map
                .iter()
                .map(|(key, value)| ALLOCATION_OVERHEAD + key.len() + estimated_bytes(value))
                .sum();
            slots * SLOT_BYTES + contents
        }
        _ => 0,
    }
}

impl<'a> Manifest<'a> {
    /// Reads one release. `namespace` is where its objects go if they name none.
    pub(crate) fn load(
        sources: impl IntoIterator<Item = &'a Source>,
        reading: Reading,
        namespace: Option<&str>,
    ) -> Result<Self, InputError> {
        Self::load_within(&Budget::default(), sources, reading, namespace)
    }

    /// Does the same as [`Self::load`], for one of several manifests that are held at once.
    pub(crate) fn load_within(
        budget: &Budget,
        sources: impl IntoIterator<Item = &'a Source>,
        reading: Reading,
        namespace: Option<&str>,
    ) -> Result<Self, InputError> {
        let documents = all_documents(sources)?;
        let mut objects = Vec::new();

        let mut passed_over = Vec::new();
        for document in &documents {
            let Some(value) = read_document(document, reading)? else {
                passed_over.push(document);
                continue;
            };
            if matches!(reading, Reading::Only(_)) {
                refuse_non_object(&value, document)?;
            }
            budget.charge(&value, document)?;
            collect(value, document, Vec::new(), &mut objects);
        }

        // Which CRDs the hooks need is known only now that the hooks have been read.
        if let Reading::Only(readers) = reading
            && readers.iter().any(|needs| needs.definitions_of_hooks)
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

fn refuse_non_object(value: &Value, document: &Document) -> Result<(), InputError> {
    if value.is_object() || value.is_null() {
        return Ok(());
    }

    let line = yaml::line_of(document.body(), &[]);
    Err(document.error(line, "expected a Kubernetes object, which is a mapping"))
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

    candidates.retain(|document| {
        let body = document.body();
        kinds.iter().any(|kind| body.contains(kind)) && body.contains(DEFINITION)
    });
    candidates
}

/// The whole document, or null for an empty one.
pub(crate) fn parse_document(document: &Document) -> Result<Value, InputError> {
    Ok(read_document(document, Reading::Full)?.unwrap_or_default())
}

/// Parses as much of `document` as `reading` asks for. Returns `None` if no reader needs any of it.
fn read_document(document: &Document, reading: Reading) -> Result<Option<Value>, InputError> {
    let body = document.body();
    if document.is_empty() {
        return Ok(Some(Value::Null));
    }
    if body.len() > MAX_DOCUMENT_BYTES {
        let limit = MAX_DOCUMENT_BYTES >> 20;
        let cause = format!("the document is larger than the limit of {limit} MiB");
        return Err(document.error(1, cause));
    }

    match take_shortcut(body, reading) {
        Shortcut::NotNeeded => Ok(None),
        Shortcut::Read(value) => Ok(Some(value)),
        Shortcut::Unavailable => match parse(body) {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(document.error(error.line, explain(&error))),
        },
    }
}

/// What came of the attempt to read a document without giving all of it to the parser.
enum Shortcut {
    NotNeeded,
    Read(Value),
    Unavailable,
}

fn take_shortcut(body: &str, reading: Reading) -> Shortcut {
    let is_needed = |readers: &[Needs], kind: &str| {
        kind.ends_with("List") || readers.iter().any(|needs| needs.covers(kind, body))
    };

    match reading {
        Reading::Full => return Shortcut::Unavailable,
        Reading::Only(readers) if skim::is_definition(body) && !is_needed(readers, DEFINITION) => {
            return Shortcut::NotNeeded;
        }
        _ => {}
    }

    let Some(outline) = outline::scan(body) else {
        return Shortcut::Unavailable;
    };
    let shortened = match (reading, outline.kind) {
        (Reading::Only(readers), kind) if !is_needed(readers, kind) => return Shortcut::NotNeeded,
        (_, DEFINITION) => Some(outline.without_schemas(body)),
        (Reading::WithHeaders(readers), kind) if !is_needed(readers, kind) => {
            Some(outline.header(body))
        }
        _ => None,
    };

    let text = shortened.as_deref().unwrap_or(body);
    if yaml::check_node_count(text).is_ok()
        && let Some(value) = tree::read(text)
    {
        return Shortcut::Read(value);
    }

    // An error in the shortened text would name the wrong line, so it is left to the full parse.
    match shortened.as_deref().map(parse) {
        Some(Ok(value)) => Shortcut::Read(value),
        _ => Shortcut::Unavailable,
    }
}

fn explain(error: &YamlError) -> String {
    match &error.fault {
        Fault::UnknownAnchor(_) => {
            "not valid YAML: an alias has no anchor in its document. Where the items of a List \
             share one, write the value out in each: Helm 4 has split a List before a \
             post-renderer sees it"
                .to_owned()
        }
        Fault::Syntax(message) => format!("not valid YAML: {message}"),
        Fault::TooDeep | Fault::TooManyAliases | Fault::TooManyNodes => error.to_string(),
    }
}

/// The type and metadata of the document's object, or more where that is quicker to read.
fn read_header(document: &Document) -> Result<Value, InputError> {
    Ok(read_document(document, Reading::WithHeaders(&[]))?.unwrap_or_default())
}

/// Whether any object in `source` has this annotation, those that were not parsed included.
pub(crate) fn has_annotation(source: &Source, parsed: &Manifest, key: &str) -> bool {
    let is_annotated = |object: &Value| object["metadata"]["annotations"][key].scalar().is_some();
    if parsed
        .all()
        .iter()
        .any(|object| is_annotated(&object.value))
    {
        return true;
    }

    let has_word = |text: &str| memchr::memmem::find(text.as_bytes(), key.as_bytes()).is_some();
    if !has_word(&source.text) {
        return false;
    }

    source
        .documents()
        .iter()
        .filter(|document| has_word(document.body()))
        .any(|document| read_header(document).is_ok_and(|header| is_annotated(&header)))
}

/// Whether `source` has only what a host passes over: comments, `null`, and Lists without items.
pub(crate) fn holds_no_object(source: &Source) -> bool {
    source.documents().iter().all(|document| {
        let Ok(header) = read_header(document) else {
            return false;
        };

        let mut objects = Vec::new();
        collect(header, document, Vec::new(), &mut objects);
        objects.is_empty()
    })
}

impl Object<'_> {
    /// The same as [`Self::data`], also where only the object's header has been parsed.
    pub(crate) fn complete_data(&self) -> Labels {
        // An item of a List has always been parsed whole.
        if self.path.is_empty()
            && let Ok(value) = parse_document(&self.document)
        {
            let whole = Object {
                value,
                document: self.document.clone(),
                path: Vec::new(),
            };
            return whole.data();
        }

        self.data()
    }
}

/// Adds `value` to `objects`, or each of its items if it is a List. It stands at `path` in `document`.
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

            let item_path = [&path[..], &[Step::Key("items"), Step::Index(index)]].concat();
            collect(item, document, item_path, objects);
        }
    } else if !kind.is_empty() {
        objects.push(Object {
            value,
            document: document.clone(),
            path,
        });
    }
}
