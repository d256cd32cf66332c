//! No file of `src` depends on itself through other files.
//!
//! A file depends on the file that defines a name which it imports or spells out, through any number of
//! re-exports. A `mod.rs` is a file like any other, with one allowance: to declare a child, or to re-export
//! from it, is not yet to use it. So a `mod.rs` may call its children, or define what they share, but not both.
//!
//! A method call names no file. The `impl` blocks of one type may therefore lie in several files, each of which
//! depends only on the file with the type. Tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree, token_stream};

/// The parts of a path such as `super::plan::Gate`. A module is named by its path below `crate`.
type Path = Vec<String>;
type Tokens = Peekable<token_stream::IntoIter>;

#[derive(Default)]
struct File {
    /// What each `use` brings into scope, by the name that it has here.
    imports: BTreeMap<String, Path>,
    /// Each path in the code, and in each `use` that is no re-export.
    mentions: BTreeSet<Path>,
}

impl File {
    fn read(&mut self, code: TokenStream) {
        let mut tokens = code.into_iter().peekable();
        let (mut is_public, mut follows_dot) = (false, false);

        while let Some(token) = tokens.next() {
            match &token {
                TokenTree::Ident(word) if word == "pub" => is_public = true,
                TokenTree::Ident(word) if word == "mod" => {
                    let _child = tokens.next();
                    is_public = false;
                }
                TokenTree::Ident(word) if word == "use" => {
                    self.read_use(&mut tokens, Vec::new(), is_public);
                    is_public = false;
                }
                TokenTree::Ident(word) if !follows_dot => {
                    let mut path = vec![word.to_string()];
                    while skip_colons(&mut tokens) {
                        path.extend(next_word(&mut tokens));
                    }
                    self.mentions.insert(path);
                    is_public = false;
                }
                // What follows `pub` in parentheses is a visibility.
                TokenTree::Group(group) if !is_public => self.read(group.stream()),
                _ => {}
            }

            // One dot comes before a field or a method, and two may come before a path.
            follows_dot = match &token {
                TokenTree::Punct(mark) if mark.as_char() == '.' => !follows_dot,
                _ => false,
            };
        }
    }

    /// Reads one branch of a `use`, such as `b::{c, d as e}` below the prefix `a`.
    fn read_use(&mut self, tokens: &mut Tokens, mut path: Path, is_public: bool) {
        while let Some(word) = next_word(tokens) {
            if word != "self" || path.is_empty() {
                path.push(word);
            }
            if !skip_colons(tokens) {
                let alias = next_word(tokens).and_then(|_as| next_word(tokens));
                let name = alias.unwrap_or_else(|| path.last().unwrap().clone());
                if !is_public {
                    self.mentions.insert(path.clone());
                }
                self.imports.insert(name, path);
                return;
            }
        }

        match tokens.next() {
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
                let mut branches = group.stream().into_iter().peekable();
                while branches.peek().is_some() {
                    self.read_use(&mut branches, path.clone(), is_public);
                    let _comma = branches.next();
                }
            }
            Some(TokenTree::Punct(mark)) if mark.as_char() == '*' => {
                let last = path.last().unwrap();
                let is_harmless = last == "prelude" || last.starts_with(char::is_uppercase);
                assert!(is_harmless, "{}::* hides its names", path.join("::"));
                self.mentions.insert(path);
            }
            // This is the `use<..>` of a return type.
            _ => {}
        }
    }
}

fn next_word(tokens: &mut Tokens) -> Option<String> {
    let word = tokens.next_if(|token| matches!(token, TokenTree::Ident(_)))?;
    Some(word.to_string())
}

fn skip_colons(tokens: &mut Tokens) -> bool {
    let first = tokens.next_if(|token| {
        matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':' && mark.spacing() == Spacing::Joint)
    });
    first.is_some() && tokens.next().is_some()
}

/// Follows `path` from `start`. Returns the module that it ends in, and the item there if it names one.
fn resolve(files: &BTreeMap<Path, File>, start: &Path, path: &[String]) -> (Path, Option<String>) {
    let mut module = start.clone();
    for (position, part) in path.iter().enumerate() {
        let child = [module.as_slice(), std::slice::from_ref(part)].concat();
        // A function may have the name of a module, and then only a path's last part means the function.
        let is_last = position + 1 == path.len();
        let import = files.get(&module).and_then(|file| file.imports.get(part));
        let import = import.filter(|import| import[0] != *part || is_last && import.len() > 1);

        if part == "crate" {
            module.clear();
        } else if part == "super" {
            module.pop();
        } else if part == "self" {
            continue;
        } else if files.contains_key(&child) && !(is_last && import.is_some()) {
            module = child;
        } else if let Some(import) = import {
            match resolve(files, &module, import) {
                (imported, None) => module = imported,
                item => return item,
            }
        } else {
            return (module, Some(part.clone()));
        }
    }
    (module, None)
}

/// Each group of files that depend on each other, as lines such as `a uses b::Thing`.
fn circles<'a>(sources: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<Vec<String>> {
    let mut files = BTreeMap::new();
    for (name, code) in sources {
        let parts = name.trim_end_matches(".rs").split('/');
        let module: Path = parts
            .filter(|part| *part != "mod")
            .map(str::to_owned)
            .collect();
        let mut file = File::default();
        file.read(
            code.parse()
                .unwrap_or_else(|error| panic!("{name}: {error}")),
        );
        files.insert(module, file);
    }

    let mut graph = DiGraph::new();
    let nodes: BTreeMap<_, _> = files
        .keys()
        .map(|module| (module, graph.add_node(())))
        .collect();
    for (module, file) in &files {
        for path in &file.mentions {
            if let (home, Some(item)) = resolve(&files, module, path)
                && home != *module
                && let Some(&used) = nodes.get(&home)
            {
                let line = format!("{} uses {}::{item}", module.join("::"), home.join("::"));
                graph.add_edge(nodes[module], used, line);
            }
        }
    }

    let mut circles = Vec::new();
    for group in tarjan_scc(&graph).iter().filter(|group| group.len() > 1) {
        let edges = graph.raw_edges().iter();
        let inside =
            edges.filter(|edge| group.contains(&edge.source()) && group.contains(&edge.target()));
        let lines: BTreeSet<_> = inside.map(|edge| edge.weight.clone()).collect();
        circles.push(Vec::from_iter(lines));
    }
    circles
}

#[test]
fn a_circle_is_seen_through_a_re_export_a_group_and_a_macro() {
    let found = circles([
        (
            "a/mod.rs",
            "mod one; mod two; pub(crate) use two::Two as Second;",
        ),
        ("a/one.rs", "use super::{Second}; pub struct One(Second);"),
        (
            "a/two.rs",
            "use crate::b::{self, other}; pub struct Two; fn f() { b::run() }",
        ),
        (
            "b.rs",
            "pub fn run() { println!(\"{}\", crate::a::one::One::NAME) }",
        ),
    ]);

    let expected = [
        "a::one uses a::two::Two",
        "a::two uses b::other",
        "a::two uses b::run",
        "b uses a::one::One",
    ];
    assert_eq!(found, [expected]);
}

#[test]
fn a_parent_may_call_its_child_or_serve_it_but_not_both() {
    let child = ("a/run.rs", "use super::Shared; pub fn run(_: Shared) {}");
    let serves = "mod run; pub(super) use run::run; pub struct Shared;";
    assert!(circles([("a/mod.rs", serves), child]).is_empty());

    for call in ["run::run(Shared)", "run(Shared)"] {
        let both = format!("{serves} fn start() {{ {call} }}");
        assert_eq!(circles([("a/mod.rs", both.as_str()), child]).len(), 1);
    }
}

#[test]
fn no_file_depends_on_itself_through_others() {
    let sources = super::sources();
    let named = sources.iter().map(|(path, _, code)| {
        let name = path.strip_prefix("src").unwrap().to_str().unwrap();
        (name, code.as_str())
    });

    let found = circles(named);
    assert!(found.is_empty(), "{found:#?}");
}
