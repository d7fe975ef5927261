//! The back end for OpenCL devices: from a lowered kernel to OpenCL C 1.2.
//!
//! The C is printed from the optimised IR, a statement for each instruction. It defines the function
//! `run`, which `crosslane_abi::opencl` completes with a prelude and an entry point. That language lacks
//! four things that the IR has:
//!
//! | The IR has | The C has | In |
//! |---|---|---|
//! | vectors, aggregates and integers of any width | lists of scalars, of 32, 64 or 128 bits | `lane` |
//! | one address space | addresses with a tag, which is inferred where it can be | `spaces` |
//! | recursion and function pointers | one function with a stack of its own | `frames` |
//! | threads that exit before a barrier | items that jump to the next barrier, and leave together | `barriers` |

mod atomics;
mod barriers;
mod calls;
mod expressions;
mod frames;
mod functions;
mod huge;
mod intrinsics;
mod lane;
mod memory;
mod operations;
mod recompute;
mod schedule;
mod spaces;
mod statics;
mod values;

use crate::llvm::{Builder, Linkage, Machine, Module, Place, Value};
use crate::passes::calls::Calls;
use crate::passes::{ARGUMENTS, BODY, Facts};
use anyhow::{Result, ensure};
use crosslane_abi::manifest::{Form, Signature};
use crosslane_abi::opencl::{MAX_DIRECT_BYTES, Needs, Portable, Serial};
use std::collections::{HashMap, HashSet};

const RUN: &str = "crosslane.run";

const INLINE: &str = "always-inline,globaldce,function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,adce)";
const FINISH: &str =
    "function(load-store-vectorizer,lower-switch,unreachableblockelim,fix-irreducible),globaldce";

/// What is known about the kernel, and the C that has been printed so far.
struct Printer<'a> {
    module: &'a Module<'a>,
    facts: &'a Facts,
    signature: &'a Signature,
    /// The number in the name of each parameter and instruction.
    numbers: HashMap<Value, usize>,
    spaces: spaces::Spaces,
    statics: statics::Statics,
    frames: frames::Frames,
    barriers: barriers::Barriers,
    needs: Needs,
    /// Each phase computes its own values from the item's index, which a driver must not move out of it again.
    recomputes: bool,
    /// The values with a home that this block has set or read since its last jump.
    fresh: HashSet<Value>,
    out: String,
}

/// Appends the kernel's source and constants to `code`. An error says why OpenCL cannot run the kernel,
/// and completes "it ...".
pub fn compile(
    module: &Module<'_>,
    (signature, facts): (&Signature, &Facts),
    machine: &Machine,
    code: &mut Vec<u8>,
) -> Result<Portable> {
    ensure!(signature.form != Form::Gpu, "is a `#[kernel(gpu)]`, which only CUDA runs");
    ensure!(!facts.effects.has_assembly, "has inline PTX that is not behind `gpu::is_cuda()`");
    prepare(module, signature, facts.effects.waits, machine)?;
    // A kernel that waits runs on no driver that gains from it.
    let recomputes = !facts.effects.waits
        && recompute::in_each_phase(module.function(RUN).expect("it is visible"));
    let frames = frames::Frames::new(module)?;
    let values = module
        .definitions()
        .into_iter()
        .flat_map(|it| [it.parameters(), it.instructions()].concat());
    let mut printer = Printer {
        module,
        facts,
        signature,
        numbers: values.zip(0..).collect(),
        spaces: spaces::Spaces::infer(module),
        statics: statics::Statics::new(module, &frames)?,
        barriers: barriers::Barriers::new(module, &frames, signature)?,
        frames,
        needs: Needs { groups_at_once: facts.effects.waits, ..Needs::default() },
        recomputes,
        fresh: HashSet::new(),
        out: String::new(),
    };
    let kept = printer.all_functions()?;
    let mut append = |bytes: &[u8]| {
        code.extend(bytes);
        code.len() - bytes.len()..code.len()
    };
    Ok(Portable {
        source: append(&Portable::compress(&printer.out)),
        constants: append(&printer.statics.bytes),
        effects: facts.effects,
        needs: printer.needs,
        live_values: printer.barriers.most_live(module)?,
        serial: kept.map(|kept| Serial {
            frame: printer.frames.run_bytes as usize,
            kept,
            barriers: printer.barriers.count(),
        }),
        stack: printer.frames.stack as usize,
        group_memory: printer.barriers.scratch_bytes + facts.group_memory,
    })
}

/// Folds what is known about the target, and inlines the body and every barrier into [`RUN`].
fn prepare(
    module: &Module<'_>,
    signature: &Signature,
    waits: bool,
    machine: &Machine,
) -> Result<()> {
    // The prelude says whether the host reads the text of a kernel that waits.
    for question in ["matrix.tensors"].into_iter().chain((!waits).then_some("host_is_reading")) {
        let calls = module.calls(&format!("crosslane.{question}"));
        calls.into_iter().for_each(|it| it.replace(it.ty().zero()));
    }
    for identity in ["crosslane.matrix.unknown", "crosslane.anchored"] {
        module.calls(identity).into_iter().for_each(|it| it.replace(it.operand(0)));
    }
    for call in module.calls("crosslane.store_vector") {
        let builder = Builder::before(call);
        for (index, word) in (0..).zip(&call.arguments()[1..]) {
            builder.store(*word, builder.offset(call.operand(0), 4 * index)).set_alignment(4);
        }
        call.erase();
    }
    for hint in ["matrix.start_pipeline", "matrix.end_pipeline", "prefetch"] {
        module.calls(&format!("crosslane.{hint}")).into_iter().for_each(Value::erase);
    }
    if let Some(item) = module.function("crosslane.shaped_item") {
        item.set_range(Place::Result, 64, (0, 1 << 62));
    }
    let calls = Calls::direct(module);
    let waiting: Vec<_> = module
        .instructions()
        .into_iter()
        .filter(|it| barriers::is_barrier(*it))
        .map(Value::function)
        .collect();
    for function in module.definitions() {
        if function.name() == BODY
            || !waiting.is_empty() && calls.reach(function).iter().any(|it| waiting.contains(it))
        {
            function.remove_attribute("noinline");
            function.add_attribute("alwaysinline");
        }
    }
    module.link_text(&entry(signature), machine)?;
    module.function(BODY).expect("it was lowered").set_linkage(Linkage::INTERNAL);
    module.run(INLINE, Some(machine))?;
    // For a GPU, the vectoriser would also join loads across gaps, with masks.
    module.run(FINISH, None)?;
    schedule::shorten_lives(module);
    Ok(())
}

/// The IR of [`RUN`]. It has the body's parameters, but takes small arguments word by word, so that they
/// can stay in registers. The addresses of primitives follow, which it puts into their anchors.
fn entry(signature: &Signature) -> String {
    let list =
        |each: &dyn Fn(usize) -> String, count: usize| (0..count).map(each).collect::<String>();
    let place = list(&|it| format!("i64 %place.{it}, "), ARGUMENTS);
    let buffers = list(&|it| format!(", ptr %buffer.{it}"), signature.buffers().count());
    let words = signature.argument_bytes.div_ceil(8).max(1);
    let store = |it| {
        format!(
            "%at.{it} = getelementptr i64, ptr %arguments, i64 {it}\nstore i64 %word.{it}, ptr %at.{it}\n"
        )
    };
    let (mut anchored, mut patches) = (String::new(), String::new());
    for at in signature.anchored_addresses() {
        anchored += &format!(", ptr %anchored.{at}");
        patches += &format!(
            "%anchor.{at} = getelementptr i8, ptr %arguments, i64 {at}\nstore ptr %anchored.{at}, ptr %anchor.{at}\n"
        );
    }
    let slot = format!("%arguments = alloca [{words} x i64], align 16\n");
    let (arguments, stores) = match signature.argument_bytes <= MAX_DIRECT_BYTES {
        true => (
            list(&|it| format!("{}i64 %word.{it}", if it > 0 { ", " } else { "" }), words),
            slot + &list(&store, words),
        ),
        false if patches.is_empty() => ("ptr %arguments".into(), String::new()),
        false => (
            "ptr %large".into(),
            format!(
                "{slot}call void @llvm.memcpy.p0.p0.i64(ptr align 8 %arguments, ptr align 8 %large, i64 {}, i1 false)\n",
                8 * words
            ),
        ),
    };
    format!(
        "declare void @{BODY}({place}ptr{buffers}) convergent
         define void @{RUN}({place}{arguments}{buffers}{anchored}) convergent nounwind {{
           {stores}{patches}call void @{BODY}({place}ptr %arguments{buffers})
           ret void
         }}"
    )
}
