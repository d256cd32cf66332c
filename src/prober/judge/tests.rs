//! The script and the native prober give the same verdict for the same replies.

mod script;

use serde_json::{Value, json};

use super::*;
use crate::contract::spec::{Spec, Target, Workload, WorkloadKind};
use crate::syntax::json::View;
use crate::syntax::yaml;
use script::Script;

fn target() -> Target {
    Spec::from_json(include_str!("../../../fixtures/v1/spec.json"))
        .unwrap()
        .targets
        .remove(0)
}

fn cause(name: &str) -> Cause {
    serde_json::from_value(name.into()).unwrap()
}

/// The script has one name for every kind of proof.
#[track_caller]
fn assert_agree(native: &Verdict, [level, kind, remedy]: [String; 3], about: &Value) {
    let expected = if native.level == Level::Proved {
        Cause::Proved
    } else {
        native.cause
    };
    assert_eq!(
        (level, cause(&kind), remedy.as_str()),
        ((native.level as u8).to_string(), expected, &*native.remedy),
        "{about}"
    );
}

/// Plays each reply of `stage` to `native`, and to the script's `commands`.
fn play(stage: &str, commands: &str, native: impl Fn(&Reply) -> Verdict) {
    let table = yaml::parse(include_str!("../../../fixtures/replies.yaml")).unwrap();
    assert!(!table[stage].items().is_empty());
    for row in table[stage].items() {
        let status = |message| {
            format!(
                "{:#}",
                json!({"kind": "Status", "message": message, "code": row["code"]})
            )
        };
        let body = row["message"]
            .as_str()
            .map_or_else(|| row["body"].text().to_owned(), status);
        let reply = row["code"]
            .port()
            .map_or(Reply::TimedOut, |code| Reply::Http { code, body });
        let verdict = native(&reply);
        let found = (verdict.cause, format!("{:?}", verdict.level));
        assert_eq!(
            found,
            (cause(row["cause"].text()), row["level"].text().to_owned()),
            "{}",
            row["about"]
        );
        let script = Script::new();
        script.reply("asked", &reply);
        assert_agree(&verdict, script.look(commands), &row["about"]);
    }
}

#[test]
fn both_probes_read_a_proxy_reply_alike() {
    play("reach", "reach p /asked", |reply| {
        reach(&target(), Some("/asked"), reply)
    });
}

#[test]
fn both_probes_read_the_canarys_error_alike() {
    let canary = target().canary.unwrap();
    play(
        "admission",
        &format!("admission p {} /asked verified", canary.webhook),
        |reply| admission(&target(), &canary, reply),
    );
}

#[test]
fn both_probes_read_a_rollout_alike() {
    let partition = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}});
    let cases = [
        (json!({}), [2, 2, 2, 2], Cause::Proved),
        (json!({}), [1, 2, 2, 2], Cause::Rolling),
        (json!({}), [2, 3, 2, 2], Cause::Rolling),
        (json!({}), [2, 2, 2, 1], Cause::ShortOfReplicas),
        (partition, [2, 2, 1, 2], Cause::Proved),
        (json!({"paused": true}), [2, 2, 0, 2], Cause::Paused),
        (json!({"paused": true}), [2, 2, 2, 0], Cause::Rolling),
        (
            json!({"updateStrategy": {"type": "OnDelete"}}),
            [2, 2, 2, 2],
            Cause::Proved,
        ),
    ];
    for (mut spec, [seen, total, updated, ready], expected) in cases {
        spec["replicas"] = 2.into();
        let status = json!({"observedGeneration": seen, "replicas": total, "updatedReplicas": updated, "readyReplicas": ready});
        let object = json!({"kind": "Deployment", "metadata": {"generation": 2}, "spec": spec, "status": status});
        let workload = Workload {
            kind: WorkloadKind::Deployment,
            name: "op".into(),
        };
        let verdict = rollout(
            &workload,
            &Reply::Http {
                code: 200,
                body: object.to_string(),
            },
            Vantage::Pod,
        );
        assert_eq!(verdict.cause, expected, "{object}");
        let script = Script::new();
        script.object("op", &object);
        assert_agree(&verdict, script.look("rollout deployments op"), &object);
    }
}

#[test]
fn both_probes_have_one_table_of_causes() {
    // Only curl has certificates that it cannot judge.
    for name in script::causes().filter(|name| *name != "beyond-curl") {
        let [level, _, remedy] = Script::new().look(&format!(
            "PROXY_ONLY=1; saw {name} text; remedy=\"$depth $remedy\""
        ));
        let native = cause(name).seen("");
        assert_eq!(
            (level, remedy),
            (
                (native.level as u8).to_string(),
                format!("{} {}", cause(name).depth(), native.remedy)
            ),
            "{name}"
        );
    }
}

/// Runs the script on two pods. Each of its visits to one ends as the next line of `visits` says.
fn with_visits(visits: &str) -> (bool, String) {
    let script = Script::new();
    let address =
        |n| json!({"ip": format!("10.0.0.{n}"), "targetRef": {"name": format!("op-{n}")}});
    script.object(
        "op",
        &json!({"subsets": [{"addresses": [address(0), address(1)], "ports": [{"name": "https", "port": 9443}]}]}),
    );
    // This is the base64 of a line that begins a certificate, and of one more.
    let client = json!({"service": {"namespace": "a", "name": "op", "port": 443}, "caBundle": "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCng="});
    script.object(
        "hooks",
        &json!({"webhooks": [{"name": "first", "clientConfig": client}]}),
    );
    script.reply(
        "asked",
        &Reply::Http {
            code: 200,
            body: String::new(),
        },
    );
    script.write("visits", visits);
    script.run(&[
        "reach a op 443 https:op:https /asked",
        "trust a op 443 group plural hooks certain",
    ])
}

#[test]
fn the_script_visits_each_replica_and_forgets_no_fault() {
    let (wrong, refused, dropped) = (
        "60 unable to get local issuer\n",
        "7 refused\n",
        "28 timed out\n",
    );
    let cases = [
        ("0\n".to_owned(), true, "trust: proved"),
        (format!("{wrong}0\n"), true, "trust: proved"),
        (
            dropped.to_owned(),
            true,
            "trust: unproved: cannot reach pod op-0",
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
            "cause:  the caBundle of first in plural/hooks does not verify",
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
    for (visits, passes, words) in cases {
        let (passed, log) = with_visits(&visits);
        assert!(passed == passes && log.contains(words), "{visits}{log}");
    }
}

#[test]
fn the_script_takes_its_pause_from_retry_after() {
    let script = Script::new();
    script.reply(
        "asked",
        &Reply::Http {
            code: 503,
            body: String::new(),
        },
    );
    for (header, pause) in [("7", "7"), ("900", "30"), ("Wed, 21 Oct 2026", "1")] {
        script.write("asked.status", &format!("503 0.01 {header}\n"));
        assert_eq!(script.look("reach p /asked; remedy=$pause")[2], pause);
    }
}

#[test]
fn the_script_fails_an_inferred_target_only_once_a_configuration_dials_it() {
    let script = Script::new();
    let refusal =
        json!({"kind": "Status", "message": "error trying to reach service: connection refused"});
    script.reply(
        "asked",
        &Reply::Http {
            code: 503,
            body: format!("{refusal:#}\n"),
        },
    );
    let checks = [
        "inferred registration a op 443 g p absent g p hooks",
        "inferred reach a op 443 https:op:https /asked",
    ];
    let (passed, log) = script.run(&checks);
    assert!(
        passed && log.contains("registration: unproved") && log.contains("reach: unproved"),
        "{log}"
    );
    script.object(
        "hooks",
        &json!({"webhooks": [{"clientConfig": {"service": {"namespace": "a", "name": "op", "port": 443}}}]}),
    );
    let (passed, log) = script.run(&checks);
    assert!(
        !passed && log.contains("registration: proved") && log.contains("connection refused"),
        "{log}"
    );
}
