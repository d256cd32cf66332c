//! The two stages that rest on a visit to each replica: trust and replicas.

use serde_json::Value;

use super::{proxy, unseen};
use crate::cluster::api::Reply;
use crate::contract::spec::{Arrival, Configuration, ConfigurationKind, Target};
use crate::k8s::manifest::{address_in, entries};
use crate::k8s::pki::{Certificates, Distrust, EXPIRY_WARNING_SECONDS};
use crate::prober::Vantage;
use crate::prober::cause::Cause;
use crate::prober::verdict::{Level, Verdict};
use crate::syntax::json::View;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Endpoint {
    pub pod: String,
    pub address: String,
    pub port: u16,
}

#[derive(Clone, Debug)]
pub(crate) enum Visit {
    /// `answer` is to a GET of the first path.
    Served {
        chain: Certificates,
        answer: Option<Reply>,
    },
    Refused,
    Blocked(String),
}

#[derive(Debug)]
pub(crate) struct Survey {
    pub visits: Result<Vec<(Endpoint, Visit)>, Reply>,
    /// The live objects.
    pub configurations: Vec<(Configuration, Result<Value, Reply>)>,
    pub vantage: Vantage,
    pub system_trusts: bool,
    /// The time of the survey, as Unix time.
    pub now: i64,
}

impl Survey {
    fn chains(&self) -> impl Iterator<Item = (&Endpoint, &Certificates)> {
        self.visits
            .iter()
            .flatten()
            .filter_map(|(endpoint, visit)| match visit {
                Visit::Served { chain, .. } => Some((endpoint, chain)),
                _ => None,
            })
    }
}

/// The ready pods behind the target. A pod that is in two slices gets the address from the first.
pub(crate) fn ready_endpoints(target: &Target, slices: &[Value]) -> Vec<Endpoint> {
    let mut found: Vec<Endpoint> = Vec::new();
    for slice in slices {
        let ports = slice["ports"].items();
        // A Service that did not exist when the wait began has left no port name in the target.
        let only = ports
            .first()
            .filter(|_| ports.len() == 1 && target.port_name.is_none());
        let named = ports
            .iter()
            .find(|port| port["name"].nonempty() == target.port_name.as_deref());
        let Some(port) = named.or(only).and_then(|port| port["port"].port()) else {
            continue;
        };
        for endpoint in slice["endpoints"]
            .items()
            .iter()
            .filter(|endpoint| endpoint["conditions"]["ready"] != false)
        {
            let address = endpoint["addresses"][0].text();
            let pod = endpoint["targetRef"]["name"].nonempty().unwrap_or(address);
            // A dual-stack Service lists each pod once for each family.
            if found.iter().all(|known| known.pod != pod) {
                found.push(Endpoint {
                    pod: pod.to_owned(),
                    address: address.to_owned(),
                    port,
                });
            }
        }
    }
    found.sort_by(|a, b| a.pod.cmp(&b.pod));
    found
}

/// The namespace and name of each Service that a live configuration of any kind dials.
pub(crate) fn dialled_services(object: &Value) -> impl Iterator<Item = (&str, &str)> {
    // The items of a list have no kind. The two kinds of admission configuration read alike.
    let all = ConfigurationKind::ALL
        .into_iter()
        .skip(1)
        .flat_map(|kind| entries(object, kind));
    all.filter_map(|(_, client, _)| {
        client["service"]["namespace"]
            .as_str()
            .zip(client["service"]["name"].as_str())
    })
}

fn dials(client: &Value, target: &Target) -> bool {
    address_in(client).is_some_and(|it| {
        (&it.namespace, &it.service, it.port) == (&target.namespace, &target.service, target.port)
    })
}

/// Of the configurations that an inferred target's rights name, keeps those that dial it. With none left, it says why.
pub(crate) fn keep_registered(target: &Target, survey: &mut Survey) -> Option<Verdict> {
    let mut failures = survey
        .configurations
        .iter()
        .filter_map(|(_, live)| live.as_ref().err());
    let absence = match failures.find(|reply| reply.code() != Some(404)) {
        Some(reply) => unseen("its configurations", reply, survey.vantage),
        None => Cause::ConfigurationMissing.seen("no configuration that its rights name dials it"),
    };
    survey.configurations.retain(|(configuration, live)| {
        live.iter()
            .flat_map(|it| entries(it, configuration.kind))
            .any(|(_, client, _)| dials(client, target))
    });
    (survey.configurations.is_empty() && !target.configurations.is_empty()).then_some(absence)
}

pub(crate) fn trust(target: &Target, survey: &Survey) -> Verdict {
    if survey.configurations.is_empty() {
        return Cause::NoConfiguration.seen("no configuration is known to dial it");
    }
    trust_in(
        target,
        survey,
        survey.chains().next().map(|(_, chain)| chain),
    )
}

fn trust_in(target: &Target, survey: &Survey, chain: Option<&Certificates>) -> Verdict {
    Verdict::gravest(survey.configurations.iter().map(|(configuration, live)| {
        let name = format!("{}/{}", configuration.kind.plural(), configuration.name);
        let object = match live {
            Ok(object) => object,
            Err(reply) if reply.code() == Some(404) => {
                return missing(
                    configuration,
                    Cause::ConfigurationMissing,
                    format!("{name} does not exist"),
                );
            }
            Err(reply) => return unseen(&name, reply, survey.vantage),
        };
        let dialling = entries(object, configuration.kind)
            .into_iter()
            .filter(|(_, client, _)| dials(client, target));
        let mut verdicts: Vec<_> = dialling
            .map(|(entry, client, _)| {
                let subject = format!(
                    "the caBundle of {} in {name}",
                    entry["name"].nonempty().unwrap_or(&configuration.name)
                );
                entry_trust(&subject, client, configuration, target, survey, chain)
            })
            .collect();
        if verdicts.is_empty() {
            verdicts.push(Cause::NotDialled.seen(format!("{name} no longer dials it")));
        }
        let available = object["status"]["conditions"]
            .items()
            .iter()
            .find(|condition| condition["type"] == "Available");
        if configuration.kind == ConfigurationKind::APIService
            && available.is_none_or(|it| it["status"] != "True")
        {
            let why = available.map_or("", |condition| condition["message"].text());
            verdicts.push(missing(
                configuration,
                Cause::Unavailable,
                format!("{name} is not Available: {why}"),
            ));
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
    if client["insecureSkipTLSVerify"] == true
        || client["caBundle"].nonempty().is_none() && survey.system_trusts
    {
        return Verdict::PROVED;
    }
    let bundle = Certificates::from_pem(&crate::syntax::json::decode_base64(
        client["caBundle"].text(),
    ));
    if bundle.is_empty() {
        return missing(
            configuration,
            Cause::EmptyBundle,
            format!("{subject} is empty"),
        );
    }
    let Some(chain) = chain else {
        return no_certificate(survey);
    };
    let Err(distrust) = chain.verify(&bundle, &target.dns_name(), survey.now) else {
        return Verdict::PROVED;
    };
    let refusal = |reason: &dyn std::fmt::Display| {
        format!("{subject} does not verify the served certificate: {reason}")
    };
    match &distrust {
        Distrust::UnknownAlgorithm | Distrust::Unreadable => {
            Cause::UnknownAlgorithm.seen(refusal(&distrust))
        }
        Distrust::Flawed { .. } => Cause::BadCertificate.seen(refusal(&distrust)),
        Distrust::UnknownAuthority { .. } => {
            // Something that runs after the gate may still replace the caBundle.
            let level = if configuration.arrival == Arrival::Certain {
                Level::Fault
            } else {
                Level::Slow
            };
            Cause::WrongCa.seen(refusal(&distrust)).at_most(level)
        }
        Distrust::Expired { .. } | Distrust::NotYetValid { .. } => {
            Cause::Expired.seen(refusal(&distrust))
        }
        Distrust::WrongName { .. } => Cause::WrongName.seen(refusal(&distrust)),
        Distrust::WrongUsage => Cause::BadCertificate.seen(refusal(&distrust)),
    }
}

fn missing(configuration: &Configuration, cause: Cause, text: String) -> Verdict {
    match configuration.arrival {
        Arrival::Certain => cause.seen(text),
        Arrival::Likely => cause.seen(text).at_most(Level::Slow),
        Arrival::Later => cause
            .seen(format!("{text}; a later hook may write it"))
            .at_most(Level::Unproved),
    }
}

/// No replica showed a certificate. A refusal by all proves nothing, since some network policies
/// refuse rather than drop. If it is real, the reach stage fails.
fn no_certificate(survey: &Survey) -> Verdict {
    match survey.visits.as_deref() {
        // The caBundle has been seen by now, so this look got as far as one that finds the pods blocked.
        Err(reply) => Verdict {
            cause: Cause::PodsBlocked,
            ..unseen("the Service's endpoints", reply, survey.vantage)
        },
        Ok([]) => Cause::NoEndpoint.seen("the Service has no ready endpoint"),
        Ok([(endpoint, visit), ..]) => {
            let why = if let Visit::Blocked(why) = visit {
                why
            } else {
                "the connection was refused"
            };
            Cause::PodsBlocked.seen(format!(
                "cannot reach pod {} from here: {why}",
                endpoint.pod
            ))
        }
    }
}

pub(crate) fn replicas(target: &Target, survey: &Survey) -> Verdict {
    if survey.chains().next().is_none() {
        return no_certificate(survey);
    }
    let without_certificate = trust_in(target, survey, None).level;
    Verdict::gravest(
        survey
            .visits
            .iter()
            .flatten()
            .filter_map(|(endpoint, visit)| {
                let verdict = match visit {
                    Visit::Refused => Cause::ReplicaNotListening.seen(format!(
                        "it is ready, but does not listen on port {}",
                        endpoint.port
                    )),
                    Visit::Blocked(why) => Cause::PodsBlocked.seen(why),
                    Visit::Served { chain, answer } => {
                        let handler = answer.iter().map(|answer| {
                            proxy::handler(target.paths.first().map(String::as_str), answer)
                        });
                        // A fault that no certificate could mend belongs to the trust stage alone.
                        let own = Some(trust_in(target, survey, Some(chain)))
                            .filter(|own| own.level > without_certificate);
                        Verdict::gravest(handler.chain(own))
                    }
                };
                (verdict.level > Level::Proved).then(|| Verdict {
                    text: format!("pod {}: {}", endpoint.pod, verdict.text),
                    ..verdict
                })
            }),
    )
}

pub(crate) fn expiry_warnings(survey: &Survey) -> Vec<String> {
    let remaining = survey
        .chains()
        .filter_map(|(endpoint, chain)| Some((chain.expiry()? - survey.now, &endpoint.pod)));
    let soonest = remaining
        .filter(|(seconds, _)| (0..=EXPIRY_WARNING_SECONDS).contains(seconds))
        .min();
    soonest
        .map(|(seconds, pod)| {
            format!(
                "the certificate of pod {pod} expires in {} hours",
                seconds / 3600
            )
        })
        .into_iter()
        .collect()
}
