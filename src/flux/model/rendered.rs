//! Builds a fleet from files of HelmReleases and from renders that the user has made.

use std::collections::{BTreeMap, HashSet, VecDeque};

use rayon::prelude::*;

use super::fleet::{Fleet, Home, Scope, Unit, annotated_as_preinstalled};
use super::unit_id::{Kind, UnitId};
use super::{helm_release, lineage};
use crate::k8s::manifest::{self, Budget, Manifest, Needs, Object, Reading, View};
use crate::settings::NamespacedName;
use crate::syntax::stream::{InputError, Source};

/// What ties releases together. Of every other object, the type and the metadata are enough.
const NEEDS: [Needs; 3] = [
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
pub(crate) struct GivenRender {
    pub release: NamespacedName,
    pub sources: Vec<Source>,
    /// The user named it by itself, so it is a mistake if no release takes it.
    pub is_explicit: bool,
}

/// The user's files and renders, parsed, with each render linked to its release.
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

impl<'s> Inputs<'s> {
    /// `namespace` is that of the HelmReleases that name none.
    pub(crate) fn load(
        files: &'s [Source],
        renders: &'s [GivenRender],
        namespace: Option<&str>,
    ) -> Result<Self, FleetError> {
        let budget = Budget::default();
        let mut unclaimed = Unclaimed::parse(renders, &budget);

        // The folder of renders may lie among the files.
        let rendered: HashSet<_> = renders
            .iter()
            .flat_map(|render| &render.sources)
            .map(|source| &source.name)
            .collect();
        let files: Vec<_> = files
            .iter()
            .filter(|file| !rendered.contains(&file.name))
            .collect();

        let mut inputs = Self {
            files: Manifest::load_within(&budget, files.iter().copied(), Reading::Objects, None)?,
            renders: BTreeMap::new(),
            declarations: BTreeMap::new(),
            parents: BTreeMap::new(),
        };
        let declared = inputs.declared_in_files(&files, namespace, &unclaimed);
        inputs.link(declared, &mut unclaimed)?;

        if !inputs.declarations.keys().any(UnitId::is_release) {
            return Err(FleetError::Empty);
        }
        inputs.refuse_unknown_release(&unclaimed)?;
        Ok(inputs)
    }

    /// Returns the HelmReleases and the Kustomizations in the files, and records the parent of each that has one there.
    fn declared_in_files(
        &mut self,
        sources: &[&Source],
        namespace: Option<&str>,
        unclaimed: &Unclaimed,
    ) -> VecDeque<(UnitId, Declaration)> {
        let appliers = lineage::find(sources, &self.files);
        let applier_of = |object: &Object| appliers.get(&lineage::file_of(object.document.source));
        let id_of = |kind, object: &Object| {
            // A namespace that Flux fills in later is no help.
            let from_kustomize =
                applier_of(object).and_then(|applier| applier.namespace.as_deref());
            let own = from_kustomize
                .filter(|name| !name.contains("${"))
                .or(object.namespace())
                .or(namespace)
                .or_else(|| unclaimed.only_namespace_of(object.name()));
            UnitId::new(kind, own.unwrap_or("default"), object.name())
        };

        let mut declared = VecDeque::new();
        for kind in [Kind::HelmRelease, Kind::Kustomization] {
            for (place, object) in of_kind(&self.files, kind) {
                let id = id_of(kind, object);
                let parent = applier_of(object)
                    .map(|applier| id_of(Kind::Kustomization, &self.files.all()[applier.place]));
                if let Some(parent) = parent.filter(|parent| *parent != id) {
                    self.parents.insert(id.clone(), parent);
                }
                declared.push_back((
                    id,
                    Declaration {
                        holder: None,
                        place,
                    },
                ));
            }
        }
        declared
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
            if self.declarations.contains_key(&id) {
                if declaration.holder.is_none() && id.is_release() {
                    let cause = "this HelmRelease is given twice: pass the files of one cluster, after \
                                 `kustomize build` if they are overlays";
                    return Err(self.files.all()[declaration.place].error(&[], cause));
                }
                continue;
            }
            self.declarations.insert(id.clone(), declaration);

            let Some(objects) = unclaimed.claim(&id)? else {
                continue;
            };
            let namespace = self.declaration(&id).spec()["targetNamespace"]
                .nonempty()
                .unwrap_or(&id.namespace);
            let render = Manifest::new(objects, Some(namespace));
            for (place, child) in of_kind(&render, Kind::HelmRelease) {
                let child = UnitId::new(
                    Kind::HelmRelease,
                    child.namespace().unwrap_or(namespace),
                    child.name(),
                );
                queue.push_back((
                    child,
                    Declaration {
                        holder: Some(id.clone()),
                        place,
                    },
                ));
            }
            self.renders.insert(id, render);
        }
        Ok(())
    }

    fn refuse_unknown_release(&self, unclaimed: &Unclaimed) -> Result<(), FleetError> {
        // Where an edge names the same release, the finding about that edge says more than an error.
        let edges = self
            .declarations
            .keys()
            .flat_map(|id| self.declaration(id).spec()["dependsOn"].items());
        let awaited: HashSet<_> = edges.map(|entry| entry["name"].text()).collect();

        for part in unclaimed.0.values().flatten() {
            if part.given.is_explicit && !awaited.contains(part.given.release.name.as_str()) {
                return Err(FleetError::UnknownRelease(part.given.release.to_string()));
            }
        }
        Ok(())
    }

    fn declaration(&self, id: &UnitId) -> &Object<'s> {
        let Declaration { holder, place } = &self.declarations[id];
        let manifest = holder
            .as_ref()
            .map_or(&self.files, |holder| &self.renders[holder]);
        &manifest.all()[*place]
    }

    pub(crate) fn fleet(&self) -> Fleet<'_> {
        let ids: Vec<_> = self.declarations.keys().collect();
        let units = self.declarations.iter().map(|(id, declaration)| Unit {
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
            home: if declaration.holder.is_some() {
                Home::Chart
            } else {
                Home::File
            },
            preinstalled: annotated_as_preinstalled(self.declaration(id)),
        });

        Fleet {
            units: units.collect(),
            loose_objects: self.files.objects().collect(),
            scope: Scope::Files,
        }
    }
}

/// The renders that no release has taken yet, by its name and then its namespace.
struct Unclaimed<'s>(BTreeMap<(String, Option<String>), Vec<ParsedRender<'s>>>);

struct ParsedRender<'s> {
    given: &'s GivenRender,
    /// An error matters only if a release takes this render.
    manifest: Result<Manifest<'s>, InputError>,
}

impl<'s> Unclaimed<'s> {
    fn parse(renders: &'s [GivenRender], budget: &Budget) -> Self {
        let parsed = renders.par_iter().map(|given| ParsedRender {
            given,
            manifest: Manifest::load_within(
                budget,
                &given.sources,
                Reading::WithHeaders(&NEEDS),
                None,
            ),
        });

        let mut by_release: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for part in parsed.collect::<Vec<_>>() {
            let NamespacedName { namespace, name } = part.given.release.clone();
            by_release.entry((name, namespace)).or_default().push(part);
        }
        Self(by_release)
    }

    /// A kustomization may supply a release's namespace, and then the name of its one render shows it.
    fn only_namespace_of(&self, name: &str) -> Option<&str> {
        let later = self.0.range((name.to_owned(), None)..).map(|(key, _)| key);
        let namesakes: Vec<_> = later.take_while(|(own, _)| own == name).collect();
        match namesakes[..] {
            [(_, namespace)] => namespace.as_deref(),
            _ => None,
        }
    }

    /// Takes the objects of every render that names this release, with its namespace or else without.
    fn claim(&mut self, id: &UnitId) -> Result<Option<Vec<Object<'s>>>, InputError> {
        if !id.is_release() {
            return Ok(None);
        }
        let mut take = |namespace| self.0.remove(&(id.name.clone(), namespace));
        let Some(parts) = take(Some(id.namespace.clone())).or_else(|| take(None)) else {
            return Ok(None);
        };

        let mut objects = Vec::new();
        for part in parts {
            objects.extend(part.manifest?.into_objects());
        }
        Ok(Some(objects))
    }
}

/// The declarations of this kind, each after its place in the manifest.
fn of_kind<'a, 's>(
    manifest: &'a Manifest<'s>,
    kind: Kind,
) -> impl Iterator<Item = (usize, &'a Object<'s>)> {
    manifest
        .all()
        .iter()
        .enumerate()
        .filter(move |(_, object)| object.is(kind.group(), kind.name()))
}
