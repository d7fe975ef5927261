//! The fused kernel of a run that ends behind a barrier: the last kernel's own entry point, with a prologue that
//! runs the others. `hal/fusion/barrier.rs` has the scheme.
//!
//! The run's words follow that kernel's arguments. Its counters are the stream's, so a grid of several blocks cannot be
//! a node of a graph. A single block does not use them.

use super::ptx::{Calls, Module, PREAMBLE_END};
use super::run_entry::{one_part, opening, range};
use crate::backends::cuda::Gpu;
use crate::backends::cuda::module::Function;
use crate::program::images;
use crosslane_abi::Control;
use crosslane_abi::manifest::{Kernel, Target};
use std::mem::offset_of;

impl Gpu {
    /// The kernel number `last`, behind the element kernels of `pattern`.
    pub(super) fn compile_behind_barrier(&self, pattern: &[u32], last: u32) -> Option<Function> {
        let (compiled, mut module) = (&images::all()[last as usize], Module::new(false));
        let mut calls = module.calls(pattern)?;
        calls.words += 4;
        let code = |it: &crosslane_abi::manifest::Module| {
            let ptx = String::from_utf8_lossy(compiled.image.code(&it.code));
            // The driver refuses an empty text.
            with_prologue(&ptx, (compiled.manifest, it.target), (&module, &calls))
                .unwrap_or_default()
                .into_bytes()
                .into()
        };
        let function = self.load_function(compiled, code).ok()?;
        Some(Function { wide: None, has_whole_blocks: true, ..function })
    }
}

/// A kernel's module, in which the narrow entry point begins with `calls`.
fn with_prologue(
    ptx: &str,
    (Kernel { entry, signature, .. }, target): (&Kernel, Target),
    run @ (module, calls): (&Module, &Calls),
) -> Option<String> {
    // The kernel now reads what its own grid writes.
    let ptx = ptx.replace("ld.global.nc.", "ld.global.");
    let (preamble, rest) = ptx.split_once(PREAMBLE_END)?;
    let (own, offset) = (signature.argument_bytes, signature.argument_bytes.next_multiple_of(8));
    let (before, rest) = rest.split_once(&format!("{entry}_param_1[{own}]"))?;
    let (limits, statements) = rest.split_once("\n{\n")?;
    let (declarations, bytes) = (module.declarations(), offset + 8 * calls.words);
    // Only copies that complete on an `mbarrier` read through the async proxy, whose fence is slow.
    let fence =
        if ptx.contains("mbarrier::complete_tx") { "fence.proxy.async.global;" } else { "" };
    let prologue = prologue(run, (entry, offset), (signature.block_size()?, target), fence);
    Some(format!(
        "{preamble}{PREAMBLE_END}.extern .shared .align 4 .b8 claimed_share[];\n{declarations}\
         {before}{entry}_param_1[{bytes}]{limits}\n{{\n{prologue}{statements}"
    ))
}

/// A block's first thread makes its claims, and passes each on in shared memory that the kernel does not use yet.
///
/// The `red.release` of a share pairs with every block's `ld.acquire`, at device scope, and the block's barriers extend
/// both to its other threads. The remaining atomics are relaxed: they only count. Each block adds once more to each
/// counter than it has shares, so the grid's last addition wraps it to zero. The fence is for copies through tensor maps.
fn prologue(
    (module, calls): (&Module, &Calls),
    (entry, offset): (&str, usize),
    (size, target): (usize, Target),
    fence: &str,
) -> String {
    let (header, words) = (format!("{entry}_param_0"), format!("{entry}_param_1"));
    let launches = (calls.launches + 1, target.waits_for_previous());
    let opening = opening(module, calls, (&header, &words, offset), launches);
    let (range, len) = (range(&words, offset + 8 * (calls.words - 4)), calls.words - 1);
    let [claims, done] =
        [0, 4].map(|it| format!("[control+{}]", offset_of!(Control, barrier) + it));
    let claim = format!("@leads atom.relaxed.gpu.global.inc.u32 count, {claims}, last;");
    let share = one_part(calls, "share", size);
    format!(
        "{{ {opening}{range}.reg .pred leads, alone; .reg .b32 count, shares, last; .reg .b64 share;
         setp.eq.u32 leads, thread, 0;
         mov.b32 last, %nctaid.x; setp.eq.u32 alone, last, 1; mov.b64 share, 0; @alone bra SHARE;
         cvt.u32.u64 shares, items; cvt.u32.u64 count, w{len}; sub.u32 shares, shares, 1; div.u32 shares, shares, count;
         add.u32 last, last, shares; add.u32 shares, shares, 1;
         {claim}
         NEXT: @leads st.shared.u32 [claimed_share], count; barrier.sync 0; ld.shared.u32 count, [claimed_share];
         setp.ge.u32 p, count, shares; @p bra WAIT; cvt.u64.u32 share, count; cvt.u64.u32 item, thread;
         SHARE: {share}@alone bra MEET; barrier.sync 0;
         {claim} @leads red.release.gpu.global.add.u32 {done}, 1; bra NEXT;
         WAIT: @!leads bra MEET;
         LOOK: ld.acquire.gpu.global.u32 count, {done}; setp.lt.u32 p, count, shares; @p bra LOOK;
         red.relaxed.gpu.global.inc.u32 {done}, last;
         MEET: barrier.sync 0; {fence} }}\n"
    )
}
