//! Long copies and fills, which LLVM would make a byte at a time.

use crate::llvm::{Machine, Module};
use anyhow::Result;
use std::collections::BTreeSet;

/// LLVM expands a shorter copy or fill into accesses as wide as its alignment allows.
const LONG: u64 = 128;
const STEP: u64 = 64;

/// Turns each copy or fill that may be long, and is aligned to words, into a call of a loop of short ones.
/// Returns whether there was any.
pub fn widen(module: &Module<'_>, machine: &Machine) -> Result<bool> {
    let mut calls = Vec::new();
    for (intrinsic, addresses) in [("memcpy.p0.p0.i64", 2), ("memset.p0.i64", 1)] {
        for call in module.calls(&format!("llvm.{intrinsic}")) {
            let align = (0..addresses).map(|it| call.argument_alignment(it)).fold(16, u64::min);
            let is_long = call.operand(2).integer().is_none_or(|it| it >= LONG);
            if is_long && align >= 4 && call.operand(3).integer() == Some(0) {
                calls.push((call, (intrinsic, align)));
            }
        }
    }
    if calls.is_empty() {
        return Ok(false);
    }
    // A definition is linked only if something calls it.
    for (call, kind) in &calls {
        call.set_callee(module.declare(&name(*kind), call.call_signature()));
    }
    let kinds: BTreeSet<_> = calls.iter().map(|it| it.1).collect();
    module.link_text(&kinds.into_iter().map(definition).collect::<String>(), machine).map(|()| true)
}

fn name((intrinsic, align): (&str, u64)) -> String {
    format!("crosslane.{intrinsic}.by{align}")
}

fn definition(kind @ (intrinsic, align): (&str, u64)) -> String {
    let (source, advance, from) = match intrinsic.starts_with("memcpy") {
        true => (
            "ptr",
            "%from.at = getelementptr i8, ptr %from, i64 %at",
            format!("ptr align {align} %from.at"),
        ),
        false => ("i8", "", "i8 %from".into()),
    };
    let part = |bytes: &str| {
        format!(
            "call void @llvm.{intrinsic}(ptr align {align} %to.at, {from}, i64 {bytes}, i1 false)"
        )
    };
    format!(
        "define linkonce_odr void @{}(ptr %to, {source} %from, i64 %bytes, i1 %is_volatile) alwaysinline nounwind {{
         start:
           %whole = and i64 %bytes, -{STEP}
           %rest = sub i64 %bytes, %whole
           br label %test
         test:
           %at = phi i64 [0, %start], [%next, %step]
           %to.at = getelementptr i8, ptr %to, i64 %at
           {advance}
           %has_more = icmp ult i64 %at, %whole
           br i1 %has_more, label %step, label %end
         step:
           {}
           %next = add nuw i64 %at, {STEP}
           br label %test
         end:
           {}
           ret void
         }}\n",
        name(kind),
        part(&STEP.to_string()),
        part("%rest"),
    )
}
