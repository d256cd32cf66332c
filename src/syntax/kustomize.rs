//! What makes a folder one of kustomize's.

/// The names that a kustomization file can have, in the order in which they are tried.
pub(crate) const FILE_NAMES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];
