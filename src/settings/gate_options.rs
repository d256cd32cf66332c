//! The options that a gate of `fleet` records. `layers` turns settings into them, and back.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Some of the config file's keys, with their values.
pub(crate) type Options = Map<String, Value>;

/// The options with which `fleet` makes a gate. The gate records them, so that a later run keeps them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GateOptions {
    /// This is `None` where no config file was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) file: Option<Options>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub(super) flags: Options,
}

impl GateOptions {
    /// This run's options, over those that a gate has recorded. A config file replaces the recorded one as a whole. A
    /// recorded flag stays until it is given anew, or its key changes in the file.
    pub(crate) fn over(&self, recorded: &Self) -> Self {
        let file = self.file.clone().or(recorded.file.clone());
        let key_in = |file: &Option<Options>, key: &str| {
            file.as_ref().and_then(|options| options.get(key).cloned())
        };

        let mut flags = recorded.flags.clone();
        flags.retain(|key, _| {
            key_in(&file, key).is_none() || key_in(&file, key) == key_in(&recorded.file, key)
        });
        flags.extend(self.flags.clone());
        Self {
            file: file.filter(|options| !options.is_empty()),
            flags,
        }
    }
}
