//! Makes the config file's JSON Schema from the types, and keeps `docs/config.schema.json` current.
//!
//! Only tests compile this, so that the program does not depend on schemars.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::hosts::{Controller, HostChoice};
use super::{NamespacedName, ServiceRef, Settings, Timeout};
use crate::contract::spec::{API_VERSION, ConfigurationKind};

const FILE: &str = "docs/config.schema.json";

/// Stands in for one of Kubernetes' own types, whose keys the schema leaves open.
pub(super) type Mapping = serde_json::Map<String, Value>;

/// Gives a schema to a type that is read in a way of its own.
macro_rules! written_as {
    ($type:ty, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

written_as!(Timeout, {"type": ["string", "integer"], "examples": ["90s", "2m30s"]});
written_as!(NamespacedName, {"type": "string", "examples": ["NAMESPACE/NAME"]});
written_as!(ServiceRef, {"type": "string", "examples": ["NAMESPACE/NAME:PORT"]});
written_as!(Controller, {"type": ["string", "number"], "examples": ["1.4", "1.5"]});
written_as!(ConfigurationKind, {"enum": ConfigurationKind::ALL});
written_as!(HostChoice, {"enum": host_names()});

fn host_names() -> Vec<String> {
    let hosts = HostChoice::possible_values();
    hosts.map(|host| host.get_name().to_owned()).collect()
}

fn schema() -> Value {
    // The doc comments of the types are written for someone who reads the code.
    let without_comments = RecursiveTransform(|schema: &mut Schema| {
        schema.remove("description");
    });
    let generator = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(without_comments)
        .into_generator();
    let mut schema = generator.into_root_schema_for::<Settings>().to_value();

    schema["title"] = json!("webhook-gate's config file");
    schema["required"] = json!(["apiVersion"]);
    schema["additionalProperties"] = json!(false);
    schema["properties"]["apiVersion"] = json!({"const": API_VERSION});
    // kustomize wants these two in a function's config.
    schema["properties"]["kind"] = json!({"type": "string"});
    schema["properties"]["metadata"] = json!({"type": "object"});
    schema
}

#[test]
fn the_shipped_schema_is_the_one_that_the_types_give() {
    let text = format!("{:#}\n", schema());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(FILE, &text).unwrap();
    }

    let shipped = std::fs::read_to_string(FILE).unwrap();
    assert!(
        shipped == text,
        "run: UPDATE_SCHEMA=1 cargo test --lib schema"
    );
}

#[test]
fn the_schema_has_every_option() {
    let (schema, defaults) = (schema(), json!(Settings::default()));
    for key in defaults.as_object().unwrap().keys() {
        assert!(schema["properties"][key].is_object(), "{key}");
    }
}
