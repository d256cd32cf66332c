//! Properties over generated input. The seed is fixed, so a run is quick and repeatable.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::kit::*;

fn is_dns_label(text: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

proptest! {
    #![proptest_config(runs(256))]

    #[test]
    fn names_are_valid(service in "[a-z][a-z0-9-]{0,61}[a-z]", namespace in "[a-z]{1,62}") {
        let input = OPERATOR.replace("name: widget-webhook", &format!("name: '{service}'")).replace("namespace: widgets", &format!("namespace: '{namespace}'"));
        let gate = objects(&gated(&input, &settings(json!({"host": "plain"})))).split_off(4);
        prop_assert_eq!(gate.len(), 10);
        for object in &gate {
            prop_assert!(is_dns_label(object["metadata"]["name"].text()), "{}", object["metadata"]);
            prop_assert!(object["webhooks"][0]["name"].as_str().is_none_or(|name| name.split('.').all(is_dns_label)));
        }
    }

    #[test]
    fn hostile_text_stays_text(name in hostile(), path in hostile(), note in hostile(), host in prop::sample::select(vec!["helm3", "helm4", "plain"])) {
        let input = Operator::with(|operator| {
            operator.service["metadata"]["name"] = name.clone().into();
            operator.workload["metadata"]["name"] = name.clone().into();
            operator.webhook()["clientConfig"]["service"] = json!({"namespace": "widgets", "name": name, "path": path});
        }).yaml();
        let mut options = json!({"host": host, "annotations": {"note": note}});
        let config = settings(options.clone());
        let output = gated(&input, &config);
        prop_assert_eq!(&gated(&output, &config), &output);
        let all = objects(&output);
        let runner = all.last().unwrap();
        let canary = all.iter().rfind(|object| object["webhooks"].is_array()).unwrap();
        let plain = objects(&gated(OPERATOR, &config)).pop().unwrap();
        let container = |runner: &Value| runner["spec"]["template"]["spec"]["containers"][0].clone();
        prop_assert_eq!(&runner["metadata"]["annotations"]["note"], &note);
        prop_assert_eq!(&container(runner)["command"], &container(&plain)["command"]);
        for (check, plain) in container(runner)["args"].items().iter().zip(container(&plain)["args"].items()) {
            prop_assert!(check.text().bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -._:/%".contains(&byte)), "{check}");
            prop_assert!(!check.text().contains("/../"));
            prop_assert_eq!(check.text().split(' ').count(), plain.text().split(' ').count());
        }
        prop_assert_eq!(&canary["webhooks"][0]["clientConfig"]["service"]["name"], &name);
        options["image"] = "gate".into();
        let native = objects(&gated(&input, &settings(options))).pop().unwrap();
        let spec = container(&native)["args"][2].text().to_owned();
        prop_assert!(!spec.contains('$'));
        prop_assert_eq!(&serde_json::from_str::<Value>(&spec).unwrap()["targets"][0]["service"], &name);
    }
}

proptest! {
    #![proptest_config(runs(40))]

    #[test]
    fn hostile_text_stays_text_in_reports(name in hostile()) {
        let input = Operator::with(|operator| operator.webhook()["clientConfig"]["service"]["name"] = format!("{name}\n::error::forged").into()).yaml();
        let annotations = run(&["check", "--format=github"], &input);
        prop_assert_eq!((annotations.code, annotations.stdout.lines().count()), (1, 1));
        for (command, code) in [("check", 1), ("list", 0)] {
            let Run { stdout: report, code: ended, .. } = run(&[command], &input);
            prop_assert_eq!(ended, code);
            prop_assert!(!report.contains(['\u{1b}', '\r']) && !report.contains("\n::error"), "{report}");
        }
    }
}
