//! Reads a kernel's constant `Descriptor` out of the bitcode.

use crate::llvm::{Pointer, Value};
use crosslane_abi::descriptor::{self, Descriptor};
use crosslane_abi::manifest::{Form, Kind, Options, Parameter, Signature, short_name};
use std::mem::offset_of;

pub struct Described {
    pub signature: Signature,
    pub body: Value,
    /// The first scalar parameter that holds an address.
    pub address_parameter: Option<Parameter>,
}

pub fn read(start: Pointer) -> Option<Described> {
    macro_rules! field {
        ($name:ident) => {
            start.plus(offset_of!(Descriptor, $name))
        };
    }
    let size = field!(size).word()? as usize;
    let form = match field!(form).word()? as usize {
        Descriptor::ELEMENTS => Form::Elements { dimensions: Some(size).filter(|it| *it > 0) },
        Descriptor::GROUPS => Form::Groups { size },
        Descriptor::TASK => Form::Task,
        _ => Form::Gpu,
    };
    let nth =
        |n| parameter(field!(parameters).follow()?.plus(n * size_of::<descriptor::Parameter>()));
    let parameters =
        (0..field!(parameter_count).word()? as usize).map(nth).collect::<Option<Vec<_>>>()?;
    let address_parameter =
        parameters.iter().find(|(it, is_plain)| it.kind == Kind::Scalar && !is_plain);
    let address_parameter = address_parameter.map(|(it, _)| it.clone());
    let signature = Signature {
        id: u128::from_le_bytes(*field!(id).bytes()?.first_chunk()?),
        name: short_name(&field!(name).follow_text()?),
        origin: field!(origin).follow_text()?,
        form,
        is_unsafe: field!(is_unsafe).word()? != 0,
        options: Options {
            is_fast_math: field!(is_fast_math).word()? != 0,
            max_registers: Some(field!(max_registers).word()? as usize).filter(|it| *it > 0),
            arena_bytes: field!(arena_bytes).word()? as usize,
            takes_group_memory: field!(takes_group_memory).word()? != 0,
        },
        parameters: parameters.into_iter().map(|(it, _)| it).collect(),
        argument_bytes: field!(argument_bytes).word()? as usize,
        fingerprint: field!(fingerprint).word()? as u32,
    };
    Some(Described { signature, body: field!(body).follow()?.base, address_parameter })
}

/// Also says whether it is plain.
fn parameter(start: Pointer) -> Option<(Parameter, bool)> {
    macro_rules! field {
        ($name:ident) => {
            start.plus(offset_of!(descriptor::Parameter, $name))
        };
    }
    let kind = match field!(kind).word()? as usize {
        descriptor::Parameter::SCALAR => Kind::Scalar,
        descriptor::Parameter::ELEMENT => Kind::Element,
        descriptor::Parameter::BUFFER => Kind::Buffer,
        descriptor::Parameter::PORTION => Kind::Portion,
        descriptor::Parameter::POINTER => Kind::Pointer,
        _ => Kind::Primitive,
    };
    let parameter = Parameter {
        name: field!(name).follow_text()?,
        type_name: short_name(&field!(type_name).follow_text()?),
        kind,
        offset: field!(offset).word()? as usize,
        size: field!(size).word()? as usize,
        align: field!(align).word()? as usize,
        writes: field!(writes).word()? != 0,
    };
    Some((parameter, field!(is_plain).word()? != 0))
}
