//! The lanes of types, variables and constants.

use super::Printer;
use super::lane::{Lane, Scalar};
use super::spaces::Space;
use crate::llvm::{Module, Opcode, Type, Value};
use anyhow::{Context, Result, bail};

/// The scalars of a type, each with its offset in bytes.
pub fn flatten(module: &Module<'_>, of: Type) -> Result<Vec<(u64, Scalar)>> {
    let scalar = match (of.integer_bits(), of.float_bits(), module.members(of)) {
        _ if of.is_void() => return Ok(Vec::new()),
        _ if of.address_space() == Some(0) => Scalar::Int(64),
        (Some(bits @ ..=128), ..) => Scalar::Int(bits),
        (Some(256), ..) => return Ok(vec![(0, Scalar::Int(128)), (16, Scalar::Int(128))]),
        (_, Some(bits), _) => Scalar::Float(bits),
        (.., Some(members)) => {
            let mut all = Vec::new();
            for (start, member) in members {
                all.extend(
                    flatten(module, member)?.into_iter().map(|(offset, it)| (start + offset, it)),
                );
            }
            return Ok(all);
        }
        _ => bail!("has a value of the type `{of}`, which OpenCL C lacks"),
    };
    Ok(vec![(0, scalar)])
}

/// How many `ulong`s hold values of these types in a call or on the stack.
pub fn count_words(module: &Module<'_>, types: impl IntoIterator<Item = Type>) -> Result<usize> {
    let of_type = |of| Ok(flatten(module, of)?.iter().map(|it| it.1.words()).sum::<usize>());
    types.into_iter().map(of_type).sum()
}

impl Printer<'_> {
    pub(super) fn scalars(&self, value: Value) -> Result<Vec<Scalar>> {
        match self.spaces.of(value) {
            Space::Global => Ok(vec![Scalar::Global]),
            _ => Ok(flatten(self.module, value.ty())?.into_iter().map(|it| it.1).collect()),
        }
    }

    pub(super) fn lanes(&self, value: Value) -> Result<Vec<Lane>> {
        if let Some(offset) = self.frames.slot(value) {
            return Ok(vec![Lane::int(64, format!("(PRIVATE+sp+{offset})"))]);
        }
        let scalars = self.scalars(value)?;
        if let Some(number) = self.numbers.get(&value) {
            let name = |lane| {
                if scalars.len() == 1 { format!("v{number}") } else { format!("v{number}_{lane}") }
            };
            return Ok(scalars
                .iter()
                .enumerate()
                .map(|(lane, of)| Lane::new(*of, name(lane)))
                .collect());
        }
        let literal = |of: Scalar, bits| Lane::number(of.bits(), bits).cast(of);
        Ok(if value.is_nothing() {
            scalars.into_iter().map(|of| literal(of, 0)).collect()
        } else if let Some(bits) = self.statics.number(value) {
            vec![literal(scalars[0], bits)]
        } else if let Some(halves) = value.halves() {
            halves.map(|it| Lane::number(128, it)).into()
        } else if value.opcode().is_some() {
            self.expression(value)?
        } else {
            let members = value.members().context("has a constant that has no form in OpenCL C")?;
            members.into_iter().map(|it| self.lanes(it)).collect::<Result<Vec<_>>>()?.concat()
        })
    }

    /// The only lane of a scalar.
    pub(super) fn lane(&self, value: Value) -> Result<Lane> {
        self.lanes(value)?.pop().context("has an operand without a value")
    }

    pub(super) fn words(&self, values: &[Value]) -> Result<Vec<String>> {
        let lanes = values.iter().map(|it| self.lanes(*it)).collect::<Result<Vec<_>>>()?;
        Ok(lanes.iter().flatten().flat_map(Lane::to_words).collect())
    }

    pub(super) fn line(&mut self, text: impl AsRef<str>) {
        self.out.extend([text.as_ref(), "\n"]);
    }

    /// Sets a value's variables.
    pub(super) fn assign(&mut self, value: Value, lanes: &[Lane]) -> Result<()> {
        for (variable, lane) in self.lanes(value)?.into_iter().zip(lanes) {
            let (lane, is_narrow) =
                (lane.cast(variable.of), matches!(variable.of, Scalar::Int(2..32)));
            // A value that is only moved is left as it is, so that a driver can still join accesses.
            let is_computed = value.is_instruction()
                && ![Opcode::LOAD, Opcode::TRUNC, Opcode::EXTRACT_ELEMENT]
                    .iter()
                    .any(|it| value.is(*it));
            self.line(format!(
                "{variable}={};",
                if is_narrow && is_computed { lane.hidden() } else { lane }
            ));
        }
        Ok(())
    }

    /// Sets the variables of `values` from the words that `word` gives for 0, 1 and so on.
    pub(super) fn assign_words(
        &mut self,
        values: &[Value],
        word: impl Fn(usize) -> String,
    ) -> Result<()> {
        let mut numbers = 0..;
        for &value in values {
            let mut next = || word(numbers.next().unwrap_or_default());
            let lanes: Vec<_> = self
                .scalars(value)?
                .into_iter()
                .map(|of| Lane::from_words(of, &mut next))
                .collect();
            self.assign(value, &lanes)?;
        }
        Ok(())
    }
}
