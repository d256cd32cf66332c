//! The two stages that rest on a visit to each replica: trust and replicas.

use serde_json::Value;

use super::{CHECK_PODS, proxy, unseen};
use crate::cluster::api::Reply;
use crate::contract::spec::{Arrival, Configuration, ConfigurationKind, Target};
use crate::k8s::pki::{Certificates, Distrust};
use crate::prober::Vantage;
use crate::prober::verdict::{Level, Verdict};
use crate::syntax::json::View;

const EXPIRY_WARNING_SECONDS: i64 = 7 * 24 * 60 * 60;
const OPEN_THE_WAY: &str = "Let the gate's pod reach the webhook's pods, or, for `wait`, allow a port-forward.";

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub pod: String,
    pub address: String,
    pub port: u16,
}

#[derive(Clone, Debug)]
pub enum Visit {
    /// `answer` is to a GET of the first path.
    Served {
        chain: Certificates,
        answer: Option<Reply>,
    },
    Refused,
    Blocked(String),
}

#[derive(Debug)]
pub struct Survey {
    pub visits: Result<Vec<(Endpoint, Visit)>, Reply>,
    /// The live objects.
    pub configurations: Vec<(Configuration, Result<Value, Reply>)>,
    pub vantage: Vantage,
    pub system_trusts: bool,
    /// Unix time.
    pub now: i64,
}

impl Survey {
    fn chains(&self) -> impl Iterator<Item = (&Endpoint, &Certificates)> {
        self.visits.iter().flatten().filter_map(|(endpoint, visit)| match visit {
            Visit::Served { chain, .. } => Some((endpoint, chain)),
            _ => None,
        })
    }
}

pub fn ready_endpoints(target: &Target, slices: &[Value]) -> Vec<Endpoint> {
    let mut found: Vec<Endpoint> = Vec::new();
    for slice in slices {
        let ports = slice["ports"].items();
        // A Service that did not exist when the wait began has left no port name in the target.
        let only = ports.first().filter(|_| ports.len() == 1 && target.port_name.is_none());
        let named = ports.iter().find(|port| port["name"].nonempty() == target.port_name.as_deref());
        let Some(port) = named.or(only).and_then(|port| port["port"].port()) else { continue };
        for endpoint in slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false) {
            let address = endpoint["addresses"][0].text();
            let pod = endpoint["targetRef"]["name"].nonempty().unwrap_or(address);
            // A dual-stack Service lists each pod once for each family.
            if found.iter().all(|known| known.pod != pod) {
                found.push(Endpoint { pod: pod.to_owned(), address: address.to_owned(), port });
            }
        }
    }
    found.sort_by(|a, b| a.pod.cmp(&b.pod));
    found
}

/// Each entry of a live configuration: its name, and the mapping with its `service` and `caBundle`.
fn clients(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let (name, spec) = (object["metadata"]["name"].text(), &object["spec"]);
    let webhooks = object["webhooks"].items().iter().map(|webhook| (webhook["name"].text(), &webhook["clientConfig"]));
    webhooks
        .chain([(name, spec), (name, &spec["conversion"]["webhook"]["clientConfig"])])
        .filter(|(_, client)| client["service"].is_object())
}

/// The namespace and name of each Service that a live configuration dials.
pub fn dialled_services(object: &Value) -> impl Iterator<Item = (&str, &str)> {
    clients(object).map(|(_, client)| (client["service"]["namespace"].text(), client["service"]["name"].text()))
}

pub fn trust(target: &Target, survey: &Survey) -> Verdict {
    if survey.configurations.is_empty() {
        return Level::Unproved
            .because("no configuration is known to dial it", "Name its configurations under knownOperators.");
    }
    trust_in(target, survey, survey.chains().next().map(|(_, chain)| chain))
}

fn trust_in(target: &Target, survey: &Survey, chain: Option<&Certificates>) -> Verdict {
    Verdict::gravest(survey.configurations.iter().map(|(configuration, live)| {
        let name = format!("{}/{}", configuration.kind.plural(), configuration.name);
        let object = match live {
            Ok(object) => object,
            Err(reply) if reply.code() == Some(404) => {
                return missing(configuration, format!("{name} does not exist"), "See the operator's log.");
            }
            Err(reply) => return unseen(&name, reply, survey.vantage),
        };
        let dials_target = |(_, client): &(&str, &Value)| {
            let service = &client["service"];
            service["namespace"] == *target.namespace
                && service["name"] == *target.service
                && service["port"].port().unwrap_or(443) == target.port
        };
        let mut verdicts: Vec<_> = clients(object)
            .filter(dials_target)
            .map(|(entry, client)| {
                entry_trust(&format!("the caBundle of {entry} in {name}"), client, configuration, target, survey, chain)
            })
            .collect();
        if verdicts.is_empty() {
            verdicts.push(
                Level::Unproved.because(format!("{name} no longer dials it"), "Check whether the operator rewrote it."),
            );
        }
        let available =
            object["status"]["conditions"].items().iter().find(|condition| condition["type"] == "Available");
        if configuration.kind == ConfigurationKind::APIService
            && available.is_none_or(|condition| condition["status"] != "True")
        {
            let why = available.map_or("", |condition| condition["message"].text());
            verdicts.push(missing(configuration, format!("{name} is not Available: {why}"), CHECK_PODS));
        }
        Verdict::gravest(verdicts)
    }))
}

fn entry_trust(
    subject: &str,
    client: &Value,
    configuration: &Configuration,
    target: &Target,
    survey: &Survey,
    chain: Option<&Certificates>,
) -> Verdict {
    if client["insecureSkipTLSVerify"] == true || client["caBundle"].nonempty().is_none() && survey.system_trusts {
        return Verdict::PROVED;
    }
    let bundle = Certificates::from_pem(&crate::syntax::json::decode_base64(client["caBundle"].text()));
    if bundle.is_empty() {
        return missing(
            configuration,
            format!("{subject} is empty"),
            "Check whatever injects it: cert-manager's cainjector, a hook, or the operator.",
        );
    }
    let Some(chain) = chain else { return no_certificate(survey) };
    let Err(distrust) = chain.verify(&bundle, &target.dns_name(), survey.now) else { return Verdict::PROVED };
    let (level, remedy) = match distrust {
        Distrust::UnknownAlgorithm | Distrust::Unreadable => {
            (Level::Unproved, "Issue the certificate with RSA, ECDSA or Ed25519.")
        }
        Distrust::UnknownAuthority { .. } => (
            if configuration.arrival == Arrival::Certain { Level::Fault } else { Level::Slow },
            "Put the issuing CA in the caBundle, or restart a webhook that serves an old certificate.",
        ),
        _ => (Level::Fault, "Issue a new certificate, and restart the webhook if it does not reload it."),
    };
    level.because(format!("{subject} does not verify the served certificate: {distrust}"), remedy)
}

fn missing(configuration: &Configuration, cause: String, remedy: &str) -> Verdict {
    match configuration.arrival {
        Arrival::Certain => Level::Fault.because(cause, remedy),
        Arrival::Likely => Level::Slow.because(cause, remedy),
        Arrival::Later => Level::Unproved.because(format!("{cause}; a later hook may write it"), remedy),
    }
}

/// No replica showed a certificate. A refusal by all proves nothing, since some network policies
/// refuse rather than drop; if it is real, the reach stage fails.
fn no_certificate(survey: &Survey) -> Verdict {
    match survey.visits.as_deref() {
        Err(reply) => unseen("the Service's endpoints", reply, survey.vantage),
        Ok([]) => Level::Slow.because("the Service has no ready endpoint", CHECK_PODS),
        Ok([(endpoint, visit), ..]) => {
            let why = if let Visit::Blocked(why) = visit { why } else { "the connection was refused" };
            Level::Unproved.because(format!("cannot reach pod {} from here: {why}", endpoint.pod), OPEN_THE_WAY)
        }
    }
}

pub fn replicas(target: &Target, survey: &Survey) -> Verdict {
    if survey.chains().next().is_none() {
        return no_certificate(survey);
    }
    Verdict::gravest(survey.visits.iter().flatten().map(|(endpoint, visit)| {
        let mut verdict = match visit {
            Visit::Refused => {
                Level::Fault.because(format!("it is ready, but does not listen on port {}", endpoint.port), CHECK_PODS)
            }
            Visit::Blocked(why) => Level::Unproved.because(why, OPEN_THE_WAY),
            Visit::Served { chain, answer } => {
                let handler =
                    answer.iter().map(|answer| proxy::handler(target.paths.first().map(String::as_str), answer));
                // A fault that no certificate could mend belongs to the trust stage alone.
                let own = Some(trust_in(target, survey, Some(chain)))
                    .filter(|own| own.level > trust_in(target, survey, None).level);
                Verdict::gravest(handler.chain(own))
            }
        };
        verdict.cause = format!("pod {}: {}", endpoint.pod, verdict.cause);
        verdict
    }))
}

pub fn expiry_warnings(survey: &Survey) -> Vec<String> {
    let remaining = survey.chains().filter_map(|(endpoint, chain)| Some((chain.expiry()? - survey.now, &endpoint.pod)));
    let soonest = remaining.filter(|(seconds, _)| (0..=EXPIRY_WARNING_SECONDS).contains(seconds)).min();
    soonest
        .map(|(seconds, pod)| format!("the certificate of pod {pod} expires in {} hours", seconds / 3600))
        .into_iter()
        .collect()
}
