//! The paths that version 0.1.0 made public. Nothing else in the crate imports from here.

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
    pub use crate::lint::check::check;
}

pub mod config {
    pub use crate::settings::{
        Backend, Config, ConfigError, DEFAULT_CURL_IMAGE, Delivery, Health, Host, KnownConfiguration, KnownOperator,
        NamespacedName, ServiceRef, Timeout, is_dns_label,
    };
}

pub mod detect {
    pub use crate::targets::{
        CaSource, DetectError, Detection, Evidence, INJECT_FROM_CERTIFICATE, INJECT_FROM_SECRET, Origin,
        PATHS_ANNOTATION, PORTS_ANNOTATION, SKIP_ANNOTATION, Skipped, Subject, Target, detect, detect_or_assume,
        may_write_ca,
    };
}

pub mod finding {
    pub use crate::lint::finding::{Finding, IGNORE_ANNOTATION, Place, ignores, sift};
}

pub mod gate {
    pub use crate::contract::marks::REVISION_ANNOTATION;
    pub use crate::gates::objects::objects;
}

pub mod helm_release {
    pub use crate::flux::helm_release::{GROUP, HelmRelease, KIND, PATCH_MARK, switches_against};
}

pub mod host {
    pub use crate::gates::forms::{HostError, chart, flux, krm, render};
}

pub mod json {
    pub use crate::syntax::json::{Labels, View, decode_base64, selects};
}

pub mod manifest {
    pub use crate::k8s::manifest::{
        ARGO_HOOK, ARGO_WAVE, Address, Backends, Change, Depth, Dial, GATE_LABEL, Hook, Labels, Manifest, Object,
        POST_EVENTS, ServicePort, View, edited, parse_document,
    };
}

pub mod order {
    pub use crate::flux::fleet::{FleetError, Inputs, Render};
    pub use crate::lint::order::Analysis;
}

pub mod pki {
    pub use crate::k8s::pki::{Certificates, Distrust, check_names};
}

pub mod plan {
    pub use crate::contract::marks::TARGETS_ANNOTATION;
    pub use crate::gates::plan::{Gate, Plan, PlanError, Planner, Position};
    pub use crate::targets::{Coverage, ExistingGates, probe_target, spec};

    pub mod names {
        pub use crate::contract::names::{digest, gate, short};
    }
}

pub mod probe {
    pub use crate::prober::{Listener, Vantage, diagnose, judge, own_canary, patience, run, summary, verdict};

    pub mod api {
        pub use crate::cluster::api::{Api, Reply, collection, configurations};
    }
}

pub mod report {
    pub use crate::lint::report::{Entry, Location, github, sarif, text};
}

pub mod rule {
    pub use crate::settings::rule::{Rule, Severity, reference};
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
    pub use crate::syntax::yaml::{MAX_DEPTH, Step, YamlError, edit, embedded, line_of, parse, to_string};
}
