//! Runs the gate's script with the system's shell, and `fixtures/curl` for curl.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::cluster::api::Reply;
use crate::contract::spec::Target;
use crate::gates::objects::script::{SCRIPT, argument};

/// The script's main loop starts here. All above it only defines things.
const MAIN: &str = "\nrestart_clock\n";

pub(super) struct Script(tempfile::TempDir);

/// What one look of the script has seen.
#[derive(Debug)]
pub(super) struct Seen {
    pub level: u8,
    pub cause: String,
    pub remedy: String,
}

impl Script {
    /// Any request that has not been given a reply gets a 404, and no pod can be reached.
    pub(super) fn new() -> Self {
        let script = Self(tempfile::tempdir().unwrap());
        script.write("token", "secret");
        script.write("visits", "28 timed out\n");
        script.reply("other", &super::http(404, ""));
        script
    }

    pub(super) fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub(super) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub(super) fn requests(&self) -> String {
        self.read("requests")
    }

    /// Sets the reply to each URL whose path ends in `name`.
    pub(super) fn reply(&self, name: &str, reply: &Reply) {
        let body = match reply {
            Reply::Http { body, .. } => body.as_str(),
            _ => "",
        };
        let status = format!("{:03} 0.01 \n", reply.code().unwrap_or(0));
        self.write(&format!("{name}.status"), &status);
        self.write(&format!("{name}.body"), body);
    }

    pub(super) fn object(&self, name: &str, object: &Value) {
        self.reply(name, &super::http(200, &format!("{object:#}\n")));
    }

    /// Runs `commands` for `target` in place of the main loop.
    pub(super) fn look(&self, target: &Target, commands: &str) -> Seen {
        let functions = SCRIPT.split_once(MAIN).unwrap().0;
        let start = "read_target $1; level=0 kind=proved pause=1 streak=3";
        let end = "echo \"$level|$kind|$remedy\"";
        let (_, seen) = self.shell(&format!("{functions}\n{start}\n{commands}\n{end}"), target);

        let words: Vec<_> = seen.trim_end().split('|').collect();
        Seen {
            level: words[0].parse().unwrap(),
            cause: words[1].to_owned(),
            remedy: words[2].to_owned(),
        }
    }

    /// Runs the whole script with a limit of 2 s for a fault. Returns whether it passed, and its log.
    pub(super) fn run(&self, target: &Target) -> (bool, String) {
        self.shell(&SCRIPT, target)
    }

    /// Does the same, with these assignments to the variables that the gate's pod has.
    pub(super) fn run_with(&self, variables: &str, target: &Target) -> (bool, String) {
        self.shell(&format!("{variables}\n{}", *SCRIPT), target)
    }

    fn shell(&self, script: &str, target: &Target) -> (bool, String) {
        let folder = self.0.path().to_str().unwrap();
        let script = script
            .replace("/dev/termination-log", &format!("{folder}/message"))
            .replace("/var/run/secrets/kubernetes.io/serviceaccount", folder)
            .replace("/dev/shm", folder)
            // Each request to the fake curl starts processes, and one of a kind tells as much as many.
            .replace("pods * 12", "3");
        let path = std::env::var("PATH").unwrap();

        let done = Command::new("sh")
            .args(["-c", &script, "probe", &argument(target)])
            .env(
                "PATH",
                format!("{}/fixtures:{path}", env!("CARGO_MANIFEST_DIR")),
            )
            .env("REPLIES", folder)
            .envs([("LIMIT", "2"), ("ROLLOUT_LIMIT", "99"), ("PATIENCE", "99")])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&done.stderr), "");
        let log = String::from_utf8(done.stdout).unwrap();
        (done.status.success(), log)
    }
}
