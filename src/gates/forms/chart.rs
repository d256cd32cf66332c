//! The gate as a template for a chart's own `templates/`, where it is a real hook on every host.
//!
//! The gate is built as usual, with a marker for each name that a release decides. Each string
//! that holds a marker then becomes one template action.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{FormError, Output, detect_with, yaml_stream};
use crate::contract::names;
use crate::contract::spec::{self, TURNED_OFF};
use crate::gates::objects::objects;
use crate::gates::plan::{Form, Gate, Planner};
use crate::k8s::manifest::{Manifest, Object, Reading, View};
use crate::settings::{Delivery, PodSettings, Settings};
use crate::syntax::stream::Source;
use crate::syntax::url::url_path;
use crate::targets::{Hints, Target, existing};

const PRELUDE: &str = include_str!("../../../templates/chart-prelude.tpl");

/// `render` is what `helm template` prints for the chart.
pub(crate) fn template(render: &Source, settings: &Settings) -> Result<Output, FormError> {
    let mut parsed = Manifest::load([render], Reading::Objects, None)?.into_objects();
    // The chart's own gate is the one being replaced, while a subchart's stays.
    parsed.retain(|object| object.gate().is_none() || !subcharts_of(object).is_empty());
    let manifest = Manifest::new(parsed, settings.targets.namespace.as_deref());
    let detection = detect_with(&manifest, settings, Hints::default())?;

    let mode = settings.delivery.mode;
    if mode.is_some_and(|delivery| delivery != Delivery::Hook) {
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

    Ok(Output {
        text: writer.prelude() + &body,
        notes: plan.notes,
    })
}

/// The expression for the name of the object that `found` gives, or for [`TURNED_OFF`] if it gives none.
fn name_of(found: &str) -> String {
    format!("{found} | default dict | dig \"metadata\" \"name\" \"{TURNED_OFF}\"")
}

/// Quotes `text` for a Go template. Every JSON string is a Go string with the same value.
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

/// The shortest ending of `name` that no other of `names` has. Charts put the release's name at the
/// start of an object's name, so the ending is the same in every release.
fn own_ending<'n, 'o>(name: &'n str, names: impl Iterator<Item = &'o str> + Clone) -> &'n str {
    let mut endings = name.rmatch_indices('-').map(|(at, _)| &name[at..]);
    endings
        .find(|ending| {
            names
                .clone()
                .filter(|other| other.ends_with(ending))
                .count()
                == 1
        })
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

/// Writes gates as template text, and collects what the prelude has to look up for them.
struct Writer<'m> {
    manifest: &'m Manifest<'m>,
    /// How the prelude finds an object, and its key in `$found`.
    wanted: IndexMap<String, String>,
    /// The chart's templates that the prelude renders to find those objects.
    files: BTreeSet<Vec<&'m str>>,
    /// Each marker of the gate being written, and the variable that it stands for.
    variables: IndexMap<String, String>,
    /// The actions that declare those variables.
    declarations: String,
}

impl<'m> Writer<'m> {
    /// The start of the template, which looks up every object that [`Self::find`] was asked for.
    fn prelude(&self) -> String {
        let mut files = Vec::new();
        for file in &self.files {
            let parts: Vec<_> = file.iter().map(|part| literal(part)).collect();
            files.push(format!("(list {})", parts.join(" ")));
        }

        let wanted: Vec<_> = self
            .wanted
            .iter()
            .map(|(locator, id)| format!("\n  {} {locator}", literal(id)))
            .collect();

        PRELUDE
            .replace('\r', "")
            .replacen(" WANTED", &wanted.concat(), 1)
            .replacen("FILES", &files.join(" "), 1)
    }

    /// The expression for `object` as a release renders it, which is empty where it is turned off.
    fn find(&mut self, object: &'m Object<'m>) -> Option<String> {
        let file = template_of(object)?;
        let siblings: Vec<_> = self
            .manifest
            .objects()
            .filter(|sibling| {
                sibling.kind() == object.kind() && template_of(sibling).as_ref() == Some(&file)
            })
            .collect();
        let place = siblings
            .iter()
            .position(|sibling| std::ptr::eq(*sibling, object))?;
        let ending = own_ending(object.name(), siblings.iter().map(|sibling| sibling.name()));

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

    /// A marker for the object's name, or the name itself where no template of the chart makes the object.
    fn mark_name(&mut self, hint: &str, object: &'m Object<'m>) -> String {
        match self.find(object) {
            Some(found) => self.mark(hint, &name_of(&found)),
            None => object.name().to_owned(),
        }
    }

    /// A configuration that is registered at run time has its name only in the operator's role.
    fn mark_granted_name(&mut self, name: &str) -> Option<String> {
        let mut roles = self
            .manifest
            .of_kind("rbac.authorization.k8s.io", "ClusterRole");
        let role = roles.find(|role| resource_names(role).contains(name))?;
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

    /// Conditions for `or`, of which one holds unless the values scale every workload to zero.
    fn is_running(&mut self, target: &Target<'m>) -> Option<String> {
        let mut conditions = Vec::new();
        for workload in &target.workloads {
            let found = self.find(workload)?;
            conditions.push(format!(
                "(ne \"0\" ({found} | default dict | dig \"spec\" \"replicas\" 1 | toString))"
            ));
        }
        (!conditions.is_empty()).then(|| conditions.join(" "))
    }

    /// Conditions for `or`, of which one holds unless the values turn off all that dials the target.
    fn is_dialled(&mut self, target: &Target<'m>) -> Option<String> {
        let mut diallers = BTreeSet::new();
        for (dial, _) in &target.dials {
            diallers.insert(self.find(dial.object)?);
        }
        (!diallers.is_empty()).then(|| Vec::from_iter(diallers).join(" "))
    }

    /// The expression for the target's Service. It is empty in a release where there is nothing to wait for.
    fn service_in_use(&mut self, target: &Target<'m>) -> Result<String, FormError> {
        let Some(mut service) = target.service.and_then(|service| self.find(service)) else {
            return Err(FormError::ServiceNotInChart(target.address.clone()));
        };

        // `and` gives its last argument, or the first that is empty.
        let conditions = [self.is_dialled(target), self.is_running(target)];
        for any in conditions.into_iter().flatten() {
            service = format!("(and (or {any}) {service})");
        }
        Ok(service)
    }

    /// The template text of one gate. It renders nothing in a release that uses none of the gate's Services.
    fn gate(&mut self, mut gate: Gate<'m>, targets: &[&Target<'m>]) -> Result<String, FormError> {
        self.variables.clear();

        let mut services = Vec::new();
        for (target, probed) in targets.iter().zip(&mut gate.spec.targets) {
            let service = self.service_in_use(target)?;
            probed.service = self.mark("service", &name_of(&service));
            services.push(service);

            self.mark_workloads(target, probed);
            self.mark_configurations(target, probed);
            self.mark_paths(target, probed);
        }
        self.mark_namespace(&mut gate);
        self.declare_name(&gate);

        let mut objects = objects(&gate);
        let first_workload = targets.iter().flat_map(|target| &target.workloads).next();
        if let (Some(runner), Some(workload)) = (objects.last_mut(), first_workload) {
            self.follow_scheduling(&mut runner["spec"]["template"]["spec"], workload, &gate.pod);
        }

        let declarations = std::mem::take(&mut self.declarations);
        let body = self.as_template(objects);
        Ok(format!(
            "{{{{- with $first := or {} }}}}\n{declarations}{body}{{{{- end }}}}\n",
            services.join(" ")
        ))
    }

    /// Moves the gate and its targets to the namespace of `$first`, the first Service in use.
    fn mark_namespace(&mut self, gate: &mut Gate<'m>) {
        gate.namespace = self.mark(
            "namespace",
            "$first.metadata.namespace | default $.Release.Namespace | toString",
        );
        for target in &mut gate.spec.targets {
            target.namespace = gate.namespace.clone();
        }

        // A fingerprint's key is its target's address, which now holds markers.
        let addresses = gate.spec.targets.iter().map(ToString::to_string);
        let fingerprints = std::mem::take(&mut gate.fingerprints).into_values();
        gate.fingerprints = addresses.zip(fingerprints).collect();
    }

    /// Makes the gate's planned name a marker, so that each release gets a name of its own.
    fn declare_name(&mut self, gate: &Gate<'m>) {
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
    }

    fn mark_workloads(&mut self, target: &Target<'m>, probed: &mut spec::Target) {
        for workload in &mut probed.workloads {
            if let Some(object) = target
                .workloads
                .iter()
                .find(|object| object.name() == workload.name)
            {
                workload.name = self.mark_name("workload", object);
            }
        }
    }

    fn mark_configurations(&mut self, target: &Target<'m>, probed: &mut spec::Target) {
        for configuration in &mut probed.configurations {
            let declared = target.dials.iter().find(|(dial, _)| {
                dial.kind == configuration.kind && dial.object.name() == configuration.name
            });

            if let Some((dial, _)) = declared {
                configuration.name = self.mark_name("configuration", dial.object);
            } else if target.is_inferred()
                && let Some(marker) = self.mark_granted_name(&configuration.name)
            {
                configuration.name = marker;
            }
        }
    }

    /// Values can turn off a single webhook, so a path is probed only while its template still renders it.
    fn mark_paths(&mut self, target: &Target<'m>, probed: &mut spec::Target) {
        for path in &mut probed.paths {
            let dial = target
                .dials
                .iter()
                .find(|(dial, _)| dial.called_path() == Some(path));
            let Some(file) = dial.and_then(|(dial, _)| template_of(dial.object)) else {
                continue;
            };
            // What replaces a marker is not URL-encoded, so a path that needs encoding stays as it is.
            if url_path(path) != *path {
                continue;
            }

            let is_on = format!(
                "(contains {} (get $texts {}))",
                literal(path),
                literal(&file.join(" "))
            );
            let expression = format!(
                "ternary {} {} {is_on}",
                literal(&path[1..]),
                literal(TURNED_OFF)
            );
            *path = format!("/{}", self.mark("path", &expression));
        }
    }

    /// Has the gate's pod copy the workload's scheduling in each release, except where an option sets it.
    fn follow_scheduling(
        &mut self,
        pod: &mut Value,
        workload: &'m Object<'m>,
        given: &PodSettings,
    ) {
        let Some(found) = self.find(workload) else {
            return;
        };

        let fields = [
            ("tolerations", given.tolerations.is_none()),
            ("nodeSelector", given.node_selector.is_none()),
            ("imagePullSecrets", given.image_pull_secrets.is_empty()),
        ];
        for (field, is_inherited) in fields {
            if is_inherited {
                let expression = format!(
                    "{found} | default dict | dig \"spec\" \"template\" \"spec\" \"{field}\" nil"
                );
                pod[field] = self.mark(field, &expression).into();
            }
        }
    }

    /// Writes the objects as YAML, with an action in place of each string that holds a marker.
    fn as_template(&self, mut objects: Vec<Value>) -> String {
        let mut actions = IndexMap::new();
        for object in &mut objects {
            self.extract_actions(object, &mut actions);
        }

        // Braces in the objects' own text are escaped first, so that only our actions run.
        let mut text = yaml_stream(&objects).replace("{{", "{{ \"{{\" }}");
        for (token, action) in &actions {
            text = text.replace(token, action);
        }
        text
    }

    /// Swaps each string that holds a marker for a token, and notes the action that replaces it.
    fn extract_actions(&self, value: &mut Value, actions: &mut IndexMap<String, String>) {
        match value {
            Value::Array(items) => {
                for item in items {
                    self.extract_actions(item, actions);
                }
            }
            Value::Object(map) => {
                for item in map.values_mut() {
                    self.extract_actions(item, actions);
                }
            }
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

    /// Splits `text` into arguments for `print`: a variable for each marker, and literals between them.
    fn pieces(&self, text: &str) -> Vec<String> {
        for (marker, variable) in &self.variables {
            if let Some((before, after)) = text.split_once(marker) {
                let mut pieces = self.pieces(before);
                pieces.push(variable.clone());
                pieces.extend(self.pieces(after));
                return pieces;
            }
        }

        if text.is_empty() {
            Vec::new()
        } else {
            vec![literal(text)]
        }
    }
}
