//! Why the targets of a stream cannot be found.

use crate::syntax::stream::InputError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DetectError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(
        "the Service {0} has no namespace, and nothing in the stream shows it: pass --namespace"
    )]
    UnknownNamespace(String),
}
