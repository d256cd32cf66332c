//! The script and the native prober give the same verdict for the same replies.

mod runs;
mod script;
mod trust;

use serde_json::{Value, json};

use super::*;
use crate::contract::canary::{Call, Trigger, Twin};
use crate::contract::spec::{Configuration, ConfigurationKind, Target, Workload, WorkloadKind};
use crate::syntax::json::View;
use crate::syntax::yaml;
use script::{Script, Seen};

/// The fake curl answers for the canary under this name, and for the twins under theirs.
const CANARY: &str = "t0";

fn target() -> Target {
    Target {
        namespace: "widgets".into(),
        service: "widget-webhook".into(),
        port: 443,
        paths: vec!["/asked".into()],
        canary: Some(Call::canary("gate", 0, Trigger::ConfigMap("gate".into()))),
        ..Target::default()
    }
}

/// The target, with the configuration `hooks` and a twin for its CA and for its path.
fn target_with_twins() -> Target {
    let mut target = target();
    let canary = target.canary.clone().unwrap();
    let twin = |word, handler: Option<&str>| Twin {
        call: canary.sibling(word),
        handler: handler.map(str::to_owned),
        stands_alone: false,
    };
    target.twins = vec![twin("ca", None), twin("handler", Some("/asked"))];
    target.twin_configurations = vec!["own".into()];
    target.configurations = vec![Configuration {
        kind: ConfigurationKind::ValidatingWebhookConfiguration,
        name: "hooks".into(),
        arrival: Arrival::Certain,
    }];
    target
}

fn http(code: u16, body: &str) -> Reply {
    Reply::Http {
        code,
        body: body.to_owned(),
    }
}

fn status(code: u16, message: &str) -> Reply {
    let status = json!({"kind": "Status", "message": message, "code": code});
    http(code, &format!("{status:#}"))
}

/// The apiserver's reply where its call of our entry `word` has ended with `error`.
fn failed_call(word: &str, error: &str) -> Reply {
    let prefix = if word == CANARY {
        String::new()
    } else {
        format!("{word}.")
    };
    let webhook = format!("{prefix}t0.gate.canary.webhook-gate");
    let call = format!("failed calling webhook \"{webhook}\": failed to call webhook");
    status(500, &format!("Internal error occurred: {call}: {error}"))
}

const POST: &str = "Post \"https://widget-webhook.widgets.svc:443/asked?timeout=3s\"";
const UNKNOWN_AUTHORITY: &str =
    "tls: failed to verify certificate: x509: certificate signed by unknown authority";

fn good_canary() -> Reply {
    failed_call(CANARY, &format!("{POST}: {UNKNOWN_AUTHORITY}"))
}

/// A live configuration with one entry for each name and caBundle, which dials the target's path.
fn configuration(name: &str, entries: &[(&str, &str)]) -> Value {
    let service =
        json!({"namespace": "widgets", "name": "widget-webhook", "port": 443, "path": "/asked"});
    let entry = |(name, bundle): &(&str, &str)| {
        let client = json!({"service": service, "caBundle": bundle});
        json!({"name": name, "clientConfig": client, "rules": [{"resources": ["widgets"]}]})
    };
    let webhooks: Vec<_> = entries.iter().map(entry).collect();
    json!({"metadata": {"name": name}, "webhooks": webhooks})
}

/// Gives the script this many ready pods, which last changed at `changed`.
fn give_pods(script: &Script, count: usize, changed: &str) {
    let address =
        |n| json!({"ip": format!("10.0.0.{n}"), "targetRef": {"name": format!("op-{n}")}});
    let addresses: Vec<_> = (0..count).map(address).collect();
    let endpoints = json!({
        "metadata": {"managedFields": [{"time": changed}]},
        "subsets": [{"addresses": addresses, "ports": [{"name": "https", "port": 9443}]}],
    });
    script.object("widget-webhook", &endpoints);
}

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

fn cause(name: &str) -> Cause {
    serde_json::from_value(name.into()).unwrap()
}

/// The script has one name for every kind of proof.
#[track_caller]
fn assert_agree(native: &Verdict, script: &Seen, about: impl std::fmt::Display) {
    let expected = if native.is_proved() {
        Cause::Proved
    } else {
        native.cause
    };
    assert_eq!(
        (script.level, cause(&script.cause), script.remedy.as_str()),
        (native.level as u8, expected, native.cause.remedy()),
        "{about}"
    );
}

/// Plays each reply of `stage` to `native`, and to the script as its reply for `name`.
fn play(stage: &str, name: &str, native: impl Fn(&Reply) -> Verdict) {
    let table = yaml::parse(include_str!("../../../fixtures/replies.yaml")).unwrap();
    assert!(!table[stage].items().is_empty());
    for row in table[stage].items() {
        let reply = match (row["code"].port(), row["message"].as_str()) {
            (None, _) => Reply::TimedOut,
            (Some(code), Some(message)) => status(code, message),
            (Some(code), None) => http(code, row["body"].text()),
        };

        let verdict = native(&reply);
        assert_eq!(
            (verdict.cause, format!("{:?}", verdict.level)),
            (cause(row["cause"].text()), row["level"].text().to_owned()),
            "{}",
            row["about"]
        );

        let script = Script::new();
        script.reply(name, &reply);
        assert_agree(&verdict, &script.look(&target(), stage), &row["about"]);
    }
}

#[test]
fn both_probes_read_a_proxy_reply_alike() {
    play("reach", "asked", |reply| {
        reach(&target(), Some("/asked"), reply)
    });
}

#[test]
fn both_probes_read_the_canarys_error_alike() {
    let canary = target().canary.unwrap();
    play("admission", CANARY, |reply| {
        admission(&target(), &canary, reply)
    });
}

#[test]
fn any_answer_will_do_where_no_path_is_known() {
    let pathless = Target {
        paths: Vec::new(),
        ..target()
    };
    let demand = "error trying to reach service: remote error: tls: certificate required";
    for reply in [http(404, "404 page not found\n"), status(503, demand)] {
        assert_eq!(reach(&pathless, None, &reply), Verdict::PROVED);

        let script = Script::new();
        script.reply("other", &reply);
        assert_eq!(script.look(&pathless, "reach").cause, "proved");
    }
}

#[test]
fn any_certificate_will_do_for_an_unverified_api() {
    let unverified = Target {
        any_certificate: true,
        ..target()
    };
    let error = format!("{POST}: x509: certificate is valid for localhost");
    let reply = failed_call(CANARY, &error);
    let canary = unverified.canary.clone().unwrap();
    assert!(admission(&unverified, &canary, &reply).is_proved());

    let script = Script::new();
    script.reply(CANARY, &reply);
    assert_eq!(script.look(&unverified, "admission").cause, "proved");
}

#[test]
fn both_probes_settle_a_failed_get_by_the_twins_review() {
    let failed = |error: &str| failed_call("handler", error);
    let denial = "admission webhook \"handler.t0.gate.canary.webhook-gate\" denied the request: no";
    let no_proxy = status(422, "ValidatingAdmissionPolicy 'no-proxy' denied request");
    let server_error = "an error on the server (\"no cache\") has prevented the request";
    let cases = [
        (http(500, ""), http(200, "{}"), Cause::Proved),
        (
            http(404, "404 page not found\n"),
            status(400, denial),
            Cause::Proved,
        ),
        (
            http(404, ""),
            failed("the server rejected our request"),
            Cause::Proved,
        ),
        (http(500, ""), failed(server_error), Cause::HandlerFails),
        (
            http(503, ""),
            failed("the server is currently unable to handle the request"),
            Cause::HandlerFails,
        ),
        (
            http(500, ""),
            failed(&format!("{POST}: EOF")),
            Cause::HandlerFails,
        ),
        (
            http(404, ""),
            failed("the server could not find the requested resource"),
            Cause::NoHandler,
        ),
        (
            status(503, "error trying to reach service: EOF"),
            failed(&format!("{POST}: remote error: tls: certificate required")),
            Cause::LacksClientCertificate,
        ),
        (no_proxy.clone(), http(200, "{}"), Cause::Proved),
        (no_proxy, failed(server_error), Cause::HandlerFails),
        // A twin whose own CA is wrong says nothing of the handler.
        (
            http(500, ""),
            failed(&format!("{POST}: {UNKNOWN_AUTHORITY}")),
            Cause::BackendError,
        ),
    ];

    let target = target_with_twins();
    for (get, post, expected) in cases {
        let doubt = reach(&target, Some("/asked"), &get);
        assert!(is_doubt(&doubt), "{get}");
        let review = review_by_twin(&post, &target.twins[1].call.webhook);
        let verdict = after_review(doubt, "/asked", review.map(|code| (code, String::new())));
        assert_eq!(verdict.cause, expected, "{get}, then {post}");

        let script = Script::new();
        give_pods(&script, 1, LONG_AGO);
        script.write("visits", "28 000\n");
        script.reply("asked", &get);
        script.reply(CANARY, &good_canary());
        script.reply("handler", &post);
        assert_agree(&verdict, &script.look(&target, "reach"), post);
    }
}

#[test]
fn a_new_pod_without_a_handler_overrules_a_twin_that_an_old_pod_answered() {
    let (target, get) = (target_with_twins(), http(404, "404 page not found\n"));
    let doubt = reach(&target, Some("/asked"), &get);
    let visit = Visit::Served {
        chain: crate::k8s::pki::Certificates::from_pem(b""),
        answer: Some(get.clone()),
    };
    let review = joint_review(&doubt, Some((Review::Answered, String::new())), &[visit]);
    let verdict = after_review(doubt, "/asked", review);
    assert_eq!(verdict.cause, Cause::NoHandler);

    let script = Script::new();
    give_pods(&script, 1, LONG_AGO);
    script.reply("asked", &get);
    script.reply(CANARY, &good_canary());
    script.reply("handler", &http(200, "{}"));
    script.write("visits", "0 404\n");
    assert_agree(&verdict, &script.look(&target, "reach"), get);
}

#[test]
fn a_twin_that_is_not_loaded_answers_for_no_handler() {
    let script = Script::new();
    give_pods(&script, 1, LONG_AGO);
    script.reply("asked", &http(500, ""));
    for name in [CANARY, "handler"] {
        script.reply(name, &http(200, "{}"));
    }
    let seen = script.look(&target_with_twins(), "reach");
    assert_eq!(seen.cause, "backend-error");
}

#[test]
fn both_probes_settle_a_failed_get_by_their_own_review() {
    let dropped = status(503, "error trying to reach service: EOF");
    let cases = [
        (http(500, ""), Some(200), Cause::Proved),
        (http(404, "404 page not found\n"), Some(400), Cause::Proved),
        (http(404, ""), Some(404), Cause::NoHandler),
        (http(503, ""), Some(503), Cause::HandlerFails),
        (dropped, None, Cause::HandlerFails),
        (http(500, ""), None, Cause::BackendError),
    ];
    for (get, code, expected) in cases {
        let doubt = reach(&target(), Some("/asked"), &get);
        let visit = Visit::Served {
            chain: crate::k8s::pki::Certificates::from_pem(b""),
            answer: code.map(|code| http(code, "")),
        };
        let review = joint_review(&doubt, None, &[visit]);
        let verdict = after_review(doubt, "/asked", review);
        assert_eq!(verdict.cause, expected, "{get}, then {code:?}");

        let script = Script::new();
        give_pods(&script, 1, LONG_AGO);
        script.reply("asked", &get);
        let line = code.map_or("52 000\n".to_owned(), |code| format!("0 {code}\n"));
        script.write("visits", &line);
        assert_agree(&verdict, &script.look(&target(), "reach"), line);
    }
}

#[test]
fn both_probes_read_a_rollout_alike() {
    let partition = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}});
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    let cases = [
        (json!({}), [2, 2, 2, 2], Cause::Proved),
        (json!({}), [1, 2, 2, 2], Cause::Rolling),
        (json!({}), [2, 3, 2, 2], Cause::Rolling),
        (json!({}), [2, 2, 2, 0], Cause::Rolling),
        (json!({}), [2, 2, 2, 1], Cause::ShortOfReplicas),
        (partition, [2, 2, 1, 2], Cause::Proved),
        (json!({"paused": true}), [2, 2, 0, 2], Cause::Paused),
        (json!({"paused": true}), [2, 2, 2, 0], Cause::Rolling),
        (on_delete.clone(), [2, 2, 2, 2], Cause::Proved),
        (on_delete, [2, 2, 0, 2], Cause::Paused),
    ];
    let workload = Workload {
        kind: WorkloadKind::Deployment,
        name: "op".into(),
    };
    let target = Target {
        workloads: vec![workload.clone()],
        ..target()
    };

    for (mut spec, [seen, total, updated, ready], expected) in cases {
        spec["replicas"] = 2.into();
        let status = json!({"observedGeneration": seen, "replicas": total, "updatedReplicas": updated, "readyReplicas": ready});
        let object = json!({"kind": "Deployment", "metadata": {"generation": 2}, "spec": spec, "status": status});
        let verdict = rollout(&workload, &http(200, &object.to_string()), Vantage::Pod);
        assert_eq!(verdict.cause, expected, "{object}");

        let script = Script::new();
        script.object("op", &object);
        assert_agree(&verdict, &script.look(&target, "rollout"), &object);
    }
}

#[test]
fn the_script_has_a_row_for_each_cause_that_it_names() {
    let script: &str = &crate::gates::objects::script::SCRIPT;
    let named = script
        .split("saw ")
        .skip(1)
        .chain(script.split("doubt ").skip(1));
    let names = named.filter_map(|rest| rest.split_whitespace().next());
    let names: Vec<_> = names
        .filter(|name| !name.starts_with(['"', '$']) && *name != "in")
        .collect();

    assert!(names.len() > 30);
    for name in names {
        assert!(script.contains(&format!("    {name}) is ")), "{name}");
    }
}

#[test]
fn the_script_can_see_each_cause_but_those_of_the_native_prober_alone() {
    let native_only = [
        // The script starts each look with this, and has no other name for a proof.
        "proved",
        "publicly-trusted",
        // These stand in the native prober's summary, for a stage that was not looked at.
        "left-out",
        "out-of-time",
        // A gate always brings its canary, but `wait` may have no right to make one.
        "no-canary",
        // The script's word for a certificate that it cannot judge is `beyond-curl`.
        "unknown-algorithm",
    ];

    // The refusal of an unknown name lists every cause, each in backticks.
    let refusal = serde_json::from_value::<Cause>("?".into())
        .unwrap_err()
        .to_string();
    let (_, every_cause) = refusal.split_once("expected one of").unwrap();
    let names = every_cause.split('`').skip(1).step_by(2);

    let script: &str = &crate::gates::objects::script::SCRIPT;
    let unseen: Vec<_> = names
        .filter(|name| !script.contains(&format!("    {name}) is ")))
        .collect();
    let missing: Vec<_> = unseen
        .iter()
        .filter(|name| !native_only.contains(name))
        .collect();
    assert!(missing.is_empty(), "the script never sees {missing:?}");
    assert_eq!(unseen.len(), native_only.len(), "{unseen:?}");
}

#[test]
fn the_script_takes_its_pause_from_retry_after() {
    let script = Script::new();
    script.reply("asked", &http(503, ""));
    for (header, pause) in [("7", "7"), ("900", "30"), ("Wed, 21 Oct 2026", "1")] {
        script.write("asked.status", &format!("503 0.01 {header}\n"));
        assert_eq!(script.look(&target(), "reach; remedy=$pause").remedy, pause);
    }
}
