//! Reads the renders that `order` is given, where `fleet` would make them itself.

use std::path::Path;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use rayon::prelude::*;

use crate::flux::model::rendered::GivenRender;
use crate::settings::NamespacedName;
use crate::system::files;

/// `argument` is `[NAMESPACE/]NAME=PATH`, or a folder with `NAMESPACE/NAME.yaml` or `NAMESPACE/NAME/` for each release.
pub(crate) fn read_renders(argument: &str) -> Result<Vec<GivenRender>> {
    if Path::new(argument).is_dir() {
        return read_folder(Path::new(argument));
    }

    let (release, path) = argument
        .split_once('=')
        .with_context(|| format!("--rendered {argument} is neither NS/NAME=FILE nor a folder"))?;
    let release = match release.split_once('/') {
        Some((namespace, name)) => NamespacedName {
            namespace: Some(namespace.to_owned()),
            name: name.to_owned(),
        },
        None => NamespacedName {
            namespace: None,
            name: release.to_owned(),
        },
    };
    Ok(vec![GivenRender {
        release,
        sources: files::read_all(&[path.into()])?,
        is_explicit: true,
    }])
}

fn read_folder(folder: &Path) -> Result<Vec<GivenRender>> {
    let paths = files::manifests_below(folder)?;
    let sources: Vec<_> = paths.par_iter().map(|path| files::read(path)).collect();

    let mut by_release: IndexMap<_, Vec<_>> = IndexMap::new();
    for (path, source) in paths.iter().zip(sources) {
        let below = path.strip_prefix(folder)?.with_extension("");
        let mut parts = below.iter().map(|part| part.to_string_lossy().into_owned());
        let (Some(namespace), Some(name)) = (parts.next(), parts.next()) else {
            bail!("{} is not laid out as NAMESPACE/NAME.yaml", path.display());
        };
        by_release
            .entry((namespace, name))
            .or_default()
            .push(source?);
    }

    let renders = by_release
        .into_iter()
        .map(|((namespace, name), sources)| GivenRender {
            release: NamespacedName {
                namespace: Some(namespace),
                name,
            },
            sources,
            is_explicit: false,
        });
    Ok(renders.collect())
}
