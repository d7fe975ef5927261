//! The entry point of a fused run. It takes a `Header` and reports progress as the compiler's do, with the ticket
//! of its last launch.

use super::MAX_CODE_BYTES;
use super::ptx::{Calls, Closer, ENTRY, Module};
use crosslane_abi::{BLOCK, Header, LaunchFlags};
use std::mem::offset_of;

/// A thread that has several items takes up to this many at a time, within limits on their registers and their calls.
/// Its portion is then done sooner, and more of it is still in the cache when the group reads it.
const MAX_UNROLLED: usize = 16;
const MAX_UNROLLED_PIECES: usize = 32;
const MAX_UNROLLED_CALLS: usize = 64;
/// The limits are this many times higher for long portions. The registers then leave room for only a few blocks, whose portions
/// the L2 cache can hold. Asking for shared memory would do that too, but could keep the kernel from running beside a persistent one.
const LONG_SCALE: usize = 4;

/// With `overlaps`, the entry point is for programmatic dependent launch.
pub fn text(module: &Module, calls: &Calls, overlaps: bool) -> String {
    let opening = opening(module, calls, ("header", "words", 0), (calls.launches, overlaps));
    let (header, bytes, own) =
        (size_of::<Header>(), 8 * calls.words, test(LaunchFlags::REPORT_SELF));
    let size =
        calls.closer.as_ref().and_then(|it| it.kernel.signature.block_size()).unwrap_or(BLOCK);
    let work =
        calls.closer.as_ref().map_or_else(|| one_item(calls), |it| one_group(calls, it, size));
    // The store to the progress word is ordered as in the compiler's `nvptx/entry.rs`.
    format!(
        ".visible .entry {ENTRY}(.param .align 8 .b8 header[{header}], .param .align 8 .b8 words[{bytes}]) .maxntid {size} {{
         {opening}{work}
         {own} @!p ret;
         barrier.sync 0; setp.eq.u32 p, thread, 0; @p st.release.sys.global.u64 [progress], ticket;
         ret;
         }}\n"
    )
}

/// Sets `p` if the launch has that flag.
fn test(flag: LaunchFlags) -> String {
    format!("and.b32 bit, flags, {}; setp.ne.u32 p, bit, 0;", flag.bits())
}

/// The first statements of a kernel that fuses that many `launches`, whose words start at `offset` in the parameter
/// `words`. They wait for the kernel before, and set `block`, and `thread` and `item` to the thread's number in it.
pub fn opening(
    module: &Module,
    calls: &Calls,
    (header, words, offset): (&str, &str, usize),
    (launches, overlaps): (usize, bool),
) -> String {
    let fields = [
        ("control", offset_of!(Header, control)),
        ("ticket", offset_of!(Header, ticket)),
        ("progress", offset_of!(Header, progress)),
    ];
    let field = |(name, at)| format!(".reg .b64 {name}; ld.param.b64 {name}, [{header}+{at}];\n");
    let word =
        |it| format!(".reg .b64 w{it}; ld.param.b64 w{it}, [{words}+{}];\n", offset + 8 * it);
    let parameters: String =
        fields.into_iter().map(field).chain((0..calls.words).map(word)).collect();
    let overlap = format!(
        "{} @p griddepcontrol.launch_dependents; griddepcontrol.wait; {} @p griddepcontrol.launch_dependents;",
        test(LaunchFlags::LET_NEXT_START),
        test(LaunchFlags::LET_NEXT_FOLLOW)
    );
    let (overlap, variables) = (if overlaps { &overlap } else { "" }, module.variables());
    let (flags, is_asked) = (offset_of!(Header, flags), test(LaunchFlags::REPORT_BEFORE_RUN));
    // The store to the progress word is ordered as in the compiler's `nvptx/entry.rs`.
    format!(
        ".reg .pred p; .reg .b32 flags, bit, block, thread; .reg .b64 width, height, depth, items, item, end, previous;
         {variables}{parameters}ld.param.b32 flags, [{header}+{flags}];
         {overlap}
         mov.b32 block, %ctaid.x; mov.b32 thread, %tid.x; cvt.u64.u32 item, thread;
         {is_asked} or.b32 bit, block, thread; setp.eq.and.u32 p, bit, 0, p; sub.u64 previous, ticket, {launches};
         @p st.relaxed.sys.global.u64 [progress], previous;\n"
    )
}

/// Loads the range of the element kernels from that offset in the parameter `from`.
pub fn range(from: &str, offset: usize) -> String {
    let axis = |(name, offset)| format!("ld.param.b64 {name}, [{from}+{offset}];\n");
    let axes: String =
        ["width", "height", "depth"].into_iter().zip((offset..).step_by(8)).map(axis).collect();
    axes + "mul.lo.u64 items, width, height; mul.lo.u64 items, items, depth;\n"
}

fn one_item(calls: &Calls) -> String {
    let (range, item) = (range("header", offset_of!(Header, extent)), calls.for_items(1, 0));
    format!("{range}mad.wide.u32 item, block, {BLOCK}, item; mov.b64 end, items;\n{item}")
}

/// Runs the items of the portion or share whose number is in the register `part`, and whose length is the last word.
/// `item` starts as the thread's number in a block of that `size`.
pub fn one_part(calls: &Calls, part: &str, size: usize) -> String {
    let scale = if calls.has_long_portions { LONG_SCALE } else { 1 };
    let fitting = (scale * MAX_UNROLLED_PIECES / calls.pieces().max(1))
        .min(scale * MAX_UNROLLED_CALLS / calls.launches)
        .min(MAX_CODE_BYTES / calls.code_bytes());
    let count = 1 << fitting.clamp(1, scale * MAX_UNROLLED).ilog2();
    let (items, step, len) = (calls.for_items(count, size), count * size, calls.words - 1);
    format!(
        "mad.lo.u64 item, {part}, w{len}, item; mad.lo.u64 end, {part}, w{len}, w{len}; min.u64 end, end, items;
         AGAIN: {items} add.u64 item, item, {step}; setp.lt.u64 p, item, end; @p bra AGAIN;\n"
    )
}

/// A block runs the items of its group's portion, and then the group. The barrier orders the items' stores before
/// the group's loads, at block scope.
fn one_group(calls: &Calls, Closer { call, .. }: &Closer, size: usize) -> String {
    let (range, extent) = (range("words", 8 * (calls.words - 4)), offset_of!(Header, extent));
    let portion = one_part(calls, "group", size);
    format!(
        "{range}.reg .b64 group, groups; cvt.u64.u32 group, block; ld.param.b64 groups, [header+{extent}];
         {portion}barrier.sync 0;
         {call}"
    )
}
