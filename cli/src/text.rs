//! Numbers and tables for people to read.

use std::io::{self, Write};

fn format_three_digits(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut index = 0;
    while value >= 999.5 && index + 1 < units.len() {
        (value, index) = (value / step, index + 1);
    }
    let decimals = if index == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[index])
}

pub fn format_bytes(count: u64) -> String {
    format_three_digits(count as f64, 1000.0, &["B", "kB", "MB", "GB", "TB"])
}

pub fn format_time(nanoseconds: u64) -> String {
    format_three_digits(nanoseconds as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

pub fn format_count(count: u64, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

pub fn format_sizes(sizes: [u32; 3]) -> String {
    match sizes {
        [x, 1, 1] => x.to_string(),
        [x, y, z] => format!("{x}x{y}x{z}"),
    }
}

pub fn truncate_text(text: &str, max_width: usize) -> String {
    if text.chars().count() <= max_width {
        text.into()
    } else {
        text.chars().take(max_width - 1).chain(['\u{2026}']).collect()
    }
}

pub fn wrap_text(text: &str, max_width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < max_width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}

/// Aligns the first `text_columns` to the left, and the rest to the right.
pub fn format_table(rows: &[Vec<String>], text_columns: usize) -> String {
    format_aligned_table(rows, |column| column < text_columns)
}

pub fn format_aligned_table(rows: &[Vec<String>], is_left_aligned: impl Fn(usize) -> bool) -> String {
    let width = |column| rows.iter().filter_map(|row| Some(row.get(column).map(String::as_str)?.chars().count())).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let pad = |(column, (cell, width)): (usize, (&String, &usize))| {
        if is_left_aligned(column) { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
    };
    let line = |row: &Vec<String>| row.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  ");
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

/// Writes in one piece, so that ranks do not interleave. A reader such as `head` may stop early.
pub fn write_text(mut stream: impl Write, text: &str) -> io::Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
