//! Turns bytes into values and back. It knows nothing of webhooks.

pub(crate) mod json;
pub(crate) mod path;
pub(crate) mod stream;
pub(crate) mod text;
pub(crate) mod url;
pub(crate) mod yaml;
