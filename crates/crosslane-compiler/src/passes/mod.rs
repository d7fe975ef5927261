//! Turns the host's bitcode for one kernel into optimised IR that any GPU can run, or finds why not.
//!
//! The result defines [`BODY`], and leaves undefined only LLVM intrinsics of an allow-list and the
//! device operations of `crosslane-kernel`'s `arch` module, which each target defines.

mod adapt;
mod assembly;
pub mod calls;
mod descriptor;
mod effects;
mod extract;
mod fast_math;
mod inline;
pub mod link;
mod panics;
mod places;
mod refuse;
pub mod signs;
mod stand_ins;
mod statics;

pub use effects::Facts;
pub use extract::{Instance, Instances, Listed};
pub use refuse::Refusal;

use crate::llvm::{Machine, Module};
use crate::rust::Program;
use anyhow::Result;
use crosslane_abi::manifest::{Form, Sites};
use link::Linker;

/// The name of the kernel's body, whose parameters are those of `Descriptor::body`.
pub const BODY: &str = "crosslane.body";
/// Where the address of the arguments is among those parameters. The buffers' addresses follow.
pub const ARGUMENTS: usize = 7;

/// Inlines small functions, and threads the jumps between them before `simplifycfg` turns those into selects.
///
/// For a GPU, LLVM skips jump threading, and then cannot count the turns of a loop over an iterator. So that pass
/// runs without a machine. It copies no block that has a convergent call in it.
const THREAD_JUMPS: &str = "function(sroa,early-cse),cgscc(inline,function(sroa,early-cse,jump-threading,correlated-propagation,simplifycfg))";

/// A kernel that is ready for a target.
pub struct Lowered<'a> {
    pub module: Module<'a>,
    pub facts: Facts,
    pub sites: Sites,
    /// True if the code embeds the line number of one of [`Instance::places`], and not only its id.
    pub holds_lines: bool,
    /// The names of the libraries that it has code from.
    pub libraries: Vec<String>,
}

impl Lowered<'_> {
    /// Takes in the panics and the sources of the same kernel's form for another target.
    pub fn absorb(&mut self, other: &Self) {
        self.sites.places.extend(other.sites.places.iter().cloned());
        self.sites.messages.extend(other.sites.messages.iter().cloned());
        self.libraries.extend(other.libraries.iter().cloned());
        self.holds_lines |= other.holds_lines;
    }
}

/// `machine` gives the optimiser its costs. A kernel that cannot run on a GPU gives a [`Refusal`].
pub fn lower<'a>(
    instance: Instance<'a>,
    program: &Program,
    machine: &Machine,
    is_cuda: bool,
) -> Result<Lowered<'a>> {
    let Instance { module, signature, places: own_places, .. } = instance;
    let (mut linker, mut sites) = (Linker::new(&module, program, machine), Sites::default());
    let (mut asks_target, mut is_first) = (false, true);
    let mut optimise = |linker: &mut Linker<'_, '_>, sites: &mut Sites, pipeline: &str| {
        linker.complete()?;
        for question in module.calls("crosslane.is_cuda") {
            question.replace(question.ty().constant(is_cuda.into()));
            asks_target = true;
        }
        fast_math::apply(&module, signature.options.is_fast_math)?;
        sites.places.extend(places::label_others(&module));
        let mut visible = statics::hide_variables(&module);
        visible.push(BODY.into());
        statics::relax_private_loads(&module);
        linker.seal(&visible)?;
        if std::mem::take(&mut is_first) {
            module.run(THREAD_JUMPS, None)?;
        }
        module.run(pipeline, Some(machine))
    };
    // This pipeline unrolls nothing, so the next steps see each panic once.
    optimise(&mut linker, &mut sites, "thinlto-pre-link<O3>")?;
    module.run("function(jump-threading,simplifycfg)", None)?;
    let is_shared = matches!(signature.form, Form::Groups { .. });
    for round in 0.. {
        let changes = [
            statics::fold_cpu_features(&module),
            statics::relax_private_loads(&module),
            !is_shared && statics::lower_private_atomics(&module)?,
            panics::resolve(&mut linker, &mut sites)?,
            stand_ins::substitute(&mut linker)?,
            inline::follow_buffers(&module),
        ];
        // Guards go in last, when the optimiser has turned what recursion it can into loops.
        if round > 0
            && !changes.contains(&true)
            && !effects::guard_recursion(&mut linker, &mut sites)?
        {
            break;
        }
        optimise(&mut linker, &mut sites, "default<O3>")?;
    }
    let holds_lines = places::fill_in_lines(&module, &own_places);
    refuse::check(&module)?;
    sites.places.extend(own_places);
    places::keep_used(&module, &mut sites);
    let (facts, libraries) = (Facts::take(&module, &signature, asks_target), linker.libraries());
    module.strip_debug_info();
    Ok(Lowered { module, facts, sites, holds_lines, libraries })
}
