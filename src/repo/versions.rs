//! Versions and their ranges, as Masterminds/semver reads them for Helm and Flux.

use nodejs_semver::{Range, Version};

/// Whether this names one version, and is no range or word.
pub(crate) fn is_exact(version: &str) -> bool {
    let core = version
        .trim_start_matches('v')
        .split(['-', '+', '_'])
        .next()
        .unwrap_or_default();
    let are_numbers = core.split('.').map(|part| part.parse::<u64>().is_ok());
    !version.contains(' ') && are_numbers.eq([true; 3])
}

/// The newest of `tags` that is in `range`.
pub(crate) fn newest<'t>(tags: impl Iterator<Item = &'t str>, range: &str) -> Option<&'t str> {
    // The library reads npm's ranges, which have neither commas nor `!=`.
    let range = range.replace("!= ", "!=");
    let (exclusions, bounds): (Vec<_>, Vec<_>) = range
        .split([',', ' '])
        .partition(|word| word.starts_with("!="));
    let excluded: Vec<_> = exclusions
        .iter()
        .filter_map(|word| Range::parse(&word["!=".len()..]).ok())
        .collect();
    let included = if bounds.is_empty() {
        Range::any()
    } else {
        Range::parse(bounds.join(" ")).ok()?
    };

    // A range that names one pre-release admits them all.
    let admits_pre_releases = range
        .split([',', ' '])
        .any(|word| word != "-" && word.contains('-'));
    let is_in_range = |version: &Version| {
        included.satisfies_with_prerelease(version, admits_pre_releases)
            && !excluded.iter().any(|range| range.satisfies(version))
    };

    // A registry writes `+` as `_`.
    tags.filter_map(|tag| Some((Version::parse(tag.replace('_', "+")).ok()?, tag)))
        .filter(|(version, _)| is_in_range(version))
        .max()
        .map(|(_, tag)| tag)
}

/// Whether every version in `range` is older than `version`. A range that cannot be read is not.
pub(crate) fn ends_before(range: &str, version: &str) -> bool {
    match (
        Range::parse(range.replace(',', " ")),
        Range::parse(format!(">={version}")),
    ) {
        (Ok(range), Ok(later)) => !range.allows_any(&later),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_range_takes_the_newest_tag_in_it() {
        let tags = [
            "latest",
            "1.0.0",
            "v1.10.0",
            "1.9.0_build.1",
            "1.11.0-rc.1",
            "2.0.0",
            "sha256-0a.sig",
        ];
        for (range, expected) in [
            ("*", Some("2.0.0")),
            ("1.x", Some("v1.10.0")),
            (">= 1.0.0-0, <2.0.0", Some("1.11.0-rc.1")),
            (">=1.0.0 <2 !=1.10.0", Some("1.9.0_build.1")),
            ("~1.0 || 3.x", Some("1.0.0")),
            ("!= 2.x", Some("v1.10.0")),
            (">=3", None),
        ] {
            assert_eq!(super::newest(tags.into_iter(), range), expected, "{range}");
        }
    }

    #[test]
    fn a_range_ends_before_a_version_only_if_it_cannot_reach_it() {
        for range in ["2.7.x", "v2.7.5", "~2.6", ">=2.5, <2.8", "2.7"] {
            assert!(super::ends_before(range, "2.8.0"), "{range}");
        }
        for range in ["2.x", "2.8.x", "*", ">=2.5", "v2.9.0", "unknown"] {
            assert!(!super::ends_before(range, "2.8.0"), "{range}");
        }
    }
}
