//! Finds what is left in an optimised kernel that a GPU cannot do.
//!
//! Intrinsics are allowed by list, since one that a target cannot select ends the process.

use super::assembly::{Language, language};
use super::statics::HIDDEN;
use super::{BODY, effects, stand_ins};
use crate::base::symbol;
use crate::llvm::{Frame, Module, Opcode, Value};
use std::collections::{HashSet, VecDeque};

const INTRINSICS: &str = "abs assume bitreverse bswap ceil copysign ctlz ctpop cttz donothing expect \
    experimental.noalias.scope.decl fabs floor fma fmuladd fptosi.sat fptoui.sat fshl fshr invariant \
    is.constant is.fpclass lifetime maximum maximumnum maxnum memcpy memmove memset minimum minimumnum \
    minnum nearbyint ptrmask rint round roundeven sadd scmp sideeffect smax smin smul sqrt sshl ssub \
    trunc uadd ucmp umax umin umul ushl usub vector.reduce";

/// The most stack that a CUDA thread can have.
const MAX_FRAME: u64 = 512 * 1024;

/// Why a kernel cannot run on a GPU.
#[derive(Debug)]
pub struct Refusal {
    /// Completes "it ...".
    pub reason: String,
    /// From the kernel's body inwards. Lines are zero where the bitcode has no debug information.
    pub chain: Vec<Frame>,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "it {}", self.reason)
    }
}

impl std::error::Error for Refusal {}

/// Searches breadth first, and so reports a shortest chain of calls.
pub fn check(module: &Module<'_>) -> Result<(), Refusal> {
    let body = module.function(BODY).expect("it is visible");
    let (mut seen, mut pending) =
        (HashSet::from([body]), VecDeque::from([(body, Vec::<Value>::new())]));
    while let Some((symbol, path)) = pending.pop_front() {
        let refuse = |reason, path: &[Value]| {
            Err(Refusal { reason, chain: path.iter().flat_map(|it| frames(*it)).collect() })
        };
        if let Some(reason) = against_symbol(module, symbol) {
            return refuse(reason, &path);
        }
        if !symbol.is_function() {
            pending.extend(
                symbol
                    .named_symbols()
                    .into_iter()
                    .filter(|it| seen.insert(*it))
                    .map(|it| (it, path.clone())),
            );
            continue;
        }
        for instruction in symbol.instructions() {
            let path = || [&path[..], &[instruction]].concat();
            if let Some(reason) = against_instruction(instruction) {
                return refuse(reason, &path());
            }
            pending.extend(
                instruction
                    .named_symbols()
                    .into_iter()
                    .filter(|it| seen.insert(*it))
                    .map(|it| (it, path())),
            );
        }
    }
    Ok(())
}

fn frames(instruction: Value) -> Vec<Frame> {
    let bare =
        Frame { function: instruction.function().name(), file: String::new(), line: 0, column: 0 };
    Some(instruction.frames()).filter(|it| !it.is_empty()).unwrap_or(vec![bare])
}

fn against_symbol(module: &Module<'_>, symbol: Value) -> Option<String> {
    let name = symbol.name();
    let path = symbol::path(name.trim_start_matches(HIDDEN));
    if symbol.is_variable() {
        return match () {
            () if symbol.is_thread_local() => Some(format!("uses the thread-local `{path}`")),
            () if symbol.is_declaration() => Some(format!(
                "uses the static `{path}`, which can be written; a `Global` is a static that devices share"
            )),
            () => None,
        };
    }
    if !symbol.is_declaration() {
        let bytes = effects::frame_bytes(module, symbol);
        return (bytes > MAX_FRAME).then(|| {
            format!("needs {bytes} bytes of stack, and a GPU's thread can have {MAX_FRAME}")
        });
    }
    let is_under =
        |prefixes: &[&str]| prefixes.iter().any(|it| path.trim_start_matches('<').starts_with(it));
    let is_listed = |intrinsic: &str| {
        let rests = INTRINSICS.split(' ').filter_map(|it| intrinsic.strip_prefix(it));
        rests.into_iter().any(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    Some(match name.strip_prefix("llvm.") {
        Some(intrinsic) if is_listed(intrinsic) || intrinsic.starts_with("threadlocal") => {
            return None;
        }
        Some(intrinsic) if intrinsic.starts_with("x86.") || intrinsic.starts_with("aarch64.") => {
            format!("uses an instruction of the host's CPU (`{name}`)")
        }
        Some(_) => format!("uses the LLVM intrinsic `{name}`, which Crosslane has no GPU code for"),
        None if name.starts_with("crosslane.") => return None,
        None if is_under(&["alloc::", "__rustc::__rust_"]) => "uses the heap".into(),
        None if is_under(&["std::io", "std::fs", "std::net", "std::sys::fs"]) => {
            format!("does I/O (`{path}`)")
        }
        None if is_under(&["std::thread::local", "std::sys::thread_local"]) => {
            format!("uses a thread-local (`{path}`)")
        }
        None => format!("calls `{path}`, which only the host has"),
    })
}

fn against_instruction(instruction: Value) -> Option<String> {
    let mut types = instruction.operands().into_iter().chain([instruction]).map(Value::ty);
    Some(match instruction.opcode()? {
        _ if instruction.is_atomic() => {
            // A static is the better thing to name.
            let is_static = !instruction.is(Opcode::FENCE)
                && instruction.accessed().pointer().base.is_variable();
            let reason = "uses `core::sync::atomic`, whose operations a GPU's threads would not share; use `crosslane::atomic`";
            (!is_static || !instruction.accessed().pointer().base.is_declaration())
                .then(|| reason.into())?
        }
        Opcode::CALL_BRANCH => "uses the host's assembly language".into(),
        Opcode::CALL if matches!(language(instruction), Some(Language::Host)) => {
            "uses the host's assembly language".into()
        }
        Opcode::VA_ARG => "takes C's variable arguments".into(),
        _ if types.any(|it| it.is_wider_than_f64()) => {
            "uses a float that is wider than `f64`".into()
        }
        Opcode::CALL => return None,
        _ => format!(
            "needs `{}`, which Crosslane has no GPU code for",
            stand_ins::name_of(instruction)?
        ),
    })
}
