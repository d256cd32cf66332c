//! Where the prober runs, which decides what a refusal by the apiserver means.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vantage {
    /// The gate's pod. Its RBAC is new, so a refusal may pass.
    Pod,
    /// A user's machine, with rights that will not change.
    Outside,
}
