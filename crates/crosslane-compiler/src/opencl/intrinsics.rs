//! LLVM's intrinsics, which are those of the allow-list in `passes::refuse`.

use super::Printer;
use super::expressions::to_integer;
use super::lane::{Lane, Scalar, container};
use crate::llvm::Value;
use anyhow::{Context, Result, ensure};

impl Printer<'_> {
    pub(super) fn intrinsic(&mut self, call: Value, name: &str) -> Result<()> {
        let words: Vec<_> = name.split('.').collect();
        match words[0] {
            "assume" | "donothing" | "experimental" | "invariant" | "lifetime" | "sideeffect" => {
                return Ok(());
            }
            "memcpy" | "memmove" | "memset" => return self.move_bytes(call, words[0]),
            _ => {}
        }
        ensure!(!words.contains(&"i256"), "uses `llvm.{name}`, which has no form in OpenCL C");
        let operands =
            call.arguments().into_iter().map(|it| self.lanes(it)).collect::<Result<Vec<_>>>()?;
        let (to, count) = (self.scalars(call)?, operands.first().map_or(0, Vec::len));
        let at =
            |lane: usize| operands.iter().map(|it| it[lane % it.len()].clone()).collect::<Vec<_>>();
        let lanes: Option<Vec<_>> = match words[..] {
            ["vector", "reduce", operation, ..] => {
                reduce(operation, &operands.concat()).map(|it| vec![it])
            }
            [operation, "with", "overflow", ..] => {
                let pairs = (0..count).map(|lane| checked(operation, &at(lane)[0], &at(lane)[1]));
                let (results, flags): (Vec<_>, Vec<_>) = pairs.unzip();
                Some([results, flags].concat())
            }
            _ => {
                let one = |lane| {
                    integer(&words, &at(lane), to[lane])
                        .or_else(|| float(&words, &at(lane), to[lane]))
                };
                (0..to.len()).map(one).collect()
            }
        };
        self.assign(
            call,
            &lanes.with_context(|| format!("uses `llvm.{name}`, which has no form in OpenCL C"))?,
        )
    }
}

fn reduce(operation: &str, lanes: &[Lane]) -> Option<Lane> {
    let operator = match operation.trim_start_matches('f') {
        "add" => Some("+"),
        "mul" => Some("*"),
        "and" => Some("&"),
        "or" => Some("|"),
        "xor" => Some("^"),
        _ => None,
    };
    let combine = |a: Lane, b: &Lane| match (operator, a.of) {
        (Some(operator), Scalar::Float(_)) => Some(Lane::new(a.of, format!("({a}{operator}{b})"))),
        (Some(operator), _) => Some(a.apply(operator, b)),
        (None, _) => integer(&[operation], &[a.clone(), b.clone()], a.of),
    };
    lanes[1..].iter().try_fold(lanes[0].clone(), combine)
}

/// The wrapped result of an operation such as `sadd`, and whether it has overflowed.
fn checked(operation: &str, a: &Lane, b: &Lane) -> (Lane, Lane) {
    let (is_signed, bits) = (operation.starts_with('s'), a.bits());
    let operator = match &operation[1..] {
        "add" => "+",
        "sub" => "-",
        "mul" => "*",
        _ => "<<",
    };
    let result = a.apply(operator, b);
    let inverse = |operator, by: &Lane| {
        if is_signed { result.apply_signed(operator, by) } else { result.apply(operator, by) }
    };
    let overflows = match (operator, is_signed) {
        ("+", false) => result.less(a, false),
        ("-", false) => a.less(b, false),
        ("+", true) => a.apply("^", &result).apply("&", &b.apply("^", &result)).is_negative(),
        ("-", true) => a.apply("^", &result).apply("&", &a.apply("^", b)).is_negative(),
        ("<<", _) => inverse(">>", b).equals(a).not(),
        _ if bits <= 64 => {
            let wide = |it: &Lane| {
                if is_signed {
                    it.resize_signed(2 * container(bits))
                } else {
                    it.resize(2 * container(bits))
                }
            };
            wide(a).apply("*", &wide(b)).equals(&wide(&result)).not()
        }
        _ => {
            // The least number times -1 wraps to itself, and so does that divided by -1.
            let is_least = a.equals(&a.like(u128::MAX)).apply("&", &b.equals(&b.sign_bit()));
            let differs = inverse("/", a).equals(b).not();
            a.equals(&a.like(0)).select(
                &Lane::number(1, 0),
                &if is_signed { differs.apply("|", &is_least) } else { differs },
            )
        }
    };
    (result, overflows)
}

fn integer(name: &[&str], operands: &[Lane], to: Scalar) -> Option<Lane> {
    let (a, is_signed) = (operands.first()?, name[0].starts_with('s'));
    let (bits, width) = (a.bits(), container(a.bits()));
    // The prelude has each of these functions for each container.
    let call = |function: &str| Lane::int(width, format!("{function}{width}({a})"));
    let spare = Lane::number(width, (width - bits).into());
    Some(match (name, operands) {
        (["expect", ..], _) => a.clone(),
        (["is", "constant", ..], _) => Lane::number(1, 0),
        (["ptrmask", ..], [_, mask]) => a.to_bits().apply("&", mask),
        (["abs", ..], _) => a.is_negative().select(&a.negated(), a),
        (["smin" | "umin", ..], [_, b]) => a.less(b, is_signed).select(a, b),
        (["smax" | "umax", ..], [_, b]) => a.less(b, is_signed).select(b, a),
        (["scmp" | "ucmp", ..], [_, b]) => b
            .less(a, is_signed)
            .resize(to.bits())
            .apply("-", &a.less(b, is_signed).resize(to.bits())),
        (["ctpop", ..], _) => call("ones").resize(bits),
        (["ctlz", ..], _) => call("leading").apply("-", &spare).resize(bits),
        (["cttz", ..], _) => {
            integer(&["ctpop"], &[a.not().apply("&", &a.apply("-", &a.like(1)))], to)?
        }
        (["bswap", ..], _) => call("swap").apply(">>", &spare).resize(bits),
        (["bitreverse", ..], _) => call("mirror").apply(">>", &spare).resize(bits),
        ([direction @ ("fshl" | "fshr"), ..], [_, b, by]) => {
            // Two shifts stand for one by the width less `by`, which may be the whole width.
            let (one, by) = (
                a.like(1),
                if bits.is_power_of_two() {
                    by.apply("&", &a.like((bits - 1).into()))
                } else {
                    by.apply("%", &a.like(bits.into()))
                },
            );
            let rest = a.like((bits - 1).into()).apply("-", &by);
            match *direction {
                "fshl" => a.apply("<<", &by).apply("|", &b.apply(">>", &one).apply(">>", &rest)),
                _ => b.apply(">>", &by).apply("|", &a.apply("<<", &one).apply("<<", &rest)),
            }
        }
        (
            [operation @ ("sadd" | "ssub" | "sshl" | "uadd" | "usub" | "ushl"), "sat", ..],
            [_, b],
        ) => {
            let ((result, overflows), least) = (checked(operation, a, b), a.sign_bit());
            let limit = match *operation {
                _ if is_signed => a.is_negative().select(&least, &least.not()),
                "usub" => a.like(0),
                _ => a.like(u128::MAX),
            };
            overflows.select(&limit, &result)
        }
        _ => return None,
    })
}

fn float(name: &[&str], operands: &[Lane], to: Scalar) -> Option<Lane> {
    let a = operands.first()?;
    let function = match (name, operands) {
        (["sqrt", ..], _) if a.bits() == 32 => "ROOT",
        (
            [
                same
                @ ("sqrt" | "fabs" | "floor" | "ceil" | "trunc" | "round" | "copysign" | "fma"),
                ..,
            ],
            _,
        ) => same,
        (["rint" | "nearbyint" | "roundeven", ..], _) => "rint",
        (["minnum" | "minimumnum", ..], _) => "LESSER",
        (["maxnum" | "maximumnum", ..], _) => "GREATER",
        (["fmuladd", ..], [_, b, c]) => return Some(Lane::new(to, format!("({a}*{b}+{c})"))),
        ([which @ ("minimum" | "maximum"), ..], [_, b]) => {
            // Of two zeros, the lesser has the sign bit.
            let (order, of_zeros) = if *which == "minimum" { ("<", "|") } else { (">", "&") };
            let tie = a.to_bits().apply(of_zeros, &b.to_bits()).cast(to);
            return Some(Lane::new(
                to,
                format!("({a}=={b}?{tie}:{a}{order}{b}?{a}:{b}{order}{a}?{b}:{a}+{b})"),
            ));
        }
        ([conversion @ ("fptosi" | "fptoui"), "sat", ..], _) if to.bits() <= 64 => {
            return Some(saturate(a, to.bits(), *conversion == "fptosi"));
        }
        (["is", "fpclass", ..], [_, classes]) => {
            return Some(Lane::int(
                1,
                format!("((class{}({})&{classes})!=0)", a.bits(), a.to_bits()),
            ));
        }
        _ => return None,
    };
    let arguments: Vec<_> = operands.iter().map(|it| &*it.text).collect();
    Some(Lane::new(to, format!("{function}({})", arguments.join(","))))
}

/// Rust's `as`, from a float to an integer.
fn saturate(float: &Lane, bits: u32, is_signed: bool) -> Lane {
    let (past, zero) = (format!("0x1p{}f", bits - u32::from(is_signed)), Lane::number(bits, 0));
    let (least, lowest) = if is_signed {
        (zero.sign_bit(), format!("-{past}"))
    } else {
        (zero.clone(), "0.0f".into())
    };
    let (inside, most) = (to_integer(float, bits, is_signed), least.not());
    Lane::int(
        bits,
        format!(
            "({float}>={past}?{most}:{float}>{lowest}?{inside}:{float}=={float}?{least}:{zero})"
        ),
    )
}
