//! Names that are valid, stable, and distinct for distinct Services.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

/// This leaves room, within 63 characters, for a short prefix and a revision.
const MAX_STEM: usize = 28;

pub(crate) fn digest(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

/// Eight hexadecimal digits of a digest.
pub(crate) fn short(digest: u64) -> String {
    format!("{:08x}", digest >> 32)
}

/// A gate's name: the start of its first Service's name, and a digest of all of them.
///
/// The namespace is in the digest because some of a gate's objects are cluster-scoped.
pub(crate) fn gate<'a>(namespace: &str, services: impl Iterator<Item = &'a str>) -> String {
    let services: BTreeSet<_> = services.collect();
    let first = services
        .first()
        .copied()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let stem: String = first
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || *c == '-')
        .take(MAX_STEM)
        .collect();

    let identity = serde_json::json!([namespace, services]).to_string();
    let suffix = short(digest(&identity));

    match stem.trim_matches('-') {
        "" => format!("webhook-gate-{suffix}"),
        stem => format!("webhook-gate-{stem}-{suffix}"),
    }
}

/// The name of a gate for other releases' Services. `owner` keeps it apart from those releases' own gates.
pub(crate) fn gate_of<'a>(
    owner: &str,
    namespace: &str,
    services: impl Iterator<Item = &'a str>,
) -> String {
    gate(&format!("{namespace} {owner}"), services)
}

/// Helm's error says only that an object of this name is not found, so the name has to explain that.
pub(crate) fn tripwire(gate: &str) -> String {
    let suffix = short(digest(gate));
    format!("webhook-gate-{suffix}-is-deleted-if-the-webhook-fails")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::runs(256))]

        #[test]
        fn names_are_distinct(stem in "[a-z][a-z0-9-]{0,61}", a in "[a-m]", b in "[n-z]", namespace in "[a-z]{1,62}") {
            let (first, second) = (format!("{stem}{a}"), format!("{stem}{b}"));
            let name = |namespace: &str, services: &[&str]| super::gate(namespace, services.iter().copied());
            let all = [name(&namespace, &[&first]), name(&namespace, &[&second]), name(&format!("{namespace}x"), &[&first]), name(&namespace, &[&first, &second])];
            prop_assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), 4);
        }
    }
}
