//! A Kustomization's `postBuild`: the shell's `${...}`, as Flux expands it in each object's text.

use std::collections::BTreeSet;

use crate::syntax::json::Labels;

/// This stands where Git does not hold a variable's value. It is valid in a name and in plain YAML.
pub(crate) const UNKNOWN: &str = "x-not-in-git-x";

const MAX_NESTING: usize = 16;

pub(crate) struct Expansion<'a> {
    variables: &'a Labels,
    /// The variables that had no value and no default.
    pub unknown: BTreeSet<String>,
    /// Those that had no value, and took their default.
    pub defaulted: BTreeSet<String>,
}

impl<'a> Expansion<'a> {
    pub(crate) fn new(variables: &'a Labels) -> Self {
        Self {
            variables,
            unknown: BTreeSet::new(),
            defaulted: BTreeSet::new(),
        }
    }

    /// The error quotes no text, which may be a Secret's.
    pub(crate) fn expand(&mut self, text: &str) -> Result<String, &'static str> {
        self.nested(text, 0)
            .ok_or("a `${` starts no valid variable: write `$${` for those two characters")
    }

    fn nested(&mut self, mut rest: &str, depth: usize) -> Option<String> {
        let mut done = String::new();
        while let Some((before, after)) = rest.split_once('$') {
            done += before;
            if let Some(inner) = after.strip_prefix('{') {
                let end = closing_brace(inner).filter(|_| depth < MAX_NESTING)?;
                done += &self.variable(&inner[..end], depth + 1)?;
                rest = &inner[end + 1..];
            } else {
                done.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        Some(done + rest)
    }

    fn variable(&mut self, expression: &str, depth: usize) -> Option<String> {
        let (counts, expression) = expression
            .strip_prefix('#')
            .map_or((false, expression), |rest| (true, rest));
        let end = expression
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap_or(expression.len());
        let (name, function) =
            Some(expression.split_at(end)).filter(|(name, _)| !name.is_empty())?;
        let value = self.variables.get(name).map(String::as_str);
        if let Some(default) = [":=", ":-", ":?", ":+", "="]
            .iter()
            .find_map(|sign| function.strip_prefix(sign))
            && value != Some(UNKNOWN)
        {
            self.defaulted
                .extend(value.is_none().then(|| name.to_owned()));
            return value
                .filter(|it| !it.is_empty())
                .map(str::to_owned)
                .or_else(|| self.nested(default, depth));
        }
        let Some(value) = value.filter(|value| *value != UNKNOWN) else {
            self.unknown.insert(name.to_owned());
            return Some(UNKNOWN.to_owned());
        };
        if counts {
            Some(value.len().to_string())
        } else {
            apply(&self.nested(function, depth)?, value)
        }
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    let closes = |&(at, byte): &(usize, u8)| {
        depth += i32::from(byte == b'{' && text.as_bytes()[..at].ends_with(b"$"))
            - i32::from(byte == b'}');
        depth < 0
    };
    text.bytes().enumerate().find(closes).map(|(at, _)| at)
}

fn apply(function: &str, value: &str) -> Option<String> {
    let signs = [
        "^^", "^", ",,", ",", "##", "#", "%%", "%", "//", "/#", "/%", "/", ":",
    ];
    let Some((sign, argument)) = signs
        .into_iter()
        .find_map(|it| Some((it, function.strip_prefix(it)?)))
    else {
        return function.is_empty().then(|| value.to_owned());
    };
    let (first, others) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    let (old, new) = split_pattern(argument);
    let cuts = || (0..=value.len()).filter_map(|at| value.split_at_checked(at));
    let glob = || {
        globset::Glob::new(argument)
            .ok()
            .map(|glob| glob.compile_matcher())
    };
    Some(match sign {
        "^^" => value.to_uppercase(),
        ",," => value.to_lowercase(),
        "^" => first.to_uppercase() + others,
        "," => first.to_lowercase() + others,
        "#" | "##" => {
            let glob = glob()?;
            let mut tails = cuts()
                .filter(|(head, _)| glob.is_match(head))
                .map(|(_, tail)| tail);
            if sign == "#" {
                tails.next()
            } else {
                tails.next_back()
            }
            .unwrap_or(value)
            .to_owned()
        }
        "%" | "%%" => {
            let glob = glob()?;
            let mut heads = cuts()
                .filter(|(_, tail)| glob.is_match(tail))
                .map(|(head, _)| head);
            if sign == "%%" {
                heads.next()
            } else {
                heads.next_back()
            }
            .unwrap_or(value)
            .to_owned()
        }
        "/" => value.replacen(&old, &new, 1),
        "//" => value.replace(&old, &new),
        "/#" => value
            .strip_prefix(&old)
            .map_or(value.to_owned(), |tail| new + tail),
        "/%" => value
            .strip_suffix(&old)
            .map_or(value.to_owned(), |head| head.to_owned() + &new),
        _ => {
            let mut numbers = argument
                .split(':')
                .map(|number| number.trim().parse::<isize>());
            let start = numbers.next()?.ok()?;
            let start = usize::try_from(start).unwrap_or(value.len().saturating_add_signed(start));
            let length = numbers
                .next()
                .and_then(|length| length.ok()?.try_into().ok());
            value
                .chars()
                .skip(start)
                .take(length.unwrap_or(usize::MAX))
                .collect()
        }
    })
}

/// Splits `old/new` at the first slash that no backslash hides.
fn split_pattern(argument: &str) -> (String, String) {
    let hidden = argument.replace("\\/", "\0");
    let (old, new) = hidden.split_once('/').unwrap_or((&hidden, ""));
    (old.replace('\0', "/"), new.replace('\0', "/"))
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
                Expansion::new(&variables).expand(text).as_deref(),
                Ok(expected)
            );
        }
        for text in [
            "${",
            "${}",
            "${A b}",
            &("${B:=".repeat(99) + &"}".repeat(99)),
        ] {
            assert!(Expansion::new(&variables).expand(text).is_err(), "{text}");
        }
    }
}
