//! Moves the messages of panics out of a kernel's code and into its manifest.
//!
//! By now each panic is a call of an undefined `crosslane.panic_with_*`, with `core`'s panic
//! functions inlined before it. A message of text and of a few plain numbers is listed, and the
//! thread reports only those numbers. For any other, the thread runs `core::fmt`.

use super::link::Linker;
use crate::base::{hash, symbol};
use crate::llvm::{Builder, Module, Opcode, Pointer, Type, Value};
use anyhow::Result;
use crosslane_abi::Fault;
use crosslane_abi::manifest::{self, Message, Piece, Sites};

/// Bytes of a `fmt::Arguments` template, which `rust/layout_probe.rs` checks. A byte below
/// `LONG_TEXT` is the length of the text that follows it.
const END: u8 = 0;
const LONG_TEXT: u8 = 0x80;
const NEXT_ARGUMENT: u8 = 0xc0;
const NUMBERED_ARGUMENT: u8 = 0xc8;

pub fn resolve(linker: &mut Linker<'_, '_>, sites: &mut Sites) -> Result<bool> {
    let (module, mut has_changed) = (linker.module, false);
    for kind in ["text", "template"] {
        // Linking removes dead code, so the calls are listed again after it.
        let calls = || module.calls(&format!("crosslane.panic_with_{kind}"));
        if calls().is_empty() {
            continue;
        }
        has_changed = true;
        let listed = linker.provide("crosslane.fault")?;
        for call in calls() {
            let mut reader =
                Reader { module, call, message: Message::default(), values: Vec::new() };
            if reader.read(kind == "text").is_some() {
                reader.report(listed, sites);
            }
        }
        if !calls().is_empty() {
            let formatted = linker.provide(&format!("crosslane.fault_with_{kind}"))?;
            calls().into_iter().for_each(|call| call.set_callee(formatted));
        }
    }
    Ok(has_changed)
}

/// Calls `listed`, which is `crosslane.fault`, to panic with a message.
pub fn raise(
    builder: &Builder,
    listed: Value,
    (place, message): (Value, Message),
    values: &[Value],
    sites: &mut Sites,
) {
    let (word, id) = (place.ty(), hash(&message));
    let values = values.iter().copied().chain(std::iter::repeat(word.zero())).take(Fault::VALUES);
    builder.call(listed, &[place, word.constant(id)].into_iter().chain(values).collect::<Vec<_>>());
    sites.messages.push((id, message));
}

struct Reader<'a> {
    module: &'a Module<'a>,
    call: Value,
    message: Message,
    /// The address, the type and the meaning of each number in the message.
    values: Vec<(Value, Type, manifest::Value)>,
}

impl Reader<'_> {
    fn read(&mut self, is_text: bool) -> Option<()> {
        let [_, first, second] = self.call.arguments()[..] else { return None };
        if is_text {
            self.message.0.push(Piece::Text(first.pointer().text(second.integer()?)?));
            return Some(());
        }
        let (template, mut next) = (first.pointer().bytes()?, 0);
        let mut rest = &template[..];
        loop {
            let (&code, after) = rest.split_first()?;
            let (number, after) = match code {
                END => return (self.values.len() <= Fault::VALUES).then_some(()),
                LONG_TEXT | NUMBERED_ARGUMENT => {
                    after.split_first_chunk().map(|(it, rest)| (u16::from_le_bytes(*it), rest))?
                }
                NEXT_ARGUMENT => (next, after),
                1..LONG_TEXT => (code.into(), after),
                _ => return None,
            };
            if code <= LONG_TEXT {
                let (text, after) = after.split_at_checked(number.into())?;
                self.message.0.push(Piece::Text(str::from_utf8(text).ok()?.into()));
                rest = after;
            } else {
                let argument = second.pointer().plus(16 * u64::from(number));
                self.argument(self.stored(argument)?, self.stored(argument.plus(8))?)?;
                (rest, next) = (after, number + 1);
            }
        }
    }

    /// Reads the value at `address` as `formatter` would show it.
    fn argument(&mut self, mut address: Value, formatter: Value) -> Option<()> {
        let path = symbol::path(&formatter.name());
        let (mut name, style) = match path.split_once("<impl core::fmt::") {
            Some((_, rest)) => rest
                .strip_suffix(">::fmt")?
                .split_once(" for ")
                .map(|(style, name)| (name, style))?,
            None => {
                path.strip_prefix('<')?.strip_suffix(">::fmt")?.rsplit_once(" as core::fmt::")?
            }
        };
        while let Some(target) = name.strip_prefix('&') {
            let (data, extra) =
                (self.stored(address.pointer())?, self.stored(address.pointer().plus(8)));
            match (target, style) {
                ("str", "Display") => {
                    self.message.0.push(Piece::Text(data.pointer().text(extra?.integer()?)?));
                    return Some(());
                }
                // A vtable has a destructor, a size and an alignment before its methods.
                ("dyn core::fmt::Debug", "Debug") => {
                    return self.argument(data, self.stored(extra?.pointer().plus(24))?);
                }
                _ => (address, name) = (data, target),
            }
        }
        let context = self.module.context;
        let bits = || {
            name.get(1..)?
                .replace("size", "64")
                .parse()
                .ok()
                .filter(|it| [8, 16, 32, 64].contains(it))
        };
        let (of, value) = match name {
            "f32" => (context.integer(32), manifest::Value::F32),
            "f64" => (context.integer(64), manifest::Value::F64),
            "bool" => (context.integer(8), manifest::Value::Bool),
            "char" => (context.integer(32), manifest::Value::Char),
            _ if name.starts_with('u') => (context.integer(bits()?), manifest::Value::Unsigned),
            _ if name.starts_with('i') => (context.integer(bits()?), manifest::Value::Signed),
            _ => return None,
        };
        self.values.push((address, of, value));
        self.message.0.push(match style {
            "Display" => Piece::Display(value),
            "Debug" => Piece::Debug(value),
            _ => return None,
        });
        Some(())
    }

    /// The word at an address when the call is made, if it is a constant's or was stored just before.
    fn stored(&self, at: Pointer) -> Option<Value> {
        if at.base.is_variable() && !at.base.is_mutable() {
            let piece = at
                .base
                .pieces()
                .into_iter()
                .find(|(start, it)| *start == at.offset && it.ty().address_space().is_some());
            return piece
                .map(|it| it.1)
                .or_else(|| Some(self.module.context.integer(64).constant(at.word()?)));
        }
        let mut instruction = at.base.is(Opcode::ALLOCA).then_some(self.call)?;
        // The bound ends the walk in a loop that nothing enters.
        for _ in 0..1000 {
            instruction =
                instruction.previous().or_else(
                    || match instruction.block().predecessors()[..] {
                        [only] => Some(only.terminator()),
                        _ => None,
                    },
                )?;
            if instruction.is(Opcode::STORE) {
                let (to, value) = (instruction.accessed().pointer(), instruction.operand(0));
                let size = self.module.size_of(value.ty());
                match to.base == at.base {
                    true if to == at && size == 8 => return Some(value),
                    true if to.offset >= at.offset + 8 || to.offset + size <= at.offset => {}
                    false if to.base.is(Opcode::ALLOCA) => {}
                    _ => return None,
                }
            } else if instruction.is(Opcode::CALL) {
                let name = instruction.called_function()?.name();
                let is_elsewhere = || {
                    instruction.operand(0).pointer().base != at.base
                        && instruction.operand(0).pointer().base.is(Opcode::ALLOCA)
                };
                if !name.starts_with("llvm.") || name.starts_with("llvm.mem") && !is_elsewhere() {
                    return None;
                }
            }
        }
        None
    }

    fn report(self, listed: Value, sites: &mut Sites) {
        let (builder, word) = (Builder::before(self.call), self.module.context.integer(64));
        let load = |&(address, of, value): &(Value, Type, manifest::Value)| {
            let (number, is_signed) = (builder.load(of, address), value == manifest::Value::Signed);
            builder.cast(if is_signed { Opcode::SEXT } else { Opcode::ZEXT }, number, word)
        };
        let values: Vec<_> = self.values.iter().map(load).collect();
        raise(&builder, listed, (self.call.operand(0), self.message), &values, sites);
        self.call.erase();
    }
}
