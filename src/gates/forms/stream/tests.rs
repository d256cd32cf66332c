//! Parsing only what decides a gate gives the same output as parsing everything.

use proptest::prelude::*;

use super::*;
use crate::contract::spec::Spec;
use crate::k8s::manifest::{Reading, View, parse_document};
use crate::settings::hosts::{CallerKind, Clues, HostChoice};
use crate::syntax::tests::near_yaml;
use crate::syntax::{invariants, yaml};
use crate::testing::{OPERATOR, hostile, runs};

/// Each of these documents changes some gate.
const NEIGHBOURS: &str = include_str!("../../../../fixtures/neighbours.yaml");

fn source(text: &str) -> Source {
    Source {
        name: "test".to_owned(),
        text: text.to_owned(),
    }
}

/// Returns the output and the notes, or the error, with the shortcuts and without them.
fn both_ways(text: &str, settings: &Settings) -> [Result<(String, Vec<String>), String>; 2] {
    let source = source(text);
    let choose = |has_annotation: &dyn Fn(&str) -> bool| {
        settings.delivery.host.for_stream(&Clues {
            variable: &|_| None,
            has_annotation,
            caller: &|| CallerKind::Other,
        })
    };
    let in_full = || {
        let manifest = Manifest::load([&source], Reading::Full, None)?;
        let host = choose(&|key| {
            manifest
                .all()
                .iter()
                .any(|object| object.annotation(key).is_some())
        });
        render_parsed(&source, &manifest, settings, &Deploy::default(), |_| host)
    };
    [render(&source, settings, choose), in_full()].map(|outcome| {
        outcome
            .map(|output| (output.pieces(&source).concat(), output.notes))
            .map_err(|error| error.to_string())
    })
}

fn settings(host: &str, service: Option<&str>) -> Settings {
    let mut settings = Settings::default();
    settings.delivery.host = HostChoice::named(host).unwrap();
    settings
        .targets
        .services
        .extend(service.map(|service| service.parse().unwrap()));
    settings
}

/// An operator whose target is inferred, so that its rights have to be read too.
const REGISTERS_AT_RUN_TIME: &str = include_str!("../../../../fixtures/registers-at-run-time.yaml");

proptest! {
    #![proptest_config(runs(300))]

    #[test]
    fn shortcuts_change_no_output(
        neighbours in prop::sample::subsequence(NEIGHBOURS.split("---\n").collect::<Vec<_>>(), 0..=9).prop_shuffle(),
        host in prop::sample::select(vec!["auto", "helm3", "helm4", "argocd"]),
        service in prop::option::of(Just("mesh/injector")),
    ) {
        let uninjected = OPERATOR.replace("cert-manager.io/inject-ca-from", "note");
        let text = std::iter::once(uninjected.as_str()).chain(neighbours).collect::<Vec<_>>().join("---\n");
        let [quick, full] = both_ways(&text, &settings(host, service));
        prop_assert!(full.as_ref().is_ok_and(|(output, _)| output.contains("webhook-gate/targets")), "{full:?}");
        prop_assert_eq!(quick, full);
    }
}

#[test]
#[ignore = "reads the corpus of real charts, which WEBHOOK_GATE_CORPUS names"]
fn shortcuts_change_no_output_on_the_corpus() {
    let corpus = std::env::var("WEBHOOK_GATE_CORPUS").expect("WEBHOOK_GATE_CORPUS is set");
    let paths = walkdir::WalkDir::new(corpus)
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    let streams: Vec<_> = paths
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "yaml")
        })
        .collect();
    assert!(!streams.is_empty());
    for path in streams {
        let text = std::fs::read_to_string(&path).unwrap();
        invariants::splitter(&text);
        let [quick, full] = both_ways(&text, &settings("auto", None));
        assert!(quick.is_ok() && quick == full, "{}", path.display());
    }
}

/// The arguments that hold the native prober's spec.
fn spec_parts(text: &str) -> Vec<String> {
    let mut settings = settings("plain", None);
    settings.probe.image = Some("gate".to_owned());
    let output = crate::render(&source(text), &settings).unwrap();
    let job = yaml::parse(output.text.rsplit_once("\n---\n").unwrap().1).unwrap();
    let arguments = job["spec"]["template"]["spec"]["containers"][0]["args"].items();
    arguments[2..]
        .iter()
        .map(|part| part.text().to_owned())
        .collect()
}

#[test]
fn the_spec_of_many_targets_fits_the_kernels_limit_on_arguments() {
    let input: String = (0..600)
        .map(|n| format!("---\n{}", OPERATOR.replace("widget-", &format!("w{n}-"))))
        .collect();
    let parts = spec_parts(&input);
    assert!(parts.len() > 1 && parts.iter().all(|part| part.len() < 128 << 10));
    assert_eq!(Spec::from_json(&parts.concat()).unwrap().targets.len(), 600);
}

proptest! {
    #![proptest_config(runs(256))]

    #[test]
    fn reading_less_gives_the_same_targets(noise in near_yaml(), place in 0..80_usize) {
        let mut lines: Vec<_> = OPERATOR.split_inclusive('\n').collect();
        lines.insert(place.min(lines.len()), &noise);
        lines.push(REGISTERS_AT_RUN_TIME);
        let source = source(&lines.concat());
        let for_gate = plan::needs();
        let targets = |reading| {
            let manifest = Manifest::load([&source], reading, None).ok()?;
            let detection = crate::targets::detect(&manifest, &Settings::default().targets).ok()?;
            Some(detection.targets.iter().map(|target| (target.address.clone(), target.paths(), target.workloads.len())).collect::<Vec<_>>())
        };
        prop_assert_eq!(targets(Reading::Objects), targets(Reading::Full));
        // Only the gate's reading refuses a document that is no mapping, so that is the one way for it to differ.
        let has_non_mapping = source.documents().iter().any(|document| parse_document(document).is_ok_and(|value| !value.is_object() && !value.is_null()));
        prop_assert_eq!(targets(Reading::Only(&for_gate)), targets(Reading::Full).filter(|_| !has_non_mapping));
    }

    #[test]
    fn the_prober_reads_a_hostile_name_back(name in hostile()) {
        let escaped: String = name.chars().map(|c| format!("\\u{:04x}", u32::from(c))).collect();
        let input = OPERATOR.replace("name: widget-webhook\n", &format!("name: \"{escaped}\"\n"));
        let spec = Spec::from_json(&spec_parts(&input).concat()).unwrap();
        prop_assert!(name == "-" || spec.targets[0].service == name);
    }
}
