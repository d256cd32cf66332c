//! All objects of a release, with lookups by kind and by name.

use std::collections::HashMap;

use serde_json::Value;

use super::object::Object;
use crate::syntax::stream::Source;

#[derive(Debug)]
pub(crate) struct Manifest<'a> {
    objects: Vec<Object<'a>>,
    /// The positions of all objects, by `KIND/NAME`.
    by_name: HashMap<String, Vec<usize>>,
    /// The same, by `KIND/NAME` and the object's own namespace, which may be empty.
    by_place: HashMap<(String, String), Vec<usize>>,
    /// The positions of the release's own objects, which are those that belong to no gate.
    own: Vec<usize>,
    /// The same positions as `own`, by kind.
    by_kind: HashMap<String, Vec<usize>>,
    /// The release's namespace, where it is known. Helm puts objects without one there.
    pub namespace: Option<String>,
}

impl<'a> Manifest<'a> {
    pub(crate) fn new(objects: Vec<Object<'a>>, namespace: Option<&str>) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        let mut by_place: HashMap<_, Vec<_>> = HashMap::new();
        let mut by_kind: HashMap<_, Vec<_>> = HashMap::new();
        let mut own = Vec::new();

        for (position, object) in objects.iter().enumerate() {
            let (name, kind) = (object.to_string(), object.kind().to_owned());
            let place = (
                name.clone(),
                object.namespace().unwrap_or_default().to_owned(),
            );
            by_place.entry(place).or_default().push(position);
            by_name.entry(name).or_default().push(position);
            if object.gate().is_none() {
                own.push(position);
                by_kind.entry(kind).or_default().push(position);
            }
        }

        Self {
            objects,
            by_name,
            by_place,
            own,
            by_kind,
            namespace: namespace.map(str::to_owned),
        }
    }

    /// Takes objects that were never text, such as live ones. `source` has no text, and only lends
    /// its name to messages.
    pub(crate) fn of_values(values: Vec<Value>, source: &'a Source) -> Self {
        let document = source.documents().remove(0);
        let objects = values.into_iter().map(|value| Object {
            value,
            document: document.clone(),
            path: Vec::new(),
        });
        Self::new(objects.collect(), None)
    }

    pub(crate) fn into_objects(self) -> Vec<Object<'a>> {
        self.objects
    }

    /// Every object, including a gate from an earlier pass.
    pub(crate) fn all(&self) -> &[Object<'a>] {
        &self.objects
    }

    /// The release's own objects, without any gate's.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object<'a>> {
        self.own.iter().map(|&position| &self.objects[position])
    }

    /// The release's own objects of one kind.
    pub(crate) fn of_kind(&self, group: &str, kind: &str) -> impl Iterator<Item = &Object<'a>> {
        let positions = self.by_kind.get(kind).into_iter().flatten();
        positions
            .map(|&position| &self.objects[position])
            .filter(move |object| object.group() == group)
    }

    /// Every object with this kind and name, in any namespace.
    pub(crate) fn named(&self, group: &str, kind: &str, name: &str) -> Vec<&Object<'a>> {
        let Some(positions) = self.by_name.get(&format!("{kind}/{name}")) else {
            return Vec::new();
        };

        positions
            .iter()
            .map(|&position| &self.objects[position])
            .filter(|object| object.group() == group)
            .collect()
    }

    /// The object that is in `namespace`, or else one whose namespace is not known.
    ///
    /// Of two such objects this returns the later, which overwrites the earlier when both are applied.
    pub(crate) fn find(
        &self,
        group: &str,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> Option<&Object<'a>> {
        let last_with_own = |namespace: &str| {
            let place = (format!("{kind}/{name}"), namespace.to_owned());
            let positions = self.by_place.get(&place)?.iter();
            let mut objects = positions.map(|&position| &self.objects[position]);
            objects.rfind(|object| object.group() == group)
        };

        let object = last_with_own(namespace).or_else(|| last_with_own(""))?;
        self.may_be_in(object, namespace).then_some(object)
    }

    /// The object's own namespace, or else the release's.
    pub(crate) fn namespace_of<'s>(&'s self, object: &'s Object) -> Option<&'s str> {
        object.namespace().or(self.namespace.as_deref())
    }

    /// Whether the object is in `namespace`, or nothing shows where it is.
    pub(crate) fn may_be_in(&self, object: &Object, namespace: &str) -> bool {
        self.namespace_of(object).is_none_or(|own| own == namespace)
    }
}
