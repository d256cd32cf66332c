//! YAML in and out, with the meaning that Helm and kubectl give it. No other module names a YAML
//! crate.

pub(crate) mod edit;
mod locate;
mod nesting;
mod read;
mod write;

pub(crate) use locate::{Step, line_of};
pub(crate) use locate::{path, pointer};
pub(crate) use read::check_node_count;
pub(crate) use read::{MAX_DEPTH, YamlError, parse};
pub(crate) use write::to_string;

/// Reads a data file that is built into the binary, which a test has therefore read before.
pub(crate) fn embedded<T: serde::de::DeserializeOwned>(text: &'static str) -> T {
    serde_yaml::from_str(text).expect("a built-in data file is valid")
}
