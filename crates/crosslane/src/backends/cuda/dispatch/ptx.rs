//! Writes a dispatcher: a loop in which the first warp polls the mailbox, and the block then runs the post.

use super::{AXIS_BITS, LANES, MAX_WORDS, Mailbox};
use crate::backends::cuda::fused::ptx::{ENTRY, Module};
use crosslane_abi::{BLOCK, WARP};
use std::mem::offset_of;

/// An instance leaves after this many polls in vain. Each takes a trip across the bus, of over a microsecond.
const PATIENCE: u32 = 40;

/// A module with the bodies of `patterns`, and its entry point.
pub fn module<'a>(patterns: impl Iterator<Item = &'a [u32]>) -> Option<(Module, String)> {
    let (mut module, mut cases) = (Module::new(false), String::new());
    for (number, pattern) in patterns.enumerate() {
        let item = module.calls(pattern)?.for_items(1, 0);
        cases += &format!(
            "setp.ne.u32 p, choice, {number}; @p bra NOT{number};\n{item}bra SERVED;\nNOT{number}:\n"
        );
    }
    let word = |it| format!("ld.shared.b64 w{it}, [post+{}];\n", 8 + 8 * it);
    let axis = |(at, name)| {
        format!("bfe.u32 bits, range, {}, {AXIS_BITS}; cvt.u64.u32 {name}, bits;\n", at * AXIS_BITS)
    };
    let axes = ["width", "height", "depth"].into_iter().enumerate().map(axis);
    let unpack: String = (0..MAX_WORDS).map(word).chain(axes).collect();
    let variables = module.variables();
    let (left, whole, bytes) = (offset_of!(Mailbox, left), (1_u32 << LANES) - 1, 4 * WARP);
    // A lane's load acquires, at system scope, from the fence in `Dispatcher::try_post`. The first barrier
    // extends that to the block. The second barrier and the store to the progress word are ordered as in the
    // compiler's `nvptx/entry.rs`. The load of that word reads what earlier kernels of the stream have stored.
    let entry = format!(
        ".visible .entry {ENTRY}(.param .b64 at_mailbox, .param .b64 at_progress, .param .b64 first_ticket, .param .b32 first_serial)
         .maxntid {BLOCK} {{
         .shared .align 8 .b8 post[{bytes}];
         .reg .pred p, leads; .reg .b32 thread, serial, polls, data, bits, choice, range, own;
         .reg .b64 mailbox, progress, ticket, control, lane, seen, width, height, depth, items, item, end, w<{MAX_WORDS}>;
         {variables}ld.param.b64 mailbox, [at_mailbox]; ld.param.b64 progress, [at_progress];
         ld.param.b64 ticket, [first_ticket]; ld.param.b32 serial, [first_serial];
         mov.b32 thread, %tid.x; cvt.u64.u32 item, thread; setp.eq.u32 leads, thread, 0; mov.b64 control, 0;
         mad.lo.u64 lane, item, 8, mailbox; mov.b32 own, post; mad.lo.u32 own, thread, 4, own;
         mov.b64 seen, 0; @leads ld.relaxed.sys.global.b64 seen, [progress];
         setp.ge.u64 p, seen, ticket; barrier.red.or.pred p, 0, p; @p ret;
         NEXT: setp.ge.u32 p, thread, {WARP}; @p bra POSTED;
         mov.b32 polls, 0;
         POLL: ld.acquire.sys.global.b64 seen, [lane]; mov.b64 {{data, bits}}, seen;
         setp.eq.u32 p, bits, serial; vote.sync.ballot.b32 bits, p, -1;
         setp.eq.u32 p, bits, {whole}; @p bra SHARE;
         add.u32 polls, polls, 1; setp.lt.u32 p, polls, {PATIENCE}; setp.lt.and.u32 p, bits, {whole}, p; @p bra POLL;
         @leads st.relaxed.sys.global.b32 [mailbox+{left}], serial;
         mov.b32 data, -1;
         SHARE: st.shared.b32 [own], data;
         POSTED: barrier.sync 0;
         ld.shared.v2.b32 {{choice, range}}, [post];
         {unpack}mul.lo.u64 items, width, height; mul.lo.u64 items, items, depth; mov.b64 end, items;
         {cases}ret;
         SERVED: barrier.sync 0; @leads st.release.sys.global.b64 [progress], ticket;
         add.u64 ticket, ticket, 1; add.u32 serial, serial, 1; bra NEXT;
         }}\n"
    );
    Some((module, entry))
}
