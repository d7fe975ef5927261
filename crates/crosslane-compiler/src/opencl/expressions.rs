//! The instructions that only compute a value.

use super::lane::{Lane, Scalar};
use super::values::flatten;
use super::{Printer, huge};
use crate::llvm::{Opcode, Type, Value};
use anyhow::{Context, Result, bail};

impl Printer<'_> {
    /// The lanes of an instruction or a constant expression.
    pub(super) fn expression(&self, value: Value) -> Result<Vec<Lane>> {
        let (opcode, to) = (value.opcode().context("has an unknown value")?, self.scalars(value)?);
        if opcode == Opcode::ADDRESS && to.len() == 1 {
            return Ok(vec![self.address(value)?]);
        }
        let mut operands =
            value.operands().into_iter().map(|it| self.lanes(it)).collect::<Result<Vec<_>>>()?;
        if huge::is_arithmetic(value) {
            return huge::arithmetic(value, &operands).with_context(|| {
                format!("has the instruction `{}`, which has no form in OpenCL C", value.text())
            });
        }
        let lanes = 0..to.len();
        let is_at =
            |index: &Lane, lane: usize| index.resize(64).equals(&Lane::number(64, lane as u128));
        Ok(match (opcode, &mut operands[..]) {
            (Opcode::FREEZE, [all]) => std::mem::take(all),
            (Opcode::BITCAST, [from]) => reinterpret(from, &to),
            (Opcode::EXTRACT_VALUE, [all]) => all[self.first_lane(value)?..][..to.len()].to_vec(),
            (Opcode::INSERT_VALUE, [all, part]) => {
                all[self.first_lane(value)?..][..part.len()].clone_from_slice(part);
                std::mem::take(all)
            }
            (Opcode::EXTRACT_ELEMENT, [all, index]) => vec![match value.operand(1).integer() {
                Some(lane) => all[lane as usize % all.len()].clone(),
                None => (1..all.len()).fold(all[0].clone(), |rest, lane| {
                    is_at(&index[0], lane).select(&all[lane], &rest)
                }),
            }],
            (Opcode::INSERT_ELEMENT, [all, new, index]) => {
                let (new, known) = (new[0].cast(to[0]), value.operand(2).integer());
                let one = |lane: usize| match known {
                    Some(at) => if at == lane as u64 { &new } else { &all[lane] }.clone(),
                    None => is_at(&index[0], lane).select(&new, &all[lane]),
                };
                lanes.map(one).collect()
            }
            (Opcode::SHUFFLE, [low, high]) => {
                let both = [&low[..], high].concat();
                lanes.map(|lane| both[value.shuffled_lane(lane).unwrap_or(0)].clone()).collect()
            }
            _ => {
                // A scalar condition applies to every lane.
                let at = |lane: usize| {
                    operands.iter().map(|it| it[lane % it.len()].clone()).collect::<Vec<_>>()
                };
                lanes
                    .map(|lane| scalar(value, opcode, &at(lane), to[lane]))
                    .collect::<Result<_>>()?
            }
        })
    }

    /// The first lane of the member that an `extractvalue` or an `insertvalue` names.
    fn first_lane(&self, value: Value) -> Result<usize> {
        let (mut of, mut first) = (value.operand(0).ty(), 0);
        for index in value.member_path() {
            let members = self.module.members(of).unwrap_or_default();
            for (_, earlier) in &members[..index] {
                first += flatten(self.module, *earlier)?.len();
            }
            of = members[index].1;
        }
        Ok(first)
    }

    fn address(&self, value: Value) -> Result<Lane> {
        let (operands, mut outer) = (value.operands(), None::<Type>);
        let Lane { mut text, of: pointer } = self.lane(operands[0])?;
        for &index in &operands[1..] {
            let of = match outer {
                Some(of) if of.is_struct() => {
                    let members = self.module.members(of).unwrap_or_default();
                    let (offset, member) = members[index.integer().unwrap_or(0) as usize];
                    (text, outer) = (format!("({text}+{offset})"), Some(member));
                    continue;
                }
                Some(of) => of.parts()[0],
                None => value.indexed_type(),
            };
            let (steps, size) = (self.lane(index)?.resize_signed(64), self.module.size_of(of));
            text = match (pointer, size) {
                (_, 1) => format!("({text}+(long){steps})"),
                (Scalar::Global, _) => format!("STEP({text},{size},{steps})"),
                _ => format!("({text}+(long)({steps}*{size}))"),
            };
            outer = Some(of);
        }
        Ok(Lane::new(pointer, text))
    }
}

/// Cuts the bits of `from` into other lanes.
pub fn reinterpret(from: &[Lane], to: &[Scalar]) -> Vec<Lane> {
    let (old, new) = (from[0].bits(), to[0].bits());
    let one = |(lane, of): (u32, &Scalar)| {
        let (start, end) = (lane * new, (lane + 1) * new);
        let part = |source: u32| {
            let first = start.max(source * old);
            from[source as usize]
                .to_bits()
                .field(first - source * old, end.min((source + 1) * old) - first)
        };
        Lane::join(&(start / old..end.div_ceil(old)).map(part).collect::<Vec<_>>()).cast(*of)
    };
    (0..).zip(to).map(one).collect()
}

/// One lane of an operation that treats all its lanes alike.
fn scalar(value: Value, opcode: Opcode, operands: &[Lane], to: Scalar) -> Result<Lane> {
    let (bits, name, float) = (to.bits(), to.name(), |text| Lane::new(to, text));
    Ok(match (opcode, operands) {
        (Opcode::ADD, [a, b]) => a.apply("+", b),
        // An offset is no part of an `abs`, and hiding it would keep a stencil's loads from being vectors.
        (Opcode::SUB, [_, b])
            if value.operand(0).is_nothing()
                && !value.users().iter().all(|it| it.is(Opcode::ADDRESS)) =>
        {
            b.negated()
        }
        (Opcode::SUB, [a, b]) => a.apply("-", b),
        (Opcode::MUL, [a, b]) => a.apply("*", b),
        (Opcode::UDIV, [a, b]) => a.apply("/", b),
        (Opcode::UREM, [a, b]) => a.apply("%", b),
        (Opcode::SHL, [a, b]) => a.apply("<<", b),
        (Opcode::LSHR, [a, b]) => a.apply(">>", b),
        (Opcode::AND, [a, b]) => a.apply("&", b),
        // Drivers see consecutive addresses in a sum, but not in an `or`.
        (Opcode::OR, [a, b]) if bits == 64 && value.is_disjoint_or() => a.apply("+", b),
        (Opcode::OR, [a, b]) => a.apply("|", b),
        (Opcode::XOR, [a, b]) => a.apply("^", b),
        (Opcode::SDIV, [a, b]) => a.apply_signed("/", b),
        (Opcode::SREM, [a, b]) => a.apply_signed("%", b),
        (Opcode::ASHR, [a, b]) => a.apply_signed(">>", b),
        (Opcode::FADD, [a, b]) => float(format!("({a}+{b})")),
        (Opcode::FSUB, [a, b]) => float(format!("({a}-{b})")),
        (Opcode::FMUL, [a, b]) => float(format!("({a}*{b})")),
        (Opcode::FDIV, [a, b]) if bits == 32 => float(format!("DIVIDE({a},{b})")),
        (Opcode::FDIV, [a, b]) => float(format!("({a}/{b})")),
        (Opcode::FNEG, [a]) => float(format!("(-{a})")),
        // A driver vectorises across items only if it can see that their ids are consecutive.
        (Opcode::ZEXT, _) if bits == 64 && is_local_id(value.operand(0)) => Lane::int(64, "lid"),
        (
            Opcode::TRUNC | Opcode::ZEXT | Opcode::PTRTOINT | Opcode::PTRTOADDR | Opcode::INTTOPTR,
            [a],
        ) => a.to_bits().resize(bits),
        (Opcode::SEXT, [a]) => a.resize_signed(bits),
        (Opcode::FPTRUNC | Opcode::FPEXT | Opcode::UITOFP, [a]) if a.bits() <= 64 => {
            float(format!("({name}){a}"))
        }
        (Opcode::SITOFP, [a]) if a.bits() <= 64 => float(format!("({name}){}", a.signed())),
        (Opcode::FPTOUI | Opcode::FPTOSI, [a]) if bits <= 64 => {
            to_integer(a, bits, opcode == Opcode::FPTOSI)
        }
        (Opcode::ICMP, [a, b]) => compare_integers(value.predicate(), &a.to_bits(), &b.to_bits()),
        (Opcode::FCMP, [a, b]) => compare_floats(value.predicate(), a, b),
        (Opcode::SELECT, [condition, a, b]) => condition.select(&a.cast(to), &b.cast(to)),
        _ => bail!("has the instruction `{}`, which has no form in OpenCL C", value.text()),
    })
}

pub fn is_local_id(value: Value) -> bool {
    value.called_function().is_some_and(|it| it.name() == "crosslane.thread")
        && value.operand(0).integer() == Some(0)
}

/// Converts a float that is within the integer's range.
pub fn to_integer(float: &Lane, bits: u32, is_signed: bool) -> Lane {
    let (name, width) = if bits <= 32 { ("int", 32) } else { ("long", 64) };
    let text =
        if is_signed { format!("(u{name})({name}){float}") } else { format!("(u{name}){float}") };
    Lane::int(width, text).resize(bits)
}

pub fn compare_integers(predicate: u32, a: &Lane, b: &Lane) -> Lane {
    // LLVM numbers them from 32: `eq`, `ne`, then `gt`, `ge`, `lt` and `le` without a sign and with one.
    let is_signed = predicate >= 38;
    match predicate {
        32 => a.equals(b),
        33 => a.equals(b).not(),
        34 | 38 => b.less(a, is_signed),
        35 | 39 => a.less(b, is_signed).not(),
        36 | 40 => a.less(b, is_signed),
        _ => b.less(a, is_signed).not(),
    }
}

fn compare_floats(predicate: u32, a: &Lane, b: &Lane) -> Lane {
    // The predicate has a bit for each outcome that satisfies it: equal, greater, less and unordered.
    Lane::int(
        1,
        match predicate {
            0 => "0u".into(),
            6 => format!("(({a}<{b})|({a}>{b}))"),
            7 => format!("(({a}=={a})&({b}=={b}))"),
            1..=5 => format!("({a}{}{b})", ["==", ">", ">=", "<", "<="][predicate as usize - 1]),
            _ => return compare_floats(15 - predicate, a, b).not(),
        },
    )
}
