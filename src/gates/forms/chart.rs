//! The gate as a template for a chart's own `templates/`, where it is a real hook on every host.
//!
//! The gate is built as usual, with a marker for each name that a release decides. Each string
//! that holds a marker then becomes one template action.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{FormError, Output, detect_with, yaml_stream};
use crate::contract::names;
use crate::contract::spec::TURNED_OFF;
use crate::gates::objects::objects;
use crate::gates::plan::{Form, Gate, Planner};
use crate::k8s::manifest::{Manifest, Object, Reading, View};
use crate::settings::{Delivery, PodSettings, Settings};
use crate::syntax::stream::Source;
use crate::targets::{Hints, Target, existing};

const PRELUDE: &str = include_str!("../../../templates/chart-prelude.tpl");

/// `render` is what `helm template` prints for the chart.
pub(crate) fn template(render: &Source, settings: &Settings) -> Result<Output, FormError> {
    let mut parsed = Manifest::load([render], Reading::Objects, None)?.into_objects();
    // The chart's own gate is the one being replaced, while a subchart's stays.
    parsed.retain(|object| object.gate().is_none() || !subcharts_of(object).is_empty());
    let manifest = Manifest::new(parsed, settings.targets.namespace.as_deref());
    let detection = detect_with(&manifest, settings, Hints::default())?;
    if settings
        .delivery
        .mode
        .is_some_and(|delivery| delivery != Delivery::Hook)
    {
        return Err(FormError::TemplateIsAlwaysHook);
    }
    let host = settings.delivery.host.for_template();
    let planner = Planner {
        form: Form::Template,
        ..Planner::new(&manifest, settings, host, 0)
    };
    // Each subchart's values can move it to another namespace or other nodes, or turn it off.
    let plan = planner.plan_apart(&detection, |target| target.service.map(subcharts_of))?;
    if plan.gates.is_empty() {
        return Err(FormError::NothingToGate);
    }
    let mut writer = Writer {
        manifest: &manifest,
        wanted: IndexMap::new(),
        files: BTreeSet::new(),
        variables: IndexMap::new(),
        declarations: String::new(),
    };
    let mut body = String::new();
    for gate in &plan.gates {
        let is_gated = |target: &&Target| {
            gate.fingerprints
                .contains_key(&existing::key(&target.address))
        };
        let targets: Vec<_> = detection.targets.iter().filter(is_gated).collect();
        body += &writer.gate(gate.clone(), &targets)?;
    }
    let files: Vec<_> = writer
        .files
        .iter()
        .map(|file| {
            format!(
                "(list {})",
                file.iter()
                    .map(|it| literal(it))
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        })
        .collect();
    let wanted: Vec<_> = writer
        .wanted
        .iter()
        .map(|(locator, id)| format!("\n  {} {locator}", literal(id)))
        .collect();
    let prelude = PRELUDE
        .replace('\r', "")
        .replacen(" WANTED", &wanted.concat(), 1)
        .replacen("FILES", &files.join(" "), 1);
    Ok(Output {
        text: prelude + &body,
        notes: plan.notes,
    })
}

/// Every JSON string is a Go string with the same value.
fn literal(text: &str) -> String {
    json!(text).to_string()
}

/// The template that an object comes from: its path below `templates`, and then the subcharts that lead to it.
fn template_of<'m>(object: &'m Object) -> Option<Vec<&'m str>> {
    let (subcharts, file) = object.document.place_in_chart()?;
    Some([vec![file.strip_prefix("templates")?], subcharts].concat())
}

fn subcharts_of<'m>(object: &'m Object) -> Vec<&'m str> {
    object.document.place_in_chart().unwrap_or_default().0
}

/// The shortest ending of `name` that no other of `names` has. A release's own name comes first, so this stays.
fn own_ending<'n, 'o>(name: &'n str, names: impl Iterator<Item = &'o str> + Clone) -> &'n str {
    let mut endings = name.rmatch_indices('-').map(|(at, _)| &name[at..]);
    endings
        .find(|ending| names.clone().filter(|it| it.ends_with(ending)).count() == 1)
        .unwrap_or(name)
}

fn resource_names<'r>(role: &'r Object) -> BTreeSet<&'r str> {
    role.value["rules"]
        .items()
        .iter()
        .flat_map(|rule| rule["resourceNames"].items())
        .map(View::text)
        .collect()
}

struct Writer<'m> {
    manifest: &'m Manifest<'m>,
    /// How the prelude finds an object, and its key in `$found`.
    wanted: IndexMap<String, String>,
    files: BTreeSet<Vec<&'m str>>,
    /// Each marker of the gate being written, and the variable that it stands for.
    variables: IndexMap<String, String>,
    declarations: String,
}

impl<'m> Writer<'m> {
    /// The expression for `object` as a release renders it, which is empty where it is turned off.
    fn find(&mut self, object: &'m Object<'m>) -> Option<String> {
        let file = template_of(object)?;
        let siblings: Vec<_> = self
            .manifest
            .objects()
            .filter(|it| it.kind() == object.kind() && template_of(it).as_ref() == Some(&file))
            .collect();
        let place = siblings.iter().position(|it| std::ptr::eq(*it, object))?;
        let ending = own_ending(object.name(), siblings.iter().map(|it| it.name()));
        let locator = format!(
            "(list {} {place} {} {})",
            literal(&format!("{} {}", file.join(" "), object.kind())),
            siblings.len(),
            literal(ending)
        );
        let id = format!("{}{}", object.kind().to_lowercase(), self.wanted.len());
        self.files.insert(file);
        Some(format!(
            "$found.{}",
            self.wanted.entry(locator).or_insert(id)
        ))
    }

    /// Declares a variable, and returns a marker for it that survives URL encoding.
    fn mark(&mut self, hint: &str, expression: &str) -> String {
        let marker = format!("marker{:016x}", names::digest(expression));
        self.declare(&marker, hint, expression);
        marker
    }

    fn declare(&mut self, marker: &str, hint: &str, expression: &str) {
        if !self.variables.contains_key(marker) {
            let variable = format!("${hint}{}", self.variables.len());
            self.declarations += &format!("{{{{- {variable} := {expression} }}}}\n");
            self.variables.insert(marker.to_owned(), variable);
        }
    }

    fn mark_name(&mut self, hint: &str, object: &'m Object<'m>) -> String {
        match self.find(object) {
            Some(found) => self.mark(
                hint,
                &format!("{found} | default dict | dig \"metadata\" \"name\" \"{TURNED_OFF}\""),
            ),
            None => object.name().to_owned(),
        }
    }

    /// A configuration that is registered at run time has its name only in the operator's role.
    fn mark_granted_name(&mut self, name: &str) -> Option<String> {
        let mut roles = self
            .manifest
            .of_kind("rbac.authorization.k8s.io", "ClusterRole");
        let role = roles.find(|it| resource_names(it).contains(name))?;
        let ending = literal(own_ending(name, resource_names(role).iter().copied()));
        let found = self.find(role)?;
        let variable = format!("$granted{}", self.variables.len());
        self.declarations += &format!(
            "{{{{- {variable} := \"{TURNED_OFF}\" }}}}\n\
             {{{{- range {found} | default dict | dig \"rules\" list }}}}{{{{ range .resourceNames }}}}\
             {{{{ if hasSuffix {ending} (toString .) }}}}{{{{ {variable} = . }}}}{{{{ end }}}}{{{{ end }}}}{{{{ end }}}}\n"
        );
        Some(self.mark("configuration", &variable))
    }

    /// The conditions of which one holds unless the values scale every workload to zero.
    fn is_running(&mut self, target: &Target<'m>) -> Option<String> {
        let each = target.workloads.iter().map(|it| {
            Some(format!(
                "(ne \"0\" ({} | default dict | dig \"spec\" \"replicas\" 1 | toString))",
                self.find(it)?
            ))
        });
        Some(each.collect::<Option<Vec<_>>>()?.join(" ")).filter(|it| !it.is_empty())
    }

    fn gate(&mut self, mut gate: Gate<'m>, targets: &[&Target<'m>]) -> Result<String, FormError> {
        self.variables.clear();
        let mut dialled_services = Vec::new();
        for (target, probed) in targets.iter().zip(&mut gate.spec.targets) {
            let service = target.service.and_then(|service| self.find(service));
            let service =
                service.ok_or_else(|| FormError::ServiceNotInChart(target.address.clone()))?;
            let diallers: Option<BTreeSet<_>> = target
                .dials
                .iter()
                .map(|(dial, _)| self.find(dial.object))
                .collect();
            let is_dialled = diallers
                .filter(|it| !it.is_empty())
                .map(|it| Vec::from_iter(it).join(" "));
            // `and` gives its last argument, or the first that is empty.
            let conditions = [is_dialled, self.is_running(target)].into_iter().flatten();
            let dialled = conditions.fold(service, |rest, any| format!("(and (or {any}) {rest})"));
            probed.service = self.mark(
                "service",
                &format!("{dialled} | default dict | dig \"metadata\" \"name\" \"{TURNED_OFF}\""),
            );
            dialled_services.push(dialled);
            self.mark_parts(target, probed);
        }
        gate.namespace = self.mark(
            "namespace",
            "$first.metadata.namespace | default $.Release.Namespace | toString",
        );
        gate.spec
            .targets
            .iter_mut()
            .for_each(|target| target.namespace = gate.namespace.clone());
        gate.fingerprints = gate
            .spec
            .targets
            .iter()
            .map(ToString::to_string)
            .zip(gate.fingerprints.into_values())
            .collect();
        let digest = format!(
            "print {} \"/\" $first.metadata.name | sha256sum | trunc 10",
            self.variables[&gate.namespace]
        );
        let suffix = if gate.delivery == Delivery::Sentinel {
            " \"-s\""
        } else {
            ""
        };
        self.declare(
            &gate.name,
            "name",
            &format!("print \"webhook-gate-\" ({digest}){suffix}"),
        );
        let mut objects = objects(&gate);
        if let (Some(runner), Some(workload)) = (
            objects.last_mut(),
            targets.iter().flat_map(|target| &target.workloads).next(),
        ) {
            self.follow_scheduling(&mut runner["spec"]["template"]["spec"], workload, &gate.pod);
        }
        let declarations = std::mem::take(&mut self.declarations);
        let body = self.as_template(objects);
        Ok(format!(
            "{{{{- with $first := or {} }}}}\n{declarations}{body}{{{{- end }}}}\n",
            dialled_services.join(" ")
        ))
    }

    fn mark_parts(&mut self, target: &Target<'m>, probed: &mut crate::contract::spec::Target) {
        for workload in &mut probed.workloads {
            if let Some(object) = target
                .workloads
                .iter()
                .find(|it| it.name() == workload.name)
            {
                workload.name = self.mark_name("workload", object);
            }
        }
        for configuration in &mut probed.configurations {
            if let Some((dial, _)) = target.dials.iter().find(|(dial, _)| {
                dial.kind == configuration.kind && dial.object.name() == configuration.name
            }) {
                configuration.name = self.mark_name("configuration", dial.object);
            } else if let Some(marker) = target
                .is_inferred()
                .then(|| self.mark_granted_name(&configuration.name))
                .flatten()
            {
                configuration.name = marker;
            }
        }
        for path in &mut probed.paths {
            let dial = target
                .dials
                .iter()
                .find(|(dial, _)| dial.called_path() == Some(path));
            if let Some(file) = dial
                .and_then(|(dial, _)| template_of(dial.object))
                .filter(|_| crate::syntax::url::url_path(path) == *path)
            {
                let is_on = format!(
                    "(contains {} (get $texts {}))",
                    literal(path),
                    literal(&file.join(" "))
                );
                *path = format!(
                    "/{}",
                    self.mark(
                        "path",
                        &format!(
                            "ternary {} {} {is_on}",
                            literal(&path[1..]),
                            literal(TURNED_OFF)
                        )
                    )
                );
            }
        }
    }

    fn follow_scheduling(
        &mut self,
        pod: &mut Value,
        workload: &'m Object<'m>,
        given: &PodSettings,
    ) {
        let Some(found) = self.find(workload) else {
            return;
        };
        let inherited = [
            ("tolerations", given.tolerations.is_none()),
            ("nodeSelector", given.node_selector.is_none()),
            ("imagePullSecrets", given.image_pull_secrets.is_empty()),
        ];
        for (field, _) in inherited
            .into_iter()
            .filter(|(_, is_inherited)| *is_inherited)
        {
            pod[field] = self
                .mark(field, &format!("{found} | default dict | dig \"spec\" \"template\" \"spec\" \"{field}\" nil"))
                .into();
        }
    }

    fn as_template(&self, mut objects: Vec<Value>) -> String {
        let mut actions = IndexMap::new();
        objects
            .iter_mut()
            .for_each(|object| self.extract_actions(object, &mut actions));
        let text = yaml_stream(&objects).replace("{{", "{{ \"{{\" }}");
        actions
            .iter()
            .fold(text, |text, (token, action)| text.replace(token, action))
    }

    /// Swaps each string that holds a marker for a token, and notes the action that replaces it.
    fn extract_actions(&self, value: &mut Value, actions: &mut IndexMap<String, String>) {
        match value {
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.extract_actions(item, actions)),
            Value::Object(map) => map
                .values_mut()
                .for_each(|item| self.extract_actions(item, actions)),
            Value::String(text) if self.variables.keys().any(|marker| text.contains(marker)) => {
                let token = format!("action{:016x}", names::digest(text));
                let expression = self
                    .variables
                    .get(text)
                    .cloned()
                    .unwrap_or_else(|| format!("print {}", self.pieces(text).join(" ")));
                actions.insert(token.clone(), format!("{{{{ {expression} | toJson }}}}"));
                *text = token;
            }
            _ => {}
        }
    }

    fn pieces(&self, text: &str) -> Vec<String> {
        match self
            .variables
            .iter()
            .find_map(|(marker, expression)| Some((text.split_once(marker)?, expression)))
        {
            Some(((before, after), expression)) => [
                self.pieces(before),
                vec![expression.clone()],
                self.pieces(after),
            ]
            .concat(),
            None if text.is_empty() => Vec::new(),
            None => vec![literal(text)],
        }
    }
}
