//! The paths that the first release made public. Nothing else in the crate imports from here.
//!
//! A type is re-exported for as long as it fits. One that had to grow is frozen here in its released
//! shape, and the functions that name it convert to the new type and back.

pub mod config;
pub mod detect;
pub mod finding;
pub mod host;
pub mod order;
pub mod plan;
pub mod probe;
pub mod report;
pub mod rule;

#[macro_export]
macro_rules! path {
    ($($step:expr),*) => { Vec::from([$($crate::yaml::Step::from($step)),*]) };
}

pub mod admission {
    pub use crate::k8s::admission::{Catalog, Match, Request, Resource, RuleIndex, intercepts};
}

pub mod canary {
    pub use crate::contract::canary::{TIMEOUT_SECONDS, configuration, reserve};
}

pub mod check {
    use super::config::Config;
    use super::finding::{Finding, released};
    use super::manifest::Manifest;
    use crate::settings::Settings;
    use crate::targets::DetectError;

    pub fn check<'m>(
        manifest: &'m Manifest<'m>,
        previous: Option<&'m Manifest<'m>>,
        config: &Config,
        now: i64,
    ) -> Result<Vec<Finding<'m>>, DetectError> {
        let Settings { targets, lint, .. } = config.into();
        crate::lint::check::check(manifest, previous, &targets, &lint, now).map(released)
    }
}

pub mod gate {
    pub use crate::contract::marks::REVISION_ANNOTATION;

    pub fn objects(gate: &super::plan::Gate, config: &super::config::Config) -> Vec<serde_json::Value> {
        crate::gates::objects::objects(&gate.with(config))
    }
}

pub mod helm_release {
    pub use crate::flux::helm_release::{GROUP, HelmRelease, KIND, PATCH_MARK, switches_against};
}

pub mod json {
    pub use crate::syntax::json::{Labels, View, decode_base64, selects};
}

pub mod manifest {
    use crate::k8s::manifest::Reading;
    pub use crate::k8s::manifest::{
        ARGO_HOOK, ARGO_WAVE, Address, Change, Dial, GATE_LABEL, Hook, Labels, Manifest, Object, POST_EVENTS,
        ServicePort, View, WorkloadIndex as Backends, edited, parse_document,
    };
    use crate::syntax::stream::{InputError, Source};

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Depth {
        Gate,
        Fleet,
        Objects,
        Full,
    }

    impl<'a> Manifest<'a> {
        pub fn read(
            sources: impl IntoIterator<Item = &'a Source>,
            depth: Depth,
            namespace: Option<&str>,
        ) -> Result<Self, InputError> {
            let for_gate = crate::gates::plan::needs();
            let reading = match depth {
                Depth::Gate => Reading::Only(&for_gate),
                Depth::Fleet => Reading::WithHeaders(&crate::flux::rendered::NEEDS),
                Depth::Objects => Reading::Objects,
                Depth::Full => Reading::Full,
            };
            Self::load(sources, reading, namespace)
        }
    }
}

pub mod pki {
    pub use crate::k8s::pki::{Certificates, Distrust, check_names};
}

pub mod spec {
    pub use crate::contract::marks::GATE_LABEL;
    pub use crate::contract::spec::{
        API_VERSION, Arrival, Canary, Configuration, ConfigurationKind, READY_PORT, SCRATCH_DIR, Spec, SpecError,
        TURNED_OFF, Target, Workload, WorkloadKind,
    };
    pub use crate::syntax::url::{url_path, url_segment};
}

pub mod stream {
    pub use crate::syntax::stream::{
        Document, HELM4_FILENAME, InputError, MAX_DOCUMENT_BYTES, MAX_STREAM_BYTES, Source, outline, skim, tree,
    };
}

pub mod text {
    pub use crate::syntax::text::{one_line, printable, table};
}

pub mod yaml {
    pub use crate::syntax::yaml::{MAX_DEPTH, Step, YamlError, embedded, line_of, parse, to_string};

    pub mod edit {
        pub use crate::syntax::yaml::edit::{EditError, append, set, slot};
    }
}
