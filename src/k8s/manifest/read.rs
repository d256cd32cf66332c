//! Turns documents into objects, parsing no more than the caller needs.

use memchr::memmem;
use serde_json::Value;

use super::{GATE_LABEL, Labels, Manifest, Object, View};
use crate::syntax::stream::{Document, InputError, MAX_DOCUMENT_BYTES, Source, outline, skim, tree};
use crate::syntax::yaml::{self, Step, parse};

const DEFINITION: &str = "CustomResourceDefinition";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only the objects that decide a gate.
    Gate,
    /// Every object, but only the type and metadata of those that neither run pods nor tie
    /// releases together. [`Object::complete_data`] gets at the rest of a ConfigMap.
    Fleet,
    /// Every object, without CRD schemas.
    Objects,
    /// Everything, with no shortcut.
    Full,
}

impl<'a> Manifest<'a> {
    pub fn read(
        sources: impl IntoIterator<Item = &'a Source>,
        depth: Depth,
        namespace: Option<&str>,
    ) -> Result<Self, InputError> {
        let mut objects = Vec::new();
        for document in sources.into_iter().flat_map(Source::documents) {
            let value = read_document(&document, depth)?;
            if depth == Depth::Gate && !value.is_object() && !value.is_null() {
                let line = yaml::line_of(document.body(), &[]);
                return Err(document.error(line, "expected a Kubernetes object, which is a mapping"));
            }
            collect(value, &document, Vec::new(), &mut objects);
        }
        Ok(Self::new(objects, namespace))
    }
}

/// The whole document, or null for an empty one.
pub fn parse_document(document: &Document) -> Result<Value, InputError> {
    read_document(document, Depth::Full)
}

fn read_document(document: &Document, depth: Depth) -> Result<Value, InputError> {
    let body = document.body();
    if document.is_empty() {
        return Ok(Value::Null);
    }
    if body.len() > MAX_DOCUMENT_BYTES {
        return Err(
            document.error(1, format!("the document is larger than the limit of {} MiB", MAX_DOCUMENT_BYTES >> 20))
        );
    }
    if depth == Depth::Gate && skim::is_definition(body) && !decides_gate(DEFINITION, body) {
        return Ok(Value::Null);
    }
    if depth != Depth::Full
        && let Some(outline) = outline::scan(body)
    {
        if depth == Depth::Gate && !decides_gate(outline.kind, body) {
            return Ok(Value::Null);
        }
        let shortened = match outline.kind {
            DEFINITION => Some(outline.without_schemas(body)),
            kind if depth == Depth::Fleet && !shapes_fleet(kind) => Some(outline.header(body)),
            _ => None,
        };
        if let Some(value) = tree::read(shortened.as_deref().unwrap_or(body)).or_else(|| parse(&shortened?).ok()) {
            return Ok(value);
        }
    }
    parse(body).map_err(|error| document.error(error.line, format!("not valid YAML: {error}")))
}

/// The scanners give up on escapes that could hide a word, so a search of the text is enough.
fn decides_gate(kind: &str, text: &str) -> bool {
    let has = |word: &str| memmem::find(text.as_bytes(), word.as_bytes()).is_some();
    match kind {
        _ if runs_or_dials(kind) => true,
        "Service" | "Namespace" | "ClusterRoleBinding" => true,
        DEFINITION => has("clientConfig") || has("helm.sh/hook"),
        "ClusterRole" if has("webhookconfigurations") || has("apiservices") || has("customresourcedefinitions") => true,
        _ => kind.ends_with("List") || has("helm.sh/hook") || has("argocd.argoproj.io/") || has(GATE_LABEL),
    }
}

fn runs_or_dials(kind: &str) -> bool {
    let runs_pods =
        ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Pod", "Job", "CronJob"];
    runs_pods.contains(&kind)
        || ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "APIService"].contains(&kind)
}

fn shapes_fleet(kind: &str) -> bool {
    runs_or_dials(kind) || ["HelmRelease", "Secret"].contains(&kind) || kind.ends_with("List")
}

impl Object<'_> {
    /// [`Self::data`], also where [`Depth::Fleet`] has left it out.
    pub fn complete_data(&self) -> Labels {
        match self.path.is_empty().then(|| parse_document(&self.document)) {
            Some(Ok(value)) => Object { value, document: self.document.clone(), path: Vec::new() }.data(),
            _ => self.data(),
        }
    }
}

fn collect<'a>(mut value: Value, document: &Document<'a>, path: Vec<Step<'static>>, objects: &mut Vec<Object<'a>>) {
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
            collect(item, document, [&path[..], &[Step::Key("items"), Step::Index(index)]].concat(), objects);
        }
    } else if !kind.is_empty() {
        objects.push(Object { value, document: document.clone(), path });
    }
}
