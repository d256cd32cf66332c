//! Walks the lines of the plain block style that generators write, many times faster than the parser.
//!
//! On anything else a function here returns `None`, and the caller parses the document. So the
//! scanner can save time, but cannot change an answer.

use memchr::{memchr, memchr2, memchr3_iter, memmem};

/// The parser also ends a line at a lone CR, and at NEL, LS and PS.
pub(super) fn has_unusual_line_break(bytes: &[u8]) -> bool {
    memchr3_iter(b'\r', 0xc2, 0xe2, bytes).any(|at| match bytes[at..] {
        [b'\r', b'\n', ..] => false,
        [b'\r', ..] | [0xc2, 0x85, ..] | [0xe2, 0x80, 0xa8 | 0xa9, ..] => true,
        _ => false,
    })
}

pub(super) struct Line<'a> {
    pub start: usize,
    /// This is past the line break.
    pub end: usize,
    pub indent: usize,
    /// It runs from the first character that is no space, to the line break.
    pub content: &'a [u8],
}

pub(super) struct Entry<'a> {
    /// This is past any dashes.
    pub column: usize,
    /// A scalar in a list has an empty key.
    pub key: &'a [u8],
    /// The value stands as it is written, to the end of its first line.
    pub value: &'a [u8],
}

/// How deep a mapping or list is, in half columns. A list may share its key's column, so it ranks
/// half a column deeper.
pub(super) fn level(column: usize, is_list: bool) -> usize {
    2 * column + usize::from(is_list)
}

pub(super) struct Scanner<'a> {
    bytes: &'a [u8],
    /// The start of the first line that is not yet read.
    pub at: usize,
    /// The [`level`] of each collection that is open, the innermost last.
    open: Vec<usize>,
    /// The last key or dash has no value yet, so a deeper collection may open.
    pub awaits_value: bool,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Option<Self> {
        let bytes = text.as_bytes();
        if has_unusual_line_break(bytes) {
            return None;
        }

        Some(Self {
            bytes,
            at: 0,
            open: Vec::with_capacity(32),
            awaits_value: true,
        })
    }

    pub(super) fn depth(&self) -> usize {
        self.open.len()
    }

    #[inline]
    fn line_at(&self, start: usize) -> Option<Line<'a>> {
        let rest = self.bytes.get(start..).filter(|rest| !rest.is_empty())?;
        let indent = leading_spaces(rest);
        let length = memchr(b'\n', &rest[indent..]).map_or(rest.len(), |at| indent + at);
        let content = &rest[indent..length];
        Some(Line {
            start,
            end: (start + length + 1).min(self.bytes.len()),
            indent,
            content: content.strip_suffix(b"\r").unwrap_or(content),
        })
    }

    /// The next line that is neither blank nor a comment.
    #[inline]
    pub(super) fn next_line(&mut self) -> Option<Line<'a>> {
        loop {
            let line = self.line_at(self.at)?;
            self.at = line.end;
            if !matches!(line.content.first(), None | Some(b'#')) {
                return Some(line);
            }
        }
    }

    /// Places an item or a key in the open collections. Fails on indentation that fits none.
    fn enter(&mut self, level: usize) -> Option<()> {
        let Some(&innermost) = self.open.last() else {
            self.open.push(level);
            return require(level == 0 && self.awaits_value);
        };

        if level > innermost {
            self.open.push(level);
            return require(self.awaits_value);
        }

        while self.open.pop_if(|open| *open > level).is_some() {}
        require(self.open.last() == Some(&level))
    }

    /// Reads the entry that starts on `line`, and moves past any further lines of its scalar.
    #[inline]
    pub(super) fn entry(&mut self, line: &Line<'a>) -> Option<Entry<'a>> {
        let (mut column, mut content) = (line.indent, line.content);
        while let [b'-'] | [b'-', b' ', ..] = content {
            self.enter(level(column, true))?;
            self.awaits_value = true;
            let width = 1 + leading_spaces(&content[1..]);
            (column, content) = (column + width, &content[width..]);
        }

        let (key, value) = split_key(content);
        if key.is_empty() {
            // A bare scalar is the value of the key or dash before it, and stands further right.
            require(self.awaits_value && level(column, false) > *self.open.last()? + 1)?;
        } else {
            self.enter(level(column, false))?;
        }

        self.awaits_value = false;
        self.skip_value(line, value)?;
        Some(Entry { column, key, value })
    }

    /// Moves past the value whose first line is `value`, at the end of `line`.
    #[inline]
    fn skip_value(&mut self, line: &Line, value: &[u8]) -> Option<()> {
        let parent = self.open.last()? / 2;

        match *value {
            [] | [b'#', ..] => self.awaits_value = true,
            [b'|' | b'>'] | [b'|' | b'>', b'-' | b'+'] => self.skip_block(parent, None)?,
            [b'|' | b'>', digit @ b'1'..=b'9']
            | [b'|' | b'>', digit @ b'1'..=b'9', b'-' | b'+'] => {
                self.skip_block(parent, Some(parent + usize::from(digit - b'0')))?
            }
            [quote @ (b'"' | b'\''), ..] => {
                let line_end = line.start + line.indent + line.content.len();
                self.skip_quoted(quote, line_end - value.len())?
            }
            [b'{', b'}'] | [b'[', b']'] => {}
            [b'[', ref inside @ .., b']'] if is_simple_list(inside) => {}
            [first, ..] if starts_plain(first, value) => self.skip_plain(value, parent)?,
            _ => return None,
        }
        Some(())
    }

    /// Moves past a block scalar. `parent` is the column of the collection that holds it.
    fn skip_block(&mut self, parent: usize, mut block_indent: Option<usize>) -> Option<()> {
        let mut deepest_blank = 0;
        while let Some(line) = self.line_at(self.at) {
            if line.content.is_empty() {
                deepest_blank = deepest_blank.max(line.indent);
            } else if line.indent <= parent {
                break;
            } else if let Some(indent) = block_indent {
                require(line.indent >= indent)?;
            } else {
                // The first line sets the indentation, unless a blank line above it is deeper.
                require(line.indent >= deepest_blank && line.content[0] != b'\t')?;
                block_indent = Some(line.indent);
            }
            self.at = line.end;
        }
        Some(())
    }

    /// Moves past a scalar without quotes, whose first line is `first`.
    fn skip_plain(&mut self, first: &[u8], parent: usize) -> Option<()> {
        let mut ended_by_comment = ends_in_comment(first)?;
        let mut at = self.at;

        // Most scalars have one line, which the next line's indentation alone shows.
        while !self.has_content_in_column(at, parent) {
            let Some(line) = self.line_at(at) else { break };
            match line.content.first() {
                None => {}
                Some(b'#') => ended_by_comment = true,
                Some(_) if line.indent <= parent => break,
                Some(_) if ended_by_comment => return None,
                Some(_) => {
                    ended_by_comment = ends_in_comment(line.content)?;
                    self.at = line.end;
                }
            }
            at = line.end;
        }
        Some(())
    }

    /// Whether the line that starts at `start` has its first character in exactly this column.
    #[inline]
    fn has_content_in_column(&self, start: usize, column: usize) -> bool {
        let byte = self.bytes.get(start + column);
        byte.is_some_and(|byte| !byte.is_ascii_whitespace())
            && leading_spaces(&self.bytes[start..]) == column
    }

    /// Moves past a quoted scalar, and the rest of its last line. Only common escapes are accepted.
    fn skip_quoted(&mut self, quote: u8, opening: usize) -> Option<()> {
        let escape = if quote == b'"' { b'\\' } else { quote };
        let mut at = opening + 1;
        loop {
            at += memchr2(quote, escape, self.bytes.get(at..)?)?;
            match self.bytes[at..] {
                [b'\'', b'\'', ..] | [b'\\', b'"' | b'\\' | b'n' | b't' | b'r' | b' ', ..] => {
                    at += 2
                }
                [b'\\', ..] => return None,
                _ => break,
            }
        }

        // A `...` line ends the document even inside quotes.
        let has_several_lines = at >= self.at;
        if has_several_lines && memmem::find(&self.bytes[opening..at], b"\n...").is_some() {
            return None;
        }

        self.at = at + 1;
        if let Some(rest) = self.line_at(self.at) {
            let is_comment = rest.indent > 0 && rest.content.starts_with(b"#");
            require(rest.content.is_empty() || is_comment)?;
            self.at = rest.end;
        }
        Some(())
    }
}

/// With `?`, this gives up on the document unless `condition` holds.
#[inline]
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

#[inline]
fn leading_spaces(bytes: &[u8]) -> usize {
    // This takes eight bytes at a time, because half of a CRD's bytes are indentation.
    let mut count = 0;
    while let Some(chunk) = bytes[count..].first_chunk::<8>() {
        let others = u64::from_le_bytes(*chunk) ^ u64::from_le_bytes([b' '; 8]);
        if others != 0 {
            return count + others.trailing_zeros() as usize / 8;
        }
        count += 8;
    }

    let last_spaces = bytes[count..].iter().take_while(|&&byte| byte == b' ');
    count + last_spaces.count()
}

/// For each byte, whether a simple key may have it.
const KEY_BYTES: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0_u8;
    while byte < 128 {
        table[byte as usize] =
            byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.' | b'/' | b'$');
        byte += 1;
    }
    table
};

/// Splits `key: value`. Without a simple key, the key is empty and all of `content` is the value.
#[inline]
fn split_key(content: &[u8]) -> (&[u8], &[u8]) {
    let is_quoted = matches!(content.first(), Some(b'"' | b'\''));
    let (quote, rest) = content.split_at(usize::from(is_quoted));

    let is_key_byte = |byte: &&u8| KEY_BYTES[usize::from(**byte)];
    let (key, rest) = rest.split_at(rest.iter().take_while(is_key_byte).count());

    match rest.strip_prefix(quote) {
        Some([b':', rest @ ..])
            if (1..256).contains(&key.len()) && matches!(rest.first(), None | Some(b' ')) =>
        {
            (key, &rest[leading_spaces(rest)..])
        }
        _ => (&[], content),
    }
}

/// Whether the inside of `[...]` is only words and quoted strings without escapes.
fn is_simple_list(inside: &[u8]) -> bool {
    inside
        .split(|&byte| byte == b',')
        .all(|item| match item.trim_ascii() {
            [open @ (b'"' | b'\''), text @ .., close] => {
                open == close && !text.contains(open) && !text.contains(&b'\\')
            }
            word => !word.is_empty() && word.iter().all(|&byte| KEY_BYTES[usize::from(byte)]),
        })
}

/// Whether `value`, which starts with `first`, is surely a scalar without quotes.
fn starts_plain(first: u8, value: &[u8]) -> bool {
    match first {
        b'-' => !matches!(value.get(1), None | Some(b' ' | b'\t')),
        _ => KEY_BYTES[usize::from(first)] || matches!(first, b'^' | b'(' | b'\\' | b'+'),
    }
}

/// Whether a comment ends this line of a plain scalar. `None` if the line holds a key.
#[inline]
fn ends_in_comment(line: &[u8]) -> Option<bool> {
    for at in memchr3_iter(b':', b'#', b'\t', line) {
        match line[at..] {
            [b'\t', ..] | [b':'] | [b':', b' ', ..] => return None,
            [b'#', ..] if line[..at].ends_with(b" ") => return Some(true),
            _ => {}
        }
    }
    Some(false)
}

/// Whether this plain scalar can only be a string, and no number, boolean or null.
pub(super) fn is_text(plain: &[u8]) -> bool {
    let is_keyword = [&b"true"[..], b"false", b"null"]
        .iter()
        .any(|keyword| plain.eq_ignore_ascii_case(keyword));
    matches!(plain, [b'a'..=b'z' | b'A'..=b'Z' | b'/', ..] | [b'-', b'-', b'a'..=b'z', ..])
        && !is_keyword
}
