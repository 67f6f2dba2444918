//! Columns aligned as kubectl aligns them, by the width that text has on a terminal.

use unicode_width::UnicodeWidthStr;

use super::output;

const GAP: usize = 3;
const NARROWEST: usize = 6;

/// Rows may be taken out in batches. A column then keeps its width, and can only grow.
#[derive(Default)]
pub struct Table {
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn push(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let row: Vec<String> = cells.into_iter().map(|cell| output::inline(cell.as_ref()).into_owned()).collect();
        self.widths.resize(self.widths.len().max(row.len()), NARROWEST);
        for (width, cell) in self.widths.iter_mut().zip(&row) {
            *width = (*width).max(cell.width() + GAP);
        }
        self.rows.push(row);
    }

    pub fn waiting_rows(&self) -> usize {
        self.rows.len()
    }

    pub fn take(&mut self) -> String {
        let mut text = String::new();
        for row in self.rows.drain(..) {
            for (cell, width) in row.iter().zip(&self.widths) {
                text.push_str(cell);
                text.extend(std::iter::repeat_n(' ', width - cell.width()));
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}
