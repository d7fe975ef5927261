//! The programs that run several element kernels, one after another, for each item.
//!
//! Their entry points take a struct of words and then a buffer for each *slot*, which is a distinct
//! range of memory. The words are the number of items, each slot's offset and bytes, and then each
//! launch's arguments without their spans.
//!
//! If a group kernel, one that can panic or one behind a barrier ends the run, the entry point is that kernel's own, with
//! those parameters last. The length of a portion or a share is then a further word, and a barrier's two counters
//! are a further buffer.

use super::Portable;
use super::program::{Flavour, for_each_item, pointer};
use crate::manifest::Signature;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

/// One of the launches. Its kernel has one axis, and needs neither a stack, constants nor a report.
pub struct Fusee<'a> {
    pub signature: &'a Signature,
    pub portable: &'a Portable,
    /// The code of the kernel's image.
    pub code: &'a [u8],
    /// The slot of each of its buffers.
    pub slots: &'a [usize],
}

/// The C of a run's element kernels.
pub struct Run {
    definitions: String,
    /// The statements that run them for the item `x`, with the words in `A`.
    calls: String,
    /// The length of the source that those statements stand for.
    bytes: usize,
    words: usize,
    slots: usize,
    /// The last kernel starts once all the run's items are done.
    pub(super) has_barrier: bool,
}

impl Run {
    pub fn new(launches: &[Fusee<'_>], slots: usize, has_barrier: bool) -> Self {
        let (mut definitions, mut calls, mut bytes) = (String::new(), String::new(), 0);
        let (mut kernels, mut words) = (Vec::<(_, usize)>::new(), 1 + 2 * slots);
        for &Fusee { signature, portable, code, slots } in launches {
            let number = kernels.iter().position(|it| it.0 == signature.id).unwrap_or_else(|| {
                // Only a group kernel's serial form has to stay out of line.
                let source = portable.text(code).replace("RUN_INLINING", "INLINE");
                definitions +=
                    &format!("#define N(name) k{}_##name\n{source}#undef N\n", kernels.len());
                kernels.push((signature.id, source.len()));
                kernels.len() - 1
            });
            bytes += kernels[number].1;
            calls += &format!("  k{number}_run(0, 0, 0, 0, 0, 0, x, x, x, 0, 0, A.w[0], 1, 1");
            let buffers = || signature.buffers().zip(slots);
            calls.extend(
                buffers().map(|(it, slot)| format!(", 0, A.w[{}] / {}", 2 + 2 * slot, it.size)),
            );
            let scalars =
                words..words + signature.argument_bytes.div_ceil(8).max(1) - 2 * slots.len();
            words = scalars.end;
            calls.extend(scalars.map(|word| format!(", A.w[{word}]")));
            calls.extend(
                buffers().map(|(it, slot)| {
                    pointer(it, &format!("s{slot} + A.w[{}]", 1 + 2 * slot), "x")
                }),
            );
            calls += ");\n";
        }
        Self { definitions, calls, bytes, words, slots, has_barrier }
    }

    /// The program of the element kernels alone, whose entry point is `fused`.
    pub fn program(&self, flavour: Flavour) -> String {
        let Self { definitions, calls, bytes, words, .. } = self;
        let (prelude, buffers) = (include_str!("prelude.cl"), self.buffers(EXCLUSIVE));
        let items = for_each_item(flavour, *bytes, ("A.w[0]", None), calls);
        format!(
            "{prelude}{definitions}typedef struct {{ ulong w[{words}]; }} Run;\n\
             kernel void fused(Run A{buffers}) {{\n  ulong x = get_global_id(0), y = 0;\n  {items}\n}}\n"
        )
    }

    /// For a group kernel that ends the run, and whose groups have that many work-items: the definitions that
    /// it needs, its further parameters, and the statements that begin it.
    pub(super) fn before_groups(&self, size: usize) -> [String; 3] {
        let barrier = if size > 1 { "BARRIER;" } else { "" };
        [
            self.fill_part("get_local_id(0)", &format!("{size}")),
            format!(", Run F{}", self.buffers("global uchar *")),
            format!("fill_part(get_group_id(0), F{}); {barrier}\n  ", self.buffers("")),
        ]
    }

    /// The same for any kernel behind a barrier. With `is_serial`, each group is one work-item.
    pub(super) fn before_barrier(&self, is_serial: bool) -> [String; 3] {
        let (barrier, words, all) = (include_str!("barrier.cl"), self.words, self.buffers(""));
        let meet = if is_serial { "" } else { "BARRIER" };
        [
            format!("#define MEET {meet}\n{barrier}{}", self.fill_part("PLACE", "PLACES")),
            format!(", Run F{}, global uint *counters", self.buffers("global uchar *")),
            format!(
                "FILL_ALL(counters, (F.w[0] - 1) / F.w[{words}] + 1, fill_part(share, F{all}))\n  "
            ),
        ]
    }

    /// The definitions up to `fill_part`, with which a group runs the items of a portion or a share. A work-item has
    /// that `place` among the group's `places`.
    fn fill_part(&self, place: &str, places: &str) -> String {
        let (Self { definitions, calls, words, .. }, buffers) = (self, self.buffers(EXCLUSIVE));
        format!(
            "{definitions}typedef struct {{ ulong w[{words} + 1]; }} Run;\n\
             static INLINE void fill_part(ulong part, Run A{buffers}) {{\n  \
               ulong start = part * A.w[{words}], end = min(start + A.w[{words}], A.w[0]);\n  \
               for (ulong x = start + {place}; x < end; x += {places}) {{\n{calls}  }}\n\
             }}\n"
        )
    }

    /// The same for an element kernel, whose statements come before each item `x`.
    pub(super) fn before_items(&self) -> [String; 3] {
        let (Self { definitions, calls, words, .. }, buffers) = (self, self.buffers(EXCLUSIVE));
        [
            format!(
                "{definitions}typedef struct {{ ulong w[{words}]; }} Run;\n\
                 static INLINE void fill_item(ulong x, Run A{buffers}) {{\n{calls}}}\n"
            ),
            format!(", Run F{}", self.buffers("global uchar *")),
            format!("fill_item(x, F{}); ", self.buffers("")),
        ]
    }

    /// The slots' names, each after a comma and a type.
    fn buffers(&self, of: &str) -> String {
        (0..self.slots).map(|slot| format!(", {of}s{slot}")).collect()
    }
}

/// Slots overlap only if none of them is written.
const EXCLUSIVE: &str = "global uchar *restrict ";
