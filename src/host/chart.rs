//! The gate as a template for a chart's own `templates/`, where it is a real hook on every host.
//!
//! The gate is built as usual, with a marker for each name that a release decides. Each string
//! that holds a marker then becomes one template action.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{HostError, yaml_stream};
use crate::config::{Config, Delivery, Host};
use crate::detect::{self, Target};
use crate::gate;
use crate::manifest::{Depth, Manifest, Object};
use crate::plan::{Gate, Planner, names};
use crate::spec::TURNED_OFF;
use crate::stream::Source;

const PRELUDE: &str = include_str!("../../templates/chart-prelude.tpl");

/// `render` is what `helm template` prints for the chart. Returns the template and notes.
pub fn template(render: &Source, config: &Config) -> Result<(String, Vec<String>), HostError> {
    let mut objects = Manifest::read([render], Depth::Objects, None)?.into_objects();
    objects.retain(|object| object.gate().is_none());
    let manifest = Manifest::new(objects, config.namespace.as_deref());
    let detection = detect::detect(&manifest, config)?;
    if config.delivery.is_some_and(|delivery| delivery != Delivery::Hook) {
        return Err(HostError::Refused("a chart's own gate is always a hook: drop --delivery".to_owned()));
    }
    let host = if config.host == Host::Argocd { Host::Argocd } else { Host::Helm4 };
    let plan = Planner { manifest: &manifest, config, host, content: 0 }.plan(&detection)?;
    if plan.gates.is_empty() {
        return Err(HostError::NothingToGate);
    }
    let mut writer =
        Writer { manifest: &manifest, wanted: IndexMap::new(), files: BTreeSet::new(), actions: IndexMap::new() };
    let mut body = String::new();
    for gate in &plan.gates {
        let targets: Vec<_> =
            detection.targets.iter().filter(|target| target.address.namespace == gate.namespace).collect();
        body += &writer.gate(gate.clone(), &targets, config)?;
    }
    let files: Vec<_> = writer.files.iter().map(|file| literal(file)).collect();
    let wanted: Vec<_> = writer.wanted.iter().map(|(locator, id)| format!("\n  {} {locator}", literal(id))).collect();
    let prelude =
        PRELUDE.replace('\r', "").replacen(" WANTED", &wanted.concat(), 1).replacen("FILES", &files.join(" "), 1);
    Ok((prelude + &body, plan.notes))
}

/// Every JSON string is a Go string with the same value.
fn literal(text: &str) -> String {
    json!(text).to_string()
}

/// The object's file below this chart's own `templates`.
fn own_file<'m>(object: &'m Object) -> Option<&'m str> {
    let (_chart, rest) = object.document.template()?.split_once('/')?;
    rest.strip_prefix("templates")
}

struct Writer<'m> {
    manifest: &'m Manifest<'m>,
    /// How the prelude finds an object, and its key in `$found`.
    wanted: IndexMap<String, String>,
    files: BTreeSet<&'m str>,
    /// Each marker and the expression that it stands for.
    actions: IndexMap<String, String>,
}

impl<'m> Writer<'m> {
    /// The expression for `object` as a release renders it, which is empty where it is turned off.
    fn find(&mut self, object: &'m Object<'m>) -> Option<String> {
        let file = own_file(object)?;
        let siblings: Vec<_> =
            self.manifest.objects().filter(|it| it.kind() == object.kind() && own_file(it) == Some(file)).collect();
        let place = siblings.iter().position(|it| std::ptr::eq(*it, object))?;
        let name = object.name();
        let mut endings = name.rmatch_indices('-').map(|(at, _)| &name[at..]);
        let ending = endings
            .find(|ending| siblings.iter().filter(|it| it.name().ends_with(ending)).count() == 1)
            .unwrap_or(name);
        let locator = format!(
            "(list {} {place} {} {})",
            literal(&format!("{file} {}", object.kind())),
            siblings.len(),
            literal(ending)
        );
        let id = format!("{}{}", object.kind().to_lowercase(), self.wanted.len());
        self.files.insert(file);
        Some(format!("$found.{}", self.wanted.entry(locator).or_insert(id)))
    }

    /// A marker that survives URL encoding, and that no chart's text holds by chance.
    fn mark(&mut self, expression: String) -> String {
        let marker = format!("marker{:016x}", names::digest(&expression));
        self.actions.insert(marker.clone(), expression);
        marker
    }

    fn mark_name(&mut self, object: &'m Object<'m>) -> String {
        match self.find(object) {
            Some(found) => self
                .mark(format!("(dig \"metadata\" \"name\" {} (default dict {found}) | toString)", literal(TURNED_OFF))),
            None => object.name().to_owned(),
        }
    }

    fn gate(&mut self, mut gate: Gate<'m>, targets: &[&Target<'m>], config: &Config) -> Result<String, HostError> {
        let mut services = Vec::new();
        let mut conditions = Vec::new();
        for (target, probed) in targets.iter().zip(&mut gate.spec.targets) {
            let (service, found) = target.service.and_then(|service| Some((service, self.find(service)?))).ok_or_else(|| {
                HostError::Refused(format!("{} does not come from this chart's own templates: run this on the chart that has it, or --skip it", target.address))
            })?;
            let diallers: BTreeSet<_> =
                target.dials.iter().map(|(dial, _)| self.find(dial.object).unwrap_or("true".to_owned())).collect();
            let is_dialled = if diallers.is_empty() {
                "true".to_owned()
            } else {
                format!("(or {})", Vec::from_iter(diallers).join(" "))
            };
            conditions.push(format!("(and {found} {is_dialled})"));
            let name = self.mark_name(service);
            probed.service = self.mark(format!(
                "(ternary {} {} (not (empty {})))",
                self.actions[&name],
                literal(TURNED_OFF),
                conditions[conditions.len() - 1]
            ));
            services.push(found);
            self.mark_parts(target, probed);
        }
        let present = format!("(or {})", services.join(" "));
        let namespace =
            format!("(dig \"metadata\" \"namespace\" \"\" {present} | default $.Release.Namespace | toString)");
        let marked_namespace = self.mark(namespace.clone());
        gate.spec.targets.iter_mut().for_each(|target| target.namespace = marked_namespace.clone());
        gate.fingerprints =
            gate.spec.targets.iter().map(ToString::to_string).zip(gate.fingerprints.into_values()).collect();
        gate.namespace = marked_namespace;
        let identity = format!(
            "(print {namespace} \"/\" {present}.metadata.name {} | sha256sum | trunc 10)",
            literal(&format!("/{:?}", gate.delivery))
        );
        self.actions.insert(gate.name.clone(), format!("(print \"webhook-gate-\" {identity})"));
        let mut objects = gate::objects(&gate, config);
        if let (Some(runner), Some(workload)) =
            (objects.last_mut(), targets.iter().flat_map(|target| &target.workloads).next())
        {
            self.follow_scheduling(&mut runner["spec"]["template"]["spec"], workload, config);
        }
        Ok(format!("{{{{- if or {} }}}}\n{}{{{{- end }}}}\n", conditions.join(" "), self.as_template(objects)))
    }

    fn mark_parts(&mut self, target: &Target<'m>, probed: &mut crate::spec::Target) {
        for workload in &mut probed.workloads {
            if let Some(object) = target.workloads.iter().find(|it| it.name() == workload.name) {
                workload.name = self.mark_name(object);
            }
        }
        for configuration in &mut probed.configurations {
            if let Some((dial, _)) = target
                .dials
                .iter()
                .find(|(dial, _)| dial.kind == configuration.kind && dial.object.name() == configuration.name)
            {
                configuration.name = self.mark_name(dial.object);
            }
        }
        for path in &mut probed.paths {
            let dial = target.dials.iter().find(|(dial, _)| dial.called_path() == Some(path));
            if let Some(file) =
                dial.and_then(|(dial, _)| own_file(dial.object)).filter(|_| crate::spec::url_path(path) == *path)
            {
                let is_on = format!("(contains {} (get $texts {}))", literal(path), literal(file));
                *path = format!(
                    "/{}",
                    self.mark(format!("(ternary {} {} {is_on})", literal(&path[1..]), literal(TURNED_OFF)))
                );
            }
        }
    }

    fn follow_scheduling(&mut self, pod: &mut Value, workload: &'m Object<'m>, config: &Config) {
        let Some(found) = self.find(workload) else { return };
        let inherited = [
            ("tolerations", config.tolerations.is_none()),
            ("nodeSelector", config.node_selector.is_none()),
            ("priorityClassName", config.priority_class_name.is_none()),
            ("imagePullSecrets", config.image_pull_secrets.is_empty()),
        ];
        for (field, _) in inherited.into_iter().filter(|(_, is_inherited)| *is_inherited) {
            pod[field] = self
                .mark(format!("(dig \"spec\" \"template\" \"spec\" \"{field}\" nil (default dict {found}))"))
                .into();
        }
    }

    fn as_template(&self, mut objects: Vec<Value>) -> String {
        let mut actions = IndexMap::new();
        objects.iter_mut().for_each(|object| self.extract_actions(object, &mut actions));
        let text = yaml_stream(&objects).replace("{{", "{{ \"{{\" }}");
        actions.iter().fold(text, |text, (token, action)| text.replace(token, action))
    }

    /// Swaps each string that holds a marker for a token, and notes the action that replaces it.
    fn extract_actions(&self, value: &mut Value, actions: &mut IndexMap<String, String>) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.extract_actions(item, actions)),
            Value::Object(map) => map.values_mut().for_each(|item| self.extract_actions(item, actions)),
            Value::String(text) if self.actions.keys().any(|marker| text.contains(marker)) => {
                let token = format!("action{:016x}", names::digest(text));
                let expression =
                    self.actions.get(text).cloned().unwrap_or_else(|| format!("print {}", self.pieces(text).join(" ")));
                actions.insert(token.clone(), format!("{{{{ {expression} | toJson }}}}"));
                *text = token;
            }
            _ => {}
        }
    }

    fn pieces(&self, text: &str) -> Vec<String> {
        match self.actions.iter().find_map(|(marker, expression)| Some((text.split_once(marker)?, expression))) {
            Some(((before, after), expression)) => {
                [self.pieces(before), vec![expression.clone()], self.pieces(after)].concat()
            }
            None if text.is_empty() => Vec::new(),
            None => vec![literal(text)],
        }
    }
}
