//! The HelmReleases, each with its render.

use std::collections::{BTreeMap, HashSet, VecDeque};

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::flux::helm_release::{self, HelmRelease};
use crate::k8s::manifest::{Depth, Manifest, Object, View};
use crate::settings::{Config, NamespacedName};
use crate::syntax::stream::{InputError, Source};

/// A HelmRelease's namespace and name.
pub type Key = (String, String);

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("found no HelmRelease in the files")]
    Empty,
    #[error("--rendered names {0}, but there is no such HelmRelease")]
    UnknownRelease(String),
}

/// A release's rendered chart, as the command line names it.
pub struct Render {
    pub release: NamespacedName,
    pub sources: Vec<Source>,
    /// Named one by one, so it is a mistake if no release takes it.
    pub is_explicit: bool,
}

/// Everything parsed, before the releases are linked.
pub struct Inputs<'s> {
    files: Manifest<'s>,
    renders: BTreeMap<Key, Manifest<'s>>,
    /// Each release's object: the render that holds it, if any, and its place there.
    releases: IndexMap<Key, (Option<Key>, usize)>,
    parents: BTreeMap<Key, Key>,
}

impl<'s> Inputs<'s> {
    pub fn read(files: &'s [Source], renders: &'s [Render], config: &Config) -> Result<Self, FleetError> {
        let mut unclaimed: BTreeMap<_, _> = renders
            .par_iter()
            .map(|it| {
                (
                    (it.release.name.clone(), it.release.namespace.clone()),
                    (it, Manifest::read(&it.sources, Depth::Fleet, None)),
                )
            })
            .collect();
        let rendered: HashSet<_> =
            renders.iter().flat_map(|render| &render.sources).map(|source| &source.name).collect();
        let files = Manifest::read(files.iter().filter(|file| !rendered.contains(&file.name)), Depth::Objects, None)?;
        let mut inputs = Self { files, renders: BTreeMap::new(), releases: IndexMap::new(), parents: BTreeMap::new() };
        let mut queue = VecDeque::new();
        for (place, release) in releases_in(&inputs.files) {
            // A kustomization may supply the namespace, and then --rendered is what shows it.
            let namesakes: Vec<_> = unclaimed
                .range((release.name().to_owned(), None)..)
                .take_while(|((name, _), _)| name == release.name())
                .collect();
            let shown = if let [((_, namespace), _)] = namesakes[..] { namespace.as_deref() } else { None };
            let namespace = release.namespace().or(config.namespace.as_deref()).or(shown).unwrap_or("default");
            queue.push_back(((namespace.to_owned(), release.name().to_owned()), None, place));
        }
        while let Some((key, parent, place)) = queue.pop_front() {
            if let Some(parent) = parent.as_ref().filter(|parent| **parent != key) {
                inputs.parents.insert(key.clone(), Key::clone(parent));
            }
            if inputs.releases.contains_key(&key) {
                // A release in a file and in a render is one release. Twice in files, neither can be trusted.
                let cause = "this HelmRelease is given twice: pass the files of one cluster, after `kustomize build` if they are overlays";
                if parent.is_none() { return Err(inputs.files.all()[place].error(&[], cause).into()) } else { continue }
            }
            inputs.releases.insert(key.clone(), (parent, place));
            let Some((_, manifest)) = take(&mut unclaimed, &key) else { continue };
            let namespace = inputs.object(&key).spec()["targetNamespace"].nonempty().unwrap_or(&key.0).to_owned();
            let mut manifest = manifest?;
            manifest.namespace = Some(namespace.clone());
            for (place, child) in releases_in(&manifest) {
                queue.push_back((
                    (child.namespace().unwrap_or(&namespace).to_owned(), child.name().to_owned()),
                    Some(key.clone()),
                    place,
                ));
            }
            inputs.renders.insert(key, manifest);
        }
        // Where an edge names the same release, the finding about that edge says more than an error.
        let awaited: HashSet<_> =
            inputs.releases().iter().flat_map(Release::depends_on).map(|(_, name)| name).collect();
        let mut unknown = unclaimed.values().map(|(render, _)| render).filter(|render| render.is_explicit);
        match unknown.find(|render| !awaited.contains(&render.release.name)) {
            _ if inputs.releases.is_empty() => Err(FleetError::Empty),
            Some(render) => Err(FleetError::UnknownRelease(render.release.to_string())),
            None => Ok(inputs),
        }
    }

    fn object(&self, key: &Key) -> &Object<'s> {
        let (holder, place) = &self.releases[key];
        &holder.as_ref().map_or(&self.files, |holder| &self.renders[holder]).all()[*place]
    }

    /// The objects in the files beside the HelmReleases, such as Namespaces.
    pub fn loose_objects(&self) -> impl Iterator<Item = &Object<'s>> {
        self.files.objects()
    }

    /// In order of namespace and name.
    pub fn releases(&self) -> Vec<Release<'_>> {
        let mut keys: Vec<_> = self.releases.keys().collect();
        keys.sort();
        let release = |key: &&Key| Release {
            key: Key::clone(key),
            flux: HelmRelease(self.object(key)),
            // A failed `helm template` leaves an empty file, which proves nothing.
            render: self.renders.get(*key).filter(|render| !render.all().is_empty()),
            parent: self.parents.get(*key).and_then(|parent| keys.binary_search(&parent).ok()),
            is_generated: self.releases[*key].0.is_some(),
        };
        keys.iter().map(release).collect()
    }
}

fn take<T>(renders: &mut BTreeMap<(String, Option<String>), T>, (namespace, name): &Key) -> Option<T> {
    renders.remove(&(name.clone(), Some(namespace.clone()))).or_else(|| renders.remove(&(name.clone(), None)))
}

fn releases_in<'a, 's>(manifest: &'a Manifest<'s>) -> impl Iterator<Item = (usize, &'a Object<'s>)> {
    manifest.all().iter().enumerate().filter(|(_, object)| object.is(helm_release::GROUP, helm_release::KIND))
}

pub struct Release<'m> {
    pub key: Key,
    pub flux: HelmRelease<'m>,
    pub render: Option<&'m Manifest<'m>>,
    /// The release whose chart creates this one.
    pub parent: Option<usize>,
    /// Its HelmRelease was read from a render.
    pub is_generated: bool,
}

impl<'m> Release<'m> {
    pub fn objects(&self) -> impl Iterator<Item = &'m Object<'m>> + use<'m> {
        self.render.into_iter().flat_map(Manifest::objects).filter(|object| object.is_installed())
    }

    pub fn namespace_of(&self, object: &'m Object<'m>) -> &'m str {
        self.render.and_then(|render| render.namespace_of(object)).unwrap_or_default()
    }

    pub fn depends_on(&self) -> impl Iterator<Item = Key> {
        let entries = self.flux.0.spec()["dependsOn"].items().iter();
        entries.map(|entry| {
            (entry["namespace"].nonempty().unwrap_or(&self.key.0).to_owned(), entry["name"].text().to_owned())
        })
    }
}

impl std::fmt::Display for Release<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.key.0, self.key.1)
    }
}
