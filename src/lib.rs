//! Holds a Kubernetes release until the apiserver can really call its webhooks.
//!
//! [`render()`] adds a gate to a release's manifests, as the post-renderer does. [`check()`] finds the
//! faults that those manifests already show. [`cli::run`] is the whole program.
//!
//! `docs/architecture.md` has the map of the private modules.

#![deny(unreachable_pub)]

mod check;
pub mod cli;
mod cluster;
mod contract;
mod flux;
mod gates;
mod k8s;
mod prober;
mod relay;
mod repo;
mod report;
mod settings;
mod syntax;
mod system;
mod targets;
#[cfg(test)]
mod testing;

pub use gates::forms::Output;
pub use report::Entry as Finding;
pub use settings::Settings;
/// The entry of `tests/fuzz`. It is no part of the API.
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use syntax::invariants;
pub use syntax::stream::{InputError, Source};

/// Why manifests could not be gated or checked. The message names the cause and its place.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(gates::forms::FormError);

/// Adds a gate for the webhooks in `manifests`.
///
/// Unlike the program, this does not look at the environment or at the calling process. Set `host` in
/// the settings unless kubectl or the Helm 4 program applies the result.
///
/// ```
/// use webhook_gate::{Settings, Source, render};
///
/// let manifests = Source::new("operator.yaml", std::fs::read("fixtures/operator.yaml")?)?;
/// let output = render(&manifests, &Settings::default())?;
/// assert!(output.text().starts_with(&manifests.text) && output.text().contains("kind: Job"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn render(manifests: &Source, settings: &Settings) -> Result<Output, Error> {
    use settings::hosts::{CallerKind, Clues};
    let rendered = gates::forms::stream::render(manifests, settings, |has_annotation| {
        settings.delivery.host.for_stream(&Clues {
            variable: &|_| None,
            has_annotation,
            caller: &|| CallerKind::Other,
        })
    });
    let rendered = rendered.map_err(Error)?;

    Ok(Output {
        text: rendered.pieces(manifests).concat(),
        notes: rendered.notes,
    })
}

/// Finds the webhook faults in `manifests`, the gravest first. Certificates are judged as of `now`.
///
/// ```
/// use webhook_gate::{Settings, Source, check};
///
/// let text = std::fs::read_to_string("fixtures/operator.yaml")?.replace("port: 443", "port: 8443");
/// let findings = check(&Source::new("operator.yaml", text.into())?, &Settings::default(), std::time::SystemTime::now())?;
/// assert_eq!((findings[0].id().as_str(), findings[0].is_error()), ("port-missing", true));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn check(
    manifests: &Source,
    settings: &Settings,
    now: std::time::SystemTime,
) -> Result<Vec<Finding>, Error> {
    use k8s::manifest::{Manifest, Reading};
    let Settings { targets, lint, .. } = settings;
    let now = now
        .duration_since(std::time::UNIX_EPOCH)
        .map_or(0, |time| time.as_secs() as i64);

    let manifest = Manifest::load([manifests], Reading::Objects, targets.namespace.as_deref());
    let manifest = manifest.map_err(|error| Error(error.into()))?;
    let findings =
        check::check(&manifest, None, targets, lint, now).map_err(|error| Error(error.into()))?;
    Ok(findings.iter().map(Finding::of).collect())
}
