//! The shape of `src`, as `docs/architecture.md` draws it.

use std::path::PathBuf;

/// Each folder imports only from those after it. The first ones may touch the world outside.
const LAYERS: [&str; 15] = [
    "compat", "cli", "relay", "fleet", "prober", "cluster", "system", "lint", "gates", "flux", "targets", "settings",
    "k8s", "contract", "syntax",
];
const FIRST_PURE: usize = 7;

/// Each source file with its layer and its code, without comments and tests.
fn sources() -> Vec<(PathBuf, usize, String)> {
    let paths = walkdir::WalkDir::new("src").min_depth(2).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |path: PathBuf| {
        let folder = path.iter().nth(1).unwrap();
        let layer =
            LAYERS.iter().position(|layer| folder == *layer).unwrap_or_else(|| panic!("{folder:?} is no layer"));
        let text = std::fs::read_to_string(&path).unwrap();
        let code =
            text.lines().take_while(|line| *line != "mod tests {").filter(|line| !line.trim_start().starts_with("//"));
        let code = code.collect::<Vec<_>>().join("\n");
        (path, layer, code)
    };
    let all: Vec<_> = paths
        .filter(|path| path.is_file() && !path.iter().any(|part| part == "tests" || part == "tests.rs"))
        .map(read)
        .collect();
    assert!((0..LAYERS.len()).all(|layer| all.iter().any(|(_, own, _)| *own == layer)));
    all
}

#[test]
fn no_import_points_up() {
    for (path, layer, code) in sources().into_iter().filter(|(_, layer, _)| LAYERS[*layer] != "compat") {
        assert!(!code.contains("super::super"), "{path:?} goes round this test");
        for rest in code.split("crate::").skip(1) {
            let imported = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            let is_below = LAYERS[layer..].contains(&imported) && (LAYERS[layer], imported) != ("lint", "gates");
            assert!(is_below, "{path:?} imports crate::{imported}");
        }
    }
}

#[test]
fn the_lower_layers_touch_nothing_outside() {
    for (path, _, code) in sources().into_iter().filter(|(_, layer, _)| *layer >= FIRST_PURE) {
        let found = ["std::fs", "std::env", "std::process", "std::net", "tokio", "::now()"]
            .into_iter()
            .find(|it| code.contains(it));
        assert_eq!(found, None, "{path:?}");
    }
}

#[test]
fn only_the_table_of_hosts_names_a_host() {
    for (path, layer, code) in sources() {
        let found = ["Host::", "\"helm3\"", "\"helm4", "\"argocd\"", "ARGOCD_", "host.name =="]
            .into_iter()
            .find(|it| code.contains(it));
        assert!(
            found.is_none() || LAYERS[layer] == "compat" || path.ends_with("settings/hosts.rs"),
            "{path:?} has {found:?}"
        );
    }
}

#[test]
fn the_manual_lists_the_layers_in_this_order() {
    let rows = include_str!("../../docs/architecture.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once("/`"));
    assert_eq!(rows.map(|(folder, _)| folder).collect::<Vec<_>>(), LAYERS);
}
