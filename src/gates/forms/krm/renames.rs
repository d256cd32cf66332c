//! `namePrefix:` and `namespace:` have moved the objects already, but kustomize mends the references to them
//! only after we have run. This mends our own view of them.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::k8s::manifest::{Object, View};
use crate::syntax::stream::InputError;

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone)]
struct Renamed {
    name: String,
    namespace: Option<String>,
    /// Every namespace that the object has had. kustomize writes "default" where it had none.
    namespaces: BTreeSet<String>,
}

/// The objects of one kind, by each name that they have had.
type History = HashMap<String, Vec<Renamed>>;

pub(super) fn follow(objects: &mut [Object]) -> Result<(), InputError> {
    let [services, accounts, roles] = [
        ("", "Service"),
        ("", "ServiceAccount"),
        (RBAC, "ClusterRole"),
    ]
    .map(|(group, kind)| history(objects, group, kind));
    for object in objects {
        follow_dials(object, &services)?;
        if object.is(RBAC, "ClusterRoleBinding") {
            follow_binding(&mut object.value, &accounts, &roles);
        }
    }
    Ok(())
}

fn history(objects: &[Object], group: &str, kind: &str) -> History {
    let mut by_any_name = History::new();
    for object in objects.iter().filter(|object| object.is(group, kind)) {
        let all = |what, current: &str| -> BTreeSet<String> {
            let previous = object
                .annotation(&format!("internal.config.kubernetes.io/previous{what}"))
                .unwrap_or_default();
            previous
                .split(',')
                .chain([current])
                .map(str::to_owned)
                .collect()
        };
        let renamed = Renamed {
            name: object.name().to_owned(),
            namespace: object.namespace().map(str::to_owned),
            namespaces: all("Namespaces", object.namespace().unwrap_or("default")),
        };
        for name in all("Names", object.name()) {
            by_any_name.entry(name).or_default().push(renamed.clone());
        }
    }
    by_any_name
}

fn follow_dials(object: &mut Object, services: &History) -> Result<(), InputError> {
    let mut mends = Vec::new();
    for dial in object.dials() {
        let Some(address) = dial.address() else {
            continue;
        };
        let namesakes = || services.get(&address.service).into_iter().flatten();
        let followed = namesakes().find(|service| service.namespaces.contains(&address.namespace));
        let homeless = namesakes()
            .find(|service| service.namespace.is_none() && service.name != address.service);
        if let (None, Some(service), true) = (followed, homeless, dial.kind.is_admission()) {
            let cause = format!(
                "it dials {}, which kustomize has renamed to {}, but will not follow here, because that Service has no \
                 namespace. Set the Service's namespace to {}",
                address.service, service.name, address.namespace
            );
            return Err(object.error(&dial.path_to(&["service"]), cause));
        }
        mends.extend(
            followed
                .or(homeless)
                .map(|service| (dial.path_to(&["service"]), service)),
        );
    }
    for (path, service) in mends {
        let Ok(reference) = crate::syntax::yaml::edit::slot(&mut object.value, &path) else {
            continue;
        };
        reference["name"] = service.name.clone().into();
        if let Some(namespace) = &service.namespace {
            reference["namespace"] = namespace.clone().into();
        }
    }
    Ok(())
}

/// A subject keeps its name, since the pods still know their account by that.
fn follow_binding(binding: &mut Value, accounts: &History, roles: &History) {
    if let Some(role) = roles
        .get(binding["roleRef"]["name"].text())
        .and_then(|namesakes| namesakes.first())
    {
        binding["roleRef"]["name"] = role.name.clone().into();
    }
    for subject in binding
        .get_mut("subjects")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let namesakes = || accounts.get(subject["name"].text()).into_iter().flatten();
        let once_in =
            |namespace: &str| namesakes().find(|account| account.namespaces.contains(namespace));
        let account = once_in(subject["namespace"].text()).or_else(|| once_in("default"));
        if let Some(namespace) = account.and_then(|account| account.namespace.clone()) {
            subject["namespace"] = namespace.into();
        }
    }
}
