//! Finds out which program started this one. Helm 3 leaves no sure sign in the stream or the
//! environment, so this looks at the parent processes.

use std::cell::OnceCell;
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};

use memchr::memmem;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use crate::settings::hosts::{self, CallerKind};

/// How many wrapper scripts may stand between Helm and us.
const MAX_WRAPPERS: usize = 4;

/// An ancestor that is Helm or embeds it.
struct Helm {
    pid: Pid,
    kind: CallerKind,
    words: Vec<String>,
}

pub(crate) struct Caller {
    /// The nearest ancestor that is Helm or embeds it.
    helm: Option<Helm>,
    /// This is `None` in a container, where we are the first process.
    parent: Option<Pid>,
    /// Finding this out reads the parent's whole executable, so it is done once at most.
    parent_may_be_helm: OnceCell<bool>,
}

impl Caller {
    pub(crate) fn find() -> Self {
        let mut caller = Self {
            helm: None,
            parent: None,
            parent_may_be_helm: OnceCell::new(),
        };
        let Ok(mut system) = System::new() else {
            return caller;
        };
        let own = Pid::from_u32(std::process::id());
        caller.parent = look_up(&mut system, own).and_then(|(_, parent)| parent);

        let mut next = caller.parent;
        for _ in 0..=MAX_WRAPPERS {
            let Some(pid) = next else { break };
            let Some((words, parent)) = look_up(&mut system, pid) else {
                break;
            };
            let kind = kind_of(&words);
            if kind != CallerKind::Other {
                tracing::debug!(%pid, ?kind, "found the caller");
                caller.helm = Some(Helm { pid, kind, words });
                break;
            }
            next = parent;
        }
        caller
    }

    /// `stream` is what we were given to read.
    pub(crate) fn kind(&self, stream: &str) -> CallerKind {
        if let Some(helm) = &self.helm {
            return helm.kind;
        }
        // Only Helm's code sets this variable, so some program that we do not know embeds it.
        if variable("HELM_PLUGIN_DIR").is_some_and(|folder| is_post_renderer(&folder)) {
            return CallerKind::EmbedsHelm;
        }

        let is_helms = stream.starts_with("---\n# Source: ");
        let look_at_parent = || self.parent.is_none_or(has_helm_inside);
        if is_helms && *self.parent_may_be_helm.get_or_init(look_at_parent) {
            CallerKind::MaybeHelm
        } else {
            CallerKind::Other
        }
    }

    /// The command line of the Helm program, without the program's name, where that is the caller.
    pub(crate) fn helm_arguments(&self) -> Option<&[String]> {
        let helm = self.helm.as_ref()?;
        if helm.kind != CallerKind::Helm {
            return None;
        }
        helm.words.get(1..)
    }

    pub(crate) fn is_helm_plugin(&self) -> bool {
        self.helm.is_some() && variable("HELM_PLUGIN_DIR").is_some()
    }

    /// Writes to Helm's own stderr, since Helm drops ours. Returns whether the user will see it.
    pub(crate) fn relay(&self, message: &str) -> bool {
        let Some(Helm { pid: helm, .. }) = &self.helm else {
            return false;
        };
        let path = if cfg!(target_os = "linux") {
            format!("/proc/{helm}/fd/2")
        } else {
            "/dev/tty".to_owned()
        };

        // In a plain file Helm would write over our message, from its own offset.
        let is_stream = std::fs::metadata(&path).is_ok_and(|metadata| !metadata.is_file());
        if !is_stream {
            return false;
        }

        let Ok(mut stderr) = OpenOptions::new().append(true).open(path) else {
            return false;
        };
        writeln!(stderr, "webhook-gate: {message}").is_ok()
    }
}

/// The command line and the parent of a process.
fn look_up(system: &mut System, pid: Pid) -> Option<(Vec<String>, Option<Pid>)> {
    let wanted = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    let process = system.process(pid)?;

    let words = process.cmd().iter().map(|word| word.to_string_lossy());
    let mut words: Vec<_> = words.map(String::from).collect();
    if words.is_empty() {
        words.push(process.name().to_string_lossy().into_owned());
    }
    Some((words, process.parent()))
}

/// Whether the process is a Go program built with Helm 3's library, by the list of modules in its
/// executable. This works only on Linux, where `/proc` shows that file.
fn has_helm_inside(pid: Pid) -> bool {
    let path = format!("/proc/{pid}/exe");
    // Go leaves a note on the program's first page, so no other program is read whole.
    let mut first_page = [0; 4096];
    let is_go = File::open(&path).is_ok_and(|mut file| file.read_exact(&mut first_page).is_ok())
        && memmem::find(&first_page, b"\x04\0\0\0Go\0\0").is_some();

    is_go
        && std::fs::read(path)
            .is_ok_and(|program| memmem::find(&program, b"\thelm.sh/helm/v3\t").is_some())
}

/// An environment variable. An empty one counts as not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether `folder` holds a post-renderer plugin. `HELM_PLUGIN_DIR` alone proves nothing, since every
/// program that some other plugin starts inherits it.
fn is_post_renderer(folder: &str) -> bool {
    let manifest = std::fs::read_to_string(std::path::Path::new(folder).join("plugin.yaml"));
    manifest.is_ok_and(|text| text.contains("postrenderer/"))
}

/// Tells the caller from its command line: by the program's name, or by `--post-renderer` where Helm
/// has been renamed. A script's name does not count, since its interpreter is the program.
fn kind_of(words: &[impl AsRef<str>]) -> CallerKind {
    let path = words.first().map_or("", AsRef::as_ref);
    let program = path
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or_default()
        .to_lowercase();
    if let Some(kind) = hosts::caller_named(&program) {
        return kind;
    }

    let has_flag = words
        .iter()
        .any(|word| word.as_ref().split('=').next() == Some("--post-renderer"));
    if has_flag {
        return CallerKind::Helm;
    }

    // A downloaded Helm often has its version or platform in its name, as in `helm-v3.19.0`.
    let is_suffix = |part: &&str| ["v", "exe", "linux", "darwin", "amd", "arm"].contains(part);
    let parts: Vec<_> = program
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|part| !part.is_empty())
        .collect();
    match parts[..] {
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
