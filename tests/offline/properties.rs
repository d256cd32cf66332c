//! Properties over generated input. The seed is fixed, so a run is quick and repeatable.

use proptest::prelude::*;
use proptest::test_runner::{Config as Runs, RngSeed, TestRunner};
use serde_json::{Value, json};
use webhook_gate::config::{Config, Host, is_dns_label};
use webhook_gate::host::render::render;
use webhook_gate::json::View;
use webhook_gate::manifest::{Depth, Manifest, parse_document};
use webhook_gate::plan::names;
use webhook_gate::spec::Spec;
use webhook_gate::stream::tree;
use webhook_gate::yaml;

use crate::invariants;
use crate::kit::*;

pub fn runs(cases: u32) -> Runs {
    Runs { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Runs::default() }
}

/// Lines that are nearly the style that the scanner follows.
fn near_yaml() -> impl Strategy<Value = String> {
    let indent =
        prop::sample::select(vec!["", "", "  ", "  ", "  ", "    ", "    ", " ", "      ", "- ", "  - ", "\t"]);
    let key = prop::sample::select(vec![
        "a: ",
        "b:",
        "b:",
        "spec:",
        "metadata:",
        "kind: ",
        "openAPIV3Schema:",
        "openAPIV3Schema:",
        "",
        "",
        "\"kind\": ",
        "<<: ",
        "? ",
    ]);
    let values = "x|x|||||Service| Secret # c|\"open|close\"|'it''s|'|\"q\"|\\\"|>-|[|]|{}|&a|*a|# c|a: b|...|-|x\r|\u{2028}|True| >2|[a, \"]\"]|['a', ']";
    let value = prop_oneof![9 => prop::sample::select(values.split('|').collect::<Vec<_>>()), 1 => Just(" |")];
    prop::collection::vec((indent, key, value).prop_map(|(indent, key, value)| format!("{indent}{key}{value}\n")), 0..6)
        .prop_map(|lines| lines.concat())
}

/// Well-nested blocks, whose keys and scalars look like one type and may be another.
fn nested_block() -> impl Strategy<Value = String> {
    let keys = vec!["a", "a", "b", "c.d/e", "on", "'q'", "--f", "True", "0x1", "1.0"];
    let scalars = "x|x y|x |x # c|x#y||# c|~|null|Null|true|TRUE|no|nan|inf|.inf|0|-0|-1|007|0x1f|0o7|1_000|1e3|1.50|\
        18446744073709551616|100m|--f=1|--|/p|a:b|''|'a'|'it''s'|'a' # 'c'|\"\"|\"a\\n\"|\"a\" # c|{}|[]|[1, 'a']|\
        x\n y|x\n\n y|'a\n b'|>-\n a\n b|>+\n a\n|>2\n   a|\n x|\n 1|\n >\n  a|\u{7f}";
    let scalar = prop::sample::select(scalars.split('|').collect::<Vec<_>>()).prop_map(str::to_owned);
    let below = |text: &str, indent: &str| text.replace('\n', &format!("\n{indent}"));
    let nested = scalar.prop_recursive(4, 8, 2, move |inner| {
        let indent = prop::sample::select(vec!["", " ", "  ", "  "]);
        let entry = (prop::sample::select(keys.clone()), indent, inner.clone())
            .prop_map(move |(key, indent, value)| format!("\n{key}: {}", below(&value, indent)));
        let item = (any::<bool>(), inner).prop_map(move |(is_compact, value)| {
            format!("\n- {}", below(if is_compact { value.trim_start_matches('\n') } else { &value }, "  "))
        });
        prop_oneof![prop::collection::vec(entry, 1..3), prop::collection::vec(item, 1..3)].prop_map(|it| it.concat())
    });
    nested.prop_map(move |value| format!("spec: {}\n", below(&value, "  ")))
}

#[test]
fn the_scanner_builds_what_the_parser_does() {
    let built = std::cell::Cell::new(0);
    let outcome = TestRunner::new(runs(10_000)).run(&nested_block(), |text| {
        invariants::splitter(&text);
        built.set(built.get() + usize::from(tree::read(&text).is_some()));
        Ok(())
    });
    outcome.unwrap();
    assert!(built.get() > 3_000, "only {} cases took the shortcut", built.get());
}

fn hostile() -> impl Strategy<Value = String> {
    let pieces = [
        "no",
        "1e3",
        "~",
        "'",
        "\"",
        "\\",
        "\n",
        "\r",
        " ",
        "$(id)",
        "${x}",
        "$$",
        "`",
        ";",
        "#",
        ": ",
        "---",
        "{{",
        "%",
        "?",
        "/",
        "..",
        "\u{1b}[2J",
        "\u{2028}",
        "\u{85}",
        "é",
        "*",
        "\t",
        "-",
        "|",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..6).prop_map(|pieces| pieces.concat())
}

fn gated(text: &str, config: &Config, host: Host) -> String {
    let source = source(text);
    render(&source, config, || host).unwrap().pieces(&source).concat()
}

fn cel_holds(expression: &str, variables: Value) -> bool {
    crate::order::evaluate(expression, &variables).unwrap()
}

proptest! {
    #![proptest_config(runs(20_000))]

    #[test]
    fn the_scanner_agrees_with_the_parser(before in near_yaml(), after in near_yaml()) {
        invariants::splitter(&format!("kind: CustomResourceDefinition\n{after}"));
        invariants::splitter(&format!("{before}kind: CustomResourceDefinition\nspec:\n{after}"));
        invariants::splitter(&format!("{before}kind: Service\nspec:\n  openAPIV3Schema:\n{after}"));
    }
}

proptest! {
    #![proptest_config(runs(256))]

    #[test]
    fn the_pieces_rejoin(text in "(---|\n|\r\n| |#|a|\\.\\.\\.|\\{\\}|\u{feff}|é){0,30}") {
        invariants::splitter(&text);
    }

    #[test]
    fn reading_less_gives_the_same_targets(noise in near_yaml(), place in 0..80_usize) {
        let mut lines: Vec<_> = OPERATOR.split_inclusive('\n').collect();
        lines.insert(place.min(lines.len()), &noise);
        let source = source(&lines.concat());
        let targets = |depth| {
            let manifest = Manifest::read([&source], depth, None).ok()?;
            let detection = webhook_gate::detect::detect(&manifest, &Config::default()).ok()?;
            Some(detection.targets.iter().map(|it| (it.address.clone(), it.paths(), it.workloads.len())).collect::<Vec<_>>())
        };
        prop_assert_eq!(targets(Depth::Objects), targets(Depth::Full));
        // Only the gate's reading refuses a document that is no mapping, so that is the one way for it to differ.
        let has_non_mapping = source.documents().iter().any(|it| parse_document(it).is_ok_and(|it| !it.is_object() && !it.is_null()));
        prop_assert_eq!(targets(Depth::Gate), targets(Depth::Full).filter(|_| !has_non_mapping));
    }

    #[test]
    fn names_are_valid_and_distinct(stem in "[a-z][a-z0-9-]{0,61}", a in "[a-m]", b in "[n-z]", namespace in "[a-z]{1,62}") {
        let (first, second) = (format!("{stem}{a}"), format!("{stem}{b}"));
        let name = |namespace: &str, services: &[&str]| names::gate(namespace, services.iter().copied());
        let all = [name(&namespace, &[&first]), name(&namespace, &[&second]), name(&format!("{namespace}x"), &[&first]), name(&namespace, &[&first, &second])];
        prop_assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), 4);
        let input = OPERATOR.replace("name: widget-webhook", &format!("name: '{first}'")).replace("namespace: widgets", &format!("namespace: '{namespace}'"));
        let gate = objects(&gated(&input, &Config::default(), Host::Plain)).split_off(4);
        prop_assert_eq!(gate.len(), 7);
        for object in &gate {
            prop_assert!(is_dns_label(object["metadata"]["name"].text()), "{}", object["metadata"]);
            prop_assert!(object["webhooks"][0]["name"].nonempty().is_none_or(|name| name.split('.').all(is_dns_label)));
        }
    }

    #[test]
    fn written_strings_read_back(text in hostile()) {
        let value = json!({"value": text, "list": [text, {&text: text}]});
        prop_assert_eq!(yaml::parse(&yaml::to_string(&value)).unwrap(), value);
    }

    #[test]
    fn hostile_text_stays_text(name in hostile(), path in hostile(), note in hostile(), host in prop::sample::select(vec![Host::Helm3, Host::Helm4, Host::Plain])) {
        let input = Operator::with(|it| {
            it.service["metadata"]["name"] = name.clone().into();
            it.workload["metadata"]["name"] = name.clone().into();
            it.webhook()["clientConfig"]["service"] = json!({"namespace": "widgets", "name": name, "path": path});
        }).yaml();
        let config = Config { annotations: [("note".to_owned(), note.clone())].into(), ..Config::default() };
        let output = gated(&input, &config, host);
        prop_assert_eq!(&gated(&output, &config, host), &output);
        let [.., canary, runner] = &objects(&output)[..] else { unreachable!() };
        let plain = objects(&gated(OPERATOR, &config, host)).pop().unwrap();
        let container = |runner: &Value| runner["spec"]["template"]["spec"]["containers"][0].clone();
        prop_assert_eq!(&runner["metadata"]["annotations"]["note"], &note);
        prop_assert_eq!(&container(runner)["command"], &container(&plain)["command"]);
        for (check, plain) in container(runner)["args"].items().iter().zip(container(&plain)["args"].items()) {
            prop_assert!(check.text().bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -._:/%".contains(&byte)), "{check}");
            prop_assert!(!check.text().contains("/../"));
            prop_assert_eq!(check.text().split(' ').count(), plain.text().split(' ').count());
        }
        let condition = canary["webhooks"][0]["matchConditions"][1]["expression"].text();
        let asks_for = |name: String| cel_holds(condition, json!({"request": {"name": name}}));
        prop_assert!(asks_for(format!("https:{name}:https")) && !asks_for("https:other:https".to_owned()), "{condition}");
        let native = objects(&gated(&input, &Config { image: Some("gate".into()), ..config }, host)).pop().unwrap();
        let spec = container(&native)["args"][2].text().to_owned();
        prop_assert!(!spec.contains('$'));
        prop_assert!(name == "-" || Spec::from_json(&spec).unwrap().targets[0].service == name);
    }
}

proptest! {
    #![proptest_config(runs(40))]

    #[test]
    fn hostile_text_stays_text_in_reports(name in hostile()) {
        let input = Operator::with(|it| it.webhook()["clientConfig"]["service"]["name"] = format!("{name}\n::error::forged").into()).yaml();
        let annotations = run(&["check", "--format=github"], &input);
        prop_assert_eq!((annotations.code, annotations.stdout.lines().count()), (1, 1));
        for (command, code) in [("check", 1), ("list", 0)] {
            let Run { stdout: report, code: ended, .. } = run(&[command], &input);
            prop_assert_eq!(ended, code);
            prop_assert!(!report.contains(['\u{1b}', '\r']) && !report.contains("\n::error"), "{report}");
        }
    }
}
