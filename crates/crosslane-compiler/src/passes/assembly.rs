//! Inline assembly: the PTX of `ptx!`, and the little x86 that portable crates rely on.

use crate::llvm::{Builder, Module, Type, Value};
use crosslane_abi::operation::PTX_MARK;
use std::collections::HashMap;

/// Starts the template of assembly that has been converted from [`PTX_MARK`].
const PTX: &str = "// inline PTX\n\t";

pub enum Language {
    /// No instruction, as in `black_box`.
    Nothing,
    Ptx,
    Cpuid,
    Host,
}

pub fn language(instruction: Value) -> Option<Language> {
    let (template, ..) = instruction.assembly()?;
    Some(match &*template {
        "" => Language::Nothing,
        _ if template.starts_with(PTX) => Language::Ptx,
        _ if template.split_whitespace().any(|it| it == "cpuid") => Language::Cpuid,
        _ => Language::Host,
    })
}

pub fn convert(module: &Module<'_>, call: Value) {
    let (template, constraints, has_effects) = call.assembly().expect("the caller has checked");
    let is_comment =
        |line: &str| line.is_empty() || ["#", "//", "/*"].iter().any(|it| line.starts_with(it));
    let (mark, lines) = match template.strip_prefix(PTX_MARK) {
        Some(rest) => rest
            .split_once('\n')
            .map(|(mark, lines)| (mark, format!("{PTX}{lines}")))
            .unwrap_or((rest, String::new())),
        None if template.lines().map(str::trim).all(is_comment) => ("", String::new()),
        None if template.starts_with("sqrts")
            && template.lines().count() == 1
            && call.ty().float_bits().is_some() =>
        {
            let sqrt = module
                .declare(&format!("llvm.sqrt.{}", call.ty()), call.ty().function(&[call.ty()]));
            let root = Builder::before(call).call(sqrt, &call.arguments());
            return call.replace(root);
        }
        None => return,
    };
    let words: Vec<_> = mark.split_whitespace().collect();
    let widths = words.chunks_exact(2).filter_map(|it| {
        Some((it[0].trim_matches(|c: char| !c.is_ascii_digit()).parse().ok()?, it[1].parse().ok()?))
    });
    let Some(constraints) = registers(call, &constraints, &widths.collect()) else { return };
    // rustc asks for each operand's 64-bit x86 register, as `${0:q}`.
    call.set_callee(call.call_signature().assembly(
        &lines.replace(":q}", "}"),
        &constraints,
        has_effects,
    ));
    if !lines.is_empty() {
        call.add_attribute("convergent");
    }
}

/// The constraints with PTX's classes of registers. `None` if one names a register of the host's.
fn registers(call: Value, constraints: &str, widths: &HashMap<usize, u32>) -> Option<String> {
    let results = match call.ty() {
        result if result.is_void() => Vec::new(),
        result if result.is_struct() => result.parts(),
        result => vec![result],
    };
    let types: Vec<Type> =
        results.into_iter().chain(call.arguments().iter().map(|it| it.ty())).collect();
    let mut converted = Vec::new();
    for (number, constraint) in constraints.split(',').filter(|it| !it.is_empty()).enumerate() {
        let Some(prefix) = constraint.strip_suffix('r') else {
            match constraint {
                _ if constraint == "~{memory}" || constraint.parse::<u32>().is_ok() => {
                    converted.push(constraint.into())
                }
                _ if constraint.starts_with('~') => {}
                _ => return None,
            }
            continue;
        };
        let of = *types.get(number)?;
        let class = match (widths.get(&number).copied().or(of.integer_bits()), of.float_bits()) {
            (_, Some(32)) => 'f',
            (_, Some(_)) => 'd',
            (Some(..=16), _) => 'h',
            (Some(32), _) => 'r',
            _ => 'l',
        };
        converted.push(format!("{prefix}{class}"));
    }
    Some(converted.join(","))
}
