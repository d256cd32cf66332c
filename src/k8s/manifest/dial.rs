//! The places where an object tells the apiserver to call out.

use serde_json::Value;

use super::{DEFINITION, Needs, Object, View};
use crate::contract::spec::ConfigurationKind;
use crate::syntax::yaml::Step;
use crate::syntax::yaml::path;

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
    pub client_path: Vec<Step<'static>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub namespace: String,
    pub service: String,
    pub port: u16,
}

impl Address {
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
    pub(crate) fn dials(&self) -> Vec<Dial<'_>> {
        let Some(kind) =
            ConfigurationKind::from_kind(self.kind()).filter(|kind| kind.group() == self.group())
        else {
            return Vec::new();
        };
        let dial = |(entry, client, client_path)| Dial {
            object: self,
            kind,
            entry,
            client,
            client_path,
        };
        entries(&self.value, kind).into_iter().map(dial).collect()
    }
}

/// The `entry`, `client` and `client_path` of each [`Dial`] of a configuration, rendered or live.
pub(crate) fn entries(
    configuration: &Value,
    kind: ConfigurationKind,
) -> Vec<(&Value, &Value, Vec<Step<'static>>)> {
    let spec = &configuration["spec"];
    let mut entries = match kind {
        ConfigurationKind::APIService => vec![(spec, spec, path!["spec"])],
        ConfigurationKind::CustomResourceDefinition
            if spec["conversion"]["strategy"] == "Webhook" =>
        {
            let client = &spec["conversion"]["webhook"]["clientConfig"];
            vec![(
                spec,
                client,
                path!["spec", "conversion", "webhook", "clientConfig"],
            )]
        }
        ConfigurationKind::CustomResourceDefinition => Vec::new(),
        _ => {
            let webhooks = configuration["webhooks"].items().iter().enumerate();
            webhooks
                .map(|(index, entry)| {
                    (
                        entry,
                        &entry["clientConfig"],
                        path!["webhooks", index, "clientConfig"],
                    )
                })
                .collect()
        }
    };
    entries.retain(|(_, client, _)| {
        !client["service"].is_null() || client["url"].nonempty().is_some()
    });
    entries
}

/// The Service port that a client configuration names.
pub(crate) fn address_in(client: &Value) -> Option<Address> {
    let service = &client["service"];
    Some(Address {
        namespace: service["namespace"].nonempty()?.to_owned(),
        service: service["name"].nonempty()?.to_owned(),
        port: if service["port"].is_null() {
            443
        } else {
            service["port"].port()?
        },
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

    /// The path that must have a handler. One that the apiserver never calls need not have any.
    pub(crate) fn called_path(&self) -> Option<&'m str> {
        let is_called = match self.kind {
            ConfigurationKind::APIService => false,
            ConfigurationKind::CustomResourceDefinition => !self.is_dormant(),
            _ => !self.entry["rules"].items().is_empty(),
        };
        self.client["service"]["path"]
            .nonempty()
            .filter(|_| is_called)
    }

    /// The caBundle as PEM. Placeholders such as `Cg==` count as none.
    pub(crate) fn ca_bundle(&self) -> Option<Vec<u8>> {
        let pem = crate::syntax::json::decode_base64(self.client["caBundle"].text());
        memchr::memmem::find(&pem, b"-----BEGIN CERTIFICATE").map(|_| pem)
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
        self.client_path
            .iter()
            .copied()
            .chain(keys.iter().map(|key| Step::Key(key)))
            .collect()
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
