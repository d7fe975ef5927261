//! Turns a refusal into an error at the user's line, with the chain of calls.
//!
//! Debug information would slow down every build and defeat the cache. So only when a kernel has
//! been refused is its crate compiled again with it.

use super::answer::Answer;
use crate::base::symbol;
use crate::llvm::{Context, Frame};
use crate::nvptx;
use crate::passes::{self, Instances, Refusal};
use crate::rust::Program;
use anyhow::Result;
use crosslane_abi::manifest::{Signature, Target};
use std::collections::HashSet;

/// Frames within the standard library say little after the first few.
const MAX_LIBRARY_FRAMES: usize = 2;

/// `declared` has the origins of the crate's own kernels.
pub fn report(
    program: &Program,
    declared: &[String],
    mut refused: Vec<(Signature, Refusal)>,
    answer: &mut Answer,
) -> Result<()> {
    // Report a generic kernel once, however many of its instances are refused.
    let mut seen = HashSet::new();
    refused.retain(|(signature, _)| seen.insert(signature.origin.clone()));
    if refused.is_empty() {
        return Ok(());
    }
    let meant = program.kernels_meant_for_gpus()?;
    for (signature, _) in refused
        .extract_if(.., |(it, _)| declared.contains(&it.origin) && !meant.contains(&it.origin))
    {
        answer.cpu_only(&signature.origin);
    }
    if refused.is_empty() {
        return Ok(());
    }
    let machine = nvptx::machine(Target::PORTABLE)?;
    let instances = Instances::find(&program.compile_root(true)?.0, &machine, true)?;
    for (signature, refusal) in refused {
        let again = || {
            let (listed, context) = (
                instances.listed.iter().find(|it| it.signature.id == signature.id)?,
                Context::new(),
            );
            let instance = instances.extract(listed, &context, &machine).ok()?;
            passes::lower(instance, program, &machine, true).err()?.downcast::<Refusal>().ok()
        };
        let refusal = (!refusal.chain.is_empty()).then(again).flatten().unwrap_or(refusal);
        let (position, mut message) = explain(&signature, &refusal);
        let origin = if declared.contains(&signature.origin) { &*signature.origin } else { "" };
        if !origin.is_empty() {
            message += "\nhelp: `#[kernel(cpu)]` declares a kernel for the CPU alone";
        }
        answer.error(origin, &position, &message);
    }
    Ok(())
}

/// The `LINE:COLUMN` in the kernel that leads to the trouble, and the message.
fn explain(signature: &Signature, refusal: &Refusal) -> (String, String) {
    let name = &signature.name;
    let mut message = format!("kernel `{name}` cannot run on a GPU: {refusal}");
    // The macro puts a kernel's body in a function of its own, which another calls.
    let path = |frame: &Frame| symbol::path(&frame.function);
    let is_generated =
        |frame: &&Frame| frame.function == passes::BODY || path(frame).contains("::__device");
    let frames: Vec<_> = refusal.chain.iter().skip_while(is_generated).collect();
    let is_library = |frame: &&&Frame| {
        frame.file.is_empty()
            || frame.file.starts_with("library/")
            || ["/rustc/", "/rustlib/src/"].iter().any(|it| frame.file.contains(it))
    };
    let shown = frames.len()
        - frames.iter().rev().take_while(is_library).count().saturating_sub(MAX_LIBRARY_FRAMES);
    for frame in &frames[..shown] {
        message += &format!("\n  in `{}`", path(frame).replace("::__body", ""));
        if frame.line > 0 && !is_library(&frame) {
            message += &format!(" at {}:{}:{}", frame.file, frame.line, frame.column);
        }
    }
    if frames.is_empty() {
        message += &format!("\n  in `{name}` at {}", signature.origin);
    }
    (frames.first().map(|it| format!("{}:{}", it.line, it.column)).unwrap_or_default(), message)
}
