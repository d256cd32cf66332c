//! What the tests share: the binary, the fixture, and YAML in and out.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use webhook_gate::{Settings, Source};

pub(crate) use crate::testing::*;

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout
    }

    /// The message of a run that was refused, having printed nothing.
    #[track_caller]
    pub fn refused(self) -> String {
        assert_eq!(
            (self.code, self.stdout.as_str()),
            (2, ""),
            "{}",
            self.stderr
        );
        self.stderr
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// Each finding as "severity id".
    #[track_caller]
    pub fn findings(&self) -> Vec<String> {
        let name = |finding: &Value| {
            format!(
                "{} {}",
                finding["severity"].as_str().unwrap(),
                finding["id"].as_str().unwrap()
            )
        };
        self.json()["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(name)
            .collect()
    }
}

pub fn command(arguments: &[&str]) -> assert_cmd::Command {
    let mut command = assert_cmd::cargo::cargo_bin_cmd!("webhook-gate");
    command.args(arguments).env_remove("WEBHOOK_GATE_CONFIG");
    command
}

pub fn finish(command: &mut assert_cmd::Command, stdin: impl AsRef<[u8]>) -> Run {
    let output = command.write_stdin(stdin.as_ref()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub fn run(arguments: &[&str], stdin: impl AsRef<[u8]>) -> Run {
    finish(&mut command(arguments), stdin)
}

pub fn source(text: &str) -> Source {
    Source {
        name: "test".to_owned(),
        text: text.to_owned(),
    }
}

/// The objects of a YAML or JSON stream, read without the program's own code. A list of any kind gives its items.
pub fn objects(text: &str) -> Vec<Value> {
    // kubectl ends the last line, which shows in a block scalar.
    let mut text = text.trim_start_matches('\u{feff}').to_owned();
    if !text.ends_with('\n') {
        text.push('\n');
    }
    let json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&text)
        .into_iter()
        .collect();
    let documents = json.unwrap_or_else(|_| {
        serde_yaml::Deserializer::from_str(&text)
            .map(|document| Value::deserialize(document).unwrap())
            .collect()
    });
    let mut objects = Vec::new();
    for document in documents {
        if document["kind"].text().ends_with("List") && document["items"].is_array() {
            objects.extend_from_slice(document["items"].items());
        } else if !document.is_null() {
            objects.push(document);
        }
    }
    objects
}

pub trait View {
    /// The string, or "".
    fn text(&self) -> &str;
    /// The list's items, or none.
    fn items(&self) -> &[Value];
}

impl View for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}

/// The settings of a config file with these options.
pub fn settings(mut options: Value) -> Settings {
    options["apiVersion"] = "webhook-gate/v1".into();
    Settings::read(&source(&options.to_string())).unwrap()
}

/// What the library makes of `text`.
pub fn gated(text: &str, settings: &Settings) -> String {
    let output = webhook_gate::render(&source(text), settings).unwrap();
    output.text().to_owned()
}

/// What rendering adds after `input`.
#[track_caller]
pub fn appended(arguments: &[&str], input: &str) -> Vec<Value> {
    objects(
        run(arguments, input)
            .ok()
            .strip_prefix(input)
            .expect("the output starts with the input"),
    )
}

fn yaml(value: &Value) -> String {
    let options = serde_saphyr::ser_options! {
        folded_wrap_chars: usize::MAX,
        compact_list_indent: true,
        prefer_block_scalars: false,
    };
    serde_saphyr::to_string_with_options(value, options).unwrap()
}

pub fn stream(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{}", yaml(object)))
        .collect()
}

/// The fixture, to be changed.
#[derive(Clone)]
pub struct Operator {
    pub service: Value,
    pub workload: Value,
    pub certificate: Value,
    pub configuration: Value,
    pub more: Vec<Value>,
}

impl Operator {
    pub fn with(change: impl FnOnce(&mut Self)) -> Self {
        let [service, workload, certificate, configuration] = objects(OPERATOR).try_into().unwrap();
        Self {
            service,
            workload,
            certificate,
            configuration,
            more: Vec::new(),
        }
        .and(change)
    }

    pub fn and(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn webhook(&mut self) -> &mut Value {
        &mut self.configuration["webhooks"][0]
    }

    pub fn pod(&mut self) -> &mut Value {
        &mut self.workload["spec"]["template"]["spec"]
    }

    /// Takes cert-manager away, so that nothing shows where the CA comes from.
    pub fn without_issuer(&mut self) {
        self.certificate = Value::Null;
        self.configuration["metadata"]["annotations"] = Value::Null;
    }

    pub fn inline(&mut self, certificate: &str, bundle: &str) {
        self.without_issuer();
        self.certificate = object("v1", "Secret", "widget-webhook-tls");
        self.certificate["data"] = json!({"tls.crt": base64(certificate), "tls.key": base64("-----BEGIN PRIVATE KEY-----\nhush\n")});
        self.webhook()["clientConfig"]["caBundle"] = base64(bundle).into();
    }

    pub fn intercept(&mut self, group: &str, resource: &str) {
        self.webhook()["rules"] = json!([{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}]);
    }

    pub fn yaml(&self) -> String {
        let all = [
            &self.service,
            &self.workload,
            &self.certificate,
            &self.configuration,
        ]
        .into_iter()
        .chain(&self.more);
        stream(
            &all.filter(|object| !object.is_null())
                .cloned()
                .collect::<Vec<_>>(),
        )
    }
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn job(name: &str, arguments: &[&str]) -> Value {
    let mut job = object("batch/v1", "Job", name);
    job["spec"] =
        json!({"template": {"spec": {"containers": [{"name": "job", "args": arguments}]}}});
    job
}

pub fn hook(mut object: Value, event: &str, weight: i64) -> Value {
    object["metadata"]["annotations"] =
        json!({"helm.sh/hook": event, "helm.sh/hook-weight": weight.to_string()});
    object
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, text: &str) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn run(&self, arguments: &[&str], stdin: &str) -> Run {
        finish(command(arguments).current_dir(&self.0), stdin)
    }
}

/// The corpus of real charts, which is not part of the repository.
pub fn corpus() -> PathBuf {
    std::env::var_os("WEBHOOK_GATE_CORPUS")
        .expect("WEBHOOK_GATE_CORPUS is set")
        .into()
}

#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+) => {{
        let text = &$text;
        $(assert!(text.contains($part), "{:?} is not in:\n{text}", $part);)+
    }};
}
