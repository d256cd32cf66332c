//! What the tests share: the binary, the fixture, and certificates.

use std::path::{Path, PathBuf};

use base64::Engine;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use webhook_gate::manifest::{Depth, Manifest};
use webhook_gate::stream::Source;

pub const OPERATOR: &str = include_str!("../../fixtures/operator.yaml");
pub const HOST: &str = "widget-webhook.widgets.svc";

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
        assert_eq!((self.code, self.stdout.as_str()), (2, ""), "{}", self.stderr);
        self.stderr
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// Each finding as "severity id".
    #[track_caller]
    pub fn findings(&self) -> Vec<String> {
        let name = |it: &Value| format!("{} {}", it["severity"].as_str().unwrap(), it["id"].as_str().unwrap());
        self.json()["findings"].as_array().unwrap().iter().map(name).collect()
    }
}

pub fn command(arguments: &[&str]) -> assert_cmd::Command {
    let mut command = assert_cmd::cargo::cargo_bin_cmd!("webhook-gate");
    command.args(arguments);
    command
}

pub fn finish(command: &mut assert_cmd::Command, stdin: impl AsRef<[u8]>) -> Run {
    let output = command.write_stdin(stdin.as_ref()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn run(arguments: &[&str], stdin: impl AsRef<[u8]>) -> Run {
    finish(&mut command(arguments), stdin)
}

pub fn source(text: &str) -> Source {
    Source { name: "test".to_owned(), text: text.to_owned() }
}

pub fn objects(text: &str) -> Vec<Value> {
    let source = source(text);
    Manifest::read([&source], Depth::Full, None)
        .unwrap()
        .into_objects()
        .into_iter()
        .map(|object| object.value)
        .collect()
}

/// What rendering adds after `input`.
#[track_caller]
pub fn appended(arguments: &[&str], input: &str) -> Vec<Value> {
    objects(run(arguments, input).ok().strip_prefix(input).expect("the output starts with the input"))
}

pub fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{}", webhook_gate::yaml::to_string(object))).collect()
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
        Self { service, workload, certificate, configuration, more: Vec::new() }.and(change)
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
        self.certificate["data"] =
            json!({"tls.crt": base64(certificate), "tls.key": base64("-----BEGIN PRIVATE KEY-----\nhush\n")});
        self.webhook()["clientConfig"]["caBundle"] = base64(bundle).into();
    }

    pub fn intercept(&mut self, group: &str, resource: &str) {
        self.webhook()["rules"] =
            json!([{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}]);
    }

    pub fn yaml(&self) -> String {
        let all = [&self.service, &self.workload, &self.certificate, &self.configuration].into_iter().chain(&self.more);
        stream(&all.filter(|object| !object.is_null()).cloned().collect::<Vec<_>>())
    }
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn job(name: &str, arguments: &[&str]) -> Value {
    let mut job = object("batch/v1", "Job", name);
    job["spec"] = json!({"template": {"spec": {"containers": [{"name": "job", "args": arguments}]}}});
    job
}

pub fn hook(mut object: Value, event: &str, weight: i64) -> Value {
    object["metadata"]["annotations"] = json!({"helm.sh/hook": event, "helm.sh/hook-weight": weight.to_string()});
    object
}

pub fn base64(text: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(text)
}

pub type Authority = CertifiedIssuer<'static, KeyPair>;

pub fn ca_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

pub fn authority(name: &str) -> Authority {
    CertifiedIssuer::self_signed(ca_params(name), KeyPair::generate().unwrap()).unwrap()
}

pub fn issue(authority: &Authority, host: &str, change: impl FnOnce(&mut CertificateParams)) -> String {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    change(&mut params);
    params.signed_by(&KeyPair::generate().unwrap(), authority).unwrap().pem()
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
    std::env::var_os("WEBHOOK_GATE_CORPUS").expect("WEBHOOK_GATE_CORPUS is set").into()
}

#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+) => {{
        let text = &$text;
        $(assert!(text.contains($part), "{:?} is not in:\n{text}", $part);)+
    }};
}
