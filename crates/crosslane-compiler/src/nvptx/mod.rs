//! The back end for NVIDIA GPUs: from a lowered kernel to PTX.

mod addresses;
mod body;
mod copies;
mod entry;
mod errata;
mod matrix;
mod memory;
mod operations;
mod overlap;
mod pipelines;
mod shaped;
mod statics;
mod wide_groups;

use crate::llvm::{Linkage, Machine, Module};
use crate::passes::{BODY, Facts};
use anyhow::Result;
use crosslane_abi::manifest::{self, Body, Extent, Form, Kind, Signature, Target, WideEntry};
use crosslane_abi::operation::Tensors;

const TRIPLE: &str = "nvptx64-nvidia-cuda";
const HOPPER: Target = Target { capability: 90, is_exact: true };

/// Inlines the entry points' callees and the device operations, and tidies up.
const INLINE: &str = "always-inline,globaldce,function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg)";
/// Gives addresses their spaces, and tidies up again.
const INFER_SPACES: &str = "function(infer-address-spaces,loop-mssa(licm),gvn,dse,instcombine<no-verify-fixpoint>,simplifycfg,adce)";

/// Sets LLVM's options for this target, once in a process.
pub fn configure() {
    errata::turn_off_broken_passes();
    wide_groups::configure();
    // An array stays in registers only if every loop over it is fully unrolled. LLVM's own limit is
    // 300, of which it allows a quarter for partial unrolling.
    crate::llvm::set_option(c"-unroll-threshold=1200");
    crate::llvm::set_option(c"-unroll-partial-threshold=75");
}

pub fn machine(target: Target) -> Result<Machine> {
    Machine::new(TRIPLE, &target.to_string(), "+ptx80")
}

/// A kernel's PTX, and where each part is in it.
pub struct Compiled {
    pub code: Vec<u8>,
    pub modules: Vec<manifest::Module>,
    pub entry: String,
    pub wide: Option<WideEntry>,
    pub body: Option<Body>,
}

fn targets(facts: &Facts) -> Vec<Target> {
    match facts.effects {
        // Which instructions a card has is known only to the driver, which gets the card's own target.
        effects if effects.has_assembly => {
            [70, 75, 80, 86, 89, 90].map(Target::at_least).into_iter().chain([HOPPER]).collect()
        }
        _ if facts.has_tiles => vec![Target::PORTABLE, Target::at_least(80), HOPPER],
        // A kernel this large contains `core::fmt`. Programmatic dependent launch would save it only
        // a microsecond, which is not worth a second module.
        effects if effects.calls_pointers && effects.reports() && facts.instructions > 3000 => {
            vec![Target::PORTABLE]
        }
        _ => vec![Target::PORTABLE, Target::at_least(90)],
    }
}

pub fn compile(lowered: &Module<'_>, signature: &Signature, facts: &Facts) -> Result<Compiled> {
    let name = identifier(&signature.name);
    let (entry, function) =
        (format!("{name}_kernel"), format!("{name}_{:x}_body", signature.id as u64));
    let wide = entry::width(signature, facts)
        .map(|width| WideEntry { entry: wide_name(signature), width });
    let mut code = Vec::new();
    let mut append = |ptx: &str, target| -> Extent {
        let start = code.len();
        code.extend(overlap::fit(ptx, target).bytes().chain([0]));
        start..code.len()
    };

    let mut text = entry::narrow(&entry, signature, facts, 0);
    text.extend(wide.as_ref().map(|wide| entry::wide(wide, signature, facts)));
    let wrapped =
        |target| wrap(lowered.clone(), &text, (signature, facts), matrix::tensors(target));
    // Without matrix tiles, a newer target has nothing else that LLVM would use, so the code is generated once.
    let generated = |target| emit(wrapped(target)?, target);
    let common = (!facts.has_tiles).then(|| generated(Target::PORTABLE)).transpose()?;
    let for_target = |target| {
        let directive = |it: Target| format!(".target {it}\n");
        let retarget =
            |it: &String| Ok(it.replacen(&directive(Target::PORTABLE), &directive(target), 1));
        let ptx = common.as_ref().map_or_else(|| generated(target), retarget)?;
        Ok(manifest::Module { target, code: append(&ptx, target), maps: Vec::new() })
    };
    let mut modules = targets(facts).into_iter().map(for_target).collect::<Result<Vec<_>>>()?;
    if facts.has_tiles && wide.is_none() {
        let module = lowered.clone();
        if let Some(maps) = pipelines::use_maps(&module, signature, &entry) {
            let text = entry::narrow(&entry, signature, facts, maps.len());
            let module = wrap(module, &text, (signature, facts), Tensors::Mapped)?;
            modules.push(manifest::Module {
                target: HOPPER,
                code: append(&emit(module, HOPPER)?, HOPPER),
                maps,
            });
        }
    }

    let pieces: usize = entry::elements(signature).map(|it| it.1.pieces().1).sum();
    let can_end_run = signature.buffers().any(|it| it.kind == Kind::Portion) && !facts.has_tiles;
    let is_linkable = pieces <= Body::MAX_PIECES
        && (can_end_run
            || matches!(signature.form, Form::Elements { .. } | Form::Task)
                && facts.effects.is_brief)
        && facts.stack == 0
        && !(facts.effects.waits || facts.effects.has_assembly);
    let body = is_linkable.then(|| body(lowered, (signature, facts), function, &mut code));
    let body = body.transpose()?;
    Ok(Compiled { code, modules, entry, wide, body })
}

/// Appends the kernel's body, whose symbols start with the name `function`, to `code`.
fn body(
    lowered: &Module<'_>,
    kernel: (&Signature, &Facts),
    function: String,
    code: &mut Vec<u8>,
) -> Result<Body> {
    let text = body::function(&function, kernel.0);
    let module = wrap(lowered.clone(), &text, kernel, Tensors::None)?;
    for (number, symbol) in module.symbols().into_iter().filter(|it| it.is_local()).enumerate() {
        symbol.set_name(&format!("{function}_{number}"));
    }
    body::cut(&emit(module, Target::PORTABLE)?, &function, code)
}

fn wide_name(signature: &Signature) -> String {
    identifier(&signature.name) + "_wide"
}

/// A name that PTX allows.
pub fn identifier(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let name: String = words.collect::<Vec<_>>().join("_").chars().take(100).collect();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("k{name}") }
}

/// Puts the functions of `text` around a lowered kernel's body, and defines the device operations.
fn wrap<'a>(
    module: Module<'a>,
    text: &str,
    kernel: (&Signature, &Facts),
    tensors: Tensors,
) -> Result<Module<'a>> {
    let portable = machine(Target::PORTABLE)?;
    let tiles = matrix::definitions(&module, tensors)?;
    let operations = operations::definitions(kernel);
    let text = [text, &entry::declarations(kernel.0), &operations, &tiles].concat();
    module.link_text(&text, &portable)?;
    let body = module.function(BODY).expect("it was lowered");
    body.set_linkage(Linkage::INTERNAL);
    body.remove_attribute("noinline");
    body.add_attribute("alwaysinline");
    optimise(&module, kernel, &portable)?;
    operations::pass_context(&module);
    memory::mark_read_only(&module, kernel.0);
    finish(&module, &portable)?;
    Ok(module)
}

fn optimise(
    module: &Module<'_>,
    (signature, facts): (&Signature, &Facts),
    machine: &Machine,
) -> Result<()> {
    module.verify()?;
    module.run(INLINE, Some(machine))?;
    if copies::widen(module, machine)? {
        module.run(INLINE, Some(machine))?;
    }
    if matches!(signature.form, Form::Groups { .. })
        && facts.effects.is_brief
        && entry::width(signature, facts).is_some()
    {
        wide_groups::tune(module, &wide_name(signature), machine)?;
    }
    errata::hide_constant_addresses(module);
    module.run(INFER_SPACES, Some(machine))
}

/// The steps that no optimisation may follow.
fn finish(module: &Module<'_>, machine: &Machine) -> Result<()> {
    memory::name_spaces(module);
    operations::lower_atomics(module)?;
    statics::break_cycles(module);
    module.run("function(scalarizer,dce),globaldce", Some(machine))?;
    errata::work_around(module);
    Ok(())
}

fn emit(module: Module<'_>, target: Target) -> Result<String> {
    overlap::lower(&module);
    module.verify()?;
    Ok(String::from_utf8(machine(target)?.emit(module)?)?)
}
