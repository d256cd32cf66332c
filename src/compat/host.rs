//! The forms of a gate, with tuples for results and one error for every refusal.

use super::config::{Config, Host};
use crate::flux::helm_release::HelmRelease;
use crate::gates::forms::{self, FormError};
use crate::gates::plan::PlanError;
use crate::k8s::manifest::{Manifest, Object};
use crate::settings::{NamespacedName, Settings};
use crate::syntax::stream::{InputError, Source};
use crate::targets::DetectError;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Detect(#[from] DetectError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error("the chart has nothing to gate: `webhook-gate list` shows what was skipped")]
    NothingToGate,
    #[error("{0}")]
    Refused(String),
}

impl From<FormError> for HostError {
    fn from(error: FormError) -> Self {
        match error {
            FormError::Input(error) => Self::Input(error),
            FormError::Detect(error) => Self::Detect(error),
            FormError::Plan(error) => Self::Plan(error),
            FormError::NothingToGate => Self::NothingToGate,
            other => Self::Refused(other.to_string()),
        }
    }
}

pub mod chart {
    use super::*;

    pub fn template(render: &Source, config: &Config) -> Result<(String, Vec<String>), HostError> {
        Ok(forms::chart::template(render, &config.into()).map(|output| (output.text, output.notes))?)
    }
}

pub mod flux {
    use super::*;
    pub use crate::gates::forms::flux::{Patched, Placement, STANDALONE_HEADER};
    pub use crate::settings::hosts::Controller;

    type Files = (Vec<(&'static str, String)>, Vec<String>);

    pub fn select<'m>(
        manifest: &'m Manifest<'m>,
        wanted: Option<&NamespacedName>,
        file: &str,
    ) -> Result<HelmRelease<'m>, HostError> {
        Ok(forms::flux::select(manifest, wanted, file)?)
    }

    pub fn patch(
        render: &Source,
        release: HelmRelease,
        config: &Config,
        controller: Controller,
    ) -> Result<Patched, HostError> {
        Ok(forms::flux::patch(render, release, &config.into(), controller)?)
    }

    pub fn standalone(
        render: &Source,
        release: HelmRelease,
        config: &Config,
        placement: &Placement,
    ) -> Result<Files, HostError> {
        Ok(forms::flux::standalone(render, release, &config.into(), placement).map(|it| (it.files, it.notes))?)
    }
}

pub mod krm {
    use super::*;
    pub use crate::gates::forms::krm::resource_list;

    pub fn function_config(list: &Object) -> Result<Config, InputError> {
        Config::frozen(&forms::krm::function_settings(list)?, &list.document)
    }

    pub fn transform(list: &Object, config: &Config) -> Result<(String, Vec<String>), HostError> {
        let settings = Settings::from(config);
        let host = settings.delivery.host.for_resource_list(&|_| None);
        Ok(forms::krm::transform(list, &settings, host).map(|output| (output.text, output.notes))?)
    }
}

pub mod render {
    use super::*;
    pub use crate::gates::forms::stream::Rendered;
    use crate::syntax::stream::HELM4_FILENAME;

    pub fn render(
        source: &Source,
        config: &Config,
        surroundings: impl FnOnce() -> Host,
    ) -> Result<Rendered, HostError> {
        Ok(forms::stream::render(source, &config.into(), |has_annotation| match config.host {
            Host::Auto if has_annotation(HELM4_FILENAME) => Host::Helm4.profile(),
            Host::Auto => surroundings().profile(),
            host => host.profile(),
        })?)
    }
}
