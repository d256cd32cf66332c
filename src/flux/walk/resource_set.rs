//! Expands one ResourceSet of the Flux Operator. It is a Go template, so only the operator's own program can.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::known::Known;
use super::output::Applied;
use crate::flux::model::key::Key;
use crate::repo::tools::Tools;
use crate::syntax::json::View;
use crate::syntax::stream::Source;
use crate::syntax::yaml;
use crate::system::programs::Program;

const PROGRAM: &str = "flux-operator";
const PROVIDER: &str = "ResourceSetInputProvider";

/// All that decides what a set generates.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Expansion {
    set: Value,
    providers: Vec<Value>,
}

impl Expansion {
    pub(super) fn of(set: &Value, known: &Known) -> Result<Self> {
        if !set["spec"]["steps"].is_null() {
            bail!("the order of its steps is not simulated");
        }

        let mut providers = Vec::new();
        for reference in set["spec"]["inputsFrom"].items() {
            let name = reference["name"]
                .nonempty()
                .context("it selects its inputs by labels")?;
            let key = Key {
                kind: PROVIDER,
                name,
                ..Key::of(set)
            };
            let provider = known
                .get(key)
                .with_context(|| format!("{key} is not in Git"))?;
            if provider["spec"]["type"] != "Static" {
                bail!("only the cluster knows the inputs that {key} gives");
            }
            providers.push(provider.clone());
        }
        if !providers.is_empty() && set["spec"].any_text(&takes_id) {
            bail!("it takes `inputs.id` from a provider, which only the cluster knows");
        }

        Ok(Self {
            set: set.clone(),
            providers,
        })
    }

    pub(super) fn run(&self, title: &str, tools: &Tools) -> Result<Applied> {
        let program =
            Program::find(PROGRAM, &[]).with_context(|| format!("{PROGRAM} is not on the PATH"))?;
        let namespace = Key::of(&self.set).namespace;

        // The program takes one file of providers, however many there are.
        let mut files = vec![("filename", yaml::to_string(&self.set))];
        if !self.providers.is_empty() {
            let documents: Vec<_> = self.providers.iter().map(yaml::to_string).collect();
            files.push(("inputs-from-provider", documents.join("---\n")));
        }

        let key = json!([program.identity(), files]);
        let built = tools.cache.computed(&key, || {
            let scratch = tools.cache.scratch()?;
            let mut arguments = ["build", "resourceset", "-n", namespace]
                .map(str::to_owned)
                .to_vec();
            for (flag, text) in &files {
                let file = scratch.path().join(format!("{flag}.yaml"));
                fs_err::write(&file, text)?;
                arguments.push(format!("--{flag}={}", file.display()));
            }
            program.run(arguments).map_err(|error| tools.tidied(&error))
        })?;
        Applied::read(Source::new(title, built)?, namespace)
    }
}

/// A provider's `id` comes from its UID. The program makes one up, which would give objects the wrong names.
fn takes_id(template: &str) -> bool {
    let mut rests = template.split("inputs.id").skip(1);
    rests.any(|rest| !rest.starts_with(|next: char| next.is_alphanumeric() || next == '_'))
}
