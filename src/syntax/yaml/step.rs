//! Paths to a value inside a document.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> From<&'a str> for Step<'a> {
    fn from(key: &'a str) -> Self {
        Self::Key(key)
    }
}

impl From<usize> for Step<'_> {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => key.fmt(f),
            Self::Index(index) => index.fmt(f),
        }
    }
}

/// The path as a JSON patch writes it.
pub(crate) fn pointer(path: &[Step]) -> String {
    let mut pointer = String::new();
    for step in path {
        pointer.push('/');
        pointer += &step.to_string().replace('~', "~0").replace('/', "~1");
    }
    pointer
}

/// Builds a `Vec<Step>` from keys and indexes.
macro_rules! steps {
    ($($step:expr),*) => { Vec::from([$($crate::syntax::yaml::Step::from($step)),*]) };
}
pub(crate) use steps as path;
