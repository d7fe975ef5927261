//! Writes PTX that has the bodies of a pattern's kernels in turn, for an entry point to put around.
//!
//! `ptxas` keeps their values in registers, and drops the load of a slot that is overwritten before it is read.
//! The entry point defines the `.b64` registers `control`, `ticket`, `width`, `height`, `depth` and `items`, and
//! `w0`, `w1` and so on for the words of the arguments, and has the module's [variables](Module::variables).

use super::alignment;
use crate::program::images;
use crosslane_abi::manifest::{Body, Form, Frame, Kernel, Kind, Parameter};

pub const ENTRY: &str = "fused";
/// The last of the directives that start a module.
pub const PREAMBLE_END: &str = ".address_size 64\n";

/// The text of a module so far, and the numbers of the kernels whose declarations it has.
pub struct Module {
    text: String,
    kernels: Vec<u32>,
    frame: Frame,
}

/// The work of one pattern. In its text, other than the blocks, `#` stands for the number of one of a thread's items.
#[derive(Default)]
pub struct Calls {
    slots: Vec<Slot>,
    /// Each element kernel's block, with the text before it.
    steps: Vec<(String, &'static str)>,
    /// The text after the last of those.
    rest: String,
    pub words: usize,
    pub launches: usize,
    pub closer: Option<Closer>,
    pub has_long_portions: bool,
    /// The last kernel can panic.
    pub can_panic: bool,
}

/// The group kernel that ends a run.
pub struct Closer {
    pub kernel: &'static Kernel,
    /// Runs the body for the group in the register `group`, of `groups`.
    pub call: String,
}

/// A slot's elements are in the registers `s#_{slot}_{piece}`, and at the address `at#_{slot}`.
struct Slot {
    element: &'static Parameter,
    /// It has been written since it was last stored.
    is_written: bool,
    /// The word of the arguments that has the slot's address.
    word: usize,
}

impl Module {
    /// With `overlaps`, the module is for programmatic dependent launch.
    pub fn new(overlaps: bool) -> Self {
        let target = if overlaps { 90 } else { 70 };
        let text = format!(".version 8.0\n.target sm_{target}\n{PREAMBLE_END}");
        Self { text, kernels: Vec::new(), frame: Frame::NONE }
    }

    /// Declares what the bodies so far need in the entry point.
    pub fn variables(&self) -> String {
        Body::variables(self.frame)
            + ".reg .b32 zero; mov.u32 zero, %dynamic_smem_size; shr.u32 zero, zero, 31;\n"
    }

    /// The declarations alone, for another module.
    pub fn declarations(&self) -> &str {
        self.text.split_once(PREAMBLE_END).map_or("", |it| it.1)
    }

    /// The whole module, which ends in a zero.
    pub fn finish(self, entry: &str) -> Vec<u8> {
        (self.text + entry + "\0").into_bytes()
    }

    /// Adds the declarations that the bodies of `pattern` need.
    pub fn calls(&mut self, mut pattern: &[u32]) -> Option<Calls> {
        let mut calls = Calls { words: 1, ..Calls::default() };
        while let Some(&number) = pattern.split_off_first() {
            let compiled = &images::all()[number as usize];
            let body = compiled.manifest.body.as_ref()?;
            let text = |extent| str::from_utf8(compiled.image.code(extent)).ok();
            if !self.kernels.contains(&number) {
                self.kernels.push(number);
                self.text += text(&body.declarations)?;
                self.frame = self.frame.max(body.frame);
            }
            calls.add(compiled.manifest, text(&body.block)?, &mut pattern)?;
        }
        Some(calls)
    }
}

impl Calls {
    /// Adds a kernel's `block`, and takes the kernel's slots from `pattern`.
    fn add(
        &mut self,
        kernel: &'static Kernel,
        block: &'static str,
        pattern: &mut &[u32],
    ) -> Option<()> {
        self.can_panic = kernel.effects.panics;
        // The earlier kernels' results must not be lost with a thread that panics.
        if self.can_panic && !matches!(kernel.signature.form, Form::Groups { .. }) {
            self.rest += &self.stores();
            self.slots.iter_mut().for_each(|it| it.is_written = false);
        }
        let (signature, slots, words) = (&kernel.signature, &mut self.slots, &mut self.words);
        let has_groups = matches!(signature.form, Form::Groups { .. });
        let place = if has_groups {
            ["groups", "1", "1", "group"]
        } else {
            ["width", "height", "depth", "item#"]
        };
        let mut arguments =
            Vec::from_iter(["control", "ticket"].into_iter().chain(place).map(String::from));
        let (mut pieces, mut results) = (Vec::new(), Vec::new());
        let mut next_word = || {
            *words += 1;
            *words - 1
        };
        for element in signature.buffers() {
            if element.kind != Kind::Element {
                arguments.extend([format!("w{}", next_word()), format!("w{}", next_word())]);
                continue;
            }
            let slot = *pattern.split_off_first()? as usize;
            if slot == slots.len() {
                slots.push(Slot { element, is_written: false, word: next_word() });
            }
            slots[slot].is_written |= element.writes;
            arguments.extend([format!("w{}", slots[slot].word), "items".into()]);
            let own = (0..element.pieces().1).map(|piece| format!("s#_{slot}_{piece}"));
            results.extend(own.clone().filter(|_| element.writes));
            pieces.extend(own);
        }
        let scalars = 2 * signature.buffers().count()..signature.argument_bytes.div_ceil(8);
        arguments.extend(scalars.map(|_| format!("w{}", next_word())));
        let words = (0..)
            .zip(arguments)
            .map(|(to, from): (usize, _)| format!("mov.b64 word{to}, {from};\n"));
        let pieces =
            (0..).zip(pieces).map(|(to, from): (usize, _)| format!("mov.b32 piece{to}, {from};\n"));
        let before: String = words.chain(pieces).collect();
        if has_groups {
            self.closer = Some(Closer { kernel, call: before + block });
            self.words += 4;
        } else {
            self.steps.push((std::mem::take(&mut self.rest) + &before, block));
            // The compiler has avoided `ptxas`'s faults within each kernel, so `ptxas` must not combine the
            // instructions of two. It does not know the value of `zero`.
            let take = |(from, to): (usize, _)| format!("xor.b32 {to}, result{from}, zero;\n");
            self.rest.extend((0..).zip(results).map(take));
        }
        self.launches += 1;
        Some(())
    }

    /// The bytes of the element kernels' blocks.
    pub fn code_bytes(&self) -> usize {
        self.steps.iter().map(|it| it.1.len()).sum()
    }

    /// The registers that hold one item's elements.
    pub fn pieces(&self) -> usize {
        self.slots.iter().map(|it| it.element.pieces().1).sum()
    }

    /// Stores the slots that are written and not dropped.
    fn stores(&self) -> String {
        let store = |(number, slot)| {
            let (bit, store) = (1_u64.unbounded_shl(number as u32), accesses(number, slot, true));
            format!("and.b64 dropped, w0, {bit:#x}; setp.eq.u64 keeps, dropped, 0;\n{store}")
        };
        self.slots.iter().enumerate().filter(|it| it.1.is_written).map(store).collect()
    }

    /// Runs the element kernels for `count` items that are `stride` apart, from the register `item` up to
    /// the register `end`. All their loads come first, so that those are in flight together. If there are
    /// several, `end` is less than 2³¹ above `item`.
    pub fn for_items(&self, count: usize, stride: usize) -> String {
        let (mut common, mut loads, stores) = (String::new(), String::new(), self.stores());
        for (number, slot @ Slot { element, word, .. }) in self.slots.iter().enumerate() {
            let (size, pieces) = (element.size, element.pieces().1);
            common += &format!(
                ".reg .b64 first_{number}; mad.lo.u64 first_{number}, item, {size}, w{word};\n"
            );
            // `ptxas` makes the offset a part of each access.
            loads += &format!(
                ".reg .b64 at#_{number}; .reg .b32 s#_{number}_<{pieces}>; add.u64 at#_{number}, first_{number}, # * {};\n",
                stride * size
            );
            loads += &accesses(number, slot, false);
        }
        let leave = "@!inside# bra PAST;\n";
        let test = if count == 1 {
            format!("setp.lt.u64 inside#, item, end;\n{leave}")
        } else {
            common += ".reg .b64 distance; .reg .s32 left; max.u64 distance, end, item; sub.u64 distance, distance, item; cvt.u32.u64 left, distance;\n";
            format!("setp.gt.s32 inside#, left, # * {stride};\n")
        };
        let first = format!(
            ".reg .b64 item#; .reg .pred inside#; add.u64 item#, item, # * {stride}; {test}{loads}"
        );
        let own = |text: &str, item: usize| text.replace('#', &item.to_string());
        let work = |item| {
            let steps = self.steps.iter().map(|(before, block)| own(before, item) + block);
            own(leave, item)
                + &steps.collect::<String>()
                + &own(&self.rest, item)
                + &own(&stores, item)
        };
        let first: String = (0..count).map(|item| own(&first, item)).collect();
        let second: String = (0..count).map(work).collect();
        format!("{{ .reg .b64 dropped; .reg .pred keeps;\n{common}{first}{second}PAST: }}\n")
    }
}

/// The instructions that load a slot's element, or store it, in the widest accesses that it allows.
fn accesses(number: usize, Slot { element, .. }: &Slot, stores: bool) -> String {
    let ((bytes, count), bits) = (element.pieces(), 8 * element.pieces().0);
    let lanes = if bytes == 4 { alignment(element.size) / 4 } else { 1 };
    let access = |first: usize| {
        let pieces =
            Vec::from_iter((first..first + lanes).map(|it| format!("s#_{number}_{it}"))).join(", ");
        let (kind, pieces) = match lanes {
            1 => (format!("global.u{bits}"), pieces),
            _ => (format!("global.v{lanes}.u32"), format!("{{{pieces}}}")),
        };
        let at = format!("[at#_{number}+{}]", first * bytes);
        if stores {
            format!("@keeps st.{kind} {at}, {pieces};\n")
        } else {
            format!("@inside# ld.{kind} {pieces}, {at};\n")
        }
    };
    (0..count).step_by(lanes).map(access).collect()
}
