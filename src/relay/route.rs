//! What a request to the apiserver is about.

use std::fmt;

use http::Method;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::syntax::json::Labels;
use crate::syntax::url::url_segment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Read,
    Create,
    Replace,
    Patch,
    Delete,
}

impl Verb {
    /// The operations that admission may see. A patch may create, and Helm reads in order to write.
    pub(super) fn operations(self) -> &'static [&'static str] {
        match self {
            Self::Create => &["CREATE"],
            Self::Replace => &["UPDATE"],
            Self::Patch | Self::Read => &["CREATE", "UPDATE"],
            Self::Delete => &["DELETE"],
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Route {
    pub verb: Verb,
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
        let verb = match *method {
            Method::GET => Verb::Read,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Replace,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ => return None,
        };

        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match segments[..] {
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

        let mut route = Self {
            verb,
            group: group.to_owned(),
            version: version.to_owned(),
            namespace: namespace.map(str::to_owned),
            plural: plural.to_owned(),
            name: percent_decode_str(name).decode_utf8_lossy().into_owned(),
            labels: None,
        };
        if verb == Verb::Create
            && let Ok(Created { metadata }) = serde_json::from_slice(body)
        {
            route.name = metadata.name;
            route.labels = metadata.labels;
        }
        Some(route)
    }

    /// The path of the collection.
    pub(super) fn collection(&self) -> String {
        let mut path = match self.group.as_str() {
            "" => format!("/api/{}", url_segment(&self.version)),
            group => format!(
                "/apis/{}/{}",
                url_segment(group),
                url_segment(&self.version)
            ),
        };
        if let Some(namespace) = &self.namespace {
            path += &format!("/namespaces/{}", url_segment(namespace));
        }
        format!("{path}/{}", url_segment(&self.plural))
    }

    /// The path of the object.
    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.collection(), url_segment(&self.name))
    }

    pub(super) fn is_definition(&self) -> bool {
        self.group == "apiextensions.k8s.io" && self.plural == "customresourcedefinitions"
    }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => formatter.write_str(&self.plural),
            name => write!(formatter, "{}/{name}", self.plural),
        }
    }
}
