//! Integers of 256 bits, as two lanes of 128. LLVM makes them for the high half of a 128-bit product.

use super::lane::Lane;
use crate::llvm::{Opcode, Value};

/// Whether the instruction has such an integer, and does not treat its halves alike.
pub fn is_arithmetic(value: Value) -> bool {
    let by_halves =
        [Opcode::AND, Opcode::OR, Opcode::XOR, Opcode::SELECT, Opcode::FREEZE, Opcode::BITCAST];
    let mut types = value.operands().into_iter().chain([value]).map(Value::ty);
    !by_halves.iter().any(|it| value.is(*it)) && types.any(|it| it.integer_bits() == Some(256))
}

pub fn arithmetic(value: Value, operands: &[Vec<Lane>]) -> Option<Vec<Lane>> {
    let (operands, number): (Vec<_>, _) =
        (operands.iter().map(Vec::as_slice).collect(), |it| Lane::number(128, it));
    let distance = || value.operand(1).halves().map(|it| it[0]).filter(|it| (1..256).contains(it));
    Some(match (value.opcode()?, &operands[..]) {
        (Opcode::ZEXT, [[low]]) => vec![low.resize(128), number(0)],
        (Opcode::SEXT, [[low]]) => {
            vec![low.resize_signed(128), low.is_negative().resize_signed(128)]
        }
        (Opcode::TRUNC, [[low, _]]) => vec![low.resize(value.ty().integer_bits()?)],
        (Opcode::ADD, [[a, a_high], [b, b_high]]) => {
            let low = a.apply("+", b);
            vec![low.clone(), a_high.apply("+", b_high).apply("+", &low.less(a, false).resize(128))]
        }
        (Opcode::MUL, [[a, a_high], [b, b_high]]) => {
            let carried = Lane::int(128, format!("wide_mul_high({a},{b})"));
            vec![
                a.apply("*", b),
                carried.apply("+", &a.apply("*", b_high)).apply("+", &a_high.apply("*", b)),
            ]
        }
        (Opcode::LSHR, [[low, high], _]) => match distance()? {
            by @ 128.. => vec![high.apply(">>", &number(by - 128)), number(0)],
            by => vec![
                low.apply(">>", &number(by)).apply("|", &high.apply("<<", &number(128 - by))),
                high.apply(">>", &number(by)),
            ],
        },
        (Opcode::SHL, [[low, high], _]) => match distance()? {
            by @ 128.. => vec![number(0), low.apply("<<", &number(by - 128))],
            by => vec![
                low.apply("<<", &number(by)),
                high.apply("<<", &number(by)).apply("|", &low.apply(">>", &number(128 - by))),
            ],
        },
        (Opcode::ICMP, [[a, a_high], [b, b_high]]) => {
            // The low halves have no sign, and LLVM numbers those comparisons 4 lower.
            let predicate = value.predicate();
            let of_lows = super::expressions::compare_integers(
                if predicate >= 38 { predicate - 4 } else { predicate },
                a,
                b,
            );
            vec![
                a_high.equals(b_high).select(
                    &of_lows,
                    &super::expressions::compare_integers(predicate, a_high, b_high),
                ),
            ]
        }
        _ => return None,
    })
}
