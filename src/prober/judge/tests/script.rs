//! Runs `templates/probe.sh` with the system's shell, and `fixtures/curl` for curl.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::cluster::api::Reply;

const SCRIPT: &str = include_str!("../../../../templates/probe.sh");
/// The script's main loop starts here. All above it only defines things.
const MAIN: &str = "\nrestart_clock\n";

pub(super) struct Script(tempfile::TempDir);

impl Script {
    /// Any request that has not been given a reply gets a 404.
    pub(super) fn new() -> Self {
        let script = Self(tempfile::tempdir().unwrap());
        script.write("token", "secret");
        script.reply(
            "other",
            &Reply::Http {
                code: 404,
                body: String::new(),
            },
        );
        script
    }

    pub(super) fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// Sets the reply to each URL whose path ends in `name`.
    pub(super) fn reply(&self, name: &str, reply: &Reply) {
        let body = if let Reply::Http { body, .. } = reply {
            body.as_str()
        } else {
            ""
        };
        self.write(
            &format!("{name}.status"),
            &format!("{:03} 0.01 \n", reply.code().unwrap_or(0)),
        );
        self.write(&format!("{name}.body"), body);
    }

    pub(super) fn object(&self, name: &str, object: &Value) {
        self.reply(
            name,
            &Reply::Http {
                code: 200,
                body: format!("{object:#}\n"),
            },
        );
    }

    /// Runs `commands` in place of the main loop, and returns the level, the cause and the remedy that they saw.
    pub(super) fn look(&self, commands: &str) -> [String; 3] {
        let functions = SCRIPT.split_once(MAIN).unwrap().0;
        let start = "level=0 kind=proved pause=1 namespace=a service=op target=a/op:443 absence=4 streak=3 proxy=p";
        let (_, seen) = self.shell(
            &format!("{functions}\n{start}\n{commands}\necho \"$level|$kind|$remedy\""),
            &[],
        );
        seen.trim_end()
            .split('|')
            .map(str::to_owned)
            .collect::<Vec<_>>()
            .try_into()
            .unwrap()
    }

    /// Runs the whole script with limits of 2 s. Returns whether it passed, and its log.
    pub(super) fn run(&self, checks: &[&str]) -> (bool, String) {
        self.shell(SCRIPT, checks)
    }

    fn shell(&self, script: &str, arguments: &[&str]) -> (bool, String) {
        let folder = self.0.path().to_str().unwrap();
        let script = ["/var/run/secrets/kubernetes.io/serviceaccount", "/dev/shm"]
            .iter()
            .fold(
                script.replace("/dev/termination-log", "/dev/null"),
                |script, path| script.replace(path, folder),
            );
        let path = format!(
            "{}/fixtures:{}",
            env!("CARGO_MANIFEST_DIR"),
            std::env::var("PATH").unwrap()
        );
        let variables = [
            ("PATH", path.as_str()),
            ("REPLIES", folder),
            ("LIMIT", "2"),
            ("ROLLOUT_LIMIT", "2"),
        ];
        let done = Command::new("sh")
            .args(["-c", &script, "probe"])
            .args(arguments)
            .envs(variables)
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&done.stderr), "");
        (
            done.status.success(),
            String::from_utf8(done.stdout).unwrap(),
        )
    }
}

/// The names in the script's table of causes.
pub(super) fn causes() -> impl Iterator<Item = &'static str> {
    let table = SCRIPT
        .split_once("  case $1 in\n")
        .unwrap()
        .1
        .split_once("  esac")
        .unwrap()
        .0;
    table
        .lines()
        .map(|line| line.trim().split_once(')').unwrap().0)
}
