//! Address spaces, and read-only loads.

use crate::llvm::{Builder, Module, Opcode, Value};
use crosslane_abi::manifest::{Kind, Signature};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Global = 1,
    Shared = 3,
    Local = 5,
}

/// The objects behind an address, each with its space if that is known.
fn objects(address: Value) -> impl Iterator<Item = (Value, Option<Space>)> {
    address.origins().into_iter().map(|origin| match origin.ty().address_space() {
        Some(1) => (origin, Some(Space::Global)),
        Some(3) => (origin, Some(Space::Shared)),
        _ if origin.is_variable() => (origin, Some(Space::Global)),
        _ => (origin, origin.is(Opcode::ALLOCA).then_some(Space::Local)),
    })
}

pub fn space_of(address: Value) -> Option<Space> {
    let mut spaces = objects(address).map(|(_, space)| space);
    let first = spaces.next()??;
    spaces.all(|it| it == Some(first)).then_some(first)
}

/// Gives a space to the accesses that LLVM leaves generic, such as those of a slice that may be empty.
pub fn name_spaces(module: &Module<'_>) {
    for access in
        module.instructions().into_iter().filter(|it| it.is(Opcode::LOAD) || it.is(Opcode::STORE))
    {
        let address = access.accessed();
        let space = space_of(address)
            .filter(|it| *it != Space::Local && address.ty().address_space() == Some(0));
        if let Some(space) = space {
            let named = Builder::before(access).cast(
                Opcode::SPACE_CAST,
                address,
                module.context.pointer(space as u32),
            );
            access.set_operand(access.is(Opcode::STORE).into(), named);
        }
    }
}

/// Makes an entry point's loads from the buffers that it only reads `ld.global.nc`.
///
/// Nothing writes such buffers while the kernel runs.
pub fn mark_read_only(module: &Module<'_>, signature: &Signature) {
    let is_read_only = |origin: Value| {
        let Some(span) = origin.is(Opcode::LOAD).then(|| origin.accessed().pointer()) else {
            return false;
        };
        let mut buffers = signature.buffers().filter(|it| !it.writes && it.kind != Kind::Pointer);
        // The arguments are the second parameter.
        origin.function().parameters().get(1) == Some(&span.base)
            && buffers.any(|it| it.offset as u64 == span.offset)
    };
    for load in module.instructions().into_iter().filter(|it| it.is(Opcode::LOAD)) {
        let origins = load.accessed().origins();
        let is_entry = load.function().is_kernel();
        if is_entry
            && !load.is_volatile()
            && !origins.is_empty()
            && origins.into_iter().all(is_read_only)
        {
            load.set_flag("invariant.load", true);
        }
    }
}
