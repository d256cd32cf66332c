//! Who runs us. Helm 3 leaves no sign in the stream or the environment, so this looks at processes.

use std::fs::OpenOptions;
use std::io::Write;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use crate::settings::hosts::{self, CallerKind};

/// How many wrapper scripts may stand between Helm and us.
const MAX_WRAPPERS: usize = 4;

/// The nearest ancestor that is Helm or embeds it, if there is one.
pub(crate) struct Caller(Option<(Pid, CallerKind)>);

impl Caller {
    pub(crate) fn find() -> Self {
        let Ok(mut system) = System::new() else {
            return Self(None);
        };
        let wanted = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cmd(UpdateKind::Always);
        let own = Pid::from_u32(std::process::id());
        let mut next = Some(own);
        for _ in 0..MAX_WRAPPERS + 2 {
            let Some(pid) = next else { break };
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
            let Some(process) = system.process(pid) else {
                break;
            };
            let mut words: Vec<_> = process
                .cmd()
                .iter()
                .map(|word| word.to_string_lossy())
                .collect();
            words.extend(words.is_empty().then(|| process.name().to_string_lossy()));
            match kind_of(&words) {
                kind if pid != own && kind != CallerKind::Other => return Self(Some((pid, kind))),
                _ => next = process.parent(),
            }
        }
        Self(None)
    }

    pub(crate) fn kind(&self) -> CallerKind {
        match self.0 {
            Some((_, kind)) => kind,
            // Only Helm's code sets this variable, so some program that we do not know embeds it.
            None if variable("HELM_PLUGIN_DIR").is_some_and(|folder| is_post_renderer(&folder)) => {
                CallerKind::EmbedsHelm
            }
            None => CallerKind::Other,
        }
    }

    pub(crate) fn is_helm_plugin(&self) -> bool {
        self.0.is_some() && variable("HELM_PLUGIN_DIR").is_some()
    }

    /// Writes to Helm's own stderr, since Helm drops ours. Returns whether the user will see it.
    pub(crate) fn relay(&self, message: &str) -> bool {
        let Some((helm, _)) = self.0 else {
            return false;
        };
        let path = if cfg!(target_os = "linux") {
            format!("/proc/{helm}/fd/2")
        } else {
            "/dev/tty".to_owned()
        };
        // In a plain file Helm would write over us, from its own offset.
        let is_stream = std::fs::metadata(&path).is_ok_and(|metadata| !metadata.is_file());
        let write = |mut file: std::fs::File| writeln!(file, "webhook-gate: {message}");
        is_stream
            && OpenOptions::new()
                .append(true)
                .open(path)
                .and_then(write)
                .is_ok()
    }
}

/// An environment variable. An empty one counts as not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A program that another plugin starts inherits that plugin's folder, which says nothing of us.
fn is_post_renderer(folder: &str) -> bool {
    let manifest = std::fs::read_to_string(std::path::Path::new(folder).join("plugin.yaml"));
    manifest.is_ok_and(|text| text.contains("postrenderer/"))
}

/// Goes by the program, or by Helm's flag where it has another name. A script's own name does not count.
fn kind_of(words: &[impl AsRef<str>]) -> CallerKind {
    let program = words
        .first()
        .map_or("", AsRef::as_ref)
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or_default()
        .to_lowercase();
    let parts: Vec<_> = program
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|part| !part.is_empty())
        .collect();
    let has_flag = words
        .iter()
        .any(|word| word.as_ref().split('=').next() == Some("--post-renderer"));
    let is_suffix = |part: &&str| ["v", "exe", "linux", "darwin", "amd", "arm"].contains(part);
    if let Some(kind) = hosts::caller_named(&program) {
        return kind;
    }
    match parts[..] {
        _ if has_flag => CallerKind::Helm,
        ["helm", ref rest @ ..] if rest.iter().all(is_suffix) => CallerKind::Helm,
        _ if parts.contains(&"helm") => CallerKind::EmbedsHelm,
        _ => CallerKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_helm_by_its_whole_name_or_its_flag() {
        let cases: [(&[&str], _); 9] = [
            (&["/usr/bin/helm", "install"], CallerKind::Helm),
            (&["helm-v3.19.0"], CallerKind::Helm),
            (&[r"C:\bin\Helm4.exe"], CallerKind::Helm),
            (&["h", "--post-renderer=gate"], CallerKind::Helm),
            (
                &["terraform-provider-helm_v3.1.0_x5"],
                CallerKind::Row("terraform"),
            ),
            (&["helm-controller"], CallerKind::EmbedsHelm),
            (&["./overwhelm", "-c", "helm"], CallerKind::Other),
            (&["helmfile", "sync"], CallerKind::Other),
            (&["bash", "helm.sh"], CallerKind::Other),
        ];
        for (words, kind) in cases {
            assert_eq!(kind_of(words), kind, "{words:?}");
        }
    }
}
