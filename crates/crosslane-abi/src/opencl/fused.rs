//! The program that runs several element kernels, one after another, for each item.
//!
//! Its entry point, `fused`, takes a struct of words and then a buffer for each *slot*, which is a distinct
//! range of memory. The words are the number of items, each slot's offset and bytes, and then each
//! launch's arguments without their spans.

use super::program::{Flavour, for_each_item, pointer};
use crate::manifest::Signature;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

/// One of the launches. Its kernel has one axis, and needs neither a stack, constants nor a report.
pub struct Fusee<'a> {
    pub signature: &'a Signature,
    pub source: String,
    /// The slot of each of its buffers.
    pub slots: &'a [usize],
}

pub fn fused_program(launches: &[Fusee<'_>], slots: usize, flavour: Flavour) -> String {
    let (mut text, mut calls) = (String::from(include_str!("prelude.cl")), String::new());
    let (mut kernels, mut next) = (Vec::new(), 1 + 2 * slots);
    for &Fusee { signature, ref source, slots } in launches {
        let number = kernels.iter().position(|it| *it == signature.id).unwrap_or_else(|| {
            text += &format!("#define N(name) k{}_##name\n{source}#undef N\n", kernels.len());
            kernels.push(signature.id);
            kernels.len() - 1
        });
        calls += &format!("  k{number}_run(0, 0, 0, 0, 0, 0, x, x, x, 0, 0, A.w[0], 1, 1");
        let buffers = || signature.buffers().zip(slots);
        calls.extend(
            buffers().map(|(it, slot)| format!(", 0, A.w[{}] / {}", 2 + 2 * slot, it.size)),
        );
        let scalars = next..next + signature.argument_bytes.div_ceil(8).max(1) - 2 * slots.len();
        next = scalars.end;
        calls.extend(scalars.map(|word| format!(", A.w[{word}]")));
        calls.extend(
            buffers()
                .map(|(it, slot)| pointer(it, &format!("s{slot} + A.w[{}]", 1 + 2 * slot), "x")),
        );
        calls += ");\n";
    }
    // Slots overlap only if none of them is written.
    let buffers: String =
        (0..slots).map(|slot| format!(", global uchar *restrict s{slot}")).collect();
    let bytes = launches.iter().map(|it| it.source.len()).sum();
    let items = for_each_item(flavour, bytes, ("A.w[0]", None), &calls);
    format!(
        "{text}typedef struct {{ ulong w[{next}]; }} Arguments;\n\
         kernel void fused(Arguments A{buffers}) {{\n  ulong x = get_global_id(0), y = 0;\n  {items}\n}}\n"
    )
}
