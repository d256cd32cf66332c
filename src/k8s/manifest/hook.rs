//! Helm's and Argo CD's hook annotations.

use super::needs::{DEFINITION, Needs};
use super::object::Object;

/// The events on which a gate runs.
pub(crate) const POST_EVENTS: [&str; 3] = ["post-install", "post-upgrade", "post-rollback"];

pub(crate) const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
pub(crate) const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";

/// Every object that is a hook. Both annotations end in this word, so one search finds either.
pub(crate) const HOOKS: Needs = Needs {
    words: &["/hook"],
    kinds_with_word: &[(DEFINITION, "/hook")],
    ..Needs::NOTHING
};

#[derive(Clone, Debug)]
pub(crate) struct Hook {
    pub events: Vec<String>,
    pub weight: i64,
}

impl Hook {
    pub(crate) fn runs_on(&self, event: &str) -> bool {
        self.events.iter().any(|own| own == event)
    }

    /// Whether it runs on an event on which a gate runs too.
    pub(crate) fn is_post(&self) -> bool {
        POST_EVENTS.iter().any(|event| self.runs_on(event))
    }
}

impl Object<'_> {
    /// What its Helm annotations say, if it is one of Helm's hooks.
    pub(crate) fn hook(&self) -> Option<Hook> {
        let events = self.annotation("helm.sh/hook")?;
        let events = events.split(',').map(|event| event.trim().to_lowercase());

        Some(Hook {
            events: events.collect(),
            // Helm reads a weight that is no integer as 0.
            weight: self.integer_annotation("helm.sh/hook-weight").unwrap_or(0),
        })
    }

    fn integer_annotation(&self, key: &str) -> Option<i64> {
        self.annotation(key)?.parse().ok()
    }

    /// Whether it is a hook of Helm or of Argo CD.
    pub(crate) fn is_any_hook(&self) -> bool {
        self.hook().is_some() || self.annotation(ARGO_HOOK).is_some()
    }

    /// Its place among the hooks that run after the release's objects, if it is one of them.
    pub(crate) fn post_weight(&self, under_argo: bool) -> Option<i64> {
        let helm_weight = self.hook().filter(Hook::is_post).map(|hook| hook.weight);
        if !under_argo {
            return helm_weight;
        }

        // Argo CD falls back on Helm's annotations where its own are absent.
        let is_post = match self.annotation(ARGO_HOOK) {
            Some(phases) => phases.contains("PostSync"),
            None => helm_weight.is_some(),
        };
        let wave = self.integer_annotation(ARGO_WAVE).or(helm_weight);
        is_post.then_some(wave.unwrap_or(0))
    }

    /// Whether it exists once the release is installed, unlike a test or a deletion hook.
    pub(crate) fn is_installed(&self) -> bool {
        self.hook().is_none_or(|hook| {
            hook.is_post() || hook.runs_on("pre-install") || hook.runs_on("pre-upgrade")
        })
    }

    /// Whether it is first created after the release's ordinary objects.
    pub(crate) fn comes_late(&self) -> bool {
        self.hook()
            .is_some_and(|hook| hook.is_post() && !hook.runs_on("pre-install"))
    }
}
