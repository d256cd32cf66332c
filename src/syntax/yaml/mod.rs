//! YAML in and out, with the meaning that Helm and kubectl give it. No other module names a YAML
//! crate.

pub(crate) mod edit;
mod locate;
mod nesting;
mod read;
mod step;
mod value;
mod write;

pub(crate) use locate::line_of;
pub(crate) use nesting::MAX_DEPTH;
pub(crate) use read::{Fault, YamlError, check_node_count, parse};
pub(crate) use step::{Step, path, pointer};
pub(crate) use write::to_string;

/// Reads a data file that is built into the binary, which a test has therefore read before.
pub(crate) fn embedded<T: serde::de::DeserializeOwned>(text: &'static str) -> T {
    serde_yaml::from_str(text).expect("a built-in data file is valid")
}
