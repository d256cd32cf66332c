//! The first release's API, where a wrapper or a frozen type now stands for it.
//!
//! cargo-semver-checks compares no types, so each signature is pinned here by a function pointer.

use std::time::Duration;

use serde_json::Value;
use webhook_gate::config::{Config, ConfigError, Delivery, Host, NamespacedName};
use webhook_gate::detect::{self, DetectError, Detection};
use webhook_gate::finding::{self, Finding, Place};
use webhook_gate::helm_release::HelmRelease;
use webhook_gate::host::{HostError, chart, flux, krm};
use webhook_gate::manifest::{Depth, Manifest, Object};
use webhook_gate::order::{Analysis, FleetError, Inputs, Render};
use webhook_gate::plan::{self, Gate, Plan, Planner};
use webhook_gate::probe::api::Reply;
use webhook_gate::probe::patience::{Patience, Progress};
use webhook_gate::probe::summary::TargetSummary;
use webhook_gate::probe::verdict::{Level, Stage, Verdict};
use webhook_gate::probe::{Vantage, judge};
use webhook_gate::report::{self, Entry};
use webhook_gate::rule::{Rule, Severity};
use webhook_gate::spec::{Arrival, Canary, Spec, Target, Workload};
use webhook_gate::stream::{Document, InputError, Source};
use webhook_gate::yaml::Step;
use webhook_gate::{check, gate, path};

use crate::kit::*;

type Texts = (String, Vec<String>);
type Files = (Vec<(&'static str, String)>, Vec<String>);
type Found<T> = Result<T, DetectError>;

/// This only has to compile.
#[expect(dead_code, clippy::type_complexity)]
fn signatures() {
    let _: fn(&Source) -> Result<Config, InputError> = Config::read;
    let _: fn(&Value, &Document, &[Step]) -> Result<Config, InputError> = Config::from_value;
    let _: fn(&Config) -> Result<(), ConfigError> = Config::validate;
    let _: for<'m> fn(&'m Manifest<'m>, &Config) -> Found<Detection<'m>> = detect::detect;
    let _: for<'m> fn(&'m Manifest<'m>, &Config, Option<&str>) -> Found<Detection<'m>> = detect::detect_or_assume;
    let _: for<'m> fn(&'m Manifest<'m>, Option<&'m Manifest<'m>>, &Config, i64) -> Found<Vec<Finding<'m>>> =
        check::check;
    let _: fn(&Object, Rule) -> bool = finding::ignores;
    let _: for<'m> fn(Vec<Finding<'m>>, &[Rule]) -> Vec<Finding<'m>> = finding::sift;
    let _: fn(&Gate, &Config) -> Vec<Value> = gate::objects;
    let _: fn(&Config, Vec<Target>) -> Spec = plan::spec;
    let _: fn(&Source, &Config) -> Result<Texts, HostError> = chart::template;
    let _: fn(&Object, &Config) -> Result<Texts, HostError> = krm::transform;
    let _: fn(&Object) -> Result<Config, InputError> = krm::function_config;
    let _: for<'m> fn(&'m Manifest<'m>, Option<&NamespacedName>, &str) -> Result<HelmRelease<'m>, HostError> =
        flux::select;
    let _: fn(&Source, HelmRelease, &Config, flux::Controller) -> Result<flux::Patched, HostError> = flux::patch;
    let _: fn(&Source, HelmRelease, &Config, &flux::Placement) -> Result<Files, HostError> = flux::standalone;
    let _: fn(&'static [Source], &'static [Render], &Config) -> Result<Inputs<'static>, FleetError> = Inputs::read;
    let _: fn(&'static Inputs<'static>, &'static Config) -> Analysis<'static> = Analysis::new;
    let _: fn(&Analysis<'static>) -> Vec<Finding<'static>> = Analysis::findings;
    let _: (fn(&[Entry], bool) -> String, fn(&[Entry]) -> Value, fn(&[Entry]) -> String) =
        (report::text, report::sarif, report::github);
    let _: fn(&Workload, &Reply, Vantage) -> Verdict = judge::rollout;
    let _: fn(&Target, Option<&str>, &Reply) -> Option<Verdict> = judge::reach;
    let _: fn(&Target, &Canary, &Reply) -> (Verdict, bool) = judge::admission;
    let _: fn(Verdict, &[judge::Endpoint]) -> Verdict = judge::name_pod;
    let _: [fn(&Target, &judge::Survey) -> Verdict; 2] = [judge::trust, judge::replicas];
    let _: fn(&Target, &Progress, Vec<String>) -> TargetSummary = TargetSummary::new;
    let _ = |error: HostError| match error {
        HostError::Input(_)
        | HostError::Detect(_)
        | HostError::Plan(_)
        | HostError::NothingToGate
        | HostError::Refused(_) => {}
    };
    let _ = |host: Host| match host {
        Host::Auto | Host::Helm4 | Host::Helm3 | Host::Argocd | Host::Plain => {}
    };
}

#[test]
fn a_released_config_and_plan_give_what_the_program_does() {
    let file = include_str!("../../fixtures/v1/config.yaml");
    let config = Config::read(&source(file)).unwrap();
    let Config {
        host,
        delivery,
        namespace,
        timeout: _,
        image: _,
        curl_image: _,
        proxy_only: _,
        strict: _,
        warn_only: _,
        accept_404: _,
        keep_failed: _,
        sync_wave: _,
        services: _,
        skip: _,
        known_operators: _,
        labels: _,
        annotations: _,
        resources: _,
        node_selector: _,
        tolerations: _,
        affinity: _,
        priority_class_name: _,
        image_pull_secrets: _,
        omit_uid: _,
        network_policy: _,
        ignore,
        fail_on,
        require_gate: _,
        backends: _,
    } = config.clone();
    assert_eq!(
        (host, delivery, ignore, fail_on),
        (Host::Argocd, Some(Delivery::Job), vec![Rule::ReadinessOffPort], Some(Severity::Warning))
    );
    let input = source(OPERATOR);
    let manifest = Manifest::read([&input], Depth::Gate, namespace.as_deref()).unwrap();
    let detection = detect::detect(&manifest, &config).unwrap();
    let planner = Planner { manifest: &manifest, config: &config, host, content: plan::names::digest(OPERATOR) };
    let Plan { mut gates, notes: _ } = planner.plan(&detection).unwrap();
    let Gate {
        name,
        namespace,
        host,
        delivery,
        spec,
        position,
        revision,
        fingerprints,
        job_lifetime_seconds,
        pod_labels,
        workload_pods,
        intercepted_by,
    } = gates.remove(0);
    let rebuilt = Gate {
        name,
        namespace,
        host,
        delivery,
        spec,
        position,
        revision,
        fingerprints,
        job_lifetime_seconds,
        pod_labels,
        workload_pods,
        intercepted_by,
    };
    let folder = Folder::new();
    assert_eq!(gate::objects(&rebuilt, &config), appended(&["--config", &folder.write("gate.yaml", file)], OPERATOR));
    assert_eq!(
        plan::probe_target(&detection.targets[1], &config, |_, _| Arrival::Later).configurations[0].arrival,
        Arrival::Later
    );
}

#[test]
fn a_released_finding_keeps_its_rule() {
    let input = source(OPERATOR);
    let manifest = Manifest::read([&input], Depth::Objects, None).unwrap();
    for &rule in <Rule as clap::ValueEnum>::value_variants() {
        let place = Place { object: &manifest.all()[0], path: path!["spec", "ports", 0_usize], label: String::new() };
        let finding =
            Finding { rule, severity: Severity::Note, message: "m".into(), remedy: None, place, related: Vec::new() };
        let Entry { id, severity: _, message: _, location, remedy, related: _ } =
            Entry::from(&finding::sift(vec![finding], &[])[0]);
        assert_eq!((id, location.line, remedy), (rule, 11, rule.remedy()));
        assert_eq!(serde_json::json!(rule), rule.id());
    }
}

#[test]
fn a_released_verdict_comes_back_as_it_was_recorded() {
    let verdict = Verdict { level: Level::Fault, cause: "why".into(), remedy: "how".into() };
    let mut progress = Progress::new(Patience { limit: Duration::from_secs(9), strict: false });
    progress.record(vec![(Stage::Reach, verdict.clone())], Duration::ZERO);
    assert_eq!(progress.verdict(Stage::Reach), Some(&verdict));
}
