//! Dials: the places where an object tells the apiserver to call a server.

use serde_json::Value;

use super::needs::{DEFINITION, Needs};
use super::object::Object;
use crate::contract::spec::ConfigurationKind;
use crate::syntax::json::{View, decode_base64};
use crate::syntax::yaml::{Step, path};

/// The port that the apiserver dials where a configuration names none.
const DEFAULT_PORT: u16 = 443;

/// What [`Object::dials`] reads.
pub(crate) const DIALS: Needs = Needs {
    kinds: &[
        "ValidatingWebhookConfiguration",
        "MutatingWebhookConfiguration",
        "APIService",
    ],
    kinds_with_word: &[(DEFINITION, "clientConfig")],
    ..Needs::NOTHING
};

/// One webhook entry, CRD conversion or APIService.
#[derive(Clone, Debug)]
pub(crate) struct Dial<'m> {
    pub object: &'m Object<'m>,
    pub kind: ConfigurationKind,
    /// The webhook entry, or else the object's `spec`.
    pub entry: &'m Value,
    /// The mapping that holds `service` or `url`, and `caBundle`.
    pub client: &'m Value,
    /// The way from the object to `client`.
    pub client_path: Vec<Step<'static>>,
}

/// One port of one Service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub namespace: String,
    pub service: String,
    pub port: u16,
}

impl Address {
    /// The name that the apiserver wants to find in the server's certificate.
    pub(crate) fn dns_name(&self) -> String {
        format!("{}.{}.svc", self.service, self.namespace)
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}:{}", self.namespace, self.service, self.port)
    }
}

impl Object<'_> {
    /// Its dials, if it is a webhook configuration, a CRD or an APIService.
    pub(crate) fn dials(&self) -> Vec<Dial<'_>> {
        let Some(kind) = ConfigurationKind::from_kind(self.kind()) else {
            return Vec::new();
        };
        if kind.group() != self.group() {
            return Vec::new();
        }

        entries(&self.value, kind)
            .into_iter()
            .map(|(entry, client, client_path)| Dial {
                object: self,
                kind,
                entry,
                client,
                client_path,
            })
            .collect()
    }
}

/// The `entry`, `client` and `client_path` of each [`Dial`] of a configuration, rendered or live.
pub(crate) fn entries(
    configuration: &Value,
    kind: ConfigurationKind,
) -> Vec<(&Value, &Value, Vec<Step<'static>>)> {
    let spec = &configuration["spec"];
    let mut entries = Vec::new();

    match kind {
        ConfigurationKind::APIService => entries.push((spec, spec, path!["spec"])),
        ConfigurationKind::CustomResourceDefinition => {
            if spec["conversion"]["strategy"] == "Webhook" {
                let client = &spec["conversion"]["webhook"]["clientConfig"];
                let client_path = path!["spec", "conversion", "webhook", "clientConfig"];
                entries.push((spec, client, client_path));
            }
        }
        _ => {
            for (index, webhook) in configuration["webhooks"].items().iter().enumerate() {
                let client_path = path!["webhooks", index, "clientConfig"];
                entries.push((webhook, &webhook["clientConfig"], client_path));
            }
        }
    }

    // An APIService with neither is served by the apiserver itself.
    entries.retain(|(_, client, _)| {
        !client["service"].is_null() || client["url"].nonempty().is_some()
    });
    entries
}

/// The Service port that a client configuration names.
pub(crate) fn address_in(client: &Value) -> Option<Address> {
    let service = &client["service"];
    let port = match &service["port"] {
        Value::Null => DEFAULT_PORT,
        given => given.port()?,
    };

    Some(Address {
        namespace: service["namespace"].nonempty()?.to_owned(),
        service: service["name"].nonempty()?.to_owned(),
        port,
    })
}

impl<'m> Dial<'m> {
    pub(crate) fn url(&self) -> Option<&'m str> {
        self.client["url"].nonempty()
    }

    /// A URL has no address, and neither has a Service reference that the apiserver would refuse.
    pub(crate) fn address(&self) -> Option<Address> {
        address_in(self.client)
    }

    /// Whether this is the conversion of a CRD that has one version, and so is never called.
    /// Scaffolding leaves these behind, often with no caBundle.
    pub(crate) fn is_dormant(&self) -> bool {
        self.kind == ConfigurationKind::CustomResourceDefinition
            && self.entry["versions"].items().len() == 1
    }

    /// Whether any request makes the apiserver call it. None does for a webhook without rules.
    pub(crate) fn is_called(&self) -> bool {
        if self.kind.is_admission() {
            return !self.entry["rules"].items().is_empty();
        }
        !self.is_dormant()
    }

    /// The path that must have a handler. One that the apiserver never calls need not have any.
    pub(crate) fn called_path(&self) -> Option<&'m str> {
        if self.kind == ConfigurationKind::APIService || !self.is_called() {
            return None;
        }
        self.client["service"]["path"].nonempty()
    }

    /// The caBundle as PEM. Placeholders such as `Cg==` count as none.
    pub(crate) fn ca_bundle(&self) -> Option<Vec<u8>> {
        let pem = decode_base64(self.client["caBundle"].text());
        let has_certificate = memchr::memmem::find(&pem, b"-----BEGIN CERTIFICATE").is_some();
        has_certificate.then_some(pem)
    }

    pub(crate) fn skips_verification(&self) -> bool {
        self.kind == ConfigurationKind::APIService && self.entry["insecureSkipTLSVerify"].is_true()
    }

    pub(crate) fn fails_closed(&self) -> bool {
        self.entry["failurePolicy"] != "Ignore"
    }

    /// Whether this is an admission webhook that refuses a write when it cannot be called.
    pub(crate) fn blocks_when_broken(&self) -> bool {
        self.kind.is_admission() && self.fails_closed()
    }

    /// The way from the object to `keys` below the client configuration.
    pub(crate) fn path_to<'k>(&self, keys: &[&'k str]) -> Vec<Step<'k>> {
        let mut path: Vec<Step<'k>> = self.client_path.clone();
        path.extend(keys.iter().copied().map(Step::Key));
        path
    }

    /// The way from the object to the entry of an admission webhook, which holds its `rules`.
    pub(crate) fn entry_path(&self) -> Vec<Step<'static>> {
        self.client_path[..self.client_path.len() - 1].to_vec()
    }
}

impl std::fmt::Display for Dial<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.entry["name"].nonempty() {
            Some(name) => write!(f, "webhook {name} of {}", self.object),
            None => write!(f, "{}", self.object),
        }
    }
}
