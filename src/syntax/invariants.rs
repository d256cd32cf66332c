//! What must hold for any text. The property tests, the corpus and the fuzzers all assert these.

use serde_json::{Value, json};

use super::json::View;
use super::stream::{Document, Source, outline, skim, tree};
use super::yaml::{self, edit, path};

/// Asserts that a stream's documents rejoin, and that no shortcut disagrees with the parser.
pub fn splitter(text: &str) {
    let source = Source {
        name: "test".to_owned(),
        text: text.to_owned(),
    };
    let documents = source.documents();

    let rejoined: String = documents.iter().map(Document::text).collect();
    assert!(rejoined == text);

    let last_line = text.lines().count().max(1);
    for document in documents {
        assert!(document.error(usize::MAX, "").line <= Some(last_line));
        shortcuts_agree(document.body());
    }
}

fn shortcuts_agree(body: &str) {
    let parsed = yaml::parse(body).ok();

    if let Some(built) = tree::read(body) {
        // They are compared as text, so that the order of keys counts.
        let expected = parsed.as_ref().map(Value::to_string);
        assert_eq!(Some(built.to_string()), expected, "{body:?}");
    }

    // The other shortcuts may accept invalid YAML, which the host then reports.
    let Some(mut whole) = parsed else {
        return;
    };

    if skim::is_definition(body) {
        let kind = &whole["kind"];
        let is_definition = kind.text().starts_with("CustomResourceDefinition");
        assert!(kind.is_null() || is_definition, "{body:?}");
    }

    let Some(outline) = outline::scan(body) else {
        return;
    };
    assert_eq!(whole["kind"].text(), outline.kind, "{body:?}");

    if let Ok(header) = yaml::parse(&outline.header(body)) {
        for key in ["apiVersion", "kind", "metadata"] {
            assert!(header[key] == whole[key], "{body:?}");
        }
    }

    if let Ok(mut shortened) = yaml::parse(&outline.without_schemas(body)) {
        drop_schemas(&mut whole);
        drop_schemas(&mut shortened);
        assert!(shortened == whole, "{body:?}");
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

/// Asserts that an edit is refused, or that it changes the one value and drops no line that is only a comment.
pub fn editor(text: &str) {
    let edge = json!({"name": "new"});
    // Of `set`, this asks only that it does not panic.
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
