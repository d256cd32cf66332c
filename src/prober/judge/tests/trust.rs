//! The trust and replicas stages.

use std::collections::HashMap;

use super::*;
use crate::k8s::pki::Certificates;
use crate::testing::{HOST, authority, base64, issue};

/// This is the base64 of a line that begins a certificate, and of one more.
pub(super) const BUNDLE: &str = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCng=";
const TWIN: &str = "ca.t0.gate.canary.webhook-gate";

fn dialling(target: &Target, real: Value, own: Vec<Value>) -> Dialling {
    let readings = Readings {
        named: vec![(target.configurations[0].clone(), Ok(real))],
        listed: Vec::new(),
        own,
    };
    Dialling::new(target, &readings, Vantage::Pod)
}

/// The configuration has one entry for each of these PEMs.
fn trusting(target: &Target, pems: &[&str]) -> Dialling {
    let names = ["entry0", "entry1"];
    let bundles: Vec<_> = pems.iter().map(|pem| base64(pem)).collect();
    let entries: Vec<_> = names
        .into_iter()
        .zip(bundles.iter().map(String::as_str))
        .collect();
    dialling(target, configuration("hooks", &entries), Vec::new())
}

fn survey(dialling: &Dialling, visits: Vec<Visit>) -> Survey<'_> {
    let endpoint = |index| Endpoint {
        pod: format!("op-{index}"),
        address: format!("10.0.0.{index}"),
        port: 9443,
    };
    Survey {
        dialling,
        visits: Ok((0..).map(endpoint).zip(visits).collect()),
        by_twin: HashMap::new(),
        by_lone_twin: Vec::new(),
        vantage: Vantage::Pod,
        system_trusts: false,
        now: rcgen::date_time_ymd(2030, 1, 1).unix_timestamp(),
    }
}

fn serves(pem: &str) -> Visit {
    answers(pem, 200)
}

fn answers(pem: &str, code: u16) -> Visit {
    Visit::Served {
        chain: Certificates::from_pem(pem.as_bytes()),
        answer: Some(http(code, "")),
    }
}

fn blocked() -> Visit {
    Visit::Blocked("timed out".into())
}

#[test]
fn without_a_twin_the_prober_verifies_each_replica_itself() {
    use Cause::*;
    let (ca, other) = (authority("ca"), authority("other"));
    let leaf = issue(&ca, HOST, |_| {});
    let (good, stale) = (serves(&leaf), serves(&issue(&other, HOST, |_| {})));
    let (ca, other) = (&*ca.pem(), &*other.pem());
    let cases = [
        (vec![ca], vec![good.clone(), good.clone()], [Proved, Proved]),
        (vec![ca], vec![blocked()], [PodsBlocked, PodsBlocked]),
        (
            vec![ca],
            vec![Visit::Refused; 2],
            [PodsBlocked, PodsBlocked],
        ),
        (vec![""], vec![blocked()], [EmptyBundle, PodsBlocked]),
        (vec![""], vec![good.clone()], [EmptyBundle, Proved]),
        (vec![ca, other], vec![good.clone()], [WrongCa, WrongCa]),
        (
            vec![ca],
            vec![good.clone(), Visit::Refused],
            [Proved, ReplicaNotListening],
        ),
        (vec![ca], vec![good.clone(), stale], [Proved, WrongCa]),
        (
            vec![ca],
            vec![good, answers(&leaf, 500)],
            [Proved, HandlerFails],
        ),
        // Where every replica fails a GET, the reach stage decides by a review.
        (vec![ca], vec![answers(&leaf, 500); 2], [Proved, Proved]),
    ];

    let target = target_with_twins();
    for (number, (pems, visits, expected)) in cases.into_iter().enumerate() {
        let dialling = trusting(&target, &pems);
        let survey = survey(&dialling, visits);
        let found = [trust(&target, &survey), replicas(&target, &survey)];
        assert_eq!(
            found.clone().map(|verdict| verdict.cause),
            expected,
            "{number}"
        );
        if expected[0] == Proved && expected[1] != Proved {
            assert!(found[1].text.starts_with("pod op-1: "), "{number}");
        }
    }
}

#[test]
fn a_cabundle_that_a_later_hook_may_write_is_no_fault() {
    let mut target = target_with_twins();
    target.configurations[0].arrival = Arrival::Later;
    let dialling = trusting(&target, &[""]);

    let verdict = trust(&target, &survey(&dialling, vec![blocked()]));
    assert_eq!(
        (verdict.cause, verdict.level),
        (Cause::EmptyBundle, Level::Unproved)
    );
}

#[test]
fn both_probes_take_the_twins_word_where_no_pod_can_be_reached() {
    let failed = |error: &str| failed_call("ca", &format!("{POST}: {error}"));
    let not_found = failed_call("ca", "the server could not find the requested resource");
    let no_roots = failed_call(
        "ca",
        "unable to load root certificates: unable to parse bytes",
    );
    let cases = [
        (not_found, Cause::Proved),
        (http(200, "{}"), Cause::Proved),
        (
            failed("remote error: tls: certificate required"),
            Cause::Proved,
        ),
        (failed(UNKNOWN_AUTHORITY), Cause::WrongCa),
        (failed("tls: x509: certificate has expired"), Cause::Expired),
        (no_roots, Cause::EmptyBundle),
    ];

    let target = target_with_twins();
    let real = configuration("hooks", &[("first", BUNDLE)]);
    let own = configuration("own", &[(TWIN, BUNDLE)]);
    let dialling = dialling(&target, real.clone(), vec![own.clone()]);
    for (reply, expected) in cases {
        let mut survey = survey(&dialling, vec![blocked()]);
        let heard = Heard::from_reply(&target.twins[0].call, &reply).unwrap();
        survey.by_twin.insert(BUNDLE, heard);
        let verdict = trust(&target, &survey);
        assert_eq!(verdict.cause, expected, "{reply}");
        assert_eq!(replicas(&target, &survey).is_proved(), verdict.is_proved());

        let script = Script::new();
        give_pods(&script, 1, LONG_AGO);
        script.object("hooks", &real);
        script.object("own", &own);
        script.reply(CANARY, &good_canary());
        script.reply("ca", &reply);
        assert_agree(&verdict, &script.look(&target, "trust"), reply);
    }
}

#[test]
fn the_script_counts_a_twin_only_while_it_has_the_live_cabundle() {
    for (twins_bundle, expected) in [("b3RoZXI=", "pods-blocked"), ("", "twin-behind")] {
        let script = Script::new();
        give_pods(&script, 1, LONG_AGO);
        script.object("hooks", &configuration("hooks", &[("first", BUNDLE)]));
        script.object("own", &configuration("own", &[(TWIN, twins_bundle)]));
        script.reply(CANARY, &good_canary());
        script.reply("ca", &http(200, "{}"));
        assert_eq!(script.look(&target_with_twins(), "trust").cause, expected);
    }
}

#[test]
fn a_list_gives_the_live_paths_and_leaves_out_our_own_entries() {
    let target = Target {
        paths: vec!["/stored".into()],
        follows_paths: true,
        listed: Some(Arrival::Certain),
        ..target()
    };
    let mut elsewhere = configuration("elsewhere", &[("other", BUNDLE)]);
    elsewhere["webhooks"][0]["clientConfig"]["service"]["port"] = 8443.into();
    let items = vec![
        configuration("own", &[(TWIN, "")]),
        elsewhere,
        configuration("late", &[("first", BUNDLE)]),
    ];

    let readings = Readings {
        listed: vec![(
            ConfigurationKind::MutatingWebhookConfiguration,
            Ok(items.clone()),
        )],
        ..Readings::default()
    };
    let dialling = Dialling::new(&target, &readings, Vantage::Pod);
    assert_eq!(dialling.paths(&target), ["/asked"]);
    assert_eq!(dialling.entries.len(), 1);

    let script = Script::new();
    script.object("mutatingwebhookconfigurations", &json!({"items": items}));
    let seen = script.look(
        &target,
        "survey; remedy=$paths$(grep -c ^admission $scratch/survey)",
    );
    assert_eq!(seen.remedy, " /asked1");
}

#[test]
fn a_certificate_in_its_last_week_is_a_warning() {
    let (ca, dialling) = (authority("ca"), Dialling::default());
    let warnings = |day| {
        let leaf = issue(&ca, HOST, |leaf| {
            leaf.not_after = rcgen::date_time_ymd(2030, 1, day);
        });
        expiry_warnings(&survey(&dialling, vec![serves(&leaf)]))
    };
    assert_eq!(
        warnings(7),
        ["the certificate of pod op-0 expires in 144 hours"]
    );
    assert!(warnings(9).is_empty());
}
