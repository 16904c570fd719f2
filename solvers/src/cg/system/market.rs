//! Reads Matrix Market files. Memory follows what a file holds, never what its header claims.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use flate2::bufread::MultiGzDecoder;
use sprs::TriMatI;

use super::{Csr, Matrix, assemble, entries};

const MAX_ROWS: u64 = 1 << 26;
const MAX_ENTRIES: u64 = 1 << 30;
const MAX_LINE: u64 = 1 << 20;

pub struct Contents {
    rows: usize,
    columns: usize,
    symmetric: bool,
    /// The row and column of each value, or `None` for an array, which runs down its columns.
    places: Option<(Vec<u32>, Vec<u32>)>,
    values: Vec<f64>,
}

pub fn read(path: &Path) -> Result<Contents> {
    let mut file = BufReader::new(File::open(path).context("cannot open the file")?);
    let gzipped = file.fill_buf().context("cannot read the file")?.starts_with(&[0x1f, 0x8b]);
    let bytes: Box<dyn Read> = if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let text = crate::cg::decoded(bytes);
    let mut lines = Lines { text: BufReader::with_capacity(1 << 16, text), line: Vec::new(), number: 0 };
    parse(&mut lines).with_context(|| format!("line {}", lines.number))
}

struct Lines<R> {
    text: R,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// The next line that is neither blank nor unwanted.
    fn next(&mut self, wanted: impl Fn(&[u8]) -> bool) -> Result<Option<&[u8]>> {
        loop {
            self.line.clear();
            self.number += 1;
            let read = self.text.by_ref().take(MAX_LINE).read_until(b'\n', &mut self.line);
            match read.context("the file is truncated or damaged")? as u64 {
                0 => return Ok(None),
                MAX_LINE => bail!("the line is over {MAX_LINE} bytes long; this is not a Matrix Market file"),
                _ if !self.line.trim_ascii().is_empty() && wanted(self.line.trim_ascii()) => {
                    return Ok(Some(self.line.trim_ascii()));
                }
                _ => {}
            }
        }
    }

    fn data(&mut self) -> Result<Option<&str>> {
        let line = self.next(|line| !line.starts_with(b"%"))?;
        line.map(|line| str::from_utf8(line).context("expected numbers, found other bytes")).transpose()
    }
}

fn parse(lines: &mut Lines<impl BufRead>) -> Result<Contents> {
    let (coordinate, symmetric) = banner(lines.next(|_| true)?.context("the file is empty")?)?;
    let line = lines.data()?.context("the file is truncated: it has no line of sizes")?;
    let [rows, columns, count] = if coordinate {
        sizes(line, "rows, columns and entries")?
    } else {
        let [rows, columns] = sizes(line, "rows and columns")?;
        [
            rows,
            columns,
            if symmetric { rows.saturating_mul(rows.saturating_add(1)) / 2 } else { rows.saturating_mul(columns) },
        ]
    };
    ensure!(rows.min(columns) > 0, "the matrix is empty");
    ensure!(rows.max(columns) <= MAX_ROWS, "{rows} × {columns} is past the limit of {MAX_ROWS} rows and columns");
    ensure!(count <= MAX_ENTRIES, "{count} entries are past the limit of {MAX_ENTRIES}");
    ensure!(!symmetric || rows == columns, "a symmetric matrix is square, but this one is {rows} × {columns}");

    let (mut places, mut values) = (coordinate.then(|| (Vec::new(), Vec::new())), Vec::new());
    let mut lower = None;
    for seen in 0..count {
        let line = lines.data()?.with_context(|| format!("the file is truncated: it has {seen} of {count} entries"))?;
        let Some((row_of, column_of)) = &mut places else {
            values.push(number(fields::<1>(line, "one value")?[0])?);
            continue;
        };
        let [row, column, value] = fields(line, "a row, a column and a value")?;
        let (row, column) = (index(row, "row", rows)?, index(column, "column", columns)?);
        if symmetric && row != column && *lower.get_or_insert(row > column) != (row > column) {
            bail!("a symmetric file lists one triangle, but this has entries in both; if it lists all, say `general`");
        }
        row_of.push(row);
        column_of.push(column);
        values.push(number(value)?);
    }
    ensure!(lines.data()?.is_none(), "there are more than the {count} entries that the line of sizes promises");
    Ok(Contents { rows: rows as usize, columns: columns as usize, symmetric, places, values })
}

/// Whether the file is in coordinate form, and whether it is symmetric.
fn banner(line: &[u8]) -> Result<(bool, bool)> {
    ensure!(line.get(257..262) != Some(b"ustar"), "this is a tar archive; unpack it and name the .mtx file inside");
    let line = String::from_utf8_lossy(line).to_lowercase();
    ensure!(!line.starts_with('%') || !line.contains('\r'), "its lines end in CR alone; save it with LF or CRLF");
    let words = Vec::from_iter(line.trim_start_matches('%').split_whitespace());
    let ["matrixmarket", "matrix", format, field, symmetry] = words[..] else {
        bail!("a Matrix Market file starts with a line like `%%MatrixMarket matrix coordinate real symmetric`");
    };
    ensure!(field != "pattern", "a pattern file has no values, so there is nothing to solve");
    let one_of = |word: &str, known: &[&str]| {
        ensure!(known.contains(&word), "cannot solve a {} matrix; expected {}", quoted(word), known.join(" or "));
        Ok(word == known[0])
    };
    one_of(field, &["real", "integer", "double"])?;
    Ok((one_of(format, &["coordinate", "array"])?, one_of(symmetry, &["symmetric", "general"])?))
}

fn fields<'a, const N: usize>(line: &'a str, expected: &str) -> Result<[&'a str; N]> {
    let mut words = line.split_whitespace();
    let found = [(); N].map(|()| words.next().unwrap_or_default());
    ensure!(!found[N - 1].is_empty(), "expected {expected}, found {}; is the file truncated?", quoted(line));
    ensure!(words.next().is_none(), "expected just {expected}, found {}", quoted(line));
    Ok(found)
}

fn sizes<const N: usize>(line: &str, expected: &str) -> Result<[u64; N]> {
    let mut sizes = [0; N];
    for (size, word) in sizes.iter_mut().zip(fields::<N>(line, expected)?) {
        *size = word.parse().map_err(|_| anyhow!("expected the counts of {expected}, found {}", quoted(line)))?;
    }
    Ok(sizes)
}

fn index(word: &str, axis: &str, size: u64) -> Result<u32> {
    let index = word.parse::<u64>().ok().filter(|index| (1..=size).contains(index));
    Ok(index.with_context(|| format!("the {axis} {} is not a whole number from 1 to {size}", quoted(word)))? as u32 - 1)
}

fn number(word: &str) -> Result<f64> {
    let value = word.parse().ok().or_else(|| fortran(word)).filter(|value| value.is_finite());
    value.with_context(|| format!("{} is not a finite number like -1.5e+03", quoted(word)))
}

/// Fortran writes `1.5D+03`, and drops the letter from a three-digit exponent: `1.5-100`.
fn fortran(word: &str) -> Option<f64> {
    let bare = || word.split_at_checked(word.len().checked_sub(4)?).filter(|(_, tail)| tail.starts_with(['+', '-']));
    let (mantissa, exponent) = word.split_once(['d', 'D']).or_else(bare)?;
    format!("{mantissa}e{exponent}").parse().ok()
}

fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(60)])
}

impl Contents {
    /// Entries that share a place are added up.
    pub fn into_matrix(self) -> Result<Matrix> {
        let Self { rows: size, columns, symmetric, places, values } = self;
        ensure!(size == columns, "the matrix is {size} × {columns}, not square");
        let Some((row_of, column_of)) = places else {
            return Ok(from_array(size, symmetric, values));
        };
        let count = values.len();
        ensure!(count >= size, "the matrix is not positive definite: {count} entries cannot fill a diagonal of {size}");
        let mut triplets = TriMatI::from_triplets((size, size), row_of, column_of, values);
        for at in 0..if symmetric { count } else { 0 } {
            let (row, column) = (triplets.row_inds()[at], triplets.col_inds()[at]);
            if row != column {
                triplets.add_triplet(column as usize, row as usize, triplets.data()[at]);
            }
        }
        let summed: Csr = triplets.to_csr();
        Ok(Matrix::Sparse(assemble(size, |row| entries(&summed, row))))
    }

    pub fn into_vector(self, size: usize) -> Result<Vec<f64>> {
        let Self { rows, columns, places, values, .. } = self;
        ensure!(
            (rows.min(columns), rows.max(columns)) == (1, size),
            "the right-hand side is {rows} × {columns}, but the matrix needs {size} × 1"
        );
        let Some((row_of, column_of)) = places else { return Ok(values) };
        let mut vector = vec![0.0; size];
        for ((row, column), value) in row_of.into_iter().zip(column_of).zip(values) {
            vector[row.max(column) as usize] += value;
        }
        Ok(vector)
    }
}

/// An array runs down its columns, and a symmetric one from the diagonal only.
fn from_array(size: usize, symmetric: bool, listed: Vec<f64>) -> Matrix {
    let column = |column| (if symmetric { column } else { 0 }..size).map(move |row| (row, column));
    Matrix::dense(size, |values| {
        for ((row, column), value) in (0..size).flat_map(column).zip(listed) {
            values[row * size + column] = value;
            if symmetric {
                values[column * size + row] = value;
            }
        }
    })
}
