//! Tests what a webhook answers, by dry runs of the user's own objects.

use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::api::{Api, Reply};
use crate::syntax::json::View;
use crate::syntax::url::url_segment;

/// The apiserver keeps its connection to one replica, and opens others only for requests that overlap.
const REQUESTS_AT_ONCE: usize = 16;
/// An answer is steady after this many rounds in a row.
const STEADY_ROUNDS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Expected {
    Admitted,
    Refused,
}

/// An object of the user's, and what admission has to say to it.
#[derive(Clone, Debug)]
pub(crate) struct Example {
    pub file: String,
    /// Its kind and its name.
    pub title: String,
    pub object: Value,
    pub expected: Expected,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Judged {
    file: String,
    object: String,
    expected: Expected,
    pub ready: bool,
    answer: String,
}

/// What has become of one dry run.
#[derive(Debug, PartialEq)]
enum Answer {
    Admitted,
    /// A webhook has denied it, in these words.
    Denied(String),
    /// No webhook has decided, for this reason.
    Undecided(String),
}

impl Answer {
    fn of(reply: &Reply) -> Self {
        let Reply::Http { code, body } = reply else {
            return Self::Undecided(reply.to_string());
        };
        let message = reply.status_message().unwrap_or_default();

        // Only the start counts, since other errors quote the object.
        let after_name = message
            .strip_prefix("admission webhook \"")
            .and_then(|rest| rest.split_once('"'));
        if after_name.is_some_and(|(_, rest)| rest.starts_with(" denied the request")) {
            return Self::Denied(message);
        }

        // The apiserver notices a namesake only after every webhook has agreed.
        let status: Value = serde_json::from_str(body).unwrap_or_default();
        if matches!(code, 200..=202) || *code == 409 && status["reason"] == "AlreadyExists" {
            Self::Admitted
        } else {
            Self::Undecided(reply.to_string())
        }
    }

    fn is(&self, expected: Expected) -> bool {
        matches!(
            (self, expected),
            (Self::Admitted, Expected::Admitted) | (Self::Denied(_), Expected::Refused)
        )
    }

    fn words(self) -> String {
        match self {
            Self::Admitted => "it is admitted".to_owned(),
            Self::Denied(message) => message,
            Self::Undecided(reason) => format!("no webhook has decided: {reason}"),
        }
    }
}

impl fmt::Display for Judged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match (self.ready, self.expected) {
            (true, Expected::Admitted) => "is admitted",
            (true, Expected::Refused) => "is refused",
            (false, Expected::Admitted) => "should be admitted",
            (false, Expected::Refused) => "should be refused",
        };
        write!(f, "{} in {} {verdict}", self.object, self.file)?;

        if self.ready && self.expected == Expected::Admitted {
            return Ok(());
        }
        write!(f, ": {}", self.answer)
    }
}

/// Sends every example until all answers are right and steady. A wrong one after `deadline` is final.
///
/// `namespace` is that of an object which names none. `show` hears of each wrong answer.
pub(crate) async fn judge(
    api: &Api,
    examples: &[Example],
    namespace: &str,
    deadline: Instant,
    show: &dyn Fn(&Judged),
) -> Vec<Judged> {
    if examples.is_empty() {
        return Vec::new();
    }

    // All are judged in each round, since the policy that refuses one may also refuse another.
    let mut right_rounds = 0;
    loop {
        let copies = if right_rounds == 0 {
            1
        } else {
            REQUESTS_AT_ONCE
        };
        let mut round = Vec::new();
        for example in examples {
            round.push(judge_once(api, example, namespace, copies).await);
        }

        match round.iter().find(|judged| !judged.ready) {
            Some(_) if Instant::now() >= deadline => return round,
            Some(wrong) => {
                show(wrong);
                right_rounds = 0;
            }
            None if right_rounds + 1 == STEADY_ROUNDS => return round,
            None => right_rounds += 1,
        }
        sleep(PAUSE).await;
    }
}

async fn judge_once(api: &Api, example: &Example, namespace: &str, copies: usize) -> Judged {
    let answer = match dry_run_url(api, &example.object, namespace).await {
        Ok(url) => {
            let replies = join_all((0..copies).map(|_| api.post(&url, &example.object))).await;
            let mut answers: Vec<_> = replies.iter().map(Answer::of).collect();
            let wrong = answers
                .iter()
                .position(|answer| !answer.is(example.expected));
            answers.swap_remove(wrong.unwrap_or(0))
        }
        Err(answer) => answer,
    };

    let ready = answer.is(example.expected);
    tracing::debug!(example.title, ready, "sent a dry run");
    Judged {
        file: example.file.clone(),
        object: example.title.clone(),
        expected: example.expected,
        ready,
        answer: answer.words(),
    }
}

/// Asks for the kind each time, since its CRD may still be on its way.
async fn dry_run_url(api: &Api, object: &Value, namespace: &str) -> Result<String, Answer> {
    let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text());
    let mut url = match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", url_segment(group), url_segment(version)),
        None => format!("/api/{}", url_segment(api_version)),
    };

    let reply = api.get(&url).await;
    let list = match reply.object() {
        Some(list) => list,
        None if reply.code() == Some(404) => Value::Null,
        None => return Err(Answer::Undecided(reply.to_string())),
    };
    let is_its =
        |resource: &&Value| resource["kind"] == kind && !resource["name"].text().contains('/');
    let Some(resource) = list["resources"].items().iter().find(is_its) else {
        let reason = format!("the cluster has no kind {kind} in {api_version}");
        return Err(Answer::Undecided(reason));
    };

    if resource["namespaced"] == true {
        let own = object["metadata"]["namespace"].nonempty();
        url += &format!("/namespaces/{}", url_segment(own.unwrap_or(namespace)));
    }

    // A mistyped field would be dropped, and the webhook would judge another object than was meant.
    let plural = url_segment(resource["name"].text());
    Ok(format!("{url}/{plural}?dryRun=All&fieldValidation=Strict"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn answer(code: u16, reason: &str, message: &str) -> Answer {
        let body = json!({"kind": "Status", "reason": reason, "message": message}).to_string();
        Answer::of(&Reply::Http { code, body })
    }

    #[test]
    fn only_a_webhooks_denial_is_a_refusal() {
        let denial = "admission webhook \"a.test\" denied the request: no";
        for code in [400, 403, 409, 500] {
            assert!(answer(code, "AlreadyExists", denial).is(Expected::Refused));
        }

        let others = [
            (
                500,
                "Internal error occurred: failed calling webhook \"a.test\"",
            ),
            (400, "admission webhook \"a.test\" does not support dry run"),
            (403, "pods is forbidden: User \"ci\" cannot create resource"),
            (
                422,
                "ValidatingAdmissionPolicy 'a' with binding 'a' denied request",
            ),
            (
                422,
                &format!("Pod \"a\" is invalid: Invalid value: {denial}"),
            ),
        ];
        for (code, message) in others {
            let answer = answer(code, "", message);
            assert!(
                !answer.is(Expected::Refused) && !answer.is(Expected::Admitted),
                "{message}"
            );
        }
    }

    #[test]
    fn an_object_that_exists_already_has_passed_admission() {
        assert_eq!(
            answer(409, "AlreadyExists", "pods \"a\" already exists"),
            Answer::Admitted
        );
    }
}
