//! Paths inside a repository: text with `/` between the parts, and "" for the root.

/// The place that `path` names from `folder`, or `None` where that is above the root.
pub(crate) fn join(folder: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => parts.truncate(parts.len().checked_sub(1)?),
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

/// The same as [`join`], for a `name` that is known to stay inside `folder`.
pub(crate) fn below(folder: &str, name: &str) -> String {
    join(folder, name).unwrap_or_default()
}

pub(crate) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The path itself, and each folder above it up to the root.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path)))
}

/// What is left of `path` after `folder`, if it is that folder or lies in it.
pub(crate) fn within<'p>(path: &'p str, folder: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(folder)?;
    if folder.is_empty() || rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('/')
    }
}

/// The way from `folder` to `path`.
pub(crate) fn relative(folder: &str, path: &str) -> String {
    let found = ancestors(folder)
        .enumerate()
        .find_map(|(ups, shared)| Some("../".repeat(ups) + within(path, shared)?));
    found.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_inside_the_root() {
        assert_eq!(
            (join("a/b", "../c/./d/").as_deref(), join("a", "../../b")),
            (Some("a/c/d"), None)
        );
        assert_eq!(
            (within("ab/c", "a"), within("a/c", "a"), within("a", "")),
            (None, Some("c"), Some("a"))
        );
        assert_eq!(
            [
                relative("a/b", "a/c/d"),
                relative("a", "a/b"),
                relative("a", "b")
            ],
            ["../c/d", "b", "../b"]
        );
    }
}
