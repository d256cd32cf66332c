//! Flags, laid over the config file to give one validated [`Settings`].

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use k8s_openapi::api::core::v1::{Affinity, Toleration};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::settings::hosts::HostChoice;
use crate::settings::{Delivery, NamespacedName, ServiceRef, Settings, Timeout};
use crate::syntax::stream::Source;
use crate::system::files;

/// It names the config file where `--config` does not, as under a host that passes no arguments.
const CONFIG_VARIABLE: &str = "WEBHOOK_GATE_CONFIG";

#[derive(Args)]
#[command(next_help_heading = "Targets")]
pub(super) struct TargetFlags {
    /// Read options from a YAML file; flags win over it [default: $WEBHOOK_GATE_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The namespace of objects that name none
    #[arg(long, short, value_name = "NS")]
    namespace: Option<String>,
    /// Gate this Service too (repeatable)
    #[arg(long = "service", value_name = "NS/NAME:PORT")]
    services: Vec<ServiceRef>,
    /// Leave this Service alone (repeatable)
    #[arg(long, value_name = "NS/NAME")]
    skip: Vec<NamespacedName>,
    /// Gate no webhook that is only inferred from an operator's rights and ports
    #[arg(long)]
    no_infer: bool,
}

impl TargetFlags {
    pub(super) fn settings(&self) -> Result<Settings> {
        validated(self.over(read_settings(self.config.as_deref())?))
    }

    /// The config file that [`Self::settings`] reads.
    pub(super) fn config_file(&self) -> Option<PathBuf> {
        let from_variable = crate::system::caller::variable(CONFIG_VARIABLE);
        self.config.clone().or(from_variable.map(PathBuf::from))
    }

    fn over(&self, mut settings: Settings) -> Settings {
        settings.targets.namespace = self.namespace.clone().or(settings.targets.namespace);
        settings.targets.services.extend(self.services.clone());
        settings.targets.skip.extend(self.skip.clone());
        settings.targets.no_infer |= self.no_infer;
        settings
    }
}

#[derive(Args)]
#[command(next_help_heading = "Probe")]
pub(super) struct ProbeFlags {
    /// How long to wait for the webhooks [default: 120s]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Timeout>,
    /// Fail on a stage that cannot be proved
    #[arg(long)]
    strict: bool,
    /// Log a fault, and pass anyway
    #[arg(long)]
    warn_only: bool,
    /// Use only the service proxy: no canary and no other right
    #[arg(long)]
    proxy_only: bool,
    /// Check no path: any answer will do
    #[arg(long)]
    accept_404: bool,
}

impl ProbeFlags {
    pub(super) fn over(&self, mut settings: Settings) -> Result<Settings> {
        settings.probe.timeout = self.timeout.unwrap_or(settings.probe.timeout);
        settings.probe.strict |= self.strict;
        settings.probe.warn_only |= self.warn_only;
        settings.probe.proxy_only |= self.proxy_only;
        settings.probe.accept_404 |= self.accept_404;
        validated(settings)
    }
}

#[derive(Args)]
pub(super) struct GateFlags {
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    probe: ProbeFlags,
    /// How long new pods may take before the timeout starts [default: 4/3 of the timeout]
    #[arg(long, value_name = "TIME", help_heading = "Probe")]
    rollout_timeout: Option<Timeout>,
    #[command(flatten)]
    delivery: DeliveryFlags,
    #[command(flatten)]
    pod: PodFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Delivery")]
struct DeliveryFlags {
    /// What applies the output [default: auto]
    #[arg(long, value_parser = host())]
    host: Option<HostChoice>,
    /// How the gate runs [default: by host]
    #[arg(long)]
    delivery: Option<Delivery>,
    /// Keep a failed Job also where Helm has printed its log
    #[arg(long)]
    keep_failed: bool,
    /// Argo CD: run in this sync wave instead of after the sync
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    sync_wave: Option<i32>,
}

#[derive(Args)]
#[command(next_help_heading = "The gate's pod")]
struct PodFlags {
    /// Run the native prober from this image instead of the script
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Run the script on this image, which needs busybox and curl
    #[arg(long, value_name = "REF")]
    curl_image: Option<String>,
    /// A label for every object and the pod (repeatable)
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// An annotation for every object and the pod (repeatable)
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = pair)]
    annotations: Vec<(String, String)>,
    /// Resource requests, as in cpu=100m,memory=64Mi
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = pair, value_delimiter = ',')]
    requests: Vec<(String, String)>,
    /// Resource limits, as in cpu=200m,memory=128Mi
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = pair, value_delimiter = ',')]
    limits: Vec<(String, String)>,
    /// Replaces the workload's node selector (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    node_selector: Vec<(String, String)>,
    /// Replaces the workload's tolerations (repeatable)
    #[arg(long = "toleration", value_name = "KEY[=VALUE][:EFFECT]", value_parser = toleration)]
    tolerations: Vec<Toleration>,
    /// The pod's affinity, as JSON, in place of the workload's required nodes
    #[arg(long, value_name = "JSON", value_parser = affinity)]
    affinity: Option<Affinity>,
    /// The pod's priority class. It inherits none
    #[arg(long, value_name = "NAME")]
    priority_class_name: Option<String>,
    /// Adds to the workload's pull secrets (repeatable)
    #[arg(long = "image-pull-secret", value_name = "NAME")]
    image_pull_secrets: Vec<String>,
    /// Set no user or group ID, for OpenShift
    #[arg(long)]
    omit_uid: bool,
    /// Add the NetworkPolicy that lets the pod's TCP traffic out, also under --proxy-only
    #[arg(long)]
    network_policy: bool,
    /// Run the pod on its node's network
    #[arg(long)]
    host_network: bool,
}

impl GateFlags {
    /// The flag alone, for when the settings cannot be read.
    pub(super) fn host(&self) -> HostChoice {
        self.delivery.host.unwrap_or_default()
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        self.over(self.file()?)
    }

    pub(super) fn config_file(&self) -> Result<Option<ConfigFile>> {
        ConfigFile::named(self.targets.config.as_deref())
    }

    pub(super) fn has_timeout(&self) -> bool {
        self.probe.timeout.is_some()
    }

    /// The config file's settings, without the flags.
    pub(super) fn file(&self) -> Result<Settings> {
        read_settings(self.targets.config.as_deref())
    }

    pub(super) fn over(&self, base: Settings) -> Result<Settings> {
        let mut settings = self.targets.over(base);
        let (delivery, pod) = (&self.delivery, &self.pod);
        settings.delivery.host = delivery.host.unwrap_or(settings.delivery.host);
        settings.delivery.mode = delivery.delivery.or(settings.delivery.mode);
        settings.delivery.keep_failed |= delivery.keep_failed;
        settings.delivery.sync_wave = delivery.sync_wave.or(settings.delivery.sync_wave);
        settings.probe.image = pod.image.clone().or(settings.probe.image);
        settings.probe.curl_image = pod.curl_image.clone().or(settings.probe.curl_image);
        settings.pod.labels.extend(pod.labels.clone());
        settings.pod.annotations.extend(pod.annotations.clone());
        let resources = settings.pod.resources.get_or_insert_default();
        for (figures, flags) in [
            (&mut resources.requests, &pod.requests),
            (&mut resources.limits, &pod.limits),
        ] {
            for (name, amount) in flags {
                figures
                    .get_or_insert_default()
                    .insert(name.clone(), Quantity(amount.clone()));
            }
        }
        if !pod.node_selector.is_empty() {
            settings
                .pod
                .node_selector
                .get_or_insert_default()
                .extend(pod.node_selector.clone());
        }
        if !pod.tolerations.is_empty() {
            settings
                .pod
                .tolerations
                .get_or_insert_default()
                .extend(pod.tolerations.clone());
        }
        settings.pod.affinity = pod.affinity.clone().or(settings.pod.affinity);
        settings.pod.priority_class_name = pod
            .priority_class_name
            .clone()
            .or(settings.pod.priority_class_name);
        settings
            .pod
            .image_pull_secrets
            .extend(pod.image_pull_secrets.clone());
        settings.pod.omit_uid |= pod.omit_uid;
        settings.pod.network_policy |= pod.network_policy;
        settings.pod.host_network |= pod.host_network;
        settings.probe.rollout_timeout = self.rollout_timeout.or(settings.probe.rollout_timeout);
        self.probe.over(settings)
    }
}

pub(super) struct ConfigFile {
    pub source: Source,
    pub settings: Settings,
}

impl ConfigFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        tracing::debug!(path = %path.display(), "reading the config file");
        let source = files::read(path)?;
        Ok(Self {
            settings: Settings::read(&source)?,
            source,
        })
    }

    /// Reads the file that `flag` names, or else the environment.
    fn named(flag: Option<&Path>) -> Result<Option<Self>> {
        match (flag, std::env::var_os(CONFIG_VARIABLE)) {
            (Some(path), _) => Self::read(path).map(Some),
            (None, Some(path)) if !path.is_empty() => {
                Self::read(path.as_ref()).map(Some).context(CONFIG_VARIABLE)
            }
            _ => Ok(None),
        }
    }
}

/// The settings of the config file that `flag` or the environment names. Without one, gives the defaults.
pub(super) fn read_settings(flag: Option<&Path>) -> Result<Settings> {
    Ok(ConfigFile::named(flag)?
        .map(|file| file.settings)
        .unwrap_or_default())
}

fn validated(settings: Settings) -> Result<Settings> {
    settings.validate()?;
    Ok(settings)
}

fn host() -> impl TypedValueParser<Value = HostChoice> {
    PossibleValuesParser::new(HostChoice::possible_values())
        .map(|name| HostChoice::named(&name).unwrap_or_default())
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Reads a toleration in the syntax of `kubectl taint`.
fn toleration(text: &str) -> Result<Toleration, &'static str> {
    let (taint, effect) = text.split_once(':').unwrap_or((text, ""));
    let (key, value) = taint.split_once('=').unwrap_or((taint, ""));
    if !["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect) {
        return Err("the effect must be NoSchedule, PreferNoSchedule or NoExecute");
    }
    let given = |word: &str| (!word.is_empty()).then(|| word.to_owned());
    let operator = if value.is_empty() { "Exists" } else { "Equal" };
    Ok(Toleration {
        key: given(key),
        operator: given(operator),
        value: given(value),
        effect: given(effect),
        toleration_seconds: None,
    })
}

/// The text goes through the config file's reader, which refuses unknown keys.
fn affinity(text: &str) -> Result<Affinity, String> {
    let value: serde_json::Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let file =
        serde_json::json!({"apiVersion": crate::contract::spec::API_VERSION, "affinity": value});
    let source = Source {
        name: String::new(),
        text: file.to_string(),
    };
    Ok(Settings::read(&source)
        .map_err(|error| error.cause)?
        .pod
        .affinity
        .unwrap_or_default())
}
