//! The module of resident queues: the dispatcher, with the kernels that suit it as functions.
//!
//! The dispatcher is a separate PTX module, so the driver compiles it only for a program that opens a
//! resident queue.

use super::operations::{self, Home};
use super::{entry, statics};
use crate::llvm::{Context, Linkage, Module};
use crate::passes::Facts;
use crate::passes::link::Linker;
use crate::rust::Program;
use anyhow::Result;
use crosslane_abi::manifest::{Signature, Target};
use crosslane_abi::operation::Tensors;
use crosslane_abi::resident::{Setup, THREADS};
use serde::{Deserialize, Serialize};

pub const ENTRY: &str = "crosslane_dispatch";
const FUNCTION: &str = "crosslane_resident_kernel";

/// Larger kernels would take too much of the GPU, or too long to compile.
const MAX_GROUP_MEMORY: usize = 16 * 1024;
const MAX_INSTRUCTIONS: usize = 2000;

/// A kernel as a function of the dispatcher's.
#[derive(Hash, Serialize, Deserialize)]
pub struct Resident {
    bitcode: Vec<u8>,
    /// True if a single thread runs the kernel, with no barrier.
    is_solo: bool,
    /// True if the kernel is so brief that a call would take as long as its body.
    is_inlined: bool,
}

impl Resident {
    /// `None` if the kernel does not suit the dispatcher.
    pub fn new(lowered: &Module<'_>, signature: &Signature, facts: &Facts) -> Result<Option<Self>> {
        let (effects, uses) = (facts.effects, |name| !lowered.calls(name).is_empty());
        let Some(threads @ ..=THREADS) = signature.block_size() else { return Ok(None) };
        // Spare warps can join only counting barriers, and only whole warps can.
        let has_barrier = uses("crosslane.group_barrier") || uses("crosslane.group_warp_barrier");
        let fits = (!has_barrier || threads.is_multiple_of(32))
            && facts.group_memory <= MAX_GROUP_MEMORY
            && !signature.options.takes_group_memory
            && facts.instructions <= MAX_INSTRUCTIONS;
        let is_odd = effects.prints || effects.waits || effects.has_assembly || facts.stack > 0;
        if !fits
            || is_odd
            || facts.has_tiles
            || uses("crosslane.barrier")
            || uses("crosslane.sleep")
            || statics::has_cycle(lowered)
        {
            return Ok(None);
        }
        let module = super::wrap(
            lowered.clone(),
            &entry::resident(FUNCTION, signature),
            (signature, facts),
            (Home::Dispatcher, Tensors::None),
        )?;
        let is_solo = threads == 1;
        Ok(Some(Self {
            bitcode: module.bitcode(),
            is_solo,
            is_inlined: is_solo && effects.is_brief && !effects.panics,
        }))
    }
}

/// The dispatcher's own code, which is the same for every crate.
pub fn skeleton(program: &Program) -> Result<Vec<u8>> {
    let (context, machine) = (Context::new(), super::machine(Target::PORTABLE)?);
    let module = context.empty_module();
    machine.adopt(&module);
    let mut linker = Linker::new(&module, program, &machine);
    linker.provide("crosslane.dispatch")?;
    linker.seal(&["crosslane.dispatch".into()])?;
    module.run("default<O3>", Some(&machine))?;
    // Room for four blocks leaves 64 registers for each thread.
    let text = format!(
        r#"declare void @crosslane.dispatch(ptr) convergent
        define ptx_kernel void @{ENTRY}(ptr byval([{} x i8]) align 8 %setup) convergent nounwind "nvvm.maxntid"="{THREADS}" "nvvm.minctasm"="4" {{
          call void @crosslane.dispatch(ptr %setup) alwaysinline
          ret void
        }}
        "#,
        size_of::<Setup>()
    );
    module.link_text(&(text + &operations::definitions(None, Home::Launch)), &machine)?;
    module.function("crosslane.dispatch").expect("it was provided").set_linkage(Linkage::INTERNAL);
    super::optimise(&module, &machine)?;
    super::finish(&module, &machine)?;
    Ok(module.bitcode())
}

/// Each kernel's number is its place in `kernels`.
pub fn compile(skeleton: &[u8], kernels: &[&Resident]) -> Result<Vec<u8>> {
    let (context, machine) = (Context::new(), super::machine(Target::PORTABLE)?);
    let module = context.parse(skeleton)?;
    let mut text = String::new();
    for (number, kernel) in kernels.iter().enumerate() {
        let part = context.parse(&kernel.bitcode)?;
        let function = part.function(FUNCTION).expect("it was made with that name");
        function.set_name(&format!("{FUNCTION}{number}"));
        function.add_attribute(if kernel.is_inlined { "alwaysinline" } else { "noinline" });
        module.link(part)?;
        text += &format!("declare void @{FUNCTION}{number}(i32) convergent\n");
    }
    for (kind, is_solo) in [("solo", true), ("block", false)] {
        let numbers = || (0..kernels.len()).filter(|it| kernels[*it].is_solo == is_solo);
        let cases: String = numbers().map(|it| format!("i32 {it}, label %k{it}\n")).collect();
        let calls: String = numbers()
            .map(|it| format!("k{it}:\ncall void @{FUNCTION}{it}(i32 %record)\nret void\n"))
            .collect();
        // The host asks for no other kernel. Without any of this kind, the call has to stay harmless.
        let other = if cases.is_empty() { "ret void" } else { "unreachable" };
        text += &format!(
            "define linkonce_odr void @crosslane.call_{kind}(i32 %kernel, i32 %record) alwaysinline convergent {{
               switch i32 %kernel, label %other [{cases}]
             other:\n{other}\n{calls}}}\n"
        );
    }
    module.link_text(&text, &machine)?;
    let symbols = module
        .symbols()
        .into_iter()
        .filter(|it| !it.is_declaration() && !it.is_local() && it.name() != ENTRY);
    symbols.for_each(|it| it.set_linkage(Linkage::INTERNAL));
    module.run("always-inline,globaldce,mergefunc", Some(&machine))?;
    super::emit(module, Target::PORTABLE)
}
