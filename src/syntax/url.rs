//! Text as a part of a URL.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':');

/// `text` as one segment of a URL's path.
pub(crate) fn url_segment(text: &str) -> String {
    match text {
        // A client would resolve these against the segments before them.
        "." | ".." => text.replace('.', "%2E"),
        _ => utf8_percent_encode(text, UNRESERVED).to_string(),
    }
}

/// `path` as a URL's path, starting with a slash.
pub(crate) fn url_path(path: &str) -> String {
    let segments = path.strip_prefix('/').unwrap_or(path).split('/');
    segments
        .map(|segment| format!("/{}", url_segment(segment)))
        .collect()
}
