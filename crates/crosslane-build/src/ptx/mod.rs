//! Finishes LLVM's PTX, guided by the `// crosslane:...` comments of `crosslane-kernel`.
//!
//! The result starts with an index that the runtime reads, one line for each kernel:
//!
//! ```text
//! //crosslane KEY LAYOUT SYMBOL WIDE_SYMBOL WIDTH GROUP_MEMORY STACK FLAGS RESIDENT FILE
//! ```
//!
//! After a zero byte comes the module for resident queues, in which `RESIDENT` is the kernel's number.

mod parse;
mod plain;
mod resident;
#[cfg(test)]
mod tests;

use parse::{Module, Piece};
use plain::Plain;
use std::collections::HashMap;

const ALL_GROUP_MEMORY: usize = 48 * 1024 - 16;
const RECURSIVE_STACK: usize = 16 * 1024;
/// Enough for `core::fmt`, whose calls through pointers hide its depth from the driver.
const INDIRECT_STACK: usize = 8 * 1024;

/// A kernel this short is bound by memory, so a wide entry point pays off.
const MAX_SMALL_LINES: usize = 400;

struct Entry<'a> {
    symbol: &'a str,
    key: &'a str,
    file: &'a str,
    layout: &'a str,
    /// The largest block, or 0 if the launch decides.
    threads: usize,
    /// Elements for each thread, or groups for each block, in a wide entry point; else 0.
    width: usize,
    /// It can panic or print.
    reports: bool,
    prints: bool,
    calls_pointers: bool,
    is_small: bool,
    /// Small and without loops, unless it panics.
    is_brief: bool,
    group_memory: usize,
    stack: usize,
}

/// Fails with the functions that the module calls and does not define.
pub fn finish(ptx: &str) -> Result<String, Vec<String>> {
    let ptx = plain::unify_text_formatters(ptx);
    let module = Module::parse(&ptx);
    if !module.undefined.is_empty() {
        return Err(module.undefined.iter().map(|name| name.to_string()).collect());
    }
    let mut entries: Vec<_> =
        module.pieces.iter().filter_map(|it| Entry::read(it, &module)).collect();
    let all: Vec<_> =
        entries.iter().map(|entry| entry.symbol).chain([resident::DISPATCHER]).collect();
    // A panic names its item by its thread, so a kernel that can panic has one item for each.
    entries.retain(|it| it.width == 0 || it.width > 1 && it.is_small && !it.reports);

    let plain: Vec<_> =
        entries.iter().filter(|it| !it.calls_pointers).map(|it| it.symbol).collect();
    let plain = Plain::new(&module, &plain);
    let piece = |symbol| module.pieces.iter().find(|piece| piece.function == Some(symbol));
    let is_static = |piece: &&Piece<'_>| {
        piece.lines.len() == 1
            && piece.symbol.is_some_and(|it| it.starts_with("_R") || it.starts_with("_ZN"))
    };
    let statics = module.pieces.iter().filter(is_static).filter_map(|piece| piece.symbol).collect();

    let (mut text, mut functions) = (String::new(), Vec::new());
    for entry in entries.iter().filter(|entry| entry.width == 0) {
        let function =
            piece(entry.symbol).filter(|_| functions.len() < 1 << 16).and_then(|piece| {
                let lines: Vec<_> =
                    piece.lines.iter().map(|line| plain.translate(piece, line)).collect();
                resident::Function::new(entry, &module.reach(entry.symbol), &lines, &statics)
            });
        let resident = function.as_ref().map_or("-".into(), |_| functions.len().to_string());
        let is_solo = function.as_ref().is_some_and(|function| function.is_solo);
        functions.extend(function);
        let wide =
            entries.iter().find(|it| it.width > 0 && (it.key, it.file) == (entry.key, entry.file));
        let group_memory = entry.group_memory.max(wide.map_or(0, |wide| wide.group_memory));
        let (wide, width) = wide.map_or(("-", 1), |wide| (wide.symbol, wide.width));
        let Entry { key, layout, symbol, stack, file, .. } = entry;
        let flags = u8::from(entry.reports)
            | u8::from(entry.prints) << 1
            | u8::from(entry.is_brief) << 2
            | u8::from(is_solo) << 3;
        text += &format!(
            "//crosslane {key} {layout} {symbol} {wide} {width} {group_memory} {stack} {flags} {resident} {file}\n"
        );
    }
    let entries: HashMap<_, _> = entries.iter().map(|entry| (entry.symbol, entry)).collect();
    for piece in &module.pieces {
        let entry = piece.function.and_then(|name| entries.get(name).copied());
        let is_plain = entry.is_some_and(|entry| !entry.calls_pointers);
        let is_unused = entry.is_none() && piece.symbol.is_some_and(|name| all.contains(&name));
        if !is_plain && !is_unused {
            piece.lines.iter().for_each(|line| rewrite(line, entry, &mut text));
        }
        if is_plain || plain.has_copy(piece) {
            piece
                .lines
                .iter()
                .for_each(|line| rewrite(&plain.translate(piece, line), entry, &mut text));
        }
    }
    if let Some(dispatcher) = piece(resident::DISPATCHER).filter(|_| !functions.is_empty()) {
        text = format!("{text}\0{}", resident::module(&text, dispatcher, &functions));
    }
    // The assembler takes ASCII only, even in comments.
    Ok(text.chars().map(|c| if c.is_ascii() { c } else { '?' }).collect())
}

/// Blank, a comment, or what `together` leaves.
fn is_filler(line: &str) -> bool {
    let code = line.trim();
    code.is_empty()
        || code.starts_with("// ")
        || code.split_whitespace().eq(["bar.warp.sync", "0;"])
}

fn rewrite(line: &str, entry: Option<&Entry<'_>>, text: &mut String) {
    let is_quiet = entry.is_some_and(|entry| !entry.reports);
    let code = line.trim();
    if is_filler(line) || is_quiet && code.ends_with("crosslane:context") {
        return;
    }
    if let Some(entry) = entry.filter(|entry| line == "{" && entry.threads > 0) {
        *text += &format!(".maxntid {}, 1, 1\n", entry.threads);
        if entry.calls_pointers && entry.reports {
            // Formatting would take every register. Room for 1024 threads leaves 64 for each.
            *text +=
                &format!(".minnctapersm {}\n", 1024 / entry.threads.next_multiple_of(32).max(64));
        }
    }
    *text +=
        code.split_once("crosslane:quiet ").filter(|_| is_quiet).map_or(line, |(_, quiet)| quiet);
    *text += "\n";
    if code.starts_with(".address_size") {
        *text += ".extern .shared .align 16 .b8 crosslane_shared[];\n";
    }
}

impl<'a> Entry<'a> {
    fn read(piece: &Piece<'a>, module: &Module<'a>) -> Option<Self> {
        let symbol = piece.function?;
        let mut fields = marks(piece, "entry").next()?.splitn(5, ' ');
        // The layout is a `u32`, which LLVM may print as signed; the runtime accepts both.
        let layout = fields.next()?;
        let (threads, width) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let reach = module.reach(symbol);
        let any = |mark: &str| reach.iter().any(|piece| piece.has(mark));
        let calls_pointers = reach.iter().any(|piece| piece.calls_pointers());
        Some(Self {
            calls_pointers,
            symbol,
            key: fields.next()?,
            file: fields.next()?,
            layout,
            threads,
            width,
            reports: any("crosslane:reports"),
            prints: any("crosslane:prints"),
            is_brief: piece.lines.len() <= MAX_SMALL_LINES && module.is_straight(piece),
            is_small: reach.len() == 1 && piece.lines.len() <= MAX_SMALL_LINES,
            group_memory: reach.iter().map(|piece| group_memory(piece)).max().unwrap_or(0),
            stack: if module.recurses(&reach) {
                RECURSIVE_STACK
            } else if calls_pointers {
                INDIRECT_STACK
            } else {
                0
            },
        })
    }
}

/// What follows each `// crosslane:NAME` comment.
fn marks<'a>(piece: &Piece<'a>, name: &str) -> impl Iterator<Item = &'a str> {
    let prefix = format!("// crosslane:{name} ");
    piece.lines.iter().filter_map(move |line| line.trim().strip_prefix(&prefix))
}

/// The end of the function's furthest lease, if the optimiser has worked them all out.
fn group_memory(piece: &Piece<'_>) -> usize {
    let end = |register: &str| {
        let assignment = format!("{register},");
        let mut writes = piece.lines.iter().filter_map(|line| {
            let words: Vec<_> = line.split_whitespace().collect();
            let at = usize::from(words.first()?.starts_with('@'));
            (words.get(at + 1) == Some(&&*assignment)).then(|| words[at..].to_vec())
        });
        match (writes.next().as_deref(), writes.next()) {
            (Some(["mov.b32" | "mov.u32", _, value]), None) => {
                value.strip_suffix(';')?.parse().ok()
            }
            _ => None,
        }
    };
    marks(piece, "memory")
        .map(|register| end(register).unwrap_or(ALL_GROUP_MEMORY))
        .max()
        .unwrap_or(0)
}
