//! Fuzzes the Matrix Market reader. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` change the run.

use crosslane_examples::matrix_market::{self, Contents};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, contextualize_config};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;

/// The rows, whether it is a pattern, and the values by row and column.
type Plain = (usize, bool, BTreeMap<(usize, usize), f64>);

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().saturating_add(layout.size()));
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn config() -> ProptestConfig {
    let (cases, rng_seed, failure_persistence) = (3000, RngSeed::Fixed(1), None);
    contextualize_config(ProptestConfig {
        cases,
        rng_seed,
        failure_persistence,
        max_shrink_time: 10_000,
        ..Default::default()
    })
}

/// Reads the bytes, and checks what holds for any.
fn read(bytes: &[u8]) -> Result<Plain, String> {
    ALLOCATED.set(0);
    let result = matrix_market::read(bytes);
    assert!(ALLOCATED.get() < (5 << 20) + 200 * bytes.len(), "took {} bytes", ALLOCATED.get());
    let Contents { matrix, is_pattern } = result.map_err(|error| {
        let message = format!("{error:#}");
        assert!(message.starts_with("line ") || message.starts_with("the "), "{message}");
        assert!(message.len() < 1000 && !message.contains(char::is_control), "{message:?}");
        message
    })?;
    let rows = 0..matrix.rows();
    let entries: Vec<_> =
        rows.flat_map(|row| matrix.row(row).map(move |it| ((row, it.0), it.1))).collect();
    assert!(entries.len() == matrix.values.len() && entries.is_sorted_by(|a, b| a.0 < b.0));
    assert!(
        entries.iter().all(|((_, column), value)| *column < matrix.rows() && value.is_finite())
    );
    Ok((matrix.rows(), is_pattern, entries.into_iter().collect()))
}

/// Sums the entries, which count from 1.
fn assemble(
    (rows, is_pattern, is_symmetric): (usize, bool, bool),
    entries: &[(usize, usize, f64)],
) -> Option<Plain> {
    let mut sums = BTreeMap::new();
    for &(row, column, value) in entries {
        *sums.entry((row.checked_sub(1)?, column.checked_sub(1)?)).or_default() += value;
    }
    for ((row, column), value) in sums.clone() {
        let is_twice = is_symmetric && row != column && sums.insert((column, row), value).is_some();
        if is_twice || row.max(column) >= rows || !f64::is_finite(value) {
            return None;
        }
    }
    Some((rows, is_pattern, sums))
}

/// A reader of printable ASCII that gives no reasons.
fn reference(text: &str) -> Option<Plain> {
    let text = text.to_lowercase();
    let (banner, body) = text.trim_start().split_once(['\n', '\r'])?;
    let banner: Vec<_> =
        banner.strip_prefix('%')?.trim_start_matches('%').split_whitespace().collect();
    let ["matrixmarket", "matrix", "coordinate", field, symmetry] = banner[..] else { return None };
    let is_pattern =
        ["pattern", "real", "double", "integer"].iter().position(|it| *it == field)? == 0;
    let is_symmetric = ["symmetric", "general"].iter().position(|it| *it == symmetry)? == 0;
    let lines = body.split(['\n', '\r']).filter_map(|line| line.split('%').next());
    let mut lines =
        lines.map(|it| it.split_whitespace().collect::<Vec<_>>()).filter(|it| !it.is_empty());
    let size: Option<Vec<usize>> = lines.next()?.iter().map(|it| it.parse().ok()).collect();
    let [rows, columns, count] = size?[..] else { return None };
    let entry = |fields: Vec<&str>| {
        let value = match (is_pattern, &fields[..]) {
            (true, [_, _]) => 1.0,
            (false, [_, _, value]) => value.replace('d', "e").parse().ok()?,
            _ => return None,
        };
        Some((fields[0].parse().ok()?, fields[1].parse().ok()?, value))
    };
    let entries = lines.map(entry).collect::<Option<Vec<_>>>()?;
    let most = matrix_market::most_rows(entries.len());
    let fits = rows == columns && (1..=most).contains(&rows) && entries.len() == count;
    assemble((rows, is_pattern, is_symmetric), &entries).filter(|_| fits)
}

/// A well-formed file in one of many styles, and what it holds unless that is refused.
fn files() -> impl Strategy<Value = (String, Option<Plain>)> {
    let rows =
        prop_oneof![30 => 1..6_usize, 1 => 1..2000_usize, 1 => 50_000_000..200_000_000_usize];
    let value =
        prop_oneof![4 => (-9..9).prop_map(f64::from), 4 => any::<f64>(), 1 => Just(f64::MAX)];
    let entries = vec((any::<Index>(), any::<Index>(), value, 0..4), 0..7);
    let field = select(&["real", "double", "integer", "pattern", "REAL"][..]);
    let gap = select(&[" ", "  ", "\t", " \t "][..]);
    let end = select(&["\n", "\r\n", "\r", " \n\n", "\n% 1 1 1\n", " % note\n"][..]);
    (rows, entries, field, any::<[bool; 3]>(), gap, end).prop_map(
        |(rows, drawn, field, [is_symmetric, is_lower, is_ended], gap, end)| {
            let is_pattern = field == "pattern";
            let symmetry = if is_symmetric { "symmetric" } else { "general" };
            let mut text = format!("%%MatrixMarket matrix coordinate {field} {symmetry}\n");
            text += &format!("{rows}{gap}{rows}{gap}{}", drawn.len());
            let mut entries = Vec::new();
            for (row, column, value, style) in drawn {
                let (a, b) = (row.index(rows) + 1, column.index(rows) + 1);
                let (row, column) = if is_lower { (a.max(b), a.min(b)) } else { (a, b) };
                let number = match style {
                    _ if is_pattern => String::new(),
                    0 => format!("{value}"),
                    1 => format!("{value:e}"),
                    2 => format!("{value:+.17E}"),
                    _ => format!("{value:E}").replace('E', "D"),
                };
                text += &format!("{end}{row}{gap}{column}{gap}{number}");
                entries.push((row, column, if is_pattern { 1.0 } else { value }));
            }
            let plain = assemble((rows, is_pattern, is_symmetric), &entries);
            (text + if is_ended { end } else { "" }, plain.filter(|_| rows < 50_000_000))
        },
    )
}

fn encode(text: &str, encoding: usize) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match encoding {
        0 => text.into(),
        1 => marked.into(),
        2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}

/// Where, how many bytes go, and what comes in their place.
type Edit = (Index, usize, Vec<u8>);

fn edits(token: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<Edit>> {
    let cut = prop_oneof![10 => 0..3_usize, 1 => 0..200_usize];
    vec((any::<Index>(), cut, token), 1..4)
}

fn tokens() -> impl Strategy<Value = Vec<u8>> {
    let words =
        "0|1|2|-|+|.|e|D|%| |\n|\r|\t||nan|inf|e999|4294967297|18446744073709551617|\n1 1 1\n";
    prop_oneof![
        20 => select(words.split('|').map(Vec::from).collect::<Vec<_>>()),
        4 => vec(b' '..=b'~', 1..3),
        1 => Just(vec![b'0'; 1000]),
    ]
}

/// Edits from `start` on.
fn damage(mut bytes: Vec<u8>, start: usize, edits: Vec<Edit>) -> Vec<u8> {
    for (place, cut, token) in edits {
        let at = start + place.index(bytes.len() - start + 1);
        bytes.splice(at..bytes.len().min(at + cut), token);
    }
    bytes
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_file_gives_what_was_written((text, plain) in files(), encoding in 0..4_usize) {
        prop_assert_eq!(read(&encode(&text, encoding)).ok(), plain);
    }

    #[test]
    fn damaged_text_reads_as_the_reference_does(
        (text, _) in files(), spares_banner in prop::bool::weighted(0.8), edits in edits(tokens())
    ) {
        let start = text.find('\n').filter(|_| spares_banner).map_or(0, |end| end + 1);
        let text = String::from_utf8(damage(text.into(), start, edits))?;
        prop_assert_eq!(read(text.as_bytes()).ok(), reference(&text), "{:?}", text);
    }

    #[test]
    fn damaged_bytes_give_a_matrix_or_a_reason(
        (text, _) in files(), encoding in 0..4_usize, edits in edits(vec(any::<u8>(), 0..4))
    ) {
        let bytes = damage(encode(&text, encoding), 0, edits);
        // A pipe may deliver a file's bytes in pieces.
        let (first, second) = bytes.split_at(bytes.len() / 2);
        let piecewise = matrix_market::read(std::io::Read::chain(first, second));
        prop_assert_eq!(read(&bytes).err(), piecewise.err().map(|error| format!("{error:#}")));
    }
}
