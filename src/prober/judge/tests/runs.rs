//! Whole runs of the script.

use super::trust::BUNDLE;
use super::*;

/// A cluster in which the target's two pods answer, and its canary is called.
fn healthy(changed: &str) -> Script {
    let script = Script::new();
    give_pods(&script, 2, changed);
    script.reply("asked", &http(200, ""));
    script.reply(CANARY, &good_canary());
    script
}

fn declared() -> Target {
    Target {
        configurations: target_with_twins().configurations,
        ..target()
    }
}

#[test]
fn the_script_visits_each_replica_and_forgets_no_fault() {
    let (wrong, refused) = ("60 unable to get local issuer\n", "7 refused\n");
    let unseen = "trust: unproved: cannot reach pod op-0";
    let cases = [
        ("0\n".to_owned(), true, "trust: proved"),
        (format!("{wrong}0\n"), true, "trust: proved"),
        ("28 timed out\n".to_owned(), true, unseen),
        // This version of curl has not looked at the certificate when such an alert comes.
        (
            "35 sslv3 alert handshake failure\n".to_owned(),
            true,
            unseen,
        ),
        (
            format!("0\n{wrong}"),
            false,
            "served certificate of pod op-1",
        ),
        (format!("0\n{refused}"), false, "pod op-1 is ready, but"),
        (
            format!("{wrong}{refused}"),
            false,
            "trust: the caBundle of first in validatingwebhookconfigurations/hooks does not verify",
        ),
        (
            format!("{refused}{refused}{wrong}"),
            false,
            "does not verify",
        ),
        (
            "60 CA signature digest algorithm too weak\n".to_owned(),
            false,
            "SHA-1",
        ),
    ];

    std::thread::scope(|scope| {
        for (visits, passes, words) in cases {
            scope.spawn(move || {
                let script = healthy(LONG_AGO);
                script.object("hooks", &configuration("hooks", &[("first", BUNDLE)]));
                script.write("visits", &visits);
                let (passed, log) = script.run(&declared());
                assert!(passed == passes && log.contains(words), "{visits}{log}");
            });
        }
    });
}

#[test]
fn the_script_leaves_the_cause_of_a_failure_in_an_event() {
    let script = healthy(LONG_AGO);
    script.reply(
        "asked",
        &status(503, "no endpoints available for service \"a\\b\""),
    );
    assert!(!script.run(&declared()).0);

    let requests = script.requests();
    let event = requests
        .lines()
        .last()
        .unwrap()
        .split_once("/events ")
        .unwrap()
        .1;
    let event: Value = serde_json::from_str(event).unwrap();
    assert_eq!(event["reason"], "WebhookNotReady");
    assert_eq!(event["involvedObject"]["name"], "widget-webhook");
    assert!(
        event["message"]
            .text()
            .contains("reach: no endpoints available")
    );
}

fn refusing() -> Script {
    let script = healthy(LONG_AGO);
    let refusal = r#"error trying to reach service: \"a\" 1:2-\u003e3:4 \u0026 so on"#;
    let body = format!("{{\n  \"kind\": \"Status\",\n  \"message\": \"{refusal}\",\n}}\n");
    script.reply("asked", &http(503, &body));
    script
}

#[test]
fn a_quiet_script_logs_one_plain_line_which_is_also_its_message() {
    let script = refusing();
    let (passed, log) = script.run_with("QUIET=1 LIMIT=1", &declared());

    assert!(
        !passed && log.starts_with("webhook-gate: failed after "),
        "{log}"
    );
    assert!(log.contains("'a' 1:2->3:4 & so on. See whether"), "{log}");
    assert_eq!(log.lines().count(), 1);
    assert_eq!(script.read("message"), log);
}

#[test]
fn the_script_deletes_only_the_tripwire_of_its_own_deploy() {
    for (revision, is_deleted) in [("own", true), ("later", false)] {
        let script = refusing();
        let annotations = json!({"webhook-gate/revision": revision});
        let tripwire = json!({
            "metadata": {"resourceVersion": "7"},
            "spec": {"template": {"metadata": {"annotations": annotations}}},
        });
        script.object("wire", &tripwire);

        let deletion = r#"/wire {"preconditions":{"resourceVersion":"7"}}"#;
        let start = || {
            script
                .run_with("TRIPWIRE='/wire own' LIMIT=0", &declared())
                .1
        };
        start();
        assert!(!script.requests().contains(deletion));

        assert!(start().starts_with("before the restart: webhook-gate: failed"));
        assert_eq!(script.requests().contains(deletion), is_deleted);
    }
}

/// Runs the script for a guess whose pods refuse connections, in a cluster with these configurations.
fn guess(changed: &str, items: &[Value]) -> (bool, String) {
    let script = healthy(changed);
    let refusal = status(503, "error trying to reach service: connection refused");
    script.reply("asked", &refusal);
    script.object("validatingwebhookconfigurations", &json!({"items": items}));
    script.object("mutatingwebhookconfigurations", &json!({"items": []}));
    script.run(&Target {
        is_inferred: true,
        registers: true,
        listed: Some(Arrival::Certain),
        ..target()
    })
}

#[test]
fn the_script_fails_a_guess_once_a_configuration_dials_it() {
    let (passed, log) = guess(LONG_AGO, &[configuration("any", &[("first", BUNDLE)])]);
    assert!(!passed && log.contains("connection refused"), "{log}");
}

#[test]
fn the_script_waits_for_a_guess_only_after_its_pods_have_changed() {
    let (passed, log) = guess("2999-01-01T00:00:00Z", &[]);
    assert!(passed && log.contains("reach: waiting"), "{log}");

    let (passed, log) = guess(LONG_AGO, &[]);
    assert!(passed && log.contains("reach: unproved"), "{log}");
    assert!(
        !log.contains("waiting") && !log.contains("admission"),
        "{log}"
    );
}
