//! Decides whether a kernel's pipelines can copy by TMA, and prepares them for it.
//!
//! The host encodes the tensor maps, so each view has to be one of the launch's arguments. No thread may
//! exit while a copy or a product is in flight, so nothing within a pipeline may panic. That also lets its
//! warps run without barriers, and its products without a wait of their own.

use crate::llvm::{Builder, Module, Opcode, Value};
use crate::passes::{ARGUMENTS, BODY};
use crosslane_abi::MAX_ARGUMENT_BYTES;
use crosslane_abi::manifest::{Signature, TensorMap};
use std::collections::HashSet;

const START: &str = "crosslane.matrix.start_pipeline";
const END: &str = "crosslane.matrix.end_pipeline";

/// Rewrites the pipelines of the kernel `entry`, and returns its maps. `None` if it has no pipeline, or one
/// that does not qualify.
pub fn use_maps(module: &Module<'_>, signature: &Signature, entry: &str) -> Option<Vec<TensorMap>> {
    let body = module.function(BODY)?;
    let regions: Option<Vec<_>> =
        module.calls(START).into_iter().map(|it| calls_within(it, body)).collect();
    let within: HashSet<_> = regions?.into_iter().flatten().collect();
    for call in within {
        match &*name(call) {
            "crosslane.group_panic_barrier" => call.erase(),
            "crosslane.matrix.warp_group_product" => call.set_callee(
                module.declare("crosslane.matrix.start_product", call.call_signature()),
            ),
            _ => {}
        }
    }
    // These calls are replaced last, since `within` can have them too.
    let mut maps = Vec::new();
    for call in module.calls("crosslane.matrix.map") {
        let map = describe(call, body, signature)?;
        let index = maps.iter().position(|it| *it == map).unwrap_or(maps.len());
        maps.extend((index == maps.len()).then_some(map));
        let offset = index * TensorMap::BYTES;
        let template = format!("cvta.param.u64 $0, {entry}_param_2; add.u64 $0, $0, {offset};");
        call.replace(Builder::before(call).assembly(call.ty(), (&template, "=l", false), &[]));
    }
    let bytes = signature.argument_bytes.next_multiple_of(64) + maps.len() * TensorMap::BYTES;
    ((1..=TensorMap::MOST).contains(&maps.len()) && bytes <= MAX_ARGUMENT_BYTES).then_some(maps)
}

fn name(call: Value) -> String {
    call.called_function().map(Value::name).unwrap_or_default()
}

/// The calls from a pipeline's `start` to its end, unless one of them may end a thread.
fn calls_within(start: Value, body: Value) -> Option<Vec<Value>> {
    let first = start.next().filter(|_| start.function() == body)?;
    let (mut pending, mut seen, mut calls) = (vec![first], HashSet::new(), Vec::new());
    while let Some(instruction) = pending.pop() {
        if instruction.is(Opcode::CALL) {
            let is_operation = instruction.called_function()?.is_declaration();
            match &*name(instruction) {
                END => continue,
                START | "crosslane.exit" => return None,
                _ => calls.push(is_operation.then_some(instruction)?),
            }
        }
        match instruction.next() {
            Some(next) => pending.push(next),
            None => {
                let blocks = instruction.block().successors().into_iter();
                pending.extend(blocks.filter(|it| seen.insert(*it)).map(|it| it.instructions()[0]));
            }
        }
    }
    Some(calls)
}

/// The map that a call of `crosslane.matrix.map` asks for, if its view is an argument of the launch, and its
/// tiles are sure to be aligned.
fn describe(call: Value, body: Value, signature: &Signature) -> Option<TensorMap> {
    let [element_bytes, rows, misalignment, start, width, height, stride] = call.arguments()[..]
    else {
        return None;
    };
    let parameters = misalignment.integer().filter(|it| *it == 0).map(|_| body.parameters())?;
    let offset_of = |value: Value| {
        let load = if value.is(Opcode::TRUNC) { value.operand(0) } else { value };
        let from = load.is(Opcode::LOAD).then(|| load.accessed().pointer())?;
        (from.base == parameters[ARGUMENTS]).then_some(from.offset as usize)
    };
    let buffer = signature.buffers().zip(&parameters[ARGUMENTS + 1..]).find(|it| *it.1 == start);
    Some(TensorMap {
        address: buffer.map(|it| it.0.offset).or_else(|| offset_of(start))?,
        extent: [offset_of(width)?, offset_of(height)?],
        stride: offset_of(stride)?,
        element_bytes: element_bytes.integer()? as usize,
        rows: rows.integer()? as usize,
    })
}
