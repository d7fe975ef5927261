//! Writes PTX that calls the bodies of a pattern's kernels in turn, for an entry point to put around.
//!
//! `ptxas` passes the calls' values in registers, and drops the load of a slot that is overwritten before it is read.
//! The entry point defines the `.b64` registers `control`, `ticket`, `width`, `height`, `depth` and `items`, and
//! `w0`, `w1` and so on for the words of the arguments.

use super::alignment;
use crate::program::images;
use crosslane_abi::manifest::{Form, Kernel, Kind, Parameter};

pub const ENTRY: &str = "fused";

/// The text of a module so far, and the numbers of the kernels whose bodies it has.
pub struct Module {
    text: Vec<u8>,
    kernels: Vec<u32>,
}

/// The work of one pattern. In its text, `#` stands for the number of one of a thread's items.
#[derive(Default)]
pub struct Calls {
    slots: Vec<Slot>,
    text: String,
    pub words: usize,
    pub launches: usize,
    pub closer: Option<Closer>,
    /// The last kernel can panic.
    pub can_panic: bool,
}

/// The group kernel that ends a run.
pub struct Closer {
    pub kernel: &'static Kernel,
    /// Calls the body for the group in the register `group`, of `groups`.
    pub call: String,
}

/// A slot's elements are in the registers `s#_{slot}_{piece}`, and at the address `at#_{slot}`.
struct Slot {
    element: &'static Parameter,
    /// It has been written since `text` last stored it.
    is_written: bool,
    /// The word of the arguments that has the slot's address.
    word: usize,
}

impl Module {
    /// With `overlaps`, the module is for programmatic dependent launch.
    pub fn new(overlaps: bool) -> Self {
        let target = if overlaps { 90 } else { 70 };
        let text = format!(".version 8.0\n.target sm_{target}\n.address_size 64\n").into_bytes();
        Self { text, kernels: Vec::new() }
    }

    /// The whole module, which ends in a zero.
    pub fn finish(mut self, entry: &str) -> Vec<u8> {
        self.text.extend(entry.bytes().chain([0]));
        self.text
    }

    /// Adds the bodies that `pattern` calls.
    pub fn calls(&mut self, mut pattern: &[u32]) -> Option<Calls> {
        let mut calls = Calls { words: 1, ..Calls::default() };
        while let Some(&number) = pattern.split_off_first() {
            let compiled = &images::all()[number as usize];
            let body = compiled.manifest.body.as_ref()?;
            if !self.kernels.contains(&number) {
                self.kernels.push(number);
                self.text.extend(
                    compiled.image.code(&body.code).get(body.preamble..)?.strip_suffix(b"\0")?,
                );
            }
            calls.add(compiled.manifest, &body.function, &mut pattern)?;
        }
        Some(calls)
    }
}

impl Calls {
    /// Adds the call of a kernel's `function`, and takes the kernel's slots from `pattern`.
    fn add(&mut self, kernel: &'static Kernel, function: &str, pattern: &mut &[u32]) -> Option<()> {
        self.can_panic = kernel.effects.panics;
        // The earlier kernels' results must not be lost with a thread that panics.
        if self.can_panic && !matches!(kernel.signature.form, Form::Groups { .. }) {
            self.text += &self.stores();
            self.slots.iter_mut().for_each(|it| it.is_written = false);
        }
        let (signature, slots, words) = (&kernel.signature, &mut self.slots, &mut self.words);
        let (mut arguments, mut elements, mut results) = (String::new(), String::new(), Vec::new());
        let mut next_word = || {
            *words += 1;
            *words - 1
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
            for piece in (0..element.pieces().1).map(|piece| format!("s#_{slot}_{piece}")) {
                elements += &format!(", {piece}");
                results.extend(element.writes.then_some(piece));
            }
        }
        for _ in 2 * signature.buffers().count()..signature.argument_bytes.div_ceil(8) {
            arguments += &format!(", w{}", next_word());
        }
        let take = |(index, piece)| format!("ld.param.b32 {piece}, [results+{}];\n", 4 * index);
        let call = |place: &str| {
            format!(
                "{{ .param .align 4 .b8 results[{}];\n\
                 call (results), {function}, (control, ticket, {place}{arguments}{elements});\n{}}}\n",
                4 * results.len().max(1),
                results.iter().enumerate().map(take).collect::<String>()
            )
        };
        if let Form::Groups { .. } = signature.form {
            self.closer = Some(Closer { kernel, call: call("groups, 1, 1, group") });
            self.words += 4;
        } else {
            self.text += &call("width, height, depth, item#");
        }
        self.launches += 1;
        Some(())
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
    /// the register `end`. All their loads come first, so that those are in flight together.
    pub fn for_items(&self, count: usize, stride: usize) -> String {
        let (mut loads, stores) = (String::new(), self.stores());
        for (number, slot @ Slot { element, word, .. }) in self.slots.iter().enumerate() {
            let (size, pieces) = (element.size, element.pieces().1);
            loads += &format!(
                ".reg .b64 at#_{number}; .reg .b32 s#_{number}_<{pieces}>; mad.lo.u64 at#_{number}, item#, {size}, w{word};\n"
            );
            loads += &accesses(number, slot, false);
        }
        let leave = "@!inside# bra PAST;\n";
        let first = format!(
            ".reg .b64 item#; .reg .pred inside#; mad.lo.u64 item#, #, {stride}, item; setp.lt.u64 inside#, item#, end;\n{}{loads}",
            if count == 1 { leave } else { "" }
        );
        let each = |text: &str| {
            (0..count).map(|it| text.replace('#', &it.to_string())).collect::<String>()
        };
        let (first, second) = (each(&first), each(&format!("{leave}{}{stores}", self.text)));
        format!("{{ .reg .b64 dropped; .reg .pred keeps;\n{first}{second}PAST: }}\n")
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
