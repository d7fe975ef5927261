//! Makes the module of resident queues: the dispatcher, and the kernels that suit it as functions.
//!
//! Such a function reads its parameters from a record in shared memory, and its place in the grid
//! from the dispatcher's. It is a module of its own so that other programs never compile it.

use super::parse::{Module, Piece, words};
use super::{Entry, is_filler};
use std::collections::{HashMap, HashSet};

pub const DISPATCHER: &str = "crosslane_dispatch";

/// As in `crosslane-kernel`: the dispatcher's threads, and its shared memory with a look past it.
const THREADS: usize = 256;
const SHARED: &str = ".shared .align 16 .b8 crosslane_resident[8256];\n";
/// Where a header's extent and the arguments fall in a record.
const EXTENT_IN_HEADER: usize = 32;
const EXTENT: usize = 8;
const ARGUMENTS: usize = 32;

/// Larger kernels would take too much of the GPU, or too long to compile.
const MAX_GROUP_MEMORY: usize = 16 * 1024;
const MAX_LINES: usize = 3000;

/// A kernel as a function.
pub struct Function {
    /// One thread runs it, with no barrier.
    pub is_solo: bool,
    pub group_memory: usize,
    /// A call would take as long as the kernel, so the dispatcher has its body instead.
    is_pasted: bool,
    name: String,
    body: String,
}

impl Function {
    /// `lines` are those of the entry point, as they stand in a plain kernel.
    pub fn new(
        entry: &Entry<'_>,
        reach: &[&Piece<'_>],
        lines: &[String],
        statics: &HashSet<&str>,
    ) -> Option<Self> {
        let is_code = |line: &&&str| !is_filler(line) && !line.contains("crosslane:end");
        let code = || reach.iter().flat_map(|it| &it.lines).filter(is_code);
        let has = |wanted: &dyn Fn(&str) -> bool| code().any(|line| words(line).any(wanted));
        let has_barrier = has(&|word| word.starts_with("barrier.") || word.starts_with("bar."));
        // Spare warps can join only counting barriers. A static would have a second copy here.
        let is_odd = |word: &str| {
            word == "barrier.sync" || word == "nanosleep.u32" || statics.contains(word)
        };
        let fits = (1..=THREADS).contains(&entry.threads)
            && (!has_barrier || entry.threads.is_multiple_of(32))
            && entry.group_memory <= MAX_GROUP_MEMORY
            && code().count() <= MAX_LINES;
        if !fits || entry.calls_pointers || entry.prints || entry.stack > 0 || has(&is_odd) {
            return None;
        }
        let name = format!("{}$resident", entry.symbol);
        let mut body = String::new();
        for line in lines.iter().skip_while(|line| *line != "{").skip(1) {
            let is_launch_only = ["crosslane:context", "crosslane:end", "crosslane:overlap"];
            if !is_filler(line) && !is_launch_only.iter().any(|mark| line.contains(mark)) {
                body += &(placed(&from_record(line, entry.symbol)?) + "\n");
            }
        }
        let is_solo = entry.threads == 1;
        let is_pasted = is_solo && entry.is_brief && !entry.reports && !body.contains(".local");
        Some(Self { is_solo, group_memory: entry.group_memory, is_pasted, name, body })
    }

    fn definition(&self) -> String {
        let Self { name, body, .. } = self;
        format!(
            ".func {name}(.param .b32 {name}_record)\n{{\n\t.reg .b64 %record;\n\
             \tld.param.u32 %record, [{name}_record];\n{body}"
        )
    }

    /// Runs it on the record in that register, and goes on at the label `end`.
    fn call(&self, record: &str, end: &str) -> String {
        let Self { name, body, .. } = self;
        if self.is_pasted {
            // The body's own scope keeps its registers and labels apart from the dispatcher's.
            let body = body.replace("ret;", &format!("bra.uni {end};"));
            format!("{{ .reg .b64 %record; cvt.u64.u32 %record, {record};\n{{\n{body}}}\n")
        } else {
            format!(
                "{{ .param .b32 r; st.param.b32 [r], {record}; call {name}, (r); }}\n\tbra {end};\n"
            )
        }
    }
}

/// `None` if the line uses a parameter in a way that this does not know.
fn from_record(line: &str, symbol: &str) -> Option<String> {
    let (header, arguments) = (format!("{symbol}_param_0"), format!("{symbol}_param_1"));
    let load = |parameter: &str| {
        let (head, rest) = line.split_once(&format!("[{parameter}"))?;
        let offset = rest.strip_suffix("];")?.trim_start_matches('+');
        Some((head, if offset.is_empty() { 0 } else { offset.parse::<usize>().ok()? }))
    };
    let shared = |head: &str, offset| {
        format!("{}[%record+{offset}];", head.replace("ld.param", "ld.shared"))
    };
    if line.contains(&header) {
        let (head, offset) = load(&header).filter(|(head, _)| !head.contains('{'))?;
        // The fields before the extent are for reports, which the dispatcher makes.
        Some(match offset.checked_sub(EXTENT_IN_HEADER) {
            Some(within) => shared(head, EXTENT + within),
            None => {
                let register = head.split_whitespace().nth(1)?;
                let width = [("%rd", 64), ("%rs", 16), ("%r", 32)]
                    .into_iter()
                    .find(|it| register.starts_with(it.0))?
                    .1;
                format!("\tmov.b{width} {register} 0;")
            }
        })
    } else if let Some((head, offset)) = load(&arguments) {
        Some(shared(head, ARGUMENTS + offset))
    } else if line.contains(&arguments) {
        let head = line
            .strip_suffix(&format!("{arguments};"))
            .filter(|it| it.trim_start().starts_with("mov.b64"))?;
        Some(format!("{}%record, {ARGUMENTS};", head.replace("mov.b64", "add.s64")))
    } else if line.contains("[%rd") || line.contains("cvta.param") {
        Some(line.replace("ld.param", "ld.shared").replace("cvta.param", "cvta.shared"))
    } else {
        Some(line.into())
    }
}

/// Reads a register that places a block in its grid from the dispatcher's memory instead.
fn placed(line: &str) -> String {
    for (register, offset) in [("%ctaid.x;", 0), ("%ntid.x;", 4), ("%nctaid.x;", 8)] {
        if let Some(head) = line.strip_suffix(register) {
            return format!(
                "{}[crosslane_resident+{offset}];",
                head.replace("mov.u32", "ld.shared.u32")
            );
        }
    }
    line.into()
}

/// Calls the function of that number, among those of one kind.
fn switch(call: &str, functions: &[Function], label: usize) -> Option<String> {
    let [kind, number, record] = call.split(' ').collect::<Vec<_>>()[..] else { return None };
    let is_of_kind = |function: &Function| function.is_solo == (kind == "solo");
    let (mut targets, mut calls, end) = (Vec::new(), String::new(), format!("$called{label}"));
    for (index, function) in functions.iter().enumerate() {
        if is_of_kind(function) {
            targets.push(format!("$call{label}_{index}"));
            calls += &format!("$call{label}_{index}: {}", function.call(record, &end));
        } else {
            targets.push(end.clone());
        }
    }
    let targets = targets.join(", ");
    Some(format!(
        "$calls{label}: .branchtargets {targets};\n\tbrx.idx.uni {number}, $calls{label};\n{calls}{end}:"
    ))
}

/// `ordinary` is the finished module of the same kernels, from which it takes what they use.
pub fn module(ordinary: &str, dispatcher: &Piece<'_>, functions: &[Function]) -> String {
    let mut own: String =
        functions.iter().filter(|it| !it.is_pasted).map(Function::definition).collect();
    for (number, line) in dispatcher.lines.iter().enumerate() {
        let call = line.trim().strip_prefix("// crosslane:call ");
        match call.and_then(|call| switch(call, functions, number)) {
            Some(switch) => own += &(switch + "\n"),
            // Room for four blocks leaves 64 registers for each thread.
            None if *line == "{" => {
                own += &format!(".maxntid {THREADS}, 1, 1\n.minnctapersm 4\n{{\n")
            }
            None if is_filler(line) => {}
            None => own += &format!("{line}\n"),
        }
    }

    let module = Module::parse(ordinary);
    let mut by_symbol = HashMap::<_, Vec<_>>::new();
    module.pieces.iter().for_each(|piece| by_symbol.entry(piece.symbol).or_default().push(piece));
    let (mut used, mut pending) = (HashSet::new(), own.lines().flat_map(words).collect::<Vec<_>>());
    while let Some(word) = pending.pop() {
        if let Some(pieces) = by_symbol.get(&Some(word)).filter(|_| used.insert(word)) {
            pending
                .extend(pieces.iter().flat_map(|piece| &piece.lines).flat_map(|line| words(line)));
        }
    }
    let group_memory = functions.iter().map(|it| it.group_memory).max().unwrap_or(0);
    let mut text = format!("//group-memory {group_memory}\n");
    let is_kept = |piece: &&Piece<'_>| {
        piece.symbol.map_or(!piece.lines[0].starts_with("//"), |it| used.contains(it))
    };
    for line in module.pieces.iter().filter(is_kept).flat_map(|piece| &piece.lines) {
        text += &(placed(line) + "\n");
        text += if line.starts_with(".address_size") { SHARED } else { "" };
    }
    text + &own
}
