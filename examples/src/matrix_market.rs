//! Reads Matrix Market files of real matrices, which may be compressed with gzip.

use crate::matrix::{MAX_ENTRIES, MAX_ROWS, Matrix};
use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use flate2::bufread::MultiGzDecoder;
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};

/// The contents of a Matrix Market file.
#[derive(Debug, PartialEq)]
pub struct Contents {
    /// The matrix has both triangles, even if the file stores only one.
    pub matrix: Matrix,
    /// The file gives only places, and every value is 1.
    pub is_pattern: bool,
}

struct Header {
    /// The file lists every value, column by column.
    is_dense: bool,
    is_pattern: bool,
    is_symmetric: bool,
}

/// The most rows that a file with so many entries may claim. Even an empty row takes memory, which
/// this keeps in proportion to the file.
pub fn most_rows(entries: usize) -> usize {
    entries.saturating_mul(16).clamp(1 << 20, MAX_ROWS)
}

/// Reads a square matrix. An error names its line.
pub fn read(input: impl Read) -> Result<Contents> {
    let mut input = BufReader::new(input);
    // No text starts with this byte.
    match input.fill_buf()?.first() {
        Some(0x1f) => read_text(MultiGzDecoder::new(input)).context("in the compressed file"),
        _ => read_text(input),
    }
}

fn read_text(mut input: impl Read) -> Result<Contents> {
    // The start alone shows whether the rest is worth reading.
    let mut bytes = Vec::new();
    input.by_ref().take(4096).read_to_end(&mut bytes)?;
    ensure!(
        bytes.get(257..262) != Some(b"ustar"),
        "the file is an archive; unpack it with tar first"
    );
    let (start, ..) = UTF_8.decode(&bytes);
    let Some((number, banner)) = lines(&start).next() else { bail!("the file is empty") };
    let header = Header::parse(banner).with_context(|| format!("line {number}"))?;
    input.read_to_end(&mut bytes)?;

    let (text, ..) = UTF_8.decode(&bytes);
    let mut lines = lines(&text).filter(|(_, line)| !line.starts_with('%'));
    let Some((mut last, line)) = lines.next() else {
        bail!(
            "the file is truncated: it ends at line {}, before the size line",
            text.lines().count()
        );
    };
    let (rows, promised) = size(line, &header).with_context(|| format!("line {last}"))?;
    // The header's count is not trusted with an allocation.
    let (mut entries, mut numbers) = (Vec::new(), Vec::new());
    let mut lines = lines.peekable();
    while let Some((number, line)) = lines.next() {
        ensure!(
            entries.len() < promised,
            "line {number}: more than the {promised} entries that the header promises"
        );
        let entry = match header.is_dense {
            true => dense_entry(line, entries.last(), (rows, header.is_symmetric)),
            false => entry(line, rows, header.is_pattern),
        };
        let is_cut = lines.peek().is_none()
            && (entries.len() + 1 < promised || !text.ends_with(['\n', '\r']));
        let note = if is_cut { ": the file is truncated" } else { "" };
        entries.push(entry.with_context(|| format!("line {number}{note}"))?);
        numbers.push(number);
        last = number;
    }
    let found = entries.len();
    ensure!(
        found == promised,
        "the file is truncated: it ends at line {last}, after {found} of {promised} entries"
    );
    if header.is_symmetric {
        mirror(&mut entries, &numbers)?;
    }
    // A dense file's zeros are no entries, and so no edges of a graph.
    entries.retain(|entry| !header.is_dense || entry.2 != 0.0);
    let matrix = Matrix::from_entries(rows, entries);
    if let Some(entry) = matrix.values.iter().position(|sum| !sum.is_finite()) {
        let row = matrix.starts.partition_point(|start| *start as usize <= entry);
        let column = matrix.columns[entry] + 1;
        bail!("the entries at ({row}, {column}) add up to more than a number can hold");
    }
    Ok(Contents { matrix, is_pattern: header.is_pattern })
}

/// The lines that are not blank, trimmed, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    // Old DOS programs end a file with Control-Z.
    let lines = lines.map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\x1a'));
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// A field, short and printable enough for a message.
fn quoted(text: &str) -> String {
    format!("`{}`", text.chars().take(60).flat_map(char::escape_debug).collect::<String>())
}

impl Header {
    fn parse(line: &str) -> Result<Self> {
        let lower = line.to_ascii_lowercase();
        let words: Vec<_> = lower.trim_start_matches('%').split_whitespace().collect();
        let (true, &["matrixmarket", "matrix", format, field, symmetry]) =
            (line.starts_with('%'), &words[..])
        else {
            bail!(
                "expected a header like `%%MatrixMarket matrix coordinate real general`, found {}",
                quoted(line)
            );
        };
        ensure!(
            format == "coordinate" || format == "array" && field != "pattern",
            "the format is {}; only `coordinate` is read, and `array` with values",
            quoted(format)
        );
        let is_known =
            ["real", "double", "integer", "unsigned-integer", "pattern"].contains(&field);
        ensure!(is_known, "the values are {}; only `real` and `integer` are read", quoted(field));
        let is_known = ["general", "symmetric", "hermitian"].contains(&symmetry);
        ensure!(
            is_known,
            "the matrix is {}; only `general` and `symmetric` are read",
            quoted(symmetry)
        );
        // Real values that are Hermitian are symmetric.
        Ok(Self {
            is_dense: format == "array",
            is_pattern: field == "pattern",
            is_symmetric: symmetry != "general",
        })
    }
}

/// A whole number; one too large to hold comes out as the largest.
fn count(field: &str) -> Result<usize> {
    match field.parse::<usize>() {
        Ok(count) => Ok(count),
        Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Ok(usize::MAX),
        Err(_) => bail!("{} is not a whole number", quoted(field)),
    }
}

/// The fields of a line, up to any comment.
fn fields(line: &str) -> impl Iterator<Item = &str> {
    line.split('%').next().unwrap_or_default().split_whitespace()
}

/// The number of rows, and of the lines that follow.
fn size(line: &str, header: &Header) -> Result<(usize, usize)> {
    let (rows, columns, entries) = match (header.is_dense, &fields(line).collect::<Vec<_>>()[..]) {
        (false, &[rows, columns, entries]) => (rows, columns, entries.to_owned()),
        (true, &[rows, columns]) => {
            let (side, all) = (count(rows)?, count(rows)?.saturating_mul(count(columns)?));
            (
                rows,
                columns,
                if header.is_symmetric { all.saturating_add(side) / 2 } else { all }.to_string(),
            )
        }
        (false, _) => {
            bail!("expected the numbers of rows, columns and entries, found {}", quoted(line))
        }
        (true, _) => bail!("expected the numbers of rows and columns, found {}", quoted(line)),
    };
    let entries = &*entries;
    ensure!(
        count(rows)? <= MAX_ROWS,
        "the header claims {} rows; the limit is {MAX_ROWS}",
        quoted(rows)
    );
    ensure!(
        count(entries)? <= MAX_ENTRIES,
        "the header claims {} entries; the limit is {MAX_ENTRIES}",
        quoted(entries)
    );
    ensure!(
        count(rows)? == count(columns)?,
        "the matrix is not square: it has {} rows and {} columns",
        count(rows)?,
        quoted(columns)
    );
    let (rows, entries) = (count(rows)?, count(entries)?);
    ensure!(rows > 0, "the matrix has no rows");
    ensure!(
        rows <= most_rows(entries),
        "the header claims {rows} rows but only {entries} entries; with so few the limit is {}",
        most_rows(entries)
    );
    Ok((rows, entries))
}

fn entry(line: &str, rows: usize, is_pattern: bool) -> Result<(u32, u32, f64)> {
    let mut fields = fields(line);
    let (row, column, value) =
        (fields.next(), fields.next(), if is_pattern { Some("1") } else { fields.next() });
    let (Some(row), Some(column), Some(value), None) = (row, column, value, fields.next()) else {
        let expected =
            if is_pattern { "a row and a column" } else { "a row, a column and a value" };
        bail!("expected {expected}, found {}", quoted(line));
    };
    let index = |field| match count(field)? {
        index if (1..=rows).contains(&index) => Ok(index as u32 - 1),
        _ => bail!("the index {} is not between 1 and {rows}", quoted(field)),
    };
    Ok((index(row)?, index(column)?, number(value)?))
}

/// The entry after `previous`. A symmetric file's columns start at the diagonal.
fn dense_entry(
    line: &str,
    previous: Option<&(u32, u32, f64)>,
    (rows, is_symmetric): (usize, bool),
) -> Result<(u32, u32, f64)> {
    let [value] = fields(line).collect::<Vec<_>>()[..] else {
        bail!("expected one value, found {}", quoted(line))
    };
    let (row, column) = match previous {
        None => (0, 0),
        Some(&(row, column, _)) if (row as usize) + 1 < rows => (row + 1, column),
        Some(&(_, column, _)) => (if is_symmetric { column + 1 } else { 0 }, column + 1),
    };
    Ok((row, column, number(value)?))
}

fn number(value: &str) -> Result<f64> {
    // Fortran writes exponents with a D.
    let number = value.parse().or_else(|_| value.replace(['d', 'D'], "e").parse());
    let Some(number) = number.ok().filter(|number: &f64| number.is_finite()) else {
        bail!("{} is not a finite number like -1.5e3", quoted(value));
    };
    Ok(number)
}

/// Adds the other triangle. A file that has both would otherwise be read as twice its values.
fn mirror(entries: &mut Vec<(u32, u32, f64)>, lines: &[usize]) -> Result<()> {
    let above: HashSet<_> =
        entries.iter().filter(|it| it.0 < it.1).map(|it| (it.1, it.0)).collect();
    if let Some(twice) = entries.iter().position(|it| above.contains(&(it.0, it.1))) {
        let (line, row, column) = (lines[twice], entries[twice].0 + 1, entries[twice].1 + 1);
        bail!(
            "line {line}: a `symmetric` file lists one triangle, but this has both ({row}, {column}) and \
             ({column}, {row}); if it lists the whole matrix, call it `general`"
        );
    }
    let mirrored: Vec<_> =
        entries.iter().filter(|it| it.0 != it.1).map(|it| (it.1, it.0, it.2)).collect();
    entries.extend(mirrored);
    Ok(())
}

#[cfg(test)]
mod tests;
