//! Reads Helm's command line, and takes out what would lead Helm round the relay.

mod deploy;
mod flags;

use std::time::Duration;

pub(crate) use deploy::deploy_of;

use super::home::OwnRenderer;
use crate::cluster::login::{Login, LoginError, go_boolean};
use flags::{Flag, Parsed};

/// Helm's own commands that change no release. Any other unknown word names a plugin.
const HARMLESS_COMMANDS: &str = "__complete __completeNoDesc completion create dep dependencies \
    dependency env fetch get help hist history inspect lint list ls package plugin pull push \
    registry repo search show status template test verify version";

/// Helm gives each of its waits this long, unless it is told otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error(
        "cannot tell whether {0} takes the word after it, so nothing was run: \
         write it as {0}=VALUE, or as {0}=true"
    )]
    Ambiguous(String),
}

pub(crate) enum Invocation {
    /// Plain Helm runs it: a command that changes no release, a dry run, or a line that Helm refuses.
    Plain,
    /// A plugin, which may call Helm again.
    Plugin,
    Guarded(Box<CommandLine>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// An install or an upgrade.
    Deploy,
    Rollback,
    Uninstall,
}

/// A command line that changes a release.
pub(crate) struct CommandLine {
    /// Helm's words up to its command, and those after it, without the flags that we take over.
    head: Vec<String>,
    tail: Vec<String>,
    /// The chart, and the files that Helm reads values from.
    inputs: Vec<String>,
    pub(super) action: Action,
    pub(super) release: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) login: Login,
    pub(super) own_renderer: OwnRenderer,
    pub timeout: Duration,
}

impl Invocation {
    pub(crate) fn read(
        words: &[String],
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, CommandError> {
        let Some(place) = flags::find_command(words) else {
            return Ok(Self::Plain);
        };

        let command = words[place].as_str();
        let action = match command {
            "install" | "upgrade" => Action::Deploy,
            "rollback" => Action::Rollback,
            "uninstall" | "un" | "delete" | "del" => Action::Uninstall,
            _ if HARMLESS_COMMANDS.split(' ').any(|own| own == command) => return Ok(Self::Plain),
            _ => return Ok(Self::Plugin),
        };

        let Some(parsed) = flags::parse(words, command) else {
            return Ok(Self::Plain);
        };
        refuse_ambiguity(&parsed.flags)?;
        if is_on(&parsed, "--help") || is_on(&parsed, "--dry-run") {
            return Ok(Self::Plain);
        }

        let mut line = CommandLine::new(action, &parsed, Login::from_helms_variables(variable));
        line.take_over(words, place, &parsed.flags)?;
        Ok(Self::Guarded(Box::new(line)))
    }
}

/// An unknown flag matters only where it may swallow a flag that decides what we do.
fn refuse_ambiguity(flags: &[Flag<'_>]) -> Result<(), CommandError> {
    for pair in flags.windows(2) {
        let (flag, next) = (&pair[0], &pair[1]);
        let decides = is_ours(next) || ["--dry-run", "--help"].contains(&next.name.as_str());

        if flag.is_ambiguous() && flag.places.end == next.places.start && decides {
            return Err(CommandError::Ambiguous(flag.name.clone()));
        }
    }
    Ok(())
}

fn is_ours(flag: &Flag<'_>) -> bool {
    flag.name.starts_with("--kube") || flag.name.starts_with("--post-renderer")
}

/// Of a flag that is given twice, the last counts.
fn last<'a>(parsed: &'a Parsed<'_>, name: &str) -> Option<&'a Flag<'a>> {
    parsed.flags.iter().rfind(|flag| flag.name == name)
}

/// A value that is not surely "on" counts as off, so that a doubt leaves the run guarded.
fn is_on(parsed: &Parsed<'_>, name: &str) -> bool {
    last(parsed, name).is_some_and(|flag| match flag.value {
        None | Some("client" | "server") => true,
        Some(value) => go_boolean(value) == Some(true),
    })
}

impl CommandLine {
    fn new(action: Action, parsed: &Parsed<'_>, login: Login) -> Self {
        let value = |name| last(parsed, name)?.value.filter(|value| !value.is_empty());
        let timeout = value("--timeout").and_then(|text| humantime::parse_duration(text).ok());

        let mut inputs: Vec<&str> = parsed.operands.clone();
        for flag in &parsed.flags {
            let items = flag.value.unwrap_or_default().split(',');
            match flag.name.as_str() {
                "--values" => inputs.extend(items),
                "--set-file" => inputs.extend(items.filter_map(|pair| pair.rsplit('=').next())),
                _ => {}
            }
        }

        Self {
            head: Vec::new(),
            tail: Vec::new(),
            inputs: inputs.iter().map(|input| input.trim().to_owned()).collect(),
            action,
            release: parsed.operands.get(1).map(|name| (*name).to_owned()),
            namespace: value("--namespace").map(str::to_owned),
            login,
            own_renderer: OwnRenderer::default(),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        }
    }

    /// Takes the login and the post-renderer out of `words`, and keeps the rest for Helm.
    fn take_over(
        &mut self,
        words: &[String],
        command: usize,
        flags: &[Flag<'_>],
    ) -> Result<(), LoginError> {
        let mut is_taken = vec![false; words.len()];
        let mut groups = Vec::new();

        for flag in flags.iter().filter(|flag| is_ours(flag)) {
            // A command that renders nothing has no such flag, and Helm says so itself.
            if flag.name.starts_with("--post-renderer") && self.action != Action::Deploy {
                continue;
            }
            is_taken[flag.places.clone()].fill(true);

            let value = flag.value.unwrap_or("true").to_owned();
            match flag.name.as_str() {
                "--post-renderer" | "--post-renderer-args" if value.is_empty() => {}
                "--post-renderer" => self.own_renderer.program = Some(value),
                "--post-renderer-args" => self.own_renderer.arguments.push(value),
                "--kube-as-group" => groups.push(value),
                name => self.login.set(name, &value)?,
            }
        }
        if !groups.is_empty() {
            self.login.groups = groups;
        }

        for (place, word) in words
            .iter()
            .enumerate()
            .filter(|(place, _)| !is_taken[*place])
        {
            if place <= command {
                self.head.push(word.clone());
            } else {
                self.tail.push(word.clone());
            }
        }
        Ok(())
    }

    /// The words that Helm gets. Right after the command, no other flag can swallow one of `extra`.
    pub(super) fn with(&self, extra: &[String]) -> Vec<String> {
        [&self.head, extra, &self.tail].concat()
    }

    pub(super) fn reads_stdin(&self) -> bool {
        self.inputs.iter().any(|input| is_stdin(input))
    }

    /// Whether Helm can be stopped before its record, and be started again with the same result.
    pub(super) fn can_be_repeated(&self) -> bool {
        let is_pipe = |input: &String| {
            let metadata = std::fs::metadata(input);
            !is_stdin(input) && metadata.is_ok_and(|found| !found.is_file() && !found.is_dir())
        };

        self.own_renderer.program.is_none() && !self.inputs.iter().any(is_pipe)
    }
}

fn is_stdin(input: &str) -> bool {
    ["-", "/dev/stdin", "/dev/fd/0"].contains(&input)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Invocation, CommandError> {
        let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
        Invocation::read(&words, |_| None)
    }

    fn guarded(line: &str) -> Box<CommandLine> {
        match read(line) {
            Ok(Invocation::Guarded(line)) => line,
            _ => panic!("not guarded: {line}"),
        }
    }

    #[test]
    fn what_changes_no_release_is_left_to_plain_helm() {
        for line in [
            "list",
            "-n install template a b",
            "install a b --dry-run",
            "upgrade a b --dry-run=server",
            "uninstall a --dry-run",
            "upgrade -ih",
            "install a b --set",
        ] {
            assert!(matches!(read(line), Ok(Invocation::Plain)), "{line}");
        }
        assert!(matches!(
            read("secrets upgrade a b"),
            Ok(Invocation::Plugin)
        ));
    }

    #[test]
    fn each_spelling_of_a_change_is_guarded() {
        for line in [
            "--kube-context list rollback a",
            "-v 2 install a b",
            "--debug del a",
            "install a b --dry-run=none",
            "install a b --dry-run=",
            "install a b --dry-run --dry-run=False",
            "install a b --help=false",
            "install a b --description --dry-run",
            "upgrade --server-side auto a b",
            "install --server-side a b",
            "upgrade -in --help a b",
        ] {
            assert_eq!(guarded(line).release.as_deref(), Some("a"), "{line}");
        }
        for line in [
            "upgrade -inapps a b",
            "upgrade -n=apps a b",
            "-n x upgrade -in apps a b",
        ] {
            assert_eq!(guarded(line).namespace.as_deref(), Some("apps"), "{line}");
        }
    }

    #[test]
    fn no_login_and_no_post_renderer_is_left_in_helms_words() {
        let line = "--kube-token hush upgrade --new --set=a=--kubeconfig --post-renderer=p -i \
                    --kubeconfig=k -- a b";
        let words = guarded(line).with(&["OURS".to_owned()]);
        assert_eq!(
            words.join(" "),
            "upgrade OURS --new --set=a=--kubeconfig -i -- a b"
        );

        let words = guarded("install --description -- a b --kube-context c").with(&[]);
        assert_eq!(words.join(" "), "install --description -- a b");
    }

    #[test]
    fn what_cannot_be_read_for_sure_is_refused() {
        for line in [
            "install a b --kube-proxy=x",
            "install a b --post-renderer-strategy=x",
            "install a b --new --dry-run",
            "install a b --new --kube-context=c",
        ] {
            assert!(read(line).is_err(), "{line}");
        }
    }

    #[test]
    fn stdin_is_seen_wherever_helm_reads_it() {
        for flag in [
            "-f -",
            "-f-",
            "--values=x,-",
            "--set-file key=-",
            "-f /dev/stdin",
        ] {
            assert!(
                guarded(&format!("install a b {flag}")).reads_stdin(),
                "{flag}"
            );
        }
        assert!(!guarded("install a b --set key=-").reads_stdin());
    }
}
