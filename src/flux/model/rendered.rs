//! Builds a fleet from files of HelmReleases and from renders that the user has made.

use std::collections::{BTreeMap, HashSet, VecDeque};

use rayon::prelude::*;

use super::fleet::{Fleet, Scope, Unit, UnitId};
use super::{helm_release, kustomization, lineage};
use crate::k8s::manifest::{self, Budget, Manifest, Needs, Object, Reading, View};
use crate::settings::NamespacedName;
use crate::syntax::stream::{InputError, Source};

/// What ties releases together. Of every other object, the type and the metadata are enough.
pub(crate) const NEEDS: [Needs; 3] = [
    manifest::PODS,
    manifest::DIALS,
    Needs {
        kinds: &[helm_release::KIND, "Secret"],
        ..Needs::NOTHING
    },
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum FleetError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("found no HelmRelease in the files")]
    Empty,
    #[error("--rendered names {0}, but there is no such HelmRelease")]
    UnknownRelease(String),
}

/// A release's rendered chart, or a part of it, as the command line names it.
pub(crate) struct Render {
    pub release: NamespacedName,
    pub sources: Vec<Source>,
    /// The user named it by itself, so it is a mistake if no release takes it.
    pub is_explicit: bool,
}

/// Everything parsed, before the releases are linked.
pub(crate) struct Inputs<'s> {
    files: Manifest<'s>,
    renders: BTreeMap<UnitId, Manifest<'s>>,
    declarations: BTreeMap<UnitId, Declaration>,
    parents: BTreeMap<UnitId, UnitId>,
}

/// Where a unit's declaration stands.
struct Declaration {
    /// The release whose render holds it. Without one, it is in the files.
    holder: Option<UnitId>,
    place: usize,
}

/// The renders that no release has taken yet, by its name and then its namespace.
type Unclaimed<'s> =
    BTreeMap<(String, Option<String>), Vec<(&'s Render, Result<Manifest<'s>, InputError>)>>;

impl<'s> Inputs<'s> {
    /// `namespace` is that of the HelmReleases that name none.
    pub(crate) fn load(
        files: &'s [Source],
        renders: &'s [Render],
        namespace: Option<&str>,
    ) -> Result<Self, FleetError> {
        let budget = Budget::default();
        let parse = |it: &'s Render| {
            (
                it,
                Manifest::load_within(&budget, &it.sources, Reading::WithHeaders(&NEEDS), None),
            )
        };
        let mut unclaimed = Unclaimed::new();
        for (render, manifest) in renders.par_iter().map(parse).collect::<Vec<_>>() {
            unclaimed
                .entry((
                    render.release.name.clone(),
                    render.release.namespace.clone(),
                ))
                .or_default()
                .push((render, manifest));
        }
        let rendered: HashSet<_> = renders
            .iter()
            .flat_map(|render| &render.sources)
            .map(|source| &source.name)
            .collect();
        let unrendered: Vec<_> = files
            .iter()
            .filter(|file| !rendered.contains(&file.name))
            .collect();
        let files =
            Manifest::load_within(&budget, unrendered.iter().copied(), Reading::Objects, None)?;
        let (queue, parents) = declared_in(&unrendered, &files, namespace, &unclaimed);
        let mut inputs = Self {
            files,
            renders: BTreeMap::new(),
            declarations: BTreeMap::new(),
            parents,
        };
        inputs.link(queue, &mut unclaimed)?;
        // Where an edge names the same release, the finding about that edge says more than an error.
        let awaited: HashSet<_> = inputs
            .fleet()
            .units
            .iter()
            .flat_map(Unit::depends_on)
            .map(|id| id.name)
            .collect();
        let mut unknown = unclaimed
            .values()
            .flatten()
            .map(|(render, _)| render)
            .filter(|render| render.is_explicit);
        match unknown.find(|render| !awaited.contains(&render.release.name)) {
            _ if !inputs.declarations.keys().any(UnitId::is_release) => Err(FleetError::Empty),
            Some(render) => Err(FleetError::UnknownRelease(render.release.to_string())),
            None => Ok(inputs),
        }
    }

    /// Gives each release its render, in which further releases may be declared.
    fn link(
        &mut self,
        mut queue: VecDeque<(UnitId, Declaration)>,
        unclaimed: &mut Unclaimed<'s>,
    ) -> Result<(), InputError> {
        while let Some((id, declaration)) = queue.pop_front() {
            if let Some(parent) = declaration.holder.as_ref().filter(|parent| **parent != id) {
                self.parents.insert(id.clone(), parent.clone());
            }
            // A release in a file and in a render is one release. Twice in files, neither can be trusted.
            match (self.declarations.contains_key(&id), &declaration.holder) {
                (true, Some(_)) => continue,
                (true, None) if !id.is_release() => continue,
                (true, None) => {
                    let cause = "this HelmRelease is given twice: pass the files of one cluster, after \
                                 `kustomize build` if they are overlays";
                    return Err(self.files.all()[declaration.place].error(&[], cause));
                }
                (false, _) => self.declarations.insert(id.clone(), declaration),
            };
            let Some(objects) = claim(unclaimed, &id)? else {
                continue;
            };
            let namespace = self.declaration(&id).spec()["targetNamespace"]
                .nonempty()
                .unwrap_or(&id.namespace);
            let manifest = Manifest::new(objects, Some(namespace));
            for (place, child) in releases_in(&manifest) {
                let child = id_of(child, child.namespace().unwrap_or(namespace));
                queue.push_back((
                    child,
                    Declaration {
                        holder: Some(id.clone()),
                        place,
                    },
                ));
            }
            self.renders.insert(id, manifest);
        }
        Ok(())
    }

    fn declaration(&self, id: &UnitId) -> &Object<'s> {
        let Declaration { holder, place } = &self.declarations[id];
        &holder
            .as_ref()
            .map_or(&self.files, |holder| &self.renders[holder])
            .all()[*place]
    }

    pub(crate) fn fleet(&self) -> Fleet<'_> {
        let ids: Vec<_> = self.declarations.keys().collect();
        let unit = |(id, declaration): (&UnitId, &Declaration)| Unit {
            id: id.clone(),
            declaration: self.declaration(id),
            // A failed `helm template` leaves an empty file, which proves nothing.
            render: self
                .renders
                .get(id)
                .filter(|render| !render.all().is_empty()),
            parent: self
                .parents
                .get(id)
                .and_then(|parent| ids.binary_search(&parent).ok()),
            is_generated: declaration.holder.is_some(),
        };
        let units = self.declarations.iter().map(unit).collect();
        Fleet {
            units,
            loose_objects: self.loose_objects().collect(),
            scope: Scope::Files,
        }
    }

    /// The objects in the files beside the HelmReleases, such as Namespaces.
    pub(crate) fn loose_objects(&self) -> impl Iterator<Item = &Object<'s>> {
        self.files.objects()
    }
}

/// The HelmReleases and the Kustomizations in the files, and the parent of each that has one there.
fn declared_in(
    sources: &[&Source],
    files: &Manifest,
    namespace: Option<&str>,
    unclaimed: &Unclaimed,
) -> (VecDeque<(UnitId, Declaration)>, BTreeMap<UnitId, UnitId>) {
    let applied = lineage::find(sources, files);
    let how = |object: &Object| applied.get(&lineage::file_of(object.document.source));
    let id = |object: &Object| {
        // A namespace that Flux fills in later is no help.
        let given = how(object)
            .and_then(|it| it.namespace.as_deref())
            .filter(|it| !it.contains("${"));
        let own = given
            .or(object.namespace())
            .or(namespace)
            .or_else(|| shown_namespace(object.name(), unclaimed));
        id_of(object, own.unwrap_or("default"))
    };
    let kustomizations = files
        .all()
        .iter()
        .enumerate()
        .filter(|(_, it)| it.is(kustomization::GROUP, kustomization::KIND));
    let units: Vec<_> = releases_in(files).chain(kustomizations).collect();
    let parents = units
        .iter()
        .filter_map(|(_, object)| Some((id(object), id(&files.all()[how(object)?.by]))));
    let queue = units.iter().map(|&(place, object)| {
        (
            id(object),
            Declaration {
                holder: None,
                place,
            },
        )
    });
    (
        queue.collect(),
        parents.filter(|(child, parent)| child != parent).collect(),
    )
}

fn id_of(release: &Object, namespace: &str) -> UnitId {
    UnitId {
        namespace: namespace.to_owned(),
        name: release.name().to_owned(),
        kind: release.kind().to_owned(),
    }
}

/// A kustomization may supply a release's namespace, and then the name of its one render shows it.
fn shown_namespace<'u>(name: &str, unclaimed: &'u Unclaimed) -> Option<&'u str> {
    let mut namesakes = unclaimed
        .range((name.to_owned(), None)..)
        .map(|(key, _)| key)
        .take_while(|(own, _)| own == name);
    namesakes
        .next()
        .filter(|_| namesakes.next().is_none())?
        .1
        .as_deref()
}

/// Takes the objects of every render that names this release, with its namespace or else without.
fn claim<'s>(
    unclaimed: &mut Unclaimed<'s>,
    id: &UnitId,
) -> Result<Option<Vec<Object<'s>>>, InputError> {
    let mut take = |namespace| {
        id.is_release()
            .then(|| unclaimed.remove(&(id.name.clone(), namespace)))?
    };
    let Some(parts) = take(Some(id.namespace.clone())).or_else(|| take(None)) else {
        return Ok(None);
    };
    let manifests: Result<Vec<_>, _> = parts.into_iter().map(|(_, manifest)| manifest).collect();
    Ok(Some(
        manifests?
            .into_iter()
            .flat_map(Manifest::into_objects)
            .collect(),
    ))
}

fn releases_in<'a, 's>(
    manifest: &'a Manifest<'s>,
) -> impl Iterator<Item = (usize, &'a Object<'s>)> {
    manifest
        .all()
        .iter()
        .enumerate()
        .filter(|(_, object)| object.is(helm_release::GROUP, helm_release::KIND))
}
