//! What a post-renderer can learn from the command line of the Helm that runs it.

use super::{flags, is_on, last};
use crate::gates::plan::{Deploy, Waits};

/// `words` are Helm's arguments. A line that names no post-renderer says nothing of our stream.
pub(crate) fn deploy_of(words: &[String]) -> Deploy {
    let command = flags::find_command(words).map_or("", |place| words[place].as_str());
    let Some(parsed) = flags::parse(words, command) else {
        return Deploy::default();
    };
    if last(&parsed, "--post-renderer").is_none() {
        return Deploy::default();
    }

    let value = |name| last(&parsed, name)?.value.filter(|value| !value.is_empty());
    let has = |name| is_on(&parsed, name);
    let timeout = value("--timeout").and_then(|text| humantime::parse_duration(text).ok());

    // Helm 4 also takes the name of a way to wait.
    let names_strategy = matches!(value("--wait"), Some("watcher" | "legacy"));
    let waits = Waits {
        for_workloads: names_strategy
            || has("--wait")
            || has("--atomic")
            || has("--rollback-on-failure"),
        for_jobs: has("--wait-for-jobs"),
    };
    // With --no-hooks the user asks that nothing holds this deploy.
    let is_gated =
        matches!(command, "install" | "upgrade") && !has("--dry-run") && !has("--no-hooks");

    Deploy {
        namespace: value("--namespace").map(str::to_owned),
        timeout_seconds: timeout.map(|time| time.as_secs()),
        waits: is_gated.then_some(waits),
    }
}
