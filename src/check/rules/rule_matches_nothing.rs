//! A rule names a custom resource by another word than its plural.

use std::collections::HashMap;

use serde_json::Value;

use crate::check::interception::rules_path;
use crate::check::release::Release;
use crate::k8s::admission::split_resource;
use crate::k8s::manifest::{Dial, Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

const RULE: RuleId = RuleId::RuleMatchesNothing;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let definitions = Definitions::new(release.manifest);
    release
        .all_dials()
        .flat_map(|dial| in_webhook(&dial, &definitions))
        .collect()
}

/// The CRDs by their group or `*`, and by each word, in lower case, that someone might take for
/// their resource.
struct Definitions<'m>(HashMap<(&'m str, String), Vec<&'m Object<'m>>>);

impl<'m> Definitions<'m> {
    fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut filed: HashMap<_, Vec<_>> = HashMap::new();
        for definition in manifest.objects() {
            let Some((group, kind)) = definition.defined_kind() else {
                continue;
            };

            let singular = definition.spec()["names"]["singular"].text();
            for word in [kind, &format!("{kind}s"), singular, plural(definition)] {
                for group in [group, "*"] {
                    let key = (group, word.to_lowercase());
                    filed.entry(key).or_default().push(definition);
                }
            }
        }
        Self(filed)
    }

    /// The CRDs in the groups of `rule` that `resource` may be meant to name.
    fn resembling(&self, rule: &'m Value, resource: &str) -> Vec<&'m Object<'m>> {
        let groups = rule["apiGroups"].items().iter();
        groups
            .filter_map(|group| self.0.get(&(group.text(), resource.to_lowercase())))
            .flatten()
            .copied()
            .collect()
    }
}

fn plural<'d>(definition: &'d Object) -> &'d str {
    definition.spec()["names"]["plural"].text()
}

/// The resources that a rule names, without their subresources.
fn resources(rule: &Value) -> impl Iterator<Item = &str> {
    rule["resources"].items().iter().map(|pattern| {
        let (resource, _subresource) = split_resource(pattern.text());
        resource
    })
}

fn in_webhook<'m>(dial: &Dial<'m>, definitions: &Definitions<'m>) -> Vec<Finding<'m>> {
    let rules = dial.entry["rules"].items();
    let is_matched = |definition: &&Object| {
        let mut listed = rules.iter().flat_map(resources);
        listed.any(|resource| resource == "*" || resource == plural(definition))
    };

    let mut findings = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        for resource in resources(rule) {
            let alike = definitions.resembling(rule, resource);
            if let Some(meant) = alike.first()
                && !alike.iter().any(is_matched)
            {
                findings.push(finding(dial, index, resource, meant));
            }
        }
    }
    findings
}

fn finding<'m>(
    dial: &Dial<'m>,
    rule_index: usize,
    resource: &str,
    meant: &'m Object<'m>,
) -> Finding<'m> {
    let message = format!(
        "{dial} names the resource {resource}, but the plural in {meant} is {}: it is never \
         called for these",
        plural(meant)
    );
    let place = [rules_path(dial), path![rule_index, "resources"]].concat();

    Finding::new(RULE, Severity::Warning, dial.object, place, message)
        .see(meant, path!["spec", "names", "plural"], "the plural")
        .because(format!("{} {resource}", meant.name()))
}
