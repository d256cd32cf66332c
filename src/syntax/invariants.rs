//! What must hold for any text. The property tests, the corpus and the fuzzers all assert these.

use serde_json::{Value, json};

use super::json::View;
use super::stream::{Source, outline, skim, tree};
use super::yaml::{self, edit, path};

/// The pieces rejoin, and no shortcut disagrees with the parser.
pub fn splitter(text: &str) {
    let source = Source {
        name: "test".to_owned(),
        text: text.to_owned(),
    };
    let documents = source.documents();
    assert!(
        documents
            .iter()
            .map(|document| document.text())
            .collect::<String>()
            == text
    );
    for document in documents {
        let body = document.body();
        assert!(document.error(usize::MAX, "").line <= Some(text.lines().count().max(1)));
        if let Some(value) = tree::read(body) {
            // As text, so that the order of keys counts.
            assert_eq!(
                Some(value.to_string()),
                yaml::parse(body).ok().map(|it| it.to_string()),
                "{body:?}"
            );
        }
        // Whether invalid YAML is reported here or by the host is no answer about a gate.
        let Ok(mut whole) = yaml::parse(body) else {
            continue;
        };
        if skim::is_definition(body) {
            assert!(
                whole["kind"].is_null()
                    || whole["kind"].text().starts_with("CustomResourceDefinition"),
                "{body:?}"
            );
        }
        let Some(outline) = outline::scan(body) else {
            continue;
        };
        assert_eq!(whole["kind"].text(), outline.kind, "{body:?}");
        if let Ok(header) = yaml::parse(&outline.header(body)) {
            assert!(
                ["apiVersion", "kind", "metadata"]
                    .iter()
                    .all(|key| header[key] == whole[key]),
                "{body:?}"
            );
        }
        let Ok(mut cut) = yaml::parse(&outline.without_schemas(body)) else {
            continue;
        };
        drop_schemas(&mut whole);
        drop_schemas(&mut cut);
        assert!(cut == whole, "{body:?}");
    }
}

fn drop_schemas(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.get_mut("openAPIV3Schema").map(Value::take);
            map.values_mut().for_each(drop_schemas);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_schemas),
        _ => {}
    }
}

/// An edit is refused, or it changes the one value and drops no line that is only a comment.
pub fn editor(text: &str) {
    let edge = json!({"name": "new"});
    let _ = edit::set(text, &path!["spec", "dependsOn", 0_usize], edge.clone());
    let Ok(edited) = edit::append(text, &path!["spec", "dependsOn"], vec![edge.clone()]) else {
        return;
    };
    let mut expected = yaml::parse(text).unwrap();
    expected["spec"]["dependsOn"] = [expected["spec"]["dependsOn"].items(), &[edge]]
        .concat()
        .into();
    assert_eq!(yaml::parse(&edited).unwrap(), expected, "{text:?}");
    let comments = |text: &str| {
        text.lines()
            .filter(|line| line.trim_start_matches(' ').starts_with('#'))
            .count()
    };
    assert!(comments(&edited) >= comments(text), "{text:?}");
}
