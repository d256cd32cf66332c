//! A Kustomization's `postBuild`: the shell's `${...}`, as Flux expands it in each object's text.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::syntax::json::{Labels, View};

/// This stands where Git does not hold a variable's value. It is valid in a name and in plain YAML.
pub(crate) const UNKNOWN: &str = "x-not-in-git-x";

const MAX_NESTING: usize = 16;

pub(crate) fn has_unknown(value: &Value) -> bool {
    value.any_text(&|text| text.contains(UNKNOWN))
}

/// The message quotes no text, which may be a Secret's.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a `${{` starts no valid variable: write `$${{` for those two characters")]
pub(crate) struct InvalidVariable;

/// What `${NAME:=default}` gives where `NAME` has no value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Defaults {
    Taken,
    /// It gives [`UNKNOWN`], because a source outside Git may set the variable.
    Doubted,
}

pub(crate) struct Expansion<'a> {
    variables: &'a Labels,
    defaults: Defaults,
    /// The variables that had no value and no default.
    pub unknown: BTreeSet<String>,
    /// Those that had no value, and took their default.
    pub defaulted: BTreeSet<String>,
}

impl<'a> Expansion<'a> {
    pub(crate) fn new(variables: &'a Labels, defaults: Defaults) -> Self {
        Self {
            variables,
            defaults,
            unknown: BTreeSet::new(),
            defaulted: BTreeSet::new(),
        }
    }

    pub(crate) fn expand(&mut self, text: &str) -> Result<String, InvalidVariable> {
        self.nested(text, 0).ok_or(InvalidVariable)
    }

    fn nested(&mut self, mut rest: &str, depth: usize) -> Option<String> {
        let mut done = String::new();
        while let Some((before, after)) = rest.split_once('$') {
            done += before;
            let Some(inner) = after.strip_prefix('{') else {
                done.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            if depth == MAX_NESTING {
                return None;
            }

            let end = closing_brace(inner)?;
            done += &self.variable(&inner[..end], depth + 1)?;
            rest = &inner[end + 1..];
        }
        Some(done + rest)
    }

    /// `expression` is what stands between the braces.
    fn variable(&mut self, expression: &str, depth: usize) -> Option<String> {
        let wants_length = expression.starts_with('#');
        let expression = expression.strip_prefix('#').unwrap_or(expression);
        let name_end = expression.find(|c: char| !c.is_alphanumeric() && c != '_');
        let (name, function) = expression.split_at(name_end.unwrap_or(expression.len()));
        if name.is_empty() {
            return None;
        }

        let value = self.variables.get(name).map(String::as_str);
        let default = [":=", ":-", ":?", ":+", "="]
            .iter()
            .find_map(|sign| function.strip_prefix(sign));
        match (value, default) {
            (Some(""), Some(default)) => self.nested(default, depth),
            (None, Some(default)) if self.defaults == Defaults::Taken => {
                self.defaulted.insert(name.to_owned());
                self.nested(default, depth)
            }
            (None | Some(UNKNOWN), _) => {
                self.unknown.insert(name.to_owned());
                Some(UNKNOWN.to_owned())
            }
            (Some(value), Some(_)) => Some(value.to_owned()),
            (Some(value), None) if wants_length => Some(value.len().to_string()),
            (Some(value), None) => apply(&self.nested(function, depth)?, value),
        }
    }

    /// Flux reads the expanded text as YAML 1.1, in which a bare `off` is false. This makes `expanded` agree, and says
    /// whether that changed it. `original` is the same object before the expansion.
    pub(crate) fn read_booleans(&mut self, original: &Value, expanded: &mut Value) -> bool {
        let mut has_changed = false;
        match expanded {
            Value::Object(fields) => {
                for (key, inner) in fields {
                    has_changed |= self.read_booleans(&original[key], inner);
                }
            }
            Value::Array(items) => {
                for (index, inner) in items.iter_mut().enumerate() {
                    has_changed |= self.read_booleans(&original[index], inner);
                }
            }
            Value::String(_) if original.text().contains("${") => {
                if let Some(truth) = self
                    .expand(original.text())
                    .ok()
                    .and_then(|word| boolean(&word))
                {
                    *expanded = truth.into();
                    has_changed = true;
                }
            }
            _ => {}
        }
        has_changed
    }
}

fn boolean(word: &str) -> Option<bool> {
    match word {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0;
    for (at, character) in text.char_indices() {
        match character {
            '{' if text[..at].ends_with('$') => open += 1,
            '}' if open == 0 => return Some(at),
            '}' => open -= 1,
            _ => {}
        }
    }
    None
}

/// Applies one of the shell's string functions, such as `^^` or `/old/new`.
fn apply(function: &str, value: &str) -> Option<String> {
    const SIGNS: [&str; 13] = [
        "^^", "^", ",,", ",", "##", "#", "%%", "%", "//", "/#", "/%", "/", ":",
    ];

    if function.is_empty() {
        return Some(value.to_owned());
    }
    let sign = SIGNS.into_iter().find(|sign| function.starts_with(sign))?;
    let argument = &function[sign.len()..];
    let (first, others) = value.split_at(value.chars().next().map_or(0, char::len_utf8));

    match sign {
        "^^" => Some(value.to_uppercase()),
        ",," => Some(value.to_lowercase()),
        "^" => Some(first.to_uppercase() + others),
        "," => Some(first.to_lowercase() + others),
        "#" | "##" | "%" | "%%" => trimmed(sign, argument, value).map(str::to_owned),
        ":" => substring(argument, value),
        _ => Some(replaced(sign, argument, value)),
    }
}

/// `#` cuts the shortest start that matches, and `%` the shortest end. Doubled, they cut the longest.
fn trimmed<'v>(sign: &str, pattern: &str, value: &'v str) -> Option<&'v str> {
    let glob = globset::Glob::new(pattern).ok()?.compile_matcher();
    let cuts = || (0..=value.len()).filter_map(|at| value.split_at_checked(at));
    let mut tails = cuts()
        .filter(|(head, _)| glob.is_match(head))
        .map(|(_, tail)| tail);
    let mut heads = cuts()
        .filter(|(_, tail)| glob.is_match(tail))
        .map(|(head, _)| head);

    let rest = match sign {
        "#" => tails.next(),
        "##" => tails.next_back(),
        "%" => heads.next_back(),
        _ => heads.next(),
    };
    Some(rest.unwrap_or(value))
}

/// `argument` is `START` or `START:LENGTH`. A negative start counts from the end.
fn substring(argument: &str, value: &str) -> Option<String> {
    let (start, length) = argument.split_once(':').unwrap_or((argument, ""));
    let start: isize = start.trim().parse().ok()?;
    let start = usize::try_from(start).unwrap_or(value.len().saturating_add_signed(start));
    let length = length.trim().parse().unwrap_or(usize::MAX);

    Some(value.chars().skip(start).take(length).collect())
}

/// `argument` is `old/new`, in which a backslash hides a slash.
fn replaced(sign: &str, argument: &str, value: &str) -> String {
    let hidden = argument.replace("\\/", "\0");
    let (old, new) = hidden.split_once('/').unwrap_or((&hidden, ""));
    let (old, new) = (old.replace('\0', "/"), new.replace('\0', "/"));

    match sign {
        "/" => value.replacen(&old, &new, 1),
        "//" => value.replace(&old, &new),
        "/#" => value
            .strip_prefix(&old)
            .map_or(value.to_owned(), |tail| new + tail),
        _ => value
            .strip_suffix(&old)
            .map_or(value.to_owned(), |head| head.to_owned() + &new),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `flux envsubst` gives the same for each row without an unknown variable.
    #[test]
    fn variables_expand_as_in_flux() {
        let given = [
            ("A", "web.shop.example"),
            ("EMPTY", ""),
            ("SEALED", UNKNOWN),
            ("P", "a/b"),
        ];
        let variables = given
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        for (text, expected) in [
            ("$A $${A} ${A} 5$", "$A ${A} web.shop.example 5$"),
            (
                "${B:=x} ${EMPTY:-y} ${A=z} ${B:=${EMPTY:=w}}",
                "x y web.shop.example w",
            ),
            (
                "${A/./-} ${A//./-} ${A/#web/api} ${A/%example/x} ${P/\\//-}",
                "web-shop.example web-shop-example api.shop.example web.shop.x a-b",
            ),
            (
                "${A#*.} ${A##*.} ${A%.*} ${A%%.*}",
                "shop.example example web.shop web",
            ),
            (
                "${A:4:4} ${A:9} ${#A} ${A^} ${P^^}",
                "shop example 16 Web.shop.example A/B",
            ),
            ("${B}.${SEALED:=guess}", "x-not-in-git-x.x-not-in-git-x"),
        ] {
            assert_eq!(
                Expansion::new(&variables, Defaults::Taken)
                    .expand(text)
                    .as_deref(),
                Ok(expected)
            );
        }
        for text in [
            "${",
            "${}",
            "${A b}",
            &("${B:=".repeat(99) + &"}".repeat(99)),
        ] {
            assert!(
                Expansion::new(&variables, Defaults::Taken)
                    .expand(text)
                    .is_err(),
                "{text}"
            );
        }
    }

    #[test]
    fn a_doubted_default_is_unknown_unless_the_variable_is_set() {
        let variables = Labels::from([("A".to_owned(), "set".to_owned())]);
        let expanded = Expansion::new(&variables, Defaults::Doubted).expand("${A:=x} ${B:=y}");
        assert_eq!(expanded, Ok(format!("set {UNKNOWN}")));
    }

    #[test]
    fn only_a_bare_word_from_a_variable_is_a_boolean() {
        let variables =
            Labels::from([("BARE", "off"), ("QUOTED", "'off'")].map(|(a, b)| (a.into(), b.into())));
        let original = serde_json::json!(["${BARE}", "${QUOTED}", "off"]);
        let mut expanded = serde_json::json!(["off", "off", "off"]);

        assert!(
            Expansion::new(&variables, Defaults::Taken).read_booleans(&original, &mut expanded)
        );
        assert_eq!(expanded, serde_json::json!([false, "off", "off"]));
    }
}
