//! Recognises a CRD from its unindented lines alone, at nearly the speed of memory. CRDs are most
//! of a large release's bytes, and few of them have a conversion webhook.

use memchr::memchr_iter;

use super::scanner::has_unusual_line_break;

const KIND: &[u8] = b"kind: CustomResourceDefinition";
const OTHER_KEYS: [&[u8]; 4] = [b"apiVersion: ", b"metadata:", b"spec:", b"status:"];
const CHUNK: usize = 128;

/// This is true only if `text` can be no other kind of object, and spells none of its words with escapes.
/// It may still be invalid YAML.
pub(crate) fn is_definition(text: &str) -> bool {
    let bytes = text.as_bytes();
    let first = text
        .lines()
        .find(|line| !line.trim_start().starts_with('#') && !line.trim().is_empty());
    if first.is_none_or(|line| line.starts_with([' ', '\t'])) {
        return false;
    }
    let mut has_kind = false;
    let only_known_keys = unindented_lines(bytes).all(|line| {
        let is_kind = line
            .strip_prefix(KIND)
            .is_some_and(|rest| matches!(rest.first(), Some(b'\r' | b'\n')));
        has_kind |= is_kind;
        is_kind
            || matches!(line[0], b'#' | b'\r' | b'\n')
            || OTHER_KEYS.iter().any(|key| line.starts_with(key))
    });
    let hides_a_letter = |at: usize| {
        matches!(
            bytes.get(at + 1),
            Some(b'x' | b'u' | b'U' | b'/' | b'\r' | b'\n')
        )
    };
    only_known_keys
        && has_kind
        && !has_unusual_line_break(bytes)
        && !memchr_iter(b'\\', bytes).any(hides_a_letter)
}

/// The text from each line's start on, for the lines that start with something other than a space.
fn unindented_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts_line =
        |(&before, &byte): (&u8, &u8)| (before == b'\n') & (byte != b' ') & (byte != b'\n');
    let chunks = bytes
        .chunks(CHUNK)
        .zip(bytes[1..].chunks(CHUNK))
        .enumerate();
    // Without a branch in it, this test compiles to vector instructions.
    let hits = chunks.filter(move |(_, (before, after))| {
        before
            .iter()
            .zip(*after)
            .fold(0, |any, pair| any | u8::from(starts_line(pair)))
            != 0
    });
    let starts = hits.flat_map(move |(index, (before, after))| {
        before
            .iter()
            .zip(after)
            .enumerate()
            .filter(move |(_, pair)| starts_line(*pair))
            .map(move |(offset, _)| index * CHUNK + offset + 1)
    });
    (bytes[0] != b' ')
        .then_some(0)
        .into_iter()
        .chain(starts)
        .map(|start| &bytes[start..])
}
