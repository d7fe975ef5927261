//! Writes the module of a pattern: its kernels' bodies, and an entry point that calls them in turn.
//!
//! The entry point takes a `Header` and reports progress as the compiler's do, with the ticket of its last
//! launch. `ptxas` passes the calls' values in registers, and drops the load of a slot that is overwritten before it is read.

use super::alignment;
use crate::program::images;
use crosslane_abi::manifest::{Kind, Parameter};
use crosslane_abi::{BLOCK, Header, LaunchFlags};
use std::mem::offset_of;

pub const ENTRY: &str = "fused";

/// A slot's elements are in the registers `s{slot}_{piece}`, and at the address `at{slot}`.
struct Slot {
    element: &'static Parameter,
    is_written: bool,
    /// The word of the arguments that has the slot's address.
    word: usize,
}

/// PTX that ends in a zero. With `overlaps` it is for programmatic dependent launch.
pub fn module(mut pattern: &[u32], overlaps: bool) -> Option<Vec<u8>> {
    let target = if overlaps { 90 } else { 70 };
    let mut text = format!(".version 8.0\n.target sm_{target}\n.address_size 64\n").into_bytes();
    let (mut kernels, mut slots, mut calls) = (Vec::new(), Vec::<Slot>::new(), String::new());
    let (mut words, mut launches) = (1, 0);
    while let Some(&number) = pattern.split_off_first() {
        let compiled = &images::all()[number as usize];
        let (signature, body) = (&compiled.manifest.signature, compiled.manifest.body.as_ref()?);
        if !kernels.contains(&number) {
            kernels.push(number);
            text.extend(compiled.image.code(&body.code).get(body.preamble..)?.strip_suffix(b"\0")?);
        }
        let (mut arguments, mut elements, mut results) = (String::new(), String::new(), Vec::new());
        let mut next_word = || {
            words += 1;
            words - 1
        };
        for element in signature.buffers() {
            if element.kind != Kind::Element {
                arguments += &format!(", w{}, w{}", next_word(), next_word());
                continue;
            }
            let slot = *pattern.split_off_first()? as usize;
            if slot == slots.len() {
                slots.push(Slot { element, is_written: false, word: next_word() });
            }
            slots[slot].is_written |= element.writes;
            arguments += &format!(", w{}, items", slots[slot].word);
            for piece in (0..element.pieces().1).map(|piece| format!("s{slot}_{piece}")) {
                elements += &format!(", {piece}");
                results.extend(element.writes.then_some(piece));
            }
        }
        for _ in 2 * signature.buffers().count()..signature.argument_bytes.div_ceil(8) {
            arguments += &format!(", w{}", next_word());
        }
        let take = |(index, piece)| format!("ld.param.b32 {piece}, [results+{}];\n", 4 * index);
        calls += &format!(
            "{{ .param .align 4 .b8 results[{}];\n\
             call (results), {}, (control, ticket, width, height, depth, item{arguments}{elements});\n{}}}\n",
            4 * results.len().max(1),
            body.function,
            results.iter().enumerate().map(take).collect::<String>()
        );
        launches += 1;
    }
    text.extend(entry(&slots, (words, launches), &calls, overlaps).bytes().chain([0]));
    Some(text)
}

/// The instructions that load a slot's element, or store it, in the widest accesses that it allows. A
/// store is made only if `p`.
fn accesses(number: usize, Slot { element, .. }: &Slot, stores: bool) -> String {
    let ((bytes, count), bits) = (element.pieces(), 8 * element.pieces().0);
    let lanes = if bytes == 4 { alignment(element.size) / 4 } else { 1 };
    let access = |first: usize| {
        let pieces =
            Vec::from_iter((first..first + lanes).map(|it| format!("s{number}_{it}"))).join(", ");
        let (kind, pieces) = match lanes {
            1 => (format!("global.u{bits}"), pieces),
            _ => (format!("global.v{lanes}.u32"), format!("{{{pieces}}}")),
        };
        let at = format!("[at{number}+{}]", first * bytes);
        if stores {
            format!("@p st.{kind} {at}, {pieces};\n")
        } else {
            format!("ld.{kind} {pieces}, {at};\n")
        }
    };
    (0..count).step_by(lanes).map(access).collect()
}

fn entry(slots: &[Slot], (words, launches): (usize, usize), calls: &str, overlaps: bool) -> String {
    let extent = offset_of!(Header, extent);
    let fields = [
        ("control", offset_of!(Header, control)),
        ("ticket", offset_of!(Header, ticket)),
        ("progress", offset_of!(Header, progress)),
        ("width", extent),
        ("height", extent + 8),
        ("depth", extent + 16),
    ];
    let field =
        |(name, offset)| format!(".reg .b64 {name}; ld.param.b64 {name}, [header+{offset}];\n");
    let word = |it| format!(".reg .b64 w{it}; ld.param.b64 w{it}, [words+{}];\n", 8 * it);
    let parameters: String = fields.into_iter().map(field).chain((0..words).map(word)).collect();
    let (mut loads, mut stores) = (String::new(), String::new());
    for (number, slot @ Slot { element, is_written, word }) in slots.iter().enumerate() {
        let (size, pieces) = (element.size, element.pieces().1);
        loads += &format!(
            ".reg .b64 at{number}; .reg .b32 s{number}_<{pieces}>; mad.lo.u64 at{number}, item, {size}, w{word};\n"
        );
        loads += &accesses(number, slot, false);
        if *is_written {
            let bit = 1_u64.unbounded_shl(number as u32);
            stores += &format!("and.b64 dropped, w0, {bit:#x}; setp.eq.u64 p, dropped, 0;\n");
            stores += &accesses(number, slot, true);
        }
    }
    let test =
        |flag: LaunchFlags| format!("and.b32 bit, flags, {}; setp.ne.u32 p, bit, 0;", flag.bits());
    let overlap = format!(
        "{} @p griddepcontrol.launch_dependents; griddepcontrol.wait; {} @p griddepcontrol.launch_dependents;",
        test(LaunchFlags::LET_NEXT_START),
        test(LaunchFlags::LET_NEXT_FOLLOW)
    );
    let overlap = if overlaps { &overlap } else { "" };
    let (header, flags) = (size_of::<Header>(), offset_of!(Header, flags));
    let (previous, own) = (test(LaunchFlags::REPORT_PREVIOUS), test(LaunchFlags::REPORT_SELF));
    let bytes = 8 * words;
    // The two stores to the progress word are ordered as in the compiler's `nvptx/entry.rs`.
    format!(
        ".visible .entry {ENTRY}(.param .align 8 .b8 header[{header}], .param .align 8 .b8 words[{bytes}]) .maxntid {BLOCK} {{
         .reg .pred p; .reg .b32 flags, bit, block, thread; .reg .b64 item, items, previous, dropped;
         {parameters}ld.param.b32 flags, [header+{flags}];
         {overlap}
         mov.b32 block, %ctaid.x; mov.b32 thread, %tid.x;
         cvt.u64.u32 item, thread; mad.wide.u32 item, block, {BLOCK}, item;
         {previous} setp.eq.and.u64 p, item, 0, p; sub.u64 previous, ticket, {launches};
         @p st.relaxed.sys.global.u64 [progress], previous;
         mul.lo.u64 items, width, height; mul.lo.u64 items, items, depth;
         setp.ge.u64 p, item, items; @p bra END;
         {loads}{calls}{stores}
         END: {own} @!p ret;
         barrier.sync 0; setp.eq.u32 p, thread, 0; @p st.release.sys.global.u64 [progress], ticket;
         ret;
         }}\n"
    )
}
