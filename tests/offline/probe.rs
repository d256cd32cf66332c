//! The prober's logic without a cluster. The replies are worded as a real apiserver words them.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use serde_json::{Value, json};
use webhook_gate::pki::Certificates;
use webhook_gate::probe::Vantage;
use webhook_gate::probe::api::Reply;
use webhook_gate::probe::judge::{self, Endpoint, Survey, Visit};
use webhook_gate::probe::patience::{Patience, Progress, State};
use webhook_gate::probe::verdict::Level::{self, *};
use webhook_gate::probe::verdict::{Stage, Verdict};
use webhook_gate::spec::{Arrival, Spec, Target, Workload, WorkloadKind};

use crate::assert_has;
use crate::kit::*;

/// A stored spec of format v1, which every later release has to read.
const SPEC: &str = include_str!("../../fixtures/v1/spec.json");

fn target() -> Target {
    Spec::from_json(SPEC).unwrap().targets.remove(0)
}

fn http(code: u16, body: impl ToString) -> Reply {
    Reply::Http { code, body: body.to_string() }
}

fn status(code: u16, message: &str) -> Reply {
    http(code, json!({"kind": "Status", "message": message}))
}

#[test]
fn the_spec_is_versioned() {
    assert_eq!(json!(Spec::from_json(SPEC).unwrap()), serde_json::from_str::<Value>(SPEC).unwrap());
    assert_has!(
        run(&["probe", r#"{"apiVersion": "webhook-gate/v2", "targets": 1}"#], "").refused(),
        "webhook-gate/v2",
        "use an image"
    );
}

#[test]
fn reach_tells_the_apiserver_from_the_backend() {
    let through = |error: &str| status(503, &format!("error trying to reach service: {error}"));
    let cases = [
        (http(200, "{}"), Some(Proved)),
        (http(400, ""), Some(Proved)),
        (http(500, "oops"), Some(Unproved)),
        (status(403, "forbidden: User \"system:anonymous\" cannot get path \"/\""), Some(Proved)),
        (http(404, "404 page not found\n"), Some(Fault)),
        (http(404, r#"{"detail":"Not Found"}"#), Some(Fault)),
        (http(404, "404: Not Found"), Some(Fault)),
        (http(404, "<p>The requested URL was not found on the server.</p>"), Some(Fault)),
        (http(404, ""), Some(Unproved)),
        (http(404, "404 page not found"), Some(Unproved)),
        (http(404, "<pre>Cannot GET /validate</pre>"), Some(Unproved)),
        (http(404, r#"{"message":"Route GET:/validate not found"}"#), Some(Unproved)),
        (http(404, "404 Not Found"), Some(Slow)),
        (http(503, "upstream connect error"), Some(Slow)),
        (status(404, "services \"widget-webhook\" not found"), Some(Fault)),
        (status(403, "cannot get resource \"services/proxy\""), Some(Fault)),
        (status(503, "no endpoints available for service \"x\""), Some(Fault)),
        (through("dial tcp 10.0.0.1:9443: connect: connection refused"), Some(Fault)),
        (through("EOF"), Some(Unproved)),
        (through("remote error: tls: certificate required"), None),
        (http(429, "Too many requests, please try again later.\n"), Some(Fault)),
        (Reply::TimedOut, Some(Fault)),
        (Reply::Unreachable("refused".into()), Some(Fault)),
    ];
    for (reply, level) in cases {
        assert_eq!(judge::reach(&target(), Some("/validate"), &reply).map(|verdict| verdict.level), level, "{reply:?}");
    }
    assert_eq!(judge::reach(&target(), None, &http(404, "404 page not found\n")), Some(Verdict::PROVED));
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
        (called("tls: failed to verify certificate: x509: certificate signed by unknown authority"), Proved, ""),
        (
            called("x509: certificate is valid for old.widgets.svc, not widget-webhook.widgets.svc"),
            Fault,
            "Issue the certificate",
        ),
        (called("x509: certificate has expired or is not yet valid"), Fault, "Renew"),
        (called("context deadline exceeded"), Fault, "firewall"),
        (called("dial tcp 10.96.0.9:443: connect: connection refused"), Fault, "kube-proxy"),
        (http(404, "404 page not found\n"), Blind, "1.30"),
        (
            status(500, "failed calling webhook \"other.example\": x509: certificate signed by unknown authority"),
            Blind,
            "",
        ),
    ];
    for (reply, level, remedy) in cases {
        let (verdict, _) = judge::admission(&target, canary, &reply);
        assert_eq!(verdict.level, level, "{reply:?}");
        assert_has!(verdict.remedy, remedy);
    }
    let unverified = Target { any_certificate: true, ..target.clone() };
    assert_eq!(
        judge::admission(&unverified, canary, &called("x509: certificate is valid for localhost")).0.level,
        Proved
    );
}

#[test]
fn a_rollout_is_done_when_no_old_pod_is_left() {
    let level = |spec: Value, [seen, total, updated, ready]: [u8; 4]| {
        let status =
            json!({"observedGeneration": seen, "replicas": total, "updatedReplicas": updated, "readyReplicas": ready});
        let workload = Workload { kind: WorkloadKind::StatefulSet, name: "op".into() };
        judge::rollout(
            &workload,
            &http(200, json!({"metadata": {"generation": 2}, "spec": spec, "status": status})),
            Vantage::Pod,
        )
        .level
    };
    let two = || json!({"replicas": 2});
    assert_eq!(level(two(), [2, 2, 2, 2]), Proved);
    assert_eq!(level(two(), [1, 2, 2, 2]), Fault);
    assert_eq!(level(two(), [2, 3, 2, 2]), Fault);
    assert_eq!(level(two(), [2, 2, 2, 0]), Fault);
    assert_eq!(level(two(), [2, 2, 2, 1]), Slow);
    assert_eq!(
        level(json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}}), [2, 2, 1, 2]),
        Proved
    );
    assert_eq!(level(json!({"replicas": 2, "updateStrategy": {"type": "OnDelete"}}), [2, 2, 0, 2]), Unproved);
}

fn survey(bundles: &[&str], visits: Vec<Visit>) -> Survey {
    let entry = |(index, bundle): (usize, &&str)| json!({"name": format!("entry{index}"), "clientConfig": {"caBundle": base64(bundle), "service": {"namespace": "widgets", "name": "widget-webhook", "port": 443}}});
    let endpoint = |index| Endpoint { pod: format!("op-{index}"), address: format!("10.0.0.{index}"), port: 9443 };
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
    Visit::Served { chain: Certificates::from_pem(pem.as_bytes()), answer: Some(http(200, "")) }
}

#[test]
fn trust_and_replicas() {
    let (ca, other) = (authority("ca"), authority("other"));
    let (good, stale, blocked) =
        (serves(&issue(&ca, HOST, |_| {})), serves(&issue(&other, HOST, |_| {})), Visit::Blocked("timed out".into()));
    let levels = |survey: &Survey| [judge::trust(&target(), survey).level, judge::replicas(&target(), survey).level];
    let (ca, other) = (&*ca.pem(), &*other.pem());
    assert_eq!(levels(&survey(&[ca], vec![good.clone(), good.clone()])), [Proved, Proved]);
    assert_eq!(levels(&survey(&[ca], vec![blocked.clone()])), [Unproved, Unproved]);
    assert_eq!(levels(&survey(&[ca], vec![Visit::Refused, Visit::Refused])), [Unproved, Unproved]);
    assert_eq!(levels(&survey(&[""], vec![blocked])), [Fault, Unproved]);
    assert_has!(judge::trust(&target(), &survey(&[ca, other], vec![good.clone()])).cause, "entry1");
    for odd in [Visit::Refused, stale] {
        let survey = survey(&[ca], vec![good.clone(), odd]);
        assert_eq!(levels(&survey), [Proved, Fault]);
        assert_has!(judge::replicas(&target(), &survey).cause, "pod op-1");
    }
    let mut hidden_hook = survey(&[""], vec![good]);
    hidden_hook.configurations[0].0.arrival = Arrival::Later;
    assert_eq!(levels(&hidden_hook), [Unproved, Proved]);
}

#[test]
fn a_certificate_in_its_last_week_is_a_warning() {
    let ca = authority("ca");
    let warnings = |day| {
        judge::expiry_warnings(&survey(
            &[],
            vec![serves(&issue(&ca, HOST, |it| it.not_after = rcgen::date_time_ymd(2030, 1, day)))],
        ))
    };
    assert_eq!(warnings(7), ["the certificate of pod op-0 expires in 144 hours"]);
    assert!(warnings(9).is_empty());
}

/// Plays rounds in which the trust stage has the given level at the given second.
fn play(strict: bool, rounds: &[(u64, Level)]) -> Progress {
    let mut progress = Progress::new(Patience { limit: Duration::from_secs(100), strict });
    for &(second, level) in rounds {
        let verdict = |stage| (stage, if stage == Stage::Trust { level.because("", "") } else { Verdict::PROVED });
        progress.record(progress.due().into_iter().map(verdict).collect(), Duration::from_secs(second));
    }
    progress
}

#[test]
fn patience_depends_on_the_level() {
    let state = |strict, rounds: &[_]| play(strict, rounds).state(Stage::Trust);
    assert_eq!([49, 50].map(|second| state(false, &[(second, Slow)])), [State::Waiting, State::Unproved]);
    assert_eq!([99, 100].map(|second| state(false, &[(second, Blind)])), [State::Waiting, State::Unproved]);
    assert_eq!([99, 100].map(|second| state(false, &[(second, Fault)])), [State::Waiting, State::Failed]);
    assert_eq!([false, true].map(|strict| state(strict, &[(100, Unproved)])), [State::Unproved, State::Failed]);
    assert_eq!(state(false, &[(1, Fault), (100, Blind)]), State::Failed);
}

#[test]
fn a_pass_needs_one_whole_round_without_a_wait() {
    assert!(play(false, &[(0, Proved)]).has_passed());
    assert!(!play(false, &[(0, Fault), (1, Proved)]).is_over());
    let mut confirmed = play(false, &[(0, Fault), (1, Proved), (2, Proved)]);
    assert!(confirmed.has_passed());
    confirmed.cut_short();
    assert!(!confirmed.has_passed());
}

/// A mock on loopback: an apiserver that restarts, throttles and hangs cannot be had on demand.
#[test]
fn an_apiserver_that_stumbles_is_asked_again() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let (sender, arrivals) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let forbidden = json!({"kind": "Status", "message": "cannot get resource \"services/proxy\""});
        let mut script =
            ["drop", "429 Too Many Requests\r\nRetry-After: 2", "503 Busy\r\nRetry-After: 2", "403 Forbidden", "hang"]
                .into_iter();
        let mut held = Vec::new();
        for mut connection in listener.incoming().flatten() {
            BufReader::new(&connection)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            sender.send(std::time::Instant::now()).unwrap();
            match script.next().unwrap_or("200 OK") {
                "drop" => {}
                "hang" => held.push(connection),
                head => write!(connection, "HTTP/1.1 {head}\r\nConnection: close\r\n\r\n{forbidden}").unwrap(),
            }
        }
    });
    let folder = Folder::new();
    let kubeconfig = json!({
        "clusters": [{"name": "mock", "cluster": {"server": server}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
        "current-context": "mock",
    });
    let mut wait = command(&[
        "wait",
        "-f-",
        "--proxy-only",
        "--format=json",
        "--kubeconfig",
        &folder.write("config", &kubeconfig.to_string()),
    ]);
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"].iter().for_each(|name| _ = wait.env_remove(name));
    assert_eq!(finish(&mut wait, OPERATOR).json()["targets"][0]["stages"]["reach"]["state"], "proved");
    let arrivals: Vec<_> = arrivals.try_iter().collect();
    assert!(
        [1, 2].iter().all(|&at| arrivals[at + 1] - arrivals[at] >= Duration::from_secs(2)),
        "Retry-After is obeyed"
    );
}
