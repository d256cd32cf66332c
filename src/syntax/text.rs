//! Text for people.

/// Spells out control characters but the line break, so that text from a chart or a cluster cannot
/// drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    let lines: Vec<_> = text.split('\n').map(one_line).collect();
    lines.join("\n")
}

/// Does the same as [`printable`], for text that must not start a line of its own either.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// Left-aligned columns.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    const GAP: usize = 2;

    let rows: Vec<Vec<_>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| one_line(cell)).collect())
        .collect();

    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }

    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            // A width in `format!` is limited to 65,535, which a cell from a chart can pass.
            line += cell;
            line += &" ".repeat(width + GAP - cell.chars().count());
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}
