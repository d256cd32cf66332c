//! What a gate is made for: one deploy, a file in Git, or a chart.

/// How long a gate's text is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// It is made anew from each render.
    OneDeploy,
    /// It is kept in Git, and meets later renders of the chart.
    Stored,
    /// It is part of the chart, and follows the release's values.
    Template,
}
