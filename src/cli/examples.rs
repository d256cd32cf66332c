//! `--admits` and `--refuses`, which `wait` and `helm` share.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::k8s::manifest::{Manifest, Reading, View};
use crate::prober::examples::{Example, Expected};
use crate::syntax::yaml::path;
use crate::system::files;

#[derive(clap::Args)]
#[command(next_help_heading = "The webhook's answer")]
pub(super) struct ExampleFlags {
    /// Also wait until a dry run of each object in this file or folder is admitted (repeatable)
    #[arg(long, value_name = "FILE")]
    admits: Vec<PathBuf>,
    /// Also wait until a webhook denies a dry run of each object in this file or folder (repeatable)
    #[arg(long, value_name = "FILE")]
    refuses: Vec<PathBuf>,
}

impl ExampleFlags {
    pub(super) fn reads_stdin(&self) -> bool {
        let mut paths = self.admits.iter().chain(&self.refuses);
        paths.any(|path| path.as_os_str() == "-")
    }

    pub(super) fn read(&self) -> Result<Vec<Example>> {
        let mut examples = Vec::new();
        for path in &self.admits {
            examples.extend(read(path, Expected::Admitted)?);
        }
        for path in &self.refuses {
            examples.extend(read(path, Expected::Refused)?);
        }
        Ok(examples)
    }
}

fn read(path: &PathBuf, expected: Expected) -> Result<Vec<Example>> {
    let sources = files::read_all(std::slice::from_ref(path))?;
    let manifest = Manifest::load(&sources, Reading::Objects, None)?;
    if manifest.all().is_empty() {
        bail!(
            "{} holds no object, so it would prove nothing",
            path.display()
        );
    }

    let mut examples = Vec::new();
    for object in manifest.all() {
        let mut value = object.value.clone();
        let is_named = !object.name().is_empty() || value["metadata"]["generateName"].is_string();
        if !is_named || value["apiVersion"].nonempty().is_none() {
            let cause = "an example needs an apiVersion, a kind and a name";
            return Err(object.error(&path!["metadata"], cause).into());
        }

        // A copy of a live object has this, and the apiserver refuses to create one that does.
        if let Some(metadata) = value["metadata"].as_object_mut() {
            metadata.shift_remove("resourceVersion");
        }
        examples.push(Example {
            file: object.document.source.name.clone(),
            title: object.to_string(),
            object: value,
            expected,
        });
    }
    Ok(examples)
}
