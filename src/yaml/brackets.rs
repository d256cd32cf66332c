//! Spots brackets nested far past the limit, before the parser does: it takes time quadratic in
//! their depth, and counts that depth only afterwards.
//!
//! Only the parser knows which bracket starts a collection and which is text. So every reading is
//! followed at once, keeping for each state of the lexer the deepest reading that is in it.

/// Far above the parser's limit, because a wrong reading can miss some closing brackets.
const MAX_OPEN: usize = 2000;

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

const STATES: [State; 7] = [BeforeToken, Plain, Property, Comment, SingleQuoted, DoubleQuoted, Escaped];

/// The offset of the bracket that goes too deep.
pub(super) fn runaway(bytes: &[u8]) -> Option<usize> {
    memchr::memchr2_iter(b'[', b'{', bytes).nth(MAX_OPEN)?;
    let mut depths = [0_usize; STATES.len()];
    for (at, &byte) in bytes.iter().enumerate() {
        let after_space = at > 0 && bytes[at - 1].is_ascii_whitespace();
        let before_space = bytes.get(at + 1).is_some_and(u8::is_ascii_whitespace);
        let mut next = [0; STATES.len()];
        for state in STATES.into_iter().filter(|&state| depths[state as usize] > 0 || state == BeforeToken) {
            let (to, change) = step(state, byte, after_space, before_space);
            next[to as usize] = next[to as usize].max(depths[state as usize].saturating_add_signed(change));
        }
        depths = next;
        if depths[BeforeToken as usize] > MAX_OPEN {
            return Some(at);
        }
    }
    None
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
