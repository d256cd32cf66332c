//! A rule names a custom resource by another word than its plural.

use std::collections::HashMap;

use crate::check::Release;
use crate::k8s::manifest::{Dial, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

/// The CRDs by their group or `*`, and by each word in lower case that someone might take for their resource.
type Definitions<'m> = HashMap<(&'m str, String), Vec<&'m Object<'m>>>;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let mut definitions = Definitions::new();
    for (object, (group, kind)) in release
        .manifest
        .objects()
        .filter_map(|it| Some((it, it.defined_kind()?)))
    {
        for word in [
            kind,
            &format!("{kind}s"),
            object.spec()["names"]["singular"].text(),
            plural(object),
        ] {
            for group in [group, "*"] {
                definitions
                    .entry((group, word.to_lowercase()))
                    .or_default()
                    .push(object);
            }
        }
    }
    let dials = release
        .manifest
        .objects()
        .filter(|it| it.is_installed() && !definitions.is_empty())
        .flat_map(Object::dials);
    let dials = dials.filter(|dial| {
        dial.address()
            .is_none_or(|address| !release.is_declined(&address))
    });
    dials
        .flat_map(|dial| in_webhook(&dial, &definitions))
        .collect()
}

fn plural<'d>(definition: &'d Object) -> &'d str {
    definition.spec()["names"]["plural"].text()
}

fn in_webhook<'m>(dial: &Dial<'m>, definitions: &Definitions<'m>) -> Vec<Finding<'m>> {
    let rules = dial.entry["rules"].items();
    let resources = |rule: &'m serde_json::Value| {
        rule["resources"]
            .items()
            .iter()
            .filter_map(|it| it.text().split('/').next())
    };
    let is_listed = |it: &&&Object| {
        rules
            .iter()
            .flat_map(resources)
            .any(|name| name == "*" || name == plural(it))
    };
    let mut findings = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        for name in resources(rule) {
            let groups = rule["apiGroups"].items().iter();
            let alike: Vec<_> = groups
                .filter_map(|it| definitions.get(&(it.text(), name.to_lowercase())))
                .flatten()
                .collect();
            let Some(meant) = alike.first().filter(|_| !alike.iter().any(is_listed)) else {
                continue;
            };
            let message = format!(
                "{dial} names the resource {name}, but the plural in {meant} is {}: it is never called for these",
                plural(meant)
            );
            let place = [&dial.client_path[..2], &path!["rules", index, "resources"]].concat();
            let finding = Finding::new(
                RuleId::RuleMatchesNothing,
                Severity::Warning,
                dial.object,
                place,
                message,
            );
            findings.push(
                finding
                    .see(meant, path!["spec", "names", "plural"], "the plural")
                    .because(format!("{} {name}", meant.name())),
            );
        }
    }
    findings
}
