//! Makes gates: `plan` decides, `objects` builds, and `forms` writes them as each host takes them.

pub(crate) mod forms;
pub(crate) mod objects;
pub(crate) mod plan;
