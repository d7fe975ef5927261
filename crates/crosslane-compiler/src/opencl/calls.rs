//! Prints calls: as C calls, or as jumps within the machine that `frames` describes.

use super::Printer;
use super::spaces::Space;
use crate::llvm::{Block, Opcode, Value};
use crate::passes::calls::is_address_taken;
use anyhow::Result;

impl Printer<'_> {
    pub(super) fn call(&mut self, call: Value) -> Result<()> {
        let name = call
            .called_function()
            .filter(|it| it.is_declaration())
            .map(Value::name)
            .unwrap_or_default();
        if let Some(intrinsic) = name.strip_prefix("llvm.") {
            self.intrinsic(call, intrinsic)
        } else if !name.is_empty() {
            self.operation(call, name.trim_start_matches("crosslane."))
        } else if call.assembly().is_some() {
            self.black_box(call)
        } else if self.frames.jumps.contains(&call) {
            self.jump(call)
        } else {
            self.plain_call(call)
        }
    }

    /// The only assembly that is left is empty. Its results are its operands.
    fn black_box(&mut self, call: Value) -> Result<()> {
        let mut lanes = Vec::new();
        for operand in call.arguments() {
            lanes.extend(self.lanes(operand)?);
            if self.spaces.of(operand) == Space::Private && self.frames.slot(operand).is_some() {
                self.line(format!("PR(volatile m8,{})|=0;", self.lane(operand)?));
            }
        }
        self.assign(call, &lanes)
    }

    fn plain_call(&mut self, call: Value) -> Result<()> {
        let mut words = self.words(&call.arguments())?;
        let callee =
            call.called_function().map(|it| self.frames.of(it)).filter(|it| !it.is_in_machine);
        let suits = |it: Value| it.value_type() == call.call_signature() && is_address_taken(it);
        let name = match callee {
            Some(callee) => format!("f{}", callee.number),
            // A call through a pointer cannot be reached if it suits no function.
            None if call.is_indirect_call()
                && !self.module.definitions().into_iter().any(suits) =>
            {
                return Ok(());
            }
            None => {
                words.resize(self.machine_words()?, "0".into());
                words.insert(0, self.lane(call.callee())?.to_bits().text);
                "machine".into()
            }
        };
        let (frame, words) = (
            self.frames.top(call.function()),
            words.iter().flat_map(|it| [",", it]).collect::<String>(),
        );
        self.line(format!("{{N(result) t=N({name})(PASS({frame}){words});"));
        if self.frames.can_fail(call) {
            self.line(format!("if(t.failed){{{}}}", self.fail(call)));
        }
        self.assign_words(&[call], |it| format!("t.w[{it}]"))?;
        self.line("}");
        Ok(())
    }

    /// Writes each of `values` that has a home to it.
    pub(super) fn save(&mut self, values: &[Value]) -> Result<()> {
        for value in values {
            let Some(&home) = self.frames.homes.get(value) else { continue };
            for (word, at) in self.words(&[*value])?.into_iter().zip(0..) {
                self.line(format!("SAVED({})={word};", home + 8 * at));
            }
            self.fresh.insert(*value);
        }
        Ok(())
    }

    /// Reads the values that `user` needs from their homes, unless their variables are known to have them.
    pub(super) fn restore(&mut self, user: Value) -> Result<()> {
        if self.frames.homes.is_empty() || user.is(Opcode::PHI) {
            return Ok(());
        }
        let mut values = user.operands();
        if user.is(Opcode::BRANCH) {
            let phis = user.block().successors().into_iter().flat_map(Block::phis);
            let incoming = phis.flat_map(Value::incoming).filter(|it| it.0 == user.block());
            values.extend(incoming.map(|it| it.1));
        }
        for value in values {
            if let Some(&home) = self.frames.homes.get(&value)
                && self.fresh.insert(value)
            {
                self.assign_words(&[value], |it| format!("SAVED({})", home + 8 * it as u64))?;
            }
        }
        Ok(())
    }

    fn jump(&mut self, call: Value) -> Result<()> {
        let (bytes, number) = (self.frames.of(call.function()).bytes, self.numbers[&call]);
        let arguments = self.words(&call.arguments())?.into_iter().take(self.machine_words()?);
        let mut text: String =
            arguments.enumerate().map(|(at, it)| format!("a{at}={it};")).collect();
        let target = match call.called_function() {
            Some(callee) => format!("f{}", self.frames.of(callee).number),
            None => {
                text += &format!("entry={};", self.lane(call.callee())?.to_bits());
                "dispatch".into()
            }
        };
        self.line(format!(
            "{text}sp+={bytes};SAVED(-8)={number};goto {target};resume{number}:sp-={bytes};"
        ));
        self.fresh.clear();
        self.assign_words(&[call], |it| format!("r.w[{it}]"))
    }
}
