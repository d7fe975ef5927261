//! Makes a whole program of a kernel's stored source, by adding the prelude and an entry point.

use super::{HEADER_WORDS, MAX_DIRECT_BYTES, Portable, REPORT_TAG, Report, Run, Serial};
use crate::BLOCK;
use crate::manifest::{Form, Kind, Parameter, Signature};
use alloc::format;
use alloc::string::String;

/// The kind of driver that a program is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    Gpu,
    /// Only whole groups of an element kernel run as vectors, since masked accesses are slow on a CPU.
    Cpu,
    /// Like `Cpu`, and one work-item runs a whole group.
    Serial,
}

/// A longer kernel is not worth a second copy for the last group.
const MAX_COPIED_BYTES: usize = 16 << 10;

/// The statements that run `items` if the work-item's id `x` is below `width`, and `y` below any `height`.
pub(super) fn for_each_item(
    flavour: Flavour,
    source_bytes: usize,
    (width, height): (&str, Option<&str>),
    items: &str,
) -> String {
    let in_height = height.map(|it| format!(" && y < {it}")).unwrap_or_default();
    let checked = format!("if (x < {width}{in_height}) {{ {items} }}");
    if flavour == Flavour::Gpu || source_bytes > MAX_COPIED_BYTES {
        return checked;
    }
    let fits =
        |axis, size| format!("((get_group_id({axis}) + 1) * get_local_size({axis}) <= {size})");
    let (is_whole, ragged) = match height {
        Some(height) => (format!("{} & {}", fits(0, width), fits(1, height)), checked),
        None => (
            fits(0, width),
            format!("if (get_local_id(0) == 0) for (; x < {width}; x++) {{ {items} }}"),
        ),
    };
    format!("if ({is_whole}) {{ {items} return; }}\n  {ragged}")
}

/// How many items each work-item of a large launch takes on a GPU, so that more loads are in flight and fewer
/// groups have to start.
pub const WIDTH: usize = 4;
/// Likewise, how many rows it takes if the range has several axes. Neighbouring rows then meet in the group's cache.
pub const ROWS: usize = 8;
/// Copies of a longer kernel would take more registers than their overlapping loads are worth.
const MAX_UNROLLED_BYTES: usize = 2 << 10;

/// The statements that run `items` for the index `x`. If the launch has fewer work-items than items, they run it
/// for [`WIDTH`] indices that are [`BLOCK`] apart.
fn for_each_item_widely(source_bytes: usize, items: &str) -> String {
    if source_bytes > MAX_UNROLLED_BYTES {
        return format!(
            "uint left = get_global_size(0) >= A.w[1] ? 1 : {WIDTH};\n  \
             x = get_group_id(0) * get_local_size(0) * left + get_local_id(0);\n  \
             _Pragma(\"unroll 1\") for (; left > 0 && x < A.w[1]; left--, x += {BLOCK}) {{ {items} }}"
        );
    }
    let all = format!("{{ {items} }} x += {BLOCK};\n    ").repeat(WIDTH);
    format!(
        "if (get_global_size(0) >= A.w[1]) {{ if (x < A.w[1]) {{ {items} }} return; }}\n  \
         x = get_group_id(0) * {} + get_local_id(0);\n  \
         if (x + {} < A.w[1]) {{ {all}return; }}\n  \
         _Pragma(\"unroll 1\") for (; x < A.w[1]; x += {BLOCK}) {{ {items} }}",
        WIDTH * BLOCK,
        (WIDTH - 1) * BLOCK
    )
}

/// The statements that run `items` for the position `x`, `y`. If the launch has fewer rows than the range, each group
/// takes [`ROWS`] times its own height.
fn for_each_row(items: &str) -> String {
    format!(
        "uint left = get_global_size(1) >= A.w[2] ? 1 : {ROWS};\n  \
         y = get_group_id(1) * get_local_size(1) * left + get_local_id(1);\n  \
         if (x < A.w[1]) _Pragma(\"unroll 1\") for (; left > 0 && y < A.w[2]; left--, y += (uint)get_local_size(1)) {{ {items} }}"
    )
}

/// The argument of `run` for a buffer that begins at `start`, after a comma.
pub(super) fn pointer(buffer: &Parameter, start: &str, index: &str) -> String {
    match (buffer.kind, buffer.size) {
        (Kind::Element, size @ 1..) => format!(", STEP({start}, {size}, {index})"),
        _ => format!(", {start}"),
    }
}

impl Portable {
    /// Whether the kernel has one axis, and is short enough to be bound by memory or by the start of its groups.
    fn is_plain(&self, signature: &Signature) -> bool {
        matches!(signature.form, Form::Elements { .. })
            && !signature.has_axes()
            && self.effects.is_brief
            && !self.effects.reports()
            && self.stack == 0
    }

    /// Whether a launch whose groups have [`BLOCK`] work-items may give each of them [`WIDTH`] items.
    pub fn is_wide(&self, signature: &Signature, flavour: Flavour) -> bool {
        flavour == Flavour::Gpu && self.is_plain(signature)
    }

    /// Whether a launch may give each work-item [`ROWS`] rows.
    pub fn is_tall(&self, signature: &Signature, flavour: Flavour) -> bool {
        let may_repeat = self.effects.is_brief && !self.effects.prints && !self.effects.waits;
        flavour == Flavour::Gpu && signature.has_axes() && may_repeat
    }

    /// The whole program, whose entry point is `entry`. `code` is that of the kernel's image.
    pub fn program(
        &self,
        entry: &str,
        signature: &Signature,
        code: &[u8],
        flavour: Flavour,
    ) -> String {
        self.program_after(None, (entry, signature, code), flavour)
    }

    /// Like [`program`](Self::program), for a kernel that may end a `run` of element kernels.
    pub fn program_after(
        &self,
        run: Option<&Run>,
        (entry, signature, code): (&str, &Signature, &[u8]),
        flavour: Flavour,
    ) -> String {
        let (source, serial) =
            (self.text(code), self.serial.filter(|_| flavour == Flavour::Serial));
        let form = match flavour {
            Flavour::Gpu => "#define GPU\n",
            _ => serial.map_or("", |_| "#define SERIAL\n"),
        };
        let groups = if let Form::Groups { .. } = signature.form { "#define GROUPS\n" } else { "" };
        let before = run.map(|run| match signature.form {
            _ if run.has_barrier => run.before_barrier(serial.is_some()),
            Form::Groups { size } => run.before_groups(serial.map_or(size, |_| 1)),
            _ => run.before_items(),
        });
        let [fused, parameters, start] = before.unwrap_or_default();
        let before = run.map(|it| (&*parameters, &*start, it.has_barrier));
        let prelude = include_str!("prelude.cl");
        let tick = REPORT_TAG + core::mem::offset_of!(Report, tick) as u64;
        let waiting = match self.effects.waits {
            true => format!("#define TICK {tick}ul\n{}", include_str!("waiting.cl")),
            false => String::new(),
        };
        format!(
            "{form}{groups}{prelude}{waiting}{fused}#define N(name) run_##name\n{source}{}",
            self.entry((entry, source.len()), signature, (flavour, serial), before)
        )
    }

    /// `before` has further parameters, and statements that write the kernel's portions, its item's elements or, if
    /// they end in a barrier, any of its buffers.
    fn entry(
        &self,
        (entry, source_bytes): (&str, usize),
        signature: &Signature,
        (flavour, serial): (Flavour, Option<Serial>),
        before: Option<(&str, &str, bool)>,
    ) -> String {
        let (further, start, has_barrier) = before.unwrap_or_default();
        let (first, start) = if has_barrier { (start, "") } else { ("", start) };
        let (words, is_direct) = (
            signature.argument_bytes.div_ceil(8).max(1),
            signature.argument_bytes <= MAX_DIRECT_BYTES,
        );
        let word = |index: usize| match is_direct {
            true => format!("A.w[{}]", HEADER_WORDS + index),
            false => format!("((global ulong *)large)[{index}]"),
        };
        let (mut parameters, mut arguments) = (String::new(), String::new());
        match is_direct {
            true => arguments.extend((0..words).map(|it| format!(", {}", word(it)))),
            false => arguments += ", large",
        }
        for (number, buffer) in signature.buffers().enumerate() {
            // Other items write the other buffers, which `restrict` would let a compiler forget at a barrier.
            let is_filled = has_barrier
                || before.is_some() && matches!(buffer.kind, Kind::Portion | Kind::Element);
            let qualifier = if buffer.is_exclusive() && !is_filled { "restrict " } else { "" };
            parameters += &format!(", global uchar *{qualifier}m{number}_");
            let start = format!("m{number}_ + {}", word(buffer.offset / 8));
            arguments += &pointer(buffer, &start, "index");
        }
        for at in signature.anchored_addresses() {
            parameters += &format!(", global uchar *p{at}_");
            arguments += &format!(", p{at}_ + {}", word(at / 8));
        }
        parameters += if is_direct { "" } else { ", global uchar *large" };
        let frames = serial.zip(signature.block_size()).map_or(0, |(it, items)| it.frame * items);
        let mut arrays = format!("ulong2 stack[{}];", (self.stack + frames).div_ceil(16).max(1));
        match signature.form {
            Form::Groups { .. } => parameters += ", local ulong2 *shared",
            _ => arrays += " local uchar *shared = 0;",
        }
        let call = format!(
            "N(run)((local uchar *)shared, (private uchar *)stack, C, R, 0, (uint)A.w[0], item, \
             index, x, y, z, A.w[1], A.w[2], A.w[3]{arguments});"
        );
        let each = |index: &str, height| {
            let items = format!("ulong index = {index}, item = index; {start}{call}");
            match () {
                () if self.is_wide(signature, flavour) => {
                    for_each_item_widely(source_bytes, &items)
                }
                () if self.is_tall(signature, flavour) => for_each_row(&items),
                () => for_each_item(flavour, source_bytes, ("A.w[1]", height), &items),
            }
        };

        let (mut attribute, mut body) = (
            String::from(match signature.form {
                _ if self.effects.waits => "SCALAR ",
                _ if self.is_plain(signature) => "WIDE ",
                _ => "",
            }),
            String::from("ulong x = get_global_id(0), "),
        );
        match signature.form {
            Form::Groups { size } => {
                let size = serial.map_or(size, |_| 1);
                attribute += &format!("__attribute__((reqd_work_group_size({size}, 1, 1))) ");
                body = format!(
                    "{start}ulong index = get_group_id(0), x = index, y = 0, z = 0, item = get_global_id(0);\n  {call}"
                );
            }
            Form::Task => body += &format!("y = 0, z = 0, index = x, item = x;\n  {call}"),
            _ if signature.has_axes() => {
                body += "y = get_global_id(1), z = get_global_id(2);\n  ";
                body += &each("x + A.w[1] * (y + A.w[2] * z)", Some("A.w[2]"));
            }
            _ => body += &format!("y = 0, z = 0;\n  {}", each("x", None)),
        }
        format!(
            "typedef struct {{ ulong w[{}]; }} Arguments;\n\
             kernel {attribute}void {entry}(Arguments A, global uchar *C, global uchar *R{parameters}{further}) {{\n  \
               {arrays}\n  {first}{body}\n\
             }}\n",
            HEADER_WORDS + if is_direct { words } else { 0 }
        )
    }
}
