//! The functions around a kernel's body, as LLVM IR, that are its entry points.

use super::{overlap, shaped};
use crate::passes::{BODY, Facts};
use crosslane_abi::LaunchFlags;
use crosslane_abi::manifest::{Form, Kind, Parameter, Signature, TensorMap, WideEntry};
use crosslane_abi::{BLOCK, Header};
use std::mem::offset_of;

/// Groups in each block of a wide entry point, which spreads the cost of starting a block.
const WIDE_GROUPS: usize = 16;
/// Likewise, the items in each thread if the range has several axes.
const WIDE_ROWS: usize = 8;

/// Comes before an entry point's first use of memory other than its parameters.
const WAIT: &str = "call void @crosslane.wait_for_previous(i32 %flags)\n";
/// The same for a short kernel's one item; see `addresses.rs`.
const WAIT_WITH_ADDRESSES: &str = "call void @crosslane.wait_with_addresses(i32 %flags)\n";

pub fn declarations(signature: &Signature) -> String {
    let addresses = ", ptr".repeat(signature.buffers().count());
    format!(
        "declare void @{BODY}(i64, i64, i64, i64, i64, i64, i64, ptr{addresses}) convergent
         declare void @crosslane.enter(ptr, i64) nounwind memory(inaccessiblemem: readwrite)
         {}",
        overlap::DECLARATIONS
    )
}

/// The items in each thread, or groups in each block, of the kernel's wide entry point if it has one.
pub fn width(signature: &Signature, facts: &Facts) -> Option<usize> {
    if signature.has_axes() {
        let may_repeat = (facts.is_small || facts.effects.is_brief) && !facts.effects.prints;
        // A launch that waits tells the watchdog of its blocks by their `x` alone.
        return (!facts.effects.waits).then_some(if may_repeat { WIDE_ROWS } else { 1 });
    }
    // A panic names its item by its thread, so a kernel that can panic has one item for each.
    let may_repeat = facts.is_small && !facts.effects.reports();
    if !may_repeat || facts.effects.waits || signature.options.takes_group_memory {
        return None;
    }
    let sizes = || elements(signature).map(|(_, it)| it.size);
    match signature.form {
        Form::Groups { .. } => Some(WIDE_GROUPS),
        Form::Elements { dimensions: None }
            if sizes().all(|it| it.is_power_of_two() && it <= 8) =>
        {
            Some(16 / sizes().fold(4, usize::max))
        }
        _ => None,
    }
}

/// The buffers of which each item has one element, with their numbers among all the buffers.
pub fn elements(signature: &Signature) -> impl Iterator<Item = (usize, &Parameter)> {
    signature.buffers().enumerate().filter(|(_, it)| it.kind == Kind::Element)
}

/// Loads `%name` from that many bytes into `%base`.
pub fn load(name: &str, of: &str, base: &str, offset: usize) -> String {
    format!(
        "%{name}.at = getelementptr inbounds i8, ptr %{base}, i64 {offset}\n%{name} = load {of}, ptr %{name}.at\n"
    )
}

#[derive(Clone, Copy)]
enum Extent {
    Any,
    /// The range has fewer than 2³¹ items, and `%width.32` and the like are defined too.
    Small,
}

/// Defines `%width`, `%height`, `%depth` and each `%buffer.N`, given `%arguments`.
fn unpack(signature: &Signature, (base, offset): (&str, usize), extent: Extent) -> String {
    let axis = |(name, offset)| match extent {
        Extent::Any => load(name, "i64", base, offset),
        Extent::Small => {
            load(&format!("{name}.32"), "i32", base, offset)
                + &format!("%{name} = zext nneg i32 %{name}.32 to i64\n")
        }
    };
    let axes = ["width", "height", "depth"].into_iter().zip((offset..).step_by(8));
    axes.map(axis).collect::<String>() + &addresses(signature)
}

/// Defines each `%buffer.N`, given `%arguments`.
pub fn addresses(signature: &Signature) -> String {
    let mut text = String::new();
    for (number, buffer) in signature.buffers().enumerate() {
        text += &load(&format!("global.{number}"), "ptr addrspace(1)", "arguments", buffer.offset);
        text +=
            &format!("%buffer.{number} = addrspacecast ptr addrspace(1) %global.{number} to ptr\n");
    }
    text
}

/// Defines `%{index}.x`, `.y` and `.z` as the position of the item or group `%{index}`.
fn divide(signature: &Signature, index: &str) -> String {
    let [x, y, z] = match signature.form {
        Form::Elements { dimensions: Some(2) } => {
            ["urem i64 %I, %width", "add i64 %I.row, 0", "add i64 0, 0"]
        }
        Form::Elements { dimensions: Some(3) } => {
            ["urem i64 %I, %width", "urem i64 %I.row, %height", "udiv i64 %I.row, %height"]
        }
        _ => ["add i64 %I, 0", "add i64 0, 0", "add i64 0, 0"],
    };
    format!("%I.row = udiv i64 %I, %width\n%I.x = {x}\n%I.y = {y}\n%I.z = {z}\n")
        .replace('I', index)
}

/// Calls the body for the item or group `%{index}`. `element` gives the address of one of its
/// elements, if that is not in its buffer.
pub fn call(
    signature: &Signature,
    index: &str,
    element: impl Fn(usize) -> Option<String>,
) -> String {
    divide(signature, index) + &call_at(signature, index, element)
}

/// Like [`call`], with the position already defined.
fn call_at(
    signature: &Signature,
    index: &str,
    element: impl Fn(usize) -> Option<String>,
) -> String {
    let (mut text, mut addresses) = (String::new(), String::new());
    for (number, buffer) in signature.buffers().enumerate() {
        let address = match (buffer.kind, element(number)) {
            (Kind::Element, Some(address)) => address,
            (Kind::Element, None) => {
                let size = buffer.size;
                text += &format!(
                    "%{index}.{number} = getelementptr inbounds [{size} x i8], ptr %buffer.{number}, i64 %{index}\n"
                );
                format!("%{index}.{number}")
            }
            _ => format!("%buffer.{number}"),
        };
        addresses += &format!(", ptr {address}");
    }
    let position = format!("i64 %{index}.x, i64 %{index}.y, i64 %{index}.z");
    text + &format!(
        "call void @{BODY}(i64 %{index}, {position}, i64 %width, i64 %height, i64 %depth, ptr %arguments{addresses})\n"
    )
}

/// Defines `%block`, and `%thread` as the thread's number in an element kernel's grid.
fn place() -> String {
    format!(
        "%block.32 = call i32 @crosslane.block(i32 0)
         %local.32 = call i32 @crosslane.thread(i32 0)
         %block = zext nneg i32 %block.32 to i64
         %local = zext nneg i32 %local.32 to i64
         %before = mul nuw nsw i64 %block, {BLOCK}
         %thread = add nuw nsw i64 %before, %local\n"
    )
}

/// Runs `start` and then one item or one thread of one group, and goes on at `%end`.
fn one_each(signature: &Signature, start: &str) -> String {
    let run = |index| format!("{start}\n{}br label %end\n", call(signature, index, |_| None));
    match signature.form {
        Form::Task | Form::Gpu => "%index = add i64 0, 0\n".to_owned() + &run("index"),
        Form::Groups { .. } => run("block"),
        Form::Elements { dimensions } => {
            let items = ["width", "area", "volume"][dimensions.unwrap_or(1) - 1];
            format!(
                "%area = mul i64 %width, %height
                 %volume = mul i64 %area, %depth
                 %is_inside = icmp ult i64 %thread, %{items}
                 br i1 %is_inside, label %inside, label %end
                 inside:\n{}",
                run("thread")
            )
        }
    }
}

/// An entry point whose `work` ends at `%end`. `slots` are its `alloca`s, and it takes that many `maps`.
fn kernel(
    (name, maps): (&str, usize),
    (signature, facts): (&Signature, &Facts),
    (slots, extent): (&str, Extent),
    work: &str,
) -> String {
    let (header_bytes, argument_bytes) = (size_of::<Header>(), signature.argument_bytes);
    let (arguments, no_arguments) = match argument_bytes {
        0 => (String::new(), "%arguments = alloca i8, align 16"),
        _ => (format!(", ptr byval([{argument_bytes} x i8]) align 16 %arguments"), ""),
    };
    let maps = match maps * TensorMap::BYTES {
        0 => String::new(),
        bytes => format!(", ptr byval([{bytes} x i8]) align 64 %maps"),
    };
    let limits = signature.block_size().map_or(String::new(), |threads| {
        // Formatting would take every register. Room for 1024 threads leaves 64 for each.
        let formats = facts.effects.calls_pointers && facts.effects.reports();
        let blocks = formats.then(|| {
            format!(r#""nvvm.minctasm"="{}""#, 1024 / threads.next_multiple_of(32).max(64))
        });
        format!(r#""nvvm.maxntid"="{threads}" {}"#, blocks.unwrap_or_default())
    });
    let limits = match signature.options.max_registers {
        Some(registers) => {
            // One block has to fit the 65,536 registers of a multiprocessor, which has four quarters.
            let threads = signature.block_size().unwrap_or(1).next_multiple_of(128);
            format!(r#""nvvm.maxnreg"="{}""#, registers.min(65_536 / threads / 8 * 8))
        }
        None => limits,
    };
    let fields = [
        load("control", "ptr", "header", offset_of!(Header, control)),
        load("ticket", "i64", "header", offset_of!(Header, ticket)),
        load("progress", "ptr", "header", offset_of!(Header, progress)),
        load("flags", "i32", "header", offset_of!(Header, flags)),
        load("stack", "i32", "header", offset_of!(Header, stack)),
    ]
    .concat();
    let (unpack, place) =
        (unpack(signature, ("header", offset_of!(Header, extent)), extent), place());
    let early = overlap::fetch_early(signature);
    let limit_stack =
        if facts.stack > 0 { "call void @crosslane.limit_stack(i32 %stack)" } else { "" };
    // A grid that the launch shapes never reports itself.
    let report_self = if signature.form == Form::Gpu { 0 } else { LaunchFlags::REPORT_SELF.bits() };
    let report_previous = LaunchFlags::REPORT_PREVIOUS.bits();
    // The store in `%report` is relaxed, at system scope, and pairs with the Acquire in the stream's
    // `poll`: the previous kernel's writes reached GPU memory before this one started, and the host
    // asks for this report only if that kernel left no result in host memory.
    //
    // The store in `%tell` is a release, at system scope, and pairs with the same Acquire. The
    // barrier before it extends it to the writes of the whole block.
    format!(
        r#"define ptx_kernel void @{name}(ptr byval([{header_bytes} x i8]) align 8 %header{arguments}{maps}) convergent nounwind {limits} {{
          {no_arguments}
          {slots}{fields}
          call void @crosslane.let_next_start(i32 %flags)
          call void @crosslane.enter(ptr %control, i64 %ticket)
          {limit_stack}
          {place}{early}
          %previous.bit = and i32 %flags, {report_previous}
          %is_asked = icmp ne i32 %previous.bit, 0
          br i1 %is_asked, label %asked, label %work
        asked:
          %is_first = call i1 @crosslane.is_first()
          br i1 %is_first, label %report, label %work
        report:
          {WAIT}
          %previous = sub i64 %ticket, 1
          call void asm sideeffect "st.relaxed.sys.global.u64 [$0], $1;", "l,l"(ptr %progress, i64 %previous)
          br label %work
        work:
          {unpack}{work}
        end:
          %self.bit = and i32 %flags, {report_self}
          %is_alone = icmp ne i32 %self.bit, 0
          br i1 %is_alone, label %meet, label %done
        meet:
          call void asm sideeffect "barrier.sync 0;", "~{{memory}}"() convergent
          %leads = icmp eq i32 %local.32, 0
          br i1 %leads, label %tell, label %done
        tell:
          call void asm sideeffect "st.release.sys.global.u64 [$0], $1;", "l,l,~{{memory}}"(ptr %progress, i64 %ticket)
          br label %done
        done:
          ret void
        }}
        "#
    )
}

pub fn narrow(name: &str, signature: &Signature, facts: &Facts, maps: usize) -> String {
    let is_short = facts.effects.is_brief && matches!(signature.form, Form::Elements { .. });
    let wait = if is_short { WAIT_WITH_ADDRESSES } else { WAIT };
    kernel((name, maps), (signature, facts), ("", Extent::Any), &one_each(signature, wait))
}

pub fn wide(
    WideEntry { entry, width }: &WideEntry,
    signature: &Signature,
    facts: &Facts,
) -> String {
    if signature.has_axes() {
        let work =
            WAIT.to_owned() + &shaped::work(&call_at(signature, "item", |_| None), facts, *width);
        return kernel((entry, 0), (signature, facts), ("", Extent::Small), &work);
    }
    // Runs `%first` and those after it, up to the end of the launch or of this share of it.
    let one_by_one = |before_each: &str| {
        format!(
            "br label %before_loop
             before_loop:
               %last = call i64 @llvm.umin.i64(i64 %past, i64 %width)
               %has_any = icmp ult i64 %first, %last
               br i1 %has_any, label %loop, label %end
             loop:
               %index = phi i64 [%first, %before_loop], [%next, %loop]
               {before_each}
               {}%next = add nuw nsw i64 %index, 1
               %has_more = icmp ult i64 %next, %last
               br i1 %has_more, label %loop, label %end\n",
            call(signature, "index", |_| None)
        )
    };
    let share = |of| {
        format!(
            "%first = mul nuw nsw i64 %{of}, {width}\n%past = add nuw nsw i64 %first, {width}\n"
        )
    };
    if let Form::Groups { size } = signature.form {
        // Each group reuses the group memory of the one before. The barrier is at the top of the loop, so
        // the first group passes one that it does not need.
        let barrier = if facts.group_memory > 0 {
            format!("call void @crosslane.group_barrier(i32 {size})")
        } else {
            String::new()
        };
        return kernel(
            (entry, 0),
            (signature, facts),
            ("", Extent::Any),
            &(share("block") + WAIT + &one_by_one(&barrier)),
        );
    }
    // Each buffer's elements move with one access, through a copy that ends up in registers.
    let (mut slots, mut loads, mut calls, mut stores) =
        (String::new(), String::new(), String::new(), String::new());
    for (number, &Parameter { size, writes, .. }) in elements(signature) {
        let (all, bytes) = (format!("<{width} x i{}>", 8 * size), width * size);
        slots += &format!("%copy.{number} = alloca [{bytes} x i8], align 16\n");
        loads += &format!(
            "%from.{number} = getelementptr inbounds [{size} x i8], ptr %buffer.{number}, i64 %first
             %old.{number} = load {all}, ptr %from.{number}, align {bytes}
             store {all} %old.{number}, ptr %copy.{number}, align 16\n"
        );
        for lane in 0..*width {
            loads += &format!(
                "%copy.{number}.{lane} = getelementptr inbounds i8, ptr %copy.{number}, i64 {}\n",
                lane * size
            );
        }
        if writes {
            stores += &format!(
                "%new.{number} = load {all}, ptr %copy.{number}, align 16
                 store {all} %new.{number}, ptr %from.{number}, align {bytes}\n"
            );
        }
    }
    for lane in 0..*width {
        calls += &format!("%lane{lane} = add nuw nsw i64 %first, {lane}\n");
        calls += &call(signature, &format!("lane{lane}"), |number| {
            Some(format!("%copy.{number}.{lane}"))
        });
    }
    let work = format!(
        "{}%is_whole = icmp ule i64 %past, %width
         {WAIT}         br i1 %is_whole, label %whole, label %tail
         whole:
           {loads}{calls}{stores}br label %end
         tail:\n{}",
        share("thread"),
        one_by_one("")
    );
    kernel((entry, 0), (signature, facts), (&slots, Extent::Any), &work)
}
