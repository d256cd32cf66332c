//! Parsing only what decides a gate gives the same output as parsing everything.

use proptest::prelude::*;
use proptest::test_runner::{Config as Runs, RngSeed};

use super::*;
use crate::k8s::manifest::Reading;
use crate::settings::hosts::{CallerKind, Clues, HostChoice};

const OPERATOR: &str = include_str!("../../../../fixtures/operator.yaml");
/// Each of these documents changes some gate.
const NEIGHBOURS: &str = include_str!("../../../../fixtures/neighbours.yaml");

/// Returns the output and the notes, or the error, with the shortcuts and without them.
fn both_ways(text: &str, settings: &Settings) -> [Result<(String, Vec<String>), String>; 2] {
    let source = Source { name: "test".to_owned(), text: text.to_owned() };
    let choose = |has_annotation: &dyn Fn(&str) -> bool| {
        settings.delivery.host.for_stream(&Clues { variable: &|_| None, has_annotation, caller: &|| CallerKind::Other })
    };
    let in_full = || {
        let manifest = Manifest::load([&source], Reading::Full, None)?;
        let host = choose(&|key| manifest.all().iter().any(|object| object.annotation(key).is_some()));
        render_parsed(&source, &manifest, settings, |_| host)
    };
    [render(&source, settings, choose), in_full()]
        .map(|outcome| outcome.map(|it| (it.pieces(&source).concat(), it.notes)).map_err(|error| error.to_string()))
}

fn settings(host: &str, service: Option<&str>) -> Settings {
    let mut settings = Settings::default();
    settings.delivery.host = HostChoice::named(host).unwrap();
    settings.targets.services.extend(service.map(|it| it.parse().unwrap()));
    settings
}

proptest! {
    #![proptest_config(Runs { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Runs::default() })]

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
    let paths = walkdir::WalkDir::new(corpus).into_iter().map(|entry| entry.unwrap().into_path());
    let streams: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == "yaml")).collect();
    assert!(!streams.is_empty());
    for path in streams {
        let [quick, full] = both_ways(&std::fs::read_to_string(&path).unwrap(), &settings("auto", None));
        assert!(quick.is_ok() && quick == full, "{}", path.display());
    }
}
