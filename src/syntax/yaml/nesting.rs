//! Finds places that may be nested far past the limit, before the parser gets there.
//!
//! The parser checks the depth only after it has read everything. That takes memory for every level,
//! and time that is quadratic in the depth of brackets.
//!
//! Only the parser knows which bracket opens a collection and which is text. So this follows every
//! possible reading at once, and keeps the greatest depth for each state that the lexer could be in.

/// The parser's own limit on nesting.
pub(crate) const MAX_DEPTH: usize = 128;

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

/// The byte offsets at which the nesting may be too deep, in no particular order.
pub(super) fn suspects(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let is_long = bytes.len() > HARMLESS_BYTES;
    let mut brackets = memchr::memchr2_iter(b'[', b'{', bytes);
    let has_many_brackets = is_long && brackets.nth(SUSPECT_DEPTH).is_some();

    let in_flow_style = deep_brackets(if has_many_brackets { bytes } else { &[] });
    let in_block_style = long_indicator_runs(if is_long { bytes } else { &[] });
    in_flow_style.chain(in_block_style)
}

/// Each `-`, `?` or `:` at the start of a line opens a level.
fn long_indicator_runs(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let line_ends = memchr::memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]);
    let mut next_start = 0;

    line_ends.filter_map(move |end| {
        let start = std::mem::replace(&mut next_start, end + 1);
        if end - start <= SUSPECT_DEPTH {
            return None;
        }

        (start..end)
            .take_while(|&at| b" \t-?:".contains(&bytes[at]))
            .filter(|&at| bytes[at] != b' ' && is_before_space(bytes, at))
            .nth(SUSPECT_DEPTH)
    })
}

fn is_before_space(bytes: &[u8], at: usize) -> bool {
    bytes.get(at + 1).is_some_and(u8::is_ascii_whitespace)
}

/// For each state, the greatest depth of any reading that is in it.
type Depths = [usize; STATES.len()];

fn deep_brackets(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let mut depths = Depths::default();
    let mut at = 0;

    std::iter::from_fn(move || {
        while at < bytes.len() {
            let current = at;
            depths = advance(depths, bytes, current);
            at = end_of_run(bytes, current);

            if depths[BeforeToken as usize] > SUSPECT_DEPTH {
                // A caller that asks for the next suspect has found this one to be within the limit.
                depths = depths.map(|depth| depth.min(MAX_DEPTH));
                return Some(current);
            }
        }
        None
    })
}

/// The next position at which a reading can change. In a word or a run of spaces, which is most of
/// any text, only the first byte changes one.
fn end_of_run(bytes: &[u8], start: usize) -> usize {
    let mut end = start + 1;
    while end < bytes.len()
        && matches!(
            (bytes[start], bytes[end]),
            (b' ', b' ') | (b'a'..=b'z' | b'A'..=b'Z', b'a'..=b'z' | b'A'..=b'Z')
        )
    {
        end += 1;
    }
    end
}

/// Moves every reading past the byte at `at`.
fn advance(depths: Depths, bytes: &[u8], at: usize) -> Depths {
    let after_space = at > 0 && bytes[at - 1].is_ascii_whitespace();
    let before_space = is_before_space(bytes, at);

    let mut next = Depths::default();
    for state in STATES {
        let depth = depths[state as usize];
        // Outside all brackets, the only reading that matters is one that may open the first.
        if depth == 0 && state != BeforeToken {
            continue;
        }

        let (to, change) = step(state, bytes[at], after_space, before_space);
        next[to as usize] = next[to as usize].max(depth.saturating_add_signed(change));
    }
    next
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_that_a_run_skips_change_no_reading() {
        for run in [b"  [", b"aZ["] {
            assert_eq!(end_of_run(run, 0), 2);

            for state in STATES {
                let mut depths = Depths::default();
                depths[state as usize] = 3;
                let after_first = advance(depths, run, 0);
                assert_eq!(advance(after_first, run, 1), after_first);
            }
        }
    }

    #[test]
    fn only_deep_nesting_is_suspect() {
        let padding = "# comment\n".repeat(HARMLESS_BYTES);
        let first = |text: String| suspects(format!("{padding}{text}").as_bytes()).next();

        assert_eq!(first("[a] ".repeat(1000)), None);
        assert_eq!(first("- ".repeat(SUSPECT_DEPTH)), None);
        assert_eq!(first("[".repeat(1000)), Some(padding.len() + SUSPECT_DEPTH));
        assert_eq!(
            first("- ".repeat(1000)),
            Some(padding.len() + 2 * SUSPECT_DEPTH)
        );
    }
}
