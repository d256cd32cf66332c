//! Reads Helm's command line, and takes out what would lead Helm round the relay.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::home::OwnRenderer;
use crate::cluster::login::Login;

const GUARDED: [&str; 3] = ["install", "upgrade", "rollback"];

/// The flags of those commands that take the next word. Any other counts as a switch, so that an unknown one
/// can never hide a flag that names a cluster.
const WITH_VALUE: &str = "-n --namespace -f --values --set --set-string --set-file --set-json --set-literal -o --output \
    -l --labels --timeout --version --repo --username --password --ca-file --cert-file --key-file --keyring \
    --description --name-template --history-max --burst-limit --qps --color --colour --content-cache \
    --registry-config --repository-cache --repository-config --post-renderer --post-renderer-args --kubeconfig \
    --kube-apiserver --kube-as-group --kube-as-user --kube-ca-file --kube-context --kube-tls-server-name --kube-token";

/// A command line that changes a release.
pub(crate) struct CommandLine {
    /// Helm's words, without those that we take over.
    kept: Vec<String>,
    /// What follows `--`.
    rest: Vec<String>,
    is_rollback: bool,
    pub(super) release: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) login: Login,
    pub(super) own_renderer: OwnRenderer,
    pub timeout: Option<Duration>,
}

impl CommandLine {
    /// Returns `None` for one that plain Helm should run: another command, a dry run, or a call for help.
    pub(crate) fn read(
        words: &[String],
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<Option<Self>> {
        let (mut kept, mut places, mut taken) = (Vec::new(), Vec::new(), Vec::new());
        let (mut is_dry, mut wants_help, mut timeout, mut namespace) = (false, false, None, None);
        let (mut words, mut rest) = (words.iter(), Vec::new());
        while let Some(word) = words.next() {
            if word == "--" {
                rest = [word].into_iter().chain(words).cloned().collect();
                break;
            }
            let (flag, inline) = word
                .split_once('=')
                .map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
            let next = (inline.is_none() && WITH_VALUE.split(' ').any(|it| it == flag))
                .then(|| words.next());
            let value = inline.or(next.flatten().map(String::as_str));
            match flag {
                _ if !word.starts_with('-') => places.push(word),
                "--dry-run" => is_dry = !matches!(value, Some("none" | "false")),
                "--help" | "-h" => wants_help = true,
                "--namespace" | "-n" => namespace = value.map(str::to_owned),
                "--timeout" => {
                    timeout = value.and_then(|text| humantime::parse_duration(text).ok())
                }
                _ if flag.starts_with("--kube") || flag.starts_with("--post-renderer") => {
                    taken.push((flag, value, next.is_some()));
                    continue;
                }
                _ => {}
            }
            kept.extend([word].into_iter().chain(next.flatten()).cloned());
        }
        places.extend(rest.iter().skip(1));
        if is_dry
            || wants_help
            || !places
                .first()
                .is_some_and(|command| GUARDED.contains(&command.as_str()))
        {
            return Ok(None);
        }
        let (mut login, mut own_renderer) = (
            {
                let all: std::collections::HashMap<_, _> = variables.collect();
                Login::from_helms_variables(|name| all.get(name).cloned())
            },
            OwnRenderer::default(),
        );
        let mut groups = Vec::new();
        for (flag, value, needs_value) in taken {
            let value = if needs_value {
                value.with_context(|| format!("{flag} needs a value"))?
            } else {
                value.unwrap_or("true")
            };
            match flag {
                "--post-renderer" => {
                    own_renderer.program = Some(value.to_owned()).filter(|it| !it.is_empty())
                }
                "--post-renderer-args" => own_renderer.arguments.push(value.to_owned()),
                "--kube-as-group" => groups.push(value.to_owned()),
                _ => login.set(flag, value)?,
            }
        }
        if !groups.is_empty() {
            login.groups = groups;
        }
        let (is_rollback, release) = (
            places[0] == "rollback",
            places.get(1).map(|name| (*name).clone()),
        );
        if is_rollback && own_renderer.program.is_some() {
            bail!("a rollback takes no --post-renderer");
        }
        Ok(Some(Self {
            kept,
            rest,
            is_rollback,
            release,
            namespace,
            login,
            own_renderer,
            timeout,
        }))
    }

    /// The words that Helm gets. A rollback renders nothing.
    pub(super) fn with(&self, renderer_flags: &[String]) -> Vec<String> {
        [
            &self.kept[..],
            if self.is_rollback {
                &[]
            } else {
                renderer_flags
            },
            &self.rest,
        ]
        .concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Option<CommandLine>> {
        CommandLine::read(
            &line.split(' ').map(str::to_owned).collect::<Vec<_>>(),
            std::iter::empty(),
        )
    }

    #[test]
    fn only_what_changes_a_release_is_guarded() {
        for line in [
            "list",
            "-n install template a b",
            "install a b --dry-run",
            "upgrade a b --dry-run=server",
            "install -h",
        ] {
            assert!(read(line).unwrap().is_none(), "{line}");
        }
        for line in [
            "--kube-context list rollback a",
            "install a b --dry-run=none",
            "install a b --description --dry-run",
        ] {
            assert_eq!(
                read(line).unwrap().unwrap().release.as_deref(),
                Some("a"),
                "{line}"
            );
        }
    }

    #[test]
    fn no_login_and_no_post_renderer_is_left_in_helms_words() {
        let line = "upgrade --new-switch --kube-token hush --set=a=--kubeconfig --post-renderer=p -i --kubeconfig=k -- a b";
        let words = read(line).unwrap().unwrap().with(&["OURS".to_owned()]);
        assert_eq!(
            words.join(" "),
            "upgrade --new-switch --set=a=--kubeconfig -i OURS -- a b"
        );
        for line in [
            "install a b --kube-proxy=x",
            "install a b --kube-token",
            "install a b --post-renderer-strategy=x",
        ] {
            assert!(read(line).is_err(), "{line}");
        }
        let as_value = read("install --description -- a b --kube-context c")
            .unwrap()
            .unwrap()
            .with(&[]);
        assert_eq!(as_value.join(" "), "install --description -- a b");
    }
}
