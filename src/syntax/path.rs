//! Paths inside a repository: text with `/` between the parts, and "" for the root.

use relative_path::{Component, RelativePath};

/// The place that `path` names from `folder`, or `None` where that is above the root.
pub(crate) fn join(folder: &str, path: &str) -> Option<String> {
    let joined = RelativePath::new(folder).join_normalized(path);
    let leaves_root = joined.components().next() == Some(Component::ParentDir);
    (!leaves_root).then(|| joined.into_string())
}

/// The same as [`join`], for a `name` that is known to stay inside `folder`.
pub(crate) fn below(folder: &str, name: &str) -> String {
    join(folder, name).unwrap_or_default()
}

/// The folder that holds `path`. The root is its own parent.
pub(crate) fn parent(path: &str) -> &str {
    let parent = RelativePath::new(path).parent();
    parent.map_or("", RelativePath::as_str)
}

pub(crate) fn file_name(path: &str) -> &str {
    RelativePath::new(path).file_name().unwrap_or_default()
}

/// The path itself, and each folder above it up to the root.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(RelativePath::new(path)), |path| path.parent())
        .map(RelativePath::as_str)
}

/// What is left of `path` after `folder`, if it is that folder or lies in it.
pub(crate) fn within<'p>(path: &'p str, folder: &str) -> Option<&'p str> {
    let rest = RelativePath::new(path).strip_prefix(folder).ok()?;
    Some(rest.as_str())
}

/// The way from `folder` to `path`.
pub(crate) fn relative(folder: &str, path: &str) -> String {
    RelativePath::new(folder).relative(path).into_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_joined_path_stays_inside_the_root() {
        assert_eq!(join("a/b", "../c/./d/").as_deref(), Some("a/c/d"));
        assert_eq!(join("", "/a//b").as_deref(), Some("a/b"));
        assert_eq!(join("a", "..").as_deref(), Some(""));
        assert_eq!(join("a", "../../b"), None);
        assert_eq!(join("a", "../../a"), None);
    }

    #[test]
    fn a_folder_holds_whole_names_only() {
        assert_eq!(within("ab/c", "a"), None);
        assert_eq!(within("a/c", "a"), Some("c"));
        assert_eq!(within("a", "a"), Some(""));
        assert_eq!(within("a", ""), Some("a"));
    }

    #[test]
    fn the_ancestors_end_at_the_root() {
        assert_eq!(Vec::from_iter(ancestors("a/b")), ["a/b", "a", ""]);
        assert_eq!(Vec::from_iter(ancestors("")), [""]);
    }

    #[test]
    fn the_way_between_two_paths_goes_up_only_as_far_as_needed() {
        assert_eq!(relative("a/b", "a/c/d"), "../c/d");
        assert_eq!(relative("a", "a/b"), "b");
        assert_eq!(relative("a", "b"), "../b");
    }
}
