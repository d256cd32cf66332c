//! The reader, its shortcuts and the writer.

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde_json::json;

use super::stream::tree;
use super::{invariants, yaml};
use crate::testing::{hostile, runs};

/// Lines that are nearly the style that the scanner follows.
pub(crate) fn near_yaml() -> impl Strategy<Value = String> {
    let indent = prop::sample::select(vec![
        "", "", "  ", "  ", "  ", "    ", "    ", " ", "      ", "- ", "  - ", "\t",
    ]);
    let key = prop::sample::select(vec![
        "a: ",
        "b:",
        "b:",
        "spec:",
        "metadata:",
        "kind: ",
        "openAPIV3Schema:",
        "openAPIV3Schema:",
        "",
        "",
        "\"kind\": ",
        "<<: ",
        "? ",
    ]);
    let values = "x|x|||||Service| Secret # c|\"open|close\"|'it''s|'|\"q\"|\\\"|>-|[|]|{}|&a|*a|# c|a: b|...|-|x\r|\u{2028}|True| >2|[a, \"]\"]|['a', ']";
    let value = prop_oneof![9 => prop::sample::select(values.split('|').collect::<Vec<_>>()), 1 => Just(" |")];
    prop::collection::vec(
        (indent, key, value).prop_map(|(indent, key, value)| format!("{indent}{key}{value}\n")),
        0..6,
    )
    .prop_map(|lines| lines.concat())
}

/// Well-nested blocks, whose keys and scalars look like one type and may be another.
fn nested_block() -> impl Strategy<Value = String> {
    let keys = vec![
        "a", "a", "b", "c.d/e", "on", "'q'", "--f", "True", "0x1", "1.0",
    ];
    let scalars = "x|x y|x |x # c|x#y||# c|~|null|Null|true|TRUE|no|nan|inf|.inf|0|-0|-1|007|0x1f|0o7|1_000|1e3|1.50|\
        18446744073709551616|100m|--f=1|--|/p|a:b|''|'a'|'it''s'|'a' # 'c'|\"\"|\"a\\n\"|\"a\" # c|{}|[]|[1, 'a']|\
        x\n y|x\n\n y|'a\n b'|>-\n a\n b|>+\n a\n|>2\n   a|\n x|\n 1|\n >\n  a|\u{7f}";
    let scalar =
        prop::sample::select(scalars.split('|').collect::<Vec<_>>()).prop_map(str::to_owned);
    let below = |text: &str, indent: &str| text.replace('\n', &format!("\n{indent}"));
    let nested = scalar.prop_recursive(4, 8, 2, move |inner| {
        let indent = prop::sample::select(vec!["", " ", "  ", "  "]);
        let entry = (prop::sample::select(keys.clone()), indent, inner.clone())
            .prop_map(move |(key, indent, value)| format!("\n{key}: {}", below(&value, indent)));
        let item = (any::<bool>(), inner).prop_map(move |(is_compact, value)| {
            let value = if is_compact {
                value.trim_start_matches('\n')
            } else {
                &value
            };
            format!("\n- {}", below(value, "  "))
        });
        prop_oneof![
            prop::collection::vec(entry, 1..3),
            prop::collection::vec(item, 1..3)
        ]
        .prop_map(|parts| parts.concat())
    });
    nested.prop_map(move |value| format!("spec: {}\n", below(&value, "  ")))
}

#[test]
fn the_scanner_builds_what_the_parser_does() {
    let built = std::cell::Cell::new(0);
    let outcome = TestRunner::new(runs(10_000)).run(&nested_block(), |text| {
        invariants::splitter(&text);
        built.set(built.get() + usize::from(tree::read(&text).is_some()));
        Ok(())
    });
    outcome.unwrap();
    assert!(
        built.get() > 3_000,
        "only {} cases took the shortcut",
        built.get()
    );
}

proptest! {
    #![proptest_config(runs(20_000))]

    #[test]
    fn the_scanner_agrees_with_the_parser(before in near_yaml(), after in near_yaml()) {
        invariants::splitter(&format!("kind: CustomResourceDefinition\n{after}"));
        invariants::splitter(&format!("{before}kind: CustomResourceDefinition\nspec:\n{after}"));
        invariants::splitter(&format!("{before}kind: Service\nspec:\n  openAPIV3Schema:\n{after}"));
    }
}

proptest! {
    #![proptest_config(runs(256))]

    #[test]
    fn the_pieces_rejoin(text in "(---|\n|\r\n| |#|a|\\.\\.\\.|\\{\\}|\u{feff}|é){0,30}") {
        invariants::splitter(&text);
    }

    #[test]
    fn written_strings_read_back(text in hostile()) {
        let value = json!({"value": text, "list": [text, {&text: text}]});
        prop_assert_eq!(yaml::parse(&yaml::to_string(&value)).unwrap(), value);
    }
}

#[test]
fn merges_follow_gos_parser() {
    assert_eq!(
        yaml::parse("a: 1\n<<: [{a: 2, b: 2}, {b: 3, c: 3}]\nc: 4").unwrap(),
        json!({"a": 2, "b": 2, "c": 4})
    );
}

#[test]
fn text_that_only_looks_deep_is_read() {
    let art = format!("{}\n  {}", "[{".repeat(400), "- ".repeat(4000));
    assert_eq!(
        yaml::parse(&format!("a: |-\n  {art}")).unwrap()["a"],
        art.replace("\n  ", "\n")
    );
}

#[test]
fn standard_tags_take_the_spellings_of_yaml_1_1() {
    let tagged = yaml::parse("[!!bool yes, !!bool off, !!str 12, !!int 7]").unwrap();
    assert_eq!(tagged, json!([true, false, "12", 7]));
}

#[test]
fn a_block_scalar_at_the_very_end_has_a_line_end() {
    assert_eq!(yaml::parse("motd: |\n  hello").unwrap()["motd"], "hello\n");
}
