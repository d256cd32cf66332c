//! Points to places that may be nested far past the limit. The parser counts depth only after it has
//! read everything, in time quadratic in the depth of brackets and with memory for every level.
//!
//! Only the parser knows which bracket starts a collection and which is text. So every reading is
//! followed at once, keeping for each state of the lexer the deepest reading that is in it.

use super::MAX_DEPTH;

/// The parser gets through a text this short at once, however deep it is.
const HARMLESS_BYTES: usize = 8 << 10;
const SUSPECT_DEPTH: usize = 2 * MAX_DEPTH;

#[derive(Clone, Copy, PartialEq)]
enum State {
    BeforeToken,
    Plain,
    /// An anchor or a tag, after which a quoted string may still start.
    Property,
    Comment,
    SingleQuoted,
    DoubleQuoted,
    Escaped,
}
use State::*;

const STATES: [State; 7] = [
    BeforeToken,
    Plain,
    Property,
    Comment,
    SingleQuoted,
    DoubleQuoted,
    Escaped,
];

/// Returns byte offsets, in no particular order.
pub(super) fn suspects(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let bytes = if bytes.len() > HARMLESS_BYTES {
        bytes
    } else {
        &[]
    };
    let may_be_deep = memchr::memchr2_iter(b'[', b'{', bytes)
        .nth(SUSPECT_DEPTH)
        .is_some();
    deep_brackets(if may_be_deep { bytes } else { &[] }).chain(long_indicator_runs(bytes))
}

/// Each `-`, `?` or `:` at the start of a line opens a level.
fn long_indicator_runs(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let starts =
        std::iter::once(0).chain(memchr::memchr2_iter(b'\n', b'\r', bytes).map(|at| at + 1));
    starts.filter_map(|start| {
        let run = bytes[start..]
            .iter()
            .enumerate()
            .take_while(|(_, byte)| b" \t-?:".contains(byte));
        let mut indicators = run.filter(|&(at, &byte)| {
            byte != b' '
                && bytes
                    .get(start + at + 1)
                    .is_some_and(u8::is_ascii_whitespace)
        });
        Some(start + indicators.nth(SUSPECT_DEPTH)?.0)
    })
}

fn deep_brackets(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let mut depths = [0_usize; STATES.len()];
    (0..bytes.len()).filter(move |&at| {
        let after_space = at > 0 && bytes[at - 1].is_ascii_whitespace();
        let before_space = bytes.get(at + 1).is_some_and(u8::is_ascii_whitespace);
        let mut next = [0; STATES.len()];
        for state in STATES
            .into_iter()
            .filter(|&state| depths[state as usize] > 0 || state == BeforeToken)
        {
            let (to, change) = step(state, bytes[at], after_space, before_space);
            next[to as usize] =
                next[to as usize].max(depths[state as usize].saturating_add_signed(change));
        }
        let is_suspect = next[BeforeToken as usize] > SUSPECT_DEPTH;
        // A caller that goes on has found this place to be within the limit.
        depths = if is_suspect {
            next.map(|depth| depth.min(MAX_DEPTH))
        } else {
            next
        };
        is_suspect
    })
}

/// The next state between brackets, and the change in depth.
fn step(state: State, byte: u8, after_space: bool, before_space: bool) -> (State, isize) {
    let to = match (state, byte) {
        (Comment, b'\n' | b'\r') | (SingleQuoted, b'\'') | (DoubleQuoted, b'"') => BeforeToken,
        (DoubleQuoted, b'\\') => Escaped,
        (Escaped, _) => DoubleQuoted,
        (Comment | SingleQuoted | DoubleQuoted, _) => state,
        (_, b'[' | b'{') => return (BeforeToken, 1),
        (_, b']' | b'}') => return (BeforeToken, -1),
        (_, b',') | (BeforeToken, b':' | b'?') => BeforeToken,
        (Plain, b':') if before_space => BeforeToken,
        (_, b'#') if after_space || state == BeforeToken => Comment,
        (Plain, _) => Plain,
        _ if byte.is_ascii_whitespace() => BeforeToken,
        (Property, _) | (_, b'&' | b'!') => Property,
        (_, b'\'') => SingleQuoted,
        (_, b'"') => DoubleQuoted,
        _ => Plain,
    };
    (to, 0)
}
