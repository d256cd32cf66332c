//! Who runs us. Helm 3 leaves no sign in the stream or the environment, so this looks at processes.

use std::fs::OpenOptions;
use std::io::Write;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use crate::settings::Host;

/// How many wrapper scripts may stand between Helm and us.
const MAX_WRAPPERS: usize = 4;

pub struct Caller {
    helm: Option<Pid>,
}

impl Caller {
    pub fn find() -> Self {
        let Ok(mut system) = System::new() else { return Self { helm: None } };
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
        let own = Pid::from_u32(std::process::id());
        let mut next = Some(own);
        for _ in 0..MAX_WRAPPERS + 2 {
            let Some(pid) = next else { break };
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
            let Some(process) = system.process(pid) else { break };
            let words: Vec<_> = process.cmd().iter().map(|word| word.to_string_lossy()).collect();
            if pid != own && is_helm(words.first().map_or(&process.name().to_string_lossy(), |word| word), &words) {
                return Self { helm: Some(pid) };
            }
            next = process.parent();
        }
        Self { helm: None }
    }

    /// The host, for a stream without Helm 4's annotation.
    pub fn host(&self) -> Host {
        if self.helm.is_some() { Host::Helm3 } else { Host::Plain }
    }

    pub fn is_helm_plugin(&self) -> bool {
        self.helm.is_some() && std::env::var_os("HELM_PLUGIN_DIR").is_some()
    }

    /// Writes to Helm's own stderr, since Helm drops ours. Returns whether the user will see it.
    pub fn relay(&self, message: &str) -> bool {
        let Some(helm) = self.helm else { return false };
        let path = if cfg!(target_os = "linux") { format!("/proc/{helm}/fd/2") } else { "/dev/tty".to_owned() };
        // In a plain file Helm would write over us, from its own offset.
        let is_stream = std::fs::metadata(&path).is_ok_and(|metadata| !metadata.is_file());
        is_stream
            && OpenOptions::new()
                .append(true)
                .open(path)
                .and_then(|mut file| writeln!(file, "webhook-gate: {message}"))
                .is_ok()
    }
}

/// By its program, or by its flag where it has another name. A script's own name does not count.
fn is_helm(program: &str, words: &[std::borrow::Cow<str>]) -> bool {
    let name = program.rsplit(['/', '\\']).next().unwrap_or_default().to_lowercase();
    let has_flag = words.iter().any(|word| word.split('=').next() == Some("--post-renderer"));
    has_flag || name.contains("helm") && !name.contains("helmfile")
}
