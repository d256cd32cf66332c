//! The in-place editor.

use proptest::prelude::*;
use serde_json::json;

use super::{EditError, append};
use crate::syntax::invariants;
use crate::syntax::yaml::path;
use crate::testing::runs;

fn with_edge(text: &str) -> Result<String, EditError> {
    append(
        text,
        &path!["spec", "dependsOn"],
        vec![json!({"name": "new"})],
    )
}

#[test]
fn an_item_is_added_in_the_files_own_style() {
    let cases = [
        (
            "spec:\n  a: 1 # one\n\n# end\n",
            "spec:\n  a: 1 # one\n  dependsOn:\n  - name: new\n\n# end\n",
        ),
        (
            "spec:\n    dependsOn:\n        - name: a\n    # about b\n    b: 2\n",
            "spec:\n    dependsOn:\n        - name: a\n        - name: new\n    # about b\n    b: 2\n",
        ),
        (
            "spec:\n  dependsOn:\n  - name: a\n  b: 2",
            "spec:\n  dependsOn:\n  - name: a\n  - name: new\n  b: 2",
        ),
        (
            "spec:\r\n  dependsOn: [] # none\r\n",
            "spec:\r\n  dependsOn: # none\r\n  - name: new\r\n",
        ),
        (
            "spec:\n  dependsOn:\n    # - name: old\n  b: 2\n",
            "spec:\n  dependsOn:\n    # - name: old\n  - name: new\n  b: 2\n",
        ),
        (
            "spec:\n  dependsOn:\n    # none yet\n    [] # at all\n  b: 2\n",
            "spec:\n  dependsOn:\n    # none yet\n    # at all\n  - name: new\n  b: 2\n",
        ),
        (
            "spec:\n  dependsOn: [{name: it's}, ] # ]\n",
            "spec:\n  dependsOn: [{name: it's}, {\"name\":\"new\"}, ] # ]\n",
        ),
        (
            "spec: {values: {x: on}}\n",
            "spec: {values: {x: on}, \"dependsOn\":[{\"name\":\"new\"}]}\n",
        ),
        (
            "{\"spec\": {\"dependsOn\": null}}",
            "{\"spec\": {\"dependsOn\": [{\"name\":\"new\"}]}}",
        ),
        (
            "spec:\n  a: |+\n    # text\n\nb: 1\n",
            "spec:\n  a: |+\n    # text\n\n  dependsOn:\n  - name: new\nb: 1\n",
        ),
        (
            "spec:\n  a: |\n    text",
            "spec:\n  a: |\n    text\n  dependsOn:\n  - name: new\n",
        ),
        (
            "\"spec\": &s\n  a: 1\n...\n",
            "\"spec\": &s\n  a: 1\n  dependsOn:\n  - name: new\n...\n",
        ),
        (
            "x: &d [{name: a}]\nspec:\n  dependsOn: *d\n",
            "x: &d [{name: a}]\nspec:\n  dependsOn:\n  - name: a\n  - name: new\n",
        ),
    ];
    for (before, after) in cases {
        assert_eq!(
            with_edge(before).unwrap_or_else(|error| error.to_string()),
            after
        );
    }
}

#[test]
fn an_edit_that_would_change_more_is_refused() {
    assert!(matches!(
        with_edge("spec:\n  dependsOn: &d\n  - name: a\n  other: *d\n"),
        Err(EditError::Unsafe)
    ));
    assert!(matches!(
        with_edge("spec:\n  dependsOn: a\n"),
        Err(EditError::Shape)
    ));
    // Writing the alias out would turn Go's `on`, a boolean, into a string.
    assert!(matches!(
        with_edge("x: &s {values: {x: on}}\nspec: *s\n"),
        Err(EditError::Unsafe)
    ));
}

#[test]
fn a_comment_above_a_lone_tag_is_kept() {
    let edited = with_edge("spec:\n  dependsOn:\n# c\n    !c\n  b: 2\n").unwrap();
    assert_eq!(edited, "spec:\n  dependsOn:\n# c\n  - name: new\n  b: 2\n");
    assert!(
        with_edge("spec:\n\r\n# c\n !c:\n\r")
            .unwrap()
            .contains("\n# c")
    );
}

proptest! {
    #![proptest_config(runs(500))]

    #[test]
    fn every_line_survives(entries in prop::sample::subsequence(vec![
        "# comment\n", "\n", "  a: 1 # why\n", "  b:\n  - x\n  # - y\n", "  c: |\n    dependsOn:\n    # text\n", "  d: \"two\n   lines\"\n",
        "  dependsOn:\n    - name: a\n      namespace: b # far\n", "  e: {f: [1, 2]}\n", "      # deep\n",
    ], 0..9).prop_shuffle()) {
        let before = format!("spec:\n  first: 1\n{}status: {{}}\n", entries.concat());
        invariants::editor(&before);
        let after = with_edge(&before).unwrap();
        let mut remaining = after.lines();
        prop_assert!(before.lines().all(|line| remaining.any(|kept| kept == line)), "{after}");
        prop_assert!(after.contains("- name: new"));
    }
}
