//! Recognises a CRD from its unindented lines alone, at nearly the speed of memory. CRDs are most
//! of a large release's bytes, and few of them have a conversion webhook.

use memchr::memchr_iter;

use super::scanner::has_unusual_line_break;

const KIND: &[u8] = b"kind: CustomResourceDefinition";
const OTHER_KEYS: [&[u8]; 4] = [b"apiVersion: ", b"metadata:", b"spec:", b"status:"];
const CHUNK: usize = 128;

/// Whether `text` can be nothing but a CRD, and a search of it finds each of its words.
///
/// It may still be invalid YAML.
pub(crate) fn is_definition(text: &str) -> bool {
    let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let first_line = text.lines().find(is_content);
    if first_line.is_none_or(|line| line.starts_with([' ', '\t'])) {
        return false;
    }

    let bytes = text.as_bytes();
    has_only_keys_of_a_definition(bytes)
        && !has_unusual_line_break(bytes)
        && !has_escape_that_hides_a_letter(bytes)
}

fn has_only_keys_of_a_definition(bytes: &[u8]) -> bool {
    let mut has_kind = false;
    for line in unindented_lines(bytes) {
        if let Some([b'\r' | b'\n', ..]) = line.strip_prefix(KIND) {
            has_kind = true;
            continue;
        }

        let is_blank_or_comment = matches!(line[0], b'#' | b'\r' | b'\n');
        if !is_blank_or_comment && !OTHER_KEYS.iter().any(|key| line.starts_with(key)) {
            return false;
        }
    }
    has_kind
}

/// In double quotes, `\x63` is a "c", and an escaped line break joins two halves of a word.
fn has_escape_that_hides_a_letter(bytes: &[u8]) -> bool {
    memchr_iter(b'\\', bytes).any(|at| {
        let escaped = bytes.get(at + 1);
        matches!(escaped, Some(b'x' | b'u' | b'U' | b'/' | b'\r' | b'\n'))
    })
}

/// For each line that starts with something other than a space, the text from there to the end.
fn unindented_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    // Each byte is paired with the one that follows it, a chunk at a time.
    let chunks = bytes.chunks(CHUNK).zip(bytes[1..].chunks(CHUNK));

    let later_starts = chunks
        .enumerate()
        .filter(|(_, (chunk, following))| has_unindented_line(chunk, following))
        .flat_map(|(index, (chunk, following))| {
            (0..following.len())
                .filter(move |&at| starts_unindented_line(chunk[at], following[at]))
                .map(move |at| index * CHUNK + at + 1)
        });
    let first_start = (bytes[0] != b' ').then_some(0);

    first_start
        .into_iter()
        .chain(later_starts)
        .map(|start| &bytes[start..])
}

/// This has no branch and no early exit, so that it compiles to vector instructions.
#[inline]
fn has_unindented_line(chunk: &[u8], following: &[u8]) -> bool {
    let mut found = 0_u8;
    for (&before, &byte) in chunk.iter().zip(following) {
        found |= u8::from(starts_unindented_line(before, byte));
    }
    found != 0
}

#[inline]
fn starts_unindented_line(before: u8, byte: u8) -> bool {
    (before == b'\n') & (byte != b' ') & (byte != b'\n')
}
