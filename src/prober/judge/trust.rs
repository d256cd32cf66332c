//! The two stages about certificates: trust, and replicas.
//!
//! The apiserver's own verdict, through a twin, comes first. Our own verification serves where no
//! twin has the live caBundle, and for the replicas that a twin's one connection does not reach.

use std::collections::HashMap;

use super::classify::{self, TwinTrust};
use super::dialling::{Dialling, Entry};
use super::{Endpoint, Visit, absent, proxy, unseen};
use crate::cluster::api::Reply;
use crate::contract::canary::Call;
use crate::contract::cause::{Cause, Level};
use crate::contract::spec::{Arrival, Target};
use crate::k8s::pki::{Certificates, Distrust, EXPIRY_WARNING_SECONDS};
use crate::prober::Vantage;
use crate::prober::verdict::Verdict;
use crate::syntax::json::decode_base64;

#[derive(Debug)]
pub(crate) struct Survey<'a> {
    pub dialling: &'a Dialling,
    /// Each visit is a GET of the first path.
    pub visits: Result<Vec<(Endpoint, Visit)>, Reply>,
    /// What the apiserver has made of each caBundle that a twin has.
    pub by_twin: HashMap<&'a str, Heard>,
    /// The same for each twin that stands alone. It is `None` where the twin was not called.
    pub by_lone_twin: Vec<Option<Heard>>,
    pub vantage: Vantage,
    /// The canary's call was verified without a caBundle.
    pub system_trusts: bool,
    /// The time of the survey, as Unix time.
    pub now: i64,
}

/// How a twin's call ended, and the apiserver's words for it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Heard {
    pub trust: TwinTrust,
    pub words: String,
}

impl Heard {
    /// Returns `None` where the apiserver has not come as far as the certificate.
    pub(crate) fn from_reply(twin: &Call, reply: &Reply) -> Option<Self> {
        Some(Self {
            trust: classify::twin_trust(reply, &twin.webhook)?,
            words: proxy::call_error(reply),
        })
    }
}

impl Survey<'_> {
    fn chains(&self) -> impl Iterator<Item = (&Endpoint, &Certificates)> {
        let visits = self.visits.iter().flatten();
        visits.filter_map(|(endpoint, visit)| match visit {
            Visit::Served { chain, .. } => Some((endpoint, chain)),
            Visit::Refused | Visit::Blocked(_) => None,
        })
    }

    fn is_verified_by_twin(&self, entry: &Entry) -> bool {
        let heard = self.by_twin.get(entry.ca_bundle.as_str());
        heard.is_some_and(|heard| heard.trust == TwinTrust::Verified)
    }

    /// Whether the Service has one pod, and the apiserver has verified every caBundle against it.
    fn twins_cover_all(&self) -> bool {
        let entries = &self.dialling.entries;
        let has_one_pod = self.visits.as_ref().is_ok_and(|visits| visits.len() == 1);
        let has_twin = !entries.is_empty() || !self.by_lone_twin.is_empty();

        has_one_pod && has_twin && entries.iter().all(|entry| self.is_verified_by_twin(entry))
    }
}

pub(crate) fn trust(target: &Target, survey: &Survey) -> Verdict {
    let mut verdicts = survey.dialling.problems.clone();
    for heard in &survey.by_lone_twin {
        verdicts.push(match heard {
            Some(heard) => twin_verdict("the release's caBundle", Arrival::Certain, heard, target),
            None => Cause::CanaryNotCalled.seen("the apiserver has not called the twin"),
        });
    }

    let chain = survey.chains().next().map(|(_, chain)| chain);
    for entry in &survey.dialling.entries {
        verdicts.push(match survey.by_twin.get(entry.ca_bundle.as_str()) {
            Some(heard) => twin_verdict(&entry.subject, entry.arrival, heard, target),
            None => own_verdict(entry, target, survey, chain),
        });
    }

    let is_blocked = verdicts
        .iter()
        .any(|verdict| verdict.cause == Cause::PodsBlocked);
    if is_blocked && survey.dialling.has_empty_twin(target) {
        verdicts.push(Cause::TwinBehind.seen("the gate's own twin has no caBundle yet"));
    }

    if survey.dialling.entries.is_empty() && survey.by_lone_twin.is_empty() {
        verdicts.push(if target.registers {
            Cause::NotRegistered.seen("no configuration dials it yet")
        } else {
            Cause::NoConfiguration.seen("no configuration is known to dial it")
        });
    }
    Verdict::gravest(verdicts)
}

fn twin_verdict(subject: &str, arrival: Arrival, heard: &Heard, target: &Target) -> Verdict {
    match heard.trust {
        TwinTrust::Verified => Verdict::PROVED,
        TwinTrust::NoRoots => {
            let text = format!("{subject} holds no certificate that the apiserver can read");
            absent(arrival, Cause::EmptyBundle, text)
        }
        TwinTrust::Refused(cause) => refusal(cause, subject, &heard.words, arrival, target),
    }
}

/// Verifies `chain` as the apiserver would.
fn own_verdict(
    entry: &Entry,
    target: &Target,
    survey: &Survey,
    chain: Option<&Certificates>,
) -> Verdict {
    if entry.skips_verification || entry.ca_bundle.is_empty() && survey.system_trusts {
        return Verdict::PROVED;
    }

    let bundle = Certificates::from_pem(&decode_base64(&entry.ca_bundle));
    if bundle.is_empty() {
        let text = format!("{} is empty", entry.subject);
        return absent(entry.arrival, Cause::EmptyBundle, text);
    }
    let Some(chain) = chain else {
        return no_certificate(survey);
    };
    let Err(distrust) = chain.verify(&bundle, &target.dns_name(), survey.now) else {
        return Verdict::PROVED;
    };

    let cause = match distrust {
        Distrust::UnknownAlgorithm | Distrust::Unreadable => Cause::UnknownAlgorithm,
        Distrust::UnknownAuthority { .. } => Cause::WrongCa,
        Distrust::Expired { .. } | Distrust::NotYetValid { .. } => Cause::Expired,
        Distrust::WrongName { .. } => Cause::WrongName,
        Distrust::Flawed { .. } | Distrust::WrongUsage => Cause::BadCertificate,
    };
    let reason = distrust.to_string();
    refusal(cause, &entry.subject, &reason, entry.arrival, target)
}

fn refusal(
    cause: Cause,
    subject: &str,
    reason: &str,
    arrival: Arrival,
    target: &Target,
) -> Verdict {
    let verdict = cause.seen(format!(
        "{subject} does not verify the served certificate: {reason}"
    ));

    // A hook that runs after the gate may still replace the caBundle of a configuration that the
    // chart declares.
    let may_be_replaced = match arrival {
        Arrival::Certain => false,
        Arrival::Likely => target.listed.is_none(),
        Arrival::Later => true,
    };
    if cause == Cause::WrongCa && may_be_replaced {
        verdict.at_most(Level::Slow)
    } else {
        verdict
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
            let why = match visit {
                Visit::Blocked(why) => why,
                _ => "the connection was refused",
            };
            let pod = &endpoint.pod;
            Cause::PodsBlocked.seen(format!("cannot reach pod {pod} from here: {why}"))
        }
    }
}

pub(crate) fn replicas(target: &Target, survey: &Survey) -> Verdict {
    if survey.chains().next().is_none() {
        return if survey.twins_cover_all() {
            Verdict::PROVED
        } else {
            no_certificate(survey)
        };
    }

    let mut verdicts = Vec::new();
    for (endpoint, visit) in survey.visits.iter().flatten() {
        let verdict = replica(endpoint, visit, target, survey);
        if !verdict.is_proved() {
            let text = format!("pod {}: {}", endpoint.pod, verdict.text);
            verdicts.push(Verdict { text, ..verdict });
        }
    }
    Verdict::gravest(verdicts)
}

fn replica(endpoint: &Endpoint, visit: &Visit, target: &Target, survey: &Survey) -> Verdict {
    let (chain, answer) = match visit {
        Visit::Served { chain, answer } => (chain, answer),
        Visit::Blocked(why) => return Cause::PodsBlocked.seen(why),
        Visit::Refused => {
            let port = endpoint.port;
            let text = format!("it is ready, but does not listen on port {port}");
            return Cause::ReplicaNotListening.seen(text);
        }
    };

    let mut verdicts = Vec::new();
    verdicts.extend(
        answer
            .as_ref()
            .and_then(|own| odd_answer(own, target, survey)),
    );

    // Just after an upgrade, a twin's connection may lead to an old pod. So its good verdict does
    // not spare a replica, unless we cannot judge the certificate ourselves.
    for entry in &survey.dialling.entries {
        // A fault that no certificate could mend belongs to the trust stage alone.
        let without_certificate = own_verdict(entry, target, survey, None);
        let verdict = own_verdict(entry, target, survey, Some(chain));
        let is_left_to_twin =
            verdict.cause == Cause::UnknownAlgorithm && survey.is_verified_by_twin(entry);
        if verdict.cause != without_certificate.cause && !is_left_to_twin {
            verdicts.push(verdict);
        }
    }
    Verdict::gravest(verdicts)
}

/// A replica that fails a GET which another one answers. Where all fail it, the reach stage decides.
fn odd_answer(answer: &Reply, target: &Target, survey: &Survey) -> Option<Verdict> {
    let paths = survey.dialling.paths(target);
    let judge = |reply| proxy::handler(paths.first().map(String::as_str), reply);
    let another_answers = survey.visits.iter().flatten().any(|(_, visit)| {
        matches!(visit, Visit::Served { answer: Some(other), .. } if judge(other).is_proved())
    });

    let verdict = judge(answer);
    (another_answers && !verdict.is_proved()).then(|| Cause::HandlerFails.seen(verdict.text))
}

pub(crate) fn expiry_warnings(survey: &Survey) -> Vec<String> {
    let remaining = survey
        .chains()
        .filter_map(|(endpoint, chain)| Some((chain.expiry()? - survey.now, &endpoint.pod)));
    let soonest = remaining
        .filter(|(seconds, _)| (0..=EXPIRY_WARNING_SECONDS).contains(seconds))
        .min();

    let Some((seconds, pod)) = soonest else {
        return Vec::new();
    };
    let hours = seconds / 3600;
    vec![format!(
        "the certificate of pod {pod} expires in {hours} hours"
    )]
}
