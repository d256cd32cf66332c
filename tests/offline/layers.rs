//! The shape of `src`, as `docs/architecture.md` draws it.

mod circles;

use std::collections::BTreeSet;
use std::path::PathBuf;

/// Each folder imports only from those after it.
const LAYERS: [&str; 15] = [
    "cli", "relay", "flux", "repo", "prober", "cluster", "system", "check", "report", "gates",
    "targets", "settings", "k8s", "contract", "syntax",
];
/// The layers before this one may touch the world outside, but for `PURE_IN_FLUX`.
const FIRST_PURE: usize = 7;
const PURE_IN_FLUX: [&str; 3] = ["src/flux/model", "src/flux/order", "src/flux/patch"];

/// Each source file with its layer and its code, without comments and tests.
fn sources() -> Vec<(PathBuf, usize, String)> {
    let paths = walkdir::WalkDir::new("src")
        .min_depth(2)
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    let read = |path: PathBuf| {
        let folder = path.iter().nth(1).unwrap();
        let layer = LAYERS
            .iter()
            .position(|layer| folder == *layer)
            .unwrap_or_else(|| panic!("{folder:?} is no layer"));
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text
            .lines()
            .take_while(|line| *line != "mod tests {")
            .filter(|line| !line.trim_start().starts_with("//"));
        let code = code.collect::<Vec<_>>().join("\n");
        (path, layer, code)
    };
    let all: Vec<_> = paths
        .filter(|path| {
            path.is_file()
                && !path
                    .iter()
                    .any(|part| part == "tests" || part == "tests.rs")
        })
        .map(read)
        .collect();
    assert!((0..LAYERS.len()).all(|layer| all.iter().any(|(_, own, _)| *own == layer)));
    all
}

#[test]
fn no_import_points_up() {
    for (path, layer, code) in sources() {
        assert!(
            !code.contains("super::super"),
            "{path:?} goes round this test"
        );
        for rest in code.split("crate::").skip(1) {
            let imported = rest
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
                .unwrap();
            let is_below = LAYERS[layer..].contains(&imported)
                && !matches!((LAYERS[layer], imported), ("check" | "report", "gates"));
            assert!(is_below, "{path:?} imports crate::{imported}");
        }
    }
}

/// The modules of `std` that `code` names, alone or in a group such as `std::{env, fs}`.
fn std_modules(code: &str) -> Vec<&str> {
    let mut modules = Vec::new();
    for rest in code.split("std::").skip(1) {
        let mut words = rest.split(|c: char| !c.is_alphanumeric() && c != '_');
        if rest.starts_with('{') {
            let group = rest.split(';').next().unwrap();
            modules.extend(group.split(|c: char| !c.is_alphanumeric() && c != '_'));
        } else {
            modules.extend(words.next());
        }
    }
    modules
}

fn way_outside(code: &str) -> Option<&'static str> {
    let modules = std_modules(code);
    let in_std = ["fs", "env", "process", "net"]
        .into_iter()
        .find(|module| modules.contains(module));
    let others = [
        "tokio",
        "::now()",
        "crate::repo::",
        "crate::prober",
        "crate::cluster",
        "crate::system",
        "flux::walk",
        "flux::fix",
    ];
    in_std.or(others.into_iter().find(|name| code.contains(name)))
}

#[test]
fn a_way_outside_is_seen_in_a_group_too() {
    assert_eq!(way_outside("use std::fs::File;"), Some("fs"));
    assert_eq!(way_outside("use std::{env, fmt};"), Some("env"));
    assert_eq!(
        way_outside("use std::{\n    io::{self, Read},\n    net,\n};"),
        Some("net")
    );
    assert_eq!(way_outside("use std::{fmt, iter};\nlet env = 1;"), None);
}

#[test]
fn the_pure_folders_touch_nothing_outside() {
    for (path, layer, code) in sources() {
        if layer >= FIRST_PURE || PURE_IN_FLUX.iter().any(|folder| path.starts_with(folder)) {
            assert_eq!(way_outside(&code), None, "{path:?}");
        }
    }
}

/// A sign that `code` asks which host it runs under, and not what that host can do.
fn host_by_name(code: &str, names: &[String]) -> Option<String> {
    let mut signs = ["Host::", "ARGOCD_", "SKAFFOLD_", "host.name"]
        .map(str::to_owned)
        .to_vec();
    signs.extend(names.iter().map(|name| format!("\"{name}\"")));

    // A host's name may stand in a message or in the log, but may decide nothing.
    let decides = |line: &&str| {
        let marks = [
            "==",
            "!=",
            "match ",
            "matches!",
            "=>",
            "if ",
            ".starts_with",
            ".contains",
        ];
        !line.contains("host.name") || marks.iter().any(|mark| line.contains(mark))
    };
    let lines: Vec<_> = code.lines().filter(decides).collect();
    signs
        .into_iter()
        .find(|sign| lines.iter().any(|line| line.contains(sign)))
}

/// The values of `--host`, from the refusal of a wrong one.
fn host_names() -> Vec<String> {
    let refusal = crate::kit::run(&["--host=?"], "").refused();
    let (_, rest) = refusal.split_once("[possible values: ").unwrap();
    let (list, _) = rest.split_once(']').unwrap();

    let names = list.split(',').map(|name| name.trim().to_owned());
    names.filter(|name| name != "auto").collect()
}

#[test]
fn only_the_table_of_hosts_names_a_host() {
    let names = host_names();
    for planted in [
        "if host.name != other {",
        "match host.name {",
        "name == \"pulumi\"",
    ] {
        assert!(host_by_name(planted, &names).is_some(), "{planted}");
    }

    for (path, _, code) in sources() {
        if !path.starts_with("src/settings/hosts") && !path.ends_with("settings/hosts.rs") {
            assert_eq!(host_by_name(&code, &names), None, "{path:?}");
        }
    }
}

#[test]
fn the_manual_lists_the_layers_in_this_order() {
    let rows = include_str!("../../docs/architecture.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once("/`"));
    assert_eq!(rows.map(|(folder, _)| folder).collect::<Vec<_>>(), LAYERS);
}

#[test]
fn the_manual_lists_every_file() {
    let manual = include_str!("../../docs/architecture.md");
    let (_, list) = manual.split_once("```text\ncli/").unwrap();
    let list = format!("cli/{}", list.split_once("```").unwrap().0);

    let mut listed = BTreeSet::new();
    let mut folder = "";
    for word in list.split_whitespace() {
        if word.ends_with('/') {
            folder = word;
        } else if folder != "check/rules/" {
            listed.insert(PathBuf::from(format!("src/{folder}{word}.rs")));
        }
    }

    let paths = sources().into_iter().map(|(path, ..)| path);
    let present: BTreeSet<_> = paths
        .filter(|path| !path.ends_with("mod.rs") && !path.starts_with("src/check/rules"))
        .collect();
    let differing: Vec<_> = listed.symmetric_difference(&present).collect();
    assert!(
        differing.is_empty(),
        "mend docs/architecture.md for {differing:?}"
    );
}
