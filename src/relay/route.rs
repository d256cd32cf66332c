//! What a request to the apiserver is about.

use http::Method;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::syntax::json::Labels;

#[derive(Debug, Default)]
pub(super) struct Route {
    /// The operations that admission may see in it. A read has none, and a patch may create.
    pub operations: &'static [&'static str],
    pub group: String,
    pub version: String,
    pub namespace: Option<String>,
    pub plural: String,
    /// This is empty for a list, and for a creation whose body is not JSON.
    pub name: String,
    /// The object's labels, where the request creates it.
    pub labels: Option<Labels>,
}

#[derive(Deserialize)]
struct Created {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(default)]
    name: String,
    labels: Option<Labels>,
}

impl Route {
    /// Returns `None` for discovery, a subresource, and all else that is no object or collection.
    pub(super) fn read(method: &Method, path: &str, body: &[u8]) -> Option<Self> {
        let parts: Vec<_> = path
            .trim_matches('/')
            .split('/')
            .map(|it| percent_decode_str(it).decode_utf8_lossy())
            .collect();
        let parts: Vec<&str> = parts.iter().map(|it| &**it).collect();
        let (group, version, rest) = match parts[..] {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] => (group, version, rest),
            _ => return None,
        };
        let (namespace, plural, name) = match *rest {
            [plural] => (None, plural, ""),
            [plural, name] => (None, plural, name),
            ["namespaces", namespace, plural] => (Some(namespace), plural, ""),
            ["namespaces", namespace, plural, name] => (Some(namespace), plural, name),
            _ => return None,
        };
        let operations: &[&str] = match *method {
            Method::POST => &["CREATE"],
            Method::PUT => &["UPDATE"],
            Method::PATCH => &["CREATE", "UPDATE"],
            _ => &[],
        };
        let created = (method == Method::POST)
            .then(|| serde_json::from_slice::<Created>(body).ok())
            .flatten();
        let (name, labels) = created.map_or((name.to_owned(), None), |it| {
            (it.metadata.name, it.metadata.labels)
        });
        let (group, version, plural) = (group.to_owned(), version.to_owned(), plural.to_owned());
        Some(Self {
            operations,
            group,
            version,
            namespace: namespace.map(str::to_owned),
            plural,
            name,
            labels,
        })
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(format!("{}/{}", self.plural, self.name).trim_end_matches('/'))
    }
}
