//! The prober's logic without a cluster. The replies are worded as a real apiserver words them.

use std::time::Duration;

use serde_json::{Value, json};

use super::Vantage;
use super::cause::Cause;
use super::judge::{self, Endpoint, Survey, Visit};
use super::patience::{Limits, Progress, State};
use super::verdict::Level::{self, *};
use super::verdict::{Stage, Verdict};
use crate::cluster::api::Reply;
use crate::contract::spec::{Arrival, Spec, Target, Workload, WorkloadKind};
use crate::k8s::pki::Certificates;
use crate::testing::{HOST, authority, base64, issue};

/// A stored spec of format v1, which every later release has to read.
const SPEC: &str = include_str!("../../fixtures/v1/spec.json");

fn target() -> Target {
    Spec::from_json(SPEC).unwrap().targets.remove(0)
}

fn found(verdict: &Verdict) -> (Cause, Level) {
    (verdict.cause, verdict.level)
}

fn http(code: u16, body: impl ToString) -> Reply {
    Reply::Http {
        code,
        body: body.to_string(),
    }
}

fn status(code: u16, message: &str) -> Reply {
    http(code, json!({"kind": "Status", "message": message}))
}

#[test]
fn a_stored_spec_is_read_whole() {
    assert_eq!(
        json!(Spec::from_json(SPEC).unwrap()),
        serde_json::from_str::<Value>(SPEC).unwrap()
    );
}

#[test]
fn reach_tells_the_apiserver_from_the_backend() {
    let through = |error: &str| status(503, &format!("error trying to reach service: {error}"));
    let cases = [
        (http(200, "{}"), (Cause::Proved, Proved)),
        (http(400, ""), (Cause::Proved, Proved)),
        (http(500, "oops"), (Cause::BackendError, Unproved)),
        (
            status(
                403,
                "forbidden: User \"system:anonymous\" cannot get path \"/\"",
            ),
            (Cause::Proved, Proved),
        ),
        (http(404, "404 page not found\n"), (Cause::NoHandler, Fault)),
        (
            http(404, r#"{"detail":"Not Found"}"#),
            (Cause::NoHandler, Fault),
        ),
        (http(404, "404: Not Found"), (Cause::NoHandler, Fault)),
        (
            http(404, "<p>The requested URL was not found on the server.</p>"),
            (Cause::NoHandler, Fault),
        ),
        (http(404, ""), (Cause::PostOnly, Unproved)),
        (http(404, "404 page not found"), (Cause::PostOnly, Unproved)),
        (
            http(404, "<pre>Cannot GET /validate</pre>"),
            (Cause::PostOnly, Unproved),
        ),
        (
            http(404, r#"{"message":"Route GET:/validate not found"}"#),
            (Cause::PostOnly, Unproved),
        ),
        (http(404, "404 Not Found"), (Cause::UnknownNotFound, Slow)),
        (
            http(503, "upstream connect error"),
            (Cause::BackendBusy, Slow),
        ),
        (
            status(404, "services \"widget-webhook\" not found"),
            (Cause::NotListening, Fault),
        ),
        (
            status(403, "cannot get resource \"services/proxy\""),
            (Cause::ShutOut, Fault),
        ),
        (
            status(503, "no endpoints available for service \"x\""),
            (Cause::NotListening, Fault),
        ),
        (
            through("dial tcp 10.0.0.1:9443: connect: connection refused"),
            (Cause::NotListening, Fault),
        ),
        (through("EOF"), (Cause::Dropped, Unproved)),
        (
            through("remote error: tls: certificate required"),
            (Cause::WantsClientCertificate, Proved),
        ),
        (
            http(429, "Too many requests, please try again later.\n"),
            (Cause::ShutOut, Fault),
        ),
        (Reply::TimedOut, (Cause::Firewall, Fault)),
        (
            Reply::Unreachable("refused".into()),
            (Cause::ShutOut, Fault),
        ),
    ];
    for (reply, expected) in cases {
        assert_eq!(
            found(&judge::reach(&target(), Some("/validate"), &reply)),
            expected,
            "{reply:?}"
        );
    }
    assert_eq!(
        judge::reach(&target(), None, &http(404, "404 page not found\n")),
        Verdict::PROVED
    );
}

#[test]
fn admission_reads_the_canarys_error() {
    let target = target();
    let canary = target.canary.as_ref().unwrap();
    let called = |error: &str| {
        let call = format!(
            "failed calling webhook \"{}\": failed to call webhook: Post \"https://{HOST}:443/x?timeout=3s\"",
            canary.webhook
        );
        status(500, &format!("Internal error occurred: {call}: {error}"))
    };
    let cases = [
        (
            called(
                "tls: failed to verify certificate: x509: certificate signed by unknown authority",
            ),
            (Cause::Proved, Proved),
            "",
        ),
        (
            called(
                "x509: certificate is valid for old.widgets.svc, not widget-webhook.widgets.svc",
            ),
            (Cause::WrongName, Fault),
            "Issue the certificate",
        ),
        (
            called("x509: certificate has expired or is not yet valid"),
            (Cause::Expired, Fault),
            "Renew",
        ),
        (
            called("context deadline exceeded"),
            (Cause::Firewall, Fault),
            "firewall",
        ),
        (
            called("dial tcp 10.96.0.9:443: connect: connection refused"),
            (Cause::NotRouted, Fault),
            "kube-proxy",
        ),
        (
            http(404, "404 page not found\n"),
            (Cause::CanaryNotCalled, Blind),
            "1.30",
        ),
        (
            status(
                500,
                "failed calling webhook \"other.example\": x509: certificate signed by unknown authority",
            ),
            (Cause::CanaryNotCalled, Blind),
            "",
        ),
    ];
    for (reply, expected, remedy) in cases {
        let verdict = judge::admission(&target, canary, &reply);
        assert_eq!(found(&verdict), expected, "{reply:?}");
        assert!(verdict.remedy.contains(remedy), "{verdict:?}");
    }
    let unverified = Target {
        any_certificate: true,
        ..target.clone()
    };
    assert_eq!(
        found(&judge::admission(
            &unverified,
            canary,
            &called("x509: certificate is valid for localhost")
        )),
        (Cause::Proved, Proved)
    );
}

#[test]
fn a_rollout_is_done_when_no_old_pod_is_left() {
    let judged = |spec: Value, [seen, total, updated, ready]: [u8; 4]| {
        let status = json!({"observedGeneration": seen, "replicas": total, "updatedReplicas": updated, "readyReplicas": ready});
        let workload = Workload {
            kind: WorkloadKind::StatefulSet,
            name: "op".into(),
        };
        found(&judge::rollout(
            &workload,
            &http(
                200,
                json!({"metadata": {"generation": 2}, "spec": spec, "status": status}),
            ),
            Vantage::Pod,
        ))
    };
    let two = || json!({"replicas": 2});
    assert_eq!(judged(two(), [2, 2, 2, 2]), (Cause::Proved, Proved));
    assert_eq!(judged(two(), [1, 2, 2, 2]), (Cause::Rolling, Fault));
    assert_eq!(judged(two(), [2, 3, 2, 2]), (Cause::Rolling, Fault));
    assert_eq!(judged(two(), [2, 2, 2, 0]), (Cause::Rolling, Fault));
    assert_eq!(judged(two(), [2, 2, 2, 1]), (Cause::ShortOfReplicas, Slow));
    assert_eq!(
        judged(
            json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}}),
            [2, 2, 1, 2]
        ),
        (Cause::Proved, Proved)
    );
    assert_eq!(
        judged(
            json!({"replicas": 2, "updateStrategy": {"type": "OnDelete"}}),
            [2, 2, 0, 2]
        ),
        (Cause::Paused, Unproved)
    );
}

fn survey(bundles: &[&str], visits: Vec<Visit>) -> Survey {
    let entry = |(index, bundle): (usize, &&str)| json!({"name": format!("entry{index}"), "clientConfig": {"caBundle": base64(bundle), "service": {"namespace": "widgets", "name": "widget-webhook", "port": 443}}});
    let endpoint = |index| Endpoint {
        pod: format!("op-{index}"),
        address: format!("10.0.0.{index}"),
        port: 9443,
    };
    Survey {
        visits: Ok((0..).map(endpoint).zip(visits).collect()),
        configurations: vec![(
            target().configurations.remove(0),
            Ok(json!({"webhooks": bundles.iter().enumerate().map(entry).collect::<Vec<_>>()})),
        )],
        vantage: Vantage::Pod,
        system_trusts: false,
        now: rcgen::date_time_ymd(2030, 1, 1).unix_timestamp(),
    }
}

fn serves(pem: &str) -> Visit {
    Visit::Served {
        chain: Certificates::from_pem(pem.as_bytes()),
        answer: Some(http(200, "")),
    }
}

#[test]
fn trust_and_replicas() {
    let (ca, other) = (authority("ca"), authority("other"));
    let (good, stale, blocked) = (
        serves(&issue(&ca, HOST, |_| {})),
        serves(&issue(&other, HOST, |_| {})),
        Visit::Blocked("timed out".into()),
    );
    let judged = |survey: &Survey| {
        [
            found(&judge::trust(&target(), survey)),
            found(&judge::replicas(&target(), survey)),
        ]
    };
    let (ca, other) = (&*ca.pem(), &*other.pem());
    assert_eq!(
        judged(&survey(&[ca], vec![good.clone(), good.clone()])),
        [(Cause::Proved, Proved), (Cause::Proved, Proved)]
    );
    assert_eq!(
        judged(&survey(&[ca], vec![blocked.clone()])),
        [
            (Cause::PodsBlocked, Unproved),
            (Cause::PodsBlocked, Unproved)
        ]
    );
    assert_eq!(
        judged(&survey(&[ca], vec![Visit::Refused, Visit::Refused])),
        [
            (Cause::PodsBlocked, Unproved),
            (Cause::PodsBlocked, Unproved)
        ]
    );
    assert_eq!(
        judged(&survey(&[""], vec![blocked])),
        [(Cause::EmptyBundle, Fault), (Cause::PodsBlocked, Unproved)]
    );
    let second_is_wrong = judge::trust(&target(), &survey(&[ca, other], vec![good.clone()]));
    assert_eq!(found(&second_is_wrong), (Cause::WrongCa, Fault));
    assert!(second_is_wrong.text.contains("entry1"));
    for (odd, cause) in [
        (Visit::Refused, Cause::ReplicaNotListening),
        (stale, Cause::WrongCa),
    ] {
        let survey = survey(&[ca], vec![good.clone(), odd]);
        assert_eq!(judged(&survey), [(Cause::Proved, Proved), (cause, Fault)]);
        assert!(
            judge::replicas(&target(), &survey)
                .text
                .contains("pod op-1")
        );
    }
    let mut hidden_hook = survey(&[""], vec![good]);
    hidden_hook.configurations[0].0.arrival = Arrival::Later;
    assert_eq!(
        judged(&hidden_hook),
        [(Cause::EmptyBundle, Unproved), (Cause::Proved, Proved)]
    );
}

#[test]
fn a_certificate_in_its_last_week_is_a_warning() {
    let ca = authority("ca");
    let warnings = |day| {
        judge::expiry_warnings(&survey(
            &[],
            vec![serves(&issue(&ca, HOST, |it| {
                it.not_after = rcgen::date_time_ymd(2030, 1, day)
            }))],
        ))
    };
    assert_eq!(
        warnings(7),
        ["the certificate of pod op-0 expires in 144 hours"]
    );
    assert!(warnings(9).is_empty());
}

/// Plays rounds in which the trust stage shows the given cause at the given second.
fn play(strict: bool, rounds: &[(u64, Cause)]) -> Progress {
    let mut progress = Progress::new(Limits {
        fault: Duration::from_secs(100),
        rollout: None,
        strict,
        is_inferred: false,
    });
    for &(second, cause) in rounds {
        let verdict = |stage| {
            (
                stage,
                if stage == Stage::Trust {
                    cause.seen("")
                } else {
                    Verdict::PROVED
                },
            )
        };
        progress.record(
            progress.due().into_iter().map(verdict).collect(),
            Duration::from_secs(second),
        );
    }
    progress
}

#[test]
fn patience_depends_on_the_judged() {
    let state = |strict, rounds: &[_]| play(strict, rounds).state(Stage::Trust);
    assert_eq!(
        [49, 50].map(|second| state(false, &[(second, Cause::NoEndpoint)])),
        [State::Waiting, State::Unproved]
    );
    assert_eq!(
        [99, 100].map(|second| state(false, &[(second, Cause::Unseen)])),
        [State::Waiting, State::Unproved]
    );
    assert_eq!(
        [99, 100].map(|second| state(false, &[(second, Cause::WrongCa)])),
        [State::Waiting, State::Failed]
    );
    assert_eq!(
        [false, true].map(|strict| state(strict, &[(100, Cause::NotDialled)])),
        [State::Unproved, State::Failed]
    );
    assert_eq!(
        state(false, &[(1, Cause::WrongCa), (100, Cause::Unseen)]),
        State::Failed
    );
}

#[test]
fn a_pass_needs_one_whole_round_without_a_wait() {
    assert!(play(false, &[(0, Cause::Proved)]).has_passed());
    assert!(!play(false, &[(0, Cause::WrongCa), (1, Cause::Proved)]).is_over());
    let mut confirmed = play(
        false,
        &[(0, Cause::WrongCa), (1, Cause::Proved), (2, Cause::Proved)],
    );
    assert!(confirmed.has_passed());
    confirmed.cut_short();
    assert!(!confirmed.has_passed());
}
