//! The device operations of `crosslane-kernel`'s `arch` module, in PTX.

use super::memory::{Space, space_of};
use super::shaped;
use crate::llvm::{Builder, Module, Opcode, Value};
use crate::passes::Facts;
use anyhow::{Context, Result};
use crosslane_abi::CONTEXT_BYTES;
use crosslane_abi::manifest::{Form, Signature};
use crosslane_abi::operation::{Access, Order, Reach};

/// The block's dynamic shared memory: the launch's control block and ticket, then group memory.
const SHARED: &str = "crosslane_shared";

/// IR that defines the operations that need no knowledge of their callers.
pub fn definitions((signature, facts): (&Signature, &Facts)) -> String {
    let mut text = format!(
        "@{SHARED} = external addrspace(3) global [0 x i8], align 16
         @crosslane_stack_end = internal addrspace(3) global i32 undef\n"
    );
    let mut define = |signature: &str, body: &str| {
        let (result, rest) = signature.split_once(' ').expect("it has a result");
        text += &format!(
            "define linkonce_odr {result} @crosslane.{rest} alwaysinline convergent nounwind {{\n{body}\n}}\n"
        );
    };
    let (threads, may_be_shaped) = (signature.block_size(), signature.has_axes());
    let is_linear = !may_be_shaped && signature.form != Form::Gpu;
    let is_fixed = matches!(signature.form, Form::Groups { .. } | Form::Task);
    let registers = [
        ("thread", "tid", 0),
        ("block", "ctaid", 0),
        ("block_size", "ntid", 1),
        ("grid_size", "nctaid", 1),
    ];
    for (name, register, least) in registers {
        let read = |axis| format!("call i32 @llvm.nvvm.read.ptx.sreg.{register}.{axis}()");
        let x = match threads {
            Some(threads) if is_fixed && name == "block_size" => format!("add i32 0, {threads}"),
            Some(threads) if name == "thread" => {
                format!("call range(i32 0, {threads}) i32 @llvm.nvvm.read.ptx.sreg.tid.x()")
            }
            _ => read("x"),
        };
        let [y, z] = ["y", "z"]
            .map(|axis| if is_linear { format!("add i32 0, {least}") } else { read(axis) });
        let body = format!(
            "%x = {x}\n%y = {y}\n%z = {z}
             %is_x = icmp eq i32 %axis, 0
             %is_y = icmp eq i32 %axis, 1
             %other = select i1 %is_y, i32 %y, i32 %z
             %value = select i1 %is_x, i32 %x, i32 %other
             ret i32 %value"
        );
        define(&format!("i32 {name}(i32 %axis)"), &body);
    }
    let places = ["thread", "block"]
        .iter()
        .flat_map(|name| (0..3).map(move |axis| (name, axis)))
        .enumerate();
    let any = |(n, (name, axis))| {
        format!(
            "%v{n} = call i32 @crosslane.{name}(i32 {axis})\n%any{} = or i32 %any{n}, %v{n}\n",
            n + 1
        )
    };
    define(
        "i1 is_first()",
        &format!(
            "%any0 = add i32 0, 0\n{}%is = icmp eq i32 %any6, 0\nret i1 %is",
            places.map(any).collect::<String>()
        ),
    );

    for name in ["ex2", "lg2", "sin", "cos", "rsqrt", "sqrt", "rcp"] {
        define(
            &format!("float approximate.{name}(float %x)"),
            &format!(
                "%y = call float asm \"{name}.approx.ftz.f32 $0, $1;\", \"=f,f\"(float %x) memory(none) willreturn nounwind\nret float %y"
            ),
        );
    }

    let at = |offset| {
        format!("ptr addrspace(3) getelementptr (i8, ptr addrspace(3) @{SHARED}, i64 {offset})")
    };
    define("ptr group_memory()", &format!("ret ptr addrspacecast ({} to ptr)", at(CONTEXT_BYTES)));
    let arena_end = CONTEXT_BYTES + facts.group_memory;
    define("ptr launch_memory()", &format!("ret ptr addrspacecast ({} to ptr)", at(arena_end)));
    // A global address is the same as its generic one. The optimiser would cancel two casts.
    for name in ["global", "anchored"] {
        define(
            &format!("ptr {name}(ptr %any)"),
            "%bits = ptrtoint ptr %any to i64\n%global = inttoptr i64 %bits to ptr addrspace(1)\n%again = addrspacecast ptr addrspace(1) %global to ptr\nret ptr %again",
        );
    }

    let assembly = |result: &str, template: &str, constraints: &str, arguments: &str| match result {
        "void" => format!(
            "call void asm sideeffect \"{template}\", \"{constraints}\"({arguments}) convergent\nret void"
        ),
        _ => format!(
            "%result = call {result} asm sideeffect \"{template}\", \"{constraints}\"({arguments}) convergent\nret {result} %result"
        ),
    };
    // A barrier does not wait for threads that have exited, so where one can, the others count.
    let can_exit = facts.effects.panics;
    let group_barrier = match can_exit {
        true => {
            "{ .reg .pred p; .reg .u32 n; setp.eq.u32 p, 0, 0; barrier.red.popc.u32 n, 0, p; setp.ne.u32 p, n, $0; @p exit; }"
        }
        false => "barrier.sync 0;",
    };
    let group_warp_barrier = match can_exit {
        true => {
            "{ .reg .pred p; .reg .b32 m; bar.warp.sync $0; setp.eq.u32 p, 0, 0; vote.sync.ballot.b32 m, p, $0; setp.ne.u32 p, m, $0; @p exit; }"
        }
        false => "bar.warp.sync $0;",
    };
    define("void barrier()", &assembly("void", "barrier.sync 0;", "~{memory}", ""));
    define(
        "void group_barrier(i32 %threads)",
        &assembly("void", group_barrier, "r,~{memory}", "i32 %threads"),
    );
    let if_panics =
        if can_exit { "call void @crosslane.group_barrier(i32 %threads)\n" } else { "" };
    define("void group_panic_barrier(i32 %threads)", &format!("{if_panics}ret void"));
    define(
        "void warp_barrier(i32 %mask)",
        &assembly("void", "bar.warp.sync $0;", "r,~{memory}", "i32 %mask"),
    );
    define(
        "void group_warp_barrier(i32 %mask)",
        &assembly("void", group_warp_barrier, "r,~{memory}", "i32 %mask"),
    );
    for (name, mode, clamp) in
        [("", "idx", 31), ("_up", "up", 0), ("_down", "down", 31), ("_xor", "bfly", 31)]
    {
        let body = format!(
            "%result = call i32 @llvm.nvvm.shfl.sync.{mode}.i32(i32 %mask, i32 %word, i32 %by, i32 {clamp})\nret i32 %result"
        );
        define(&format!("i32 shuffle{name}(i32 %mask, i32 %word, i32 %by)"), &body);
    }
    define(
        "i32 ballot(i32 %mask, i32 %vote)",
        "%is = icmp ne i32 %vote, 0\n%result = call i32 @llvm.nvvm.vote.ballot.sync(i32 %mask, i1 %is)\nret i32 %result",
    );
    // A vote on each bit is faster than `match.any`, which takes a turn for each distinct value. With
    // masks in place of `bfe`, `ptxas` 13.0 can run out of predicates.
    let vote = |bit| {
        format!(
            "bfe.s32 own, $2, {bit}, 1; setp.ne.u32 p, own, 0; vote.sync.ballot.b32 b, p, $1; lop3.b32 all, all, b, own, 0x90; "
        )
    };
    let votes: String = (0..8).map(vote).collect();
    let template = format!(
        "{{ .reg .pred p; .reg .b32 b, own, all; mov.b32 all, $1; {votes}mov.b32 $0, all; }}"
    );
    define(
        "i32 match_byte(i32 %mask, i32 %byte)",
        &assembly("i32", &template, "=r,r,r", "i32 %mask, i32 %byte"),
    );
    define(
        "void store_vector(ptr %to, i32 %a, i32 %b, i32 %c, i32 %d)",
        &assembly(
            "void",
            "st.relaxed.gpu.global.v4.b32 [$0], {$1, $2, $3, $4};",
            "l,r,r,r,r,~{memory}",
            "ptr %to, i32 %a, i32 %b, i32 %c, i32 %d",
        ),
    );
    define(
        "void prefetch(i64 %address)",
        "call void asm sideeffect \"prefetch.L2 [$0];\", \"l\"(i64 %address) memory(inaccessiblemem: readwrite)\nret void",
    );
    define("i1 host_is_reading()", "ret i1 true");
    define("i1 may_block_host()", "ret i1 false");
    define("i64 clock()", &assembly("i64", "mov.u64 $0, %globaltimer;", "=l", ""));
    define("void sleep(i32 %time)", &assembly("void", "nanosleep.u32 $0;", "r", "i32 %time"));
    define("void exit()", "call void @llvm.nvvm.exit()\nunreachable");

    // The stack grows down, from the same address in every thread.
    let margin = facts.stack_margin;
    let top = "%top = call i32 asm sideeffect \"stacksave.u32 $0;\", \"=r\"()";
    let end = "ptr addrspace(3) @crosslane_stack_end";
    define(
        "void limit_stack(i32 %bytes)",
        &format!(
            "{top}\n%bottom = sub i32 %top, %bytes\n%end = add i32 %bottom, {margin}\nstore i32 %end, {end}\nret void"
        ),
    );
    define(
        "i1 stack_is_low()",
        &format!(
            "{top}\n%end = load i32, {end}\n%left = sub i32 %top, %end\n%is = icmp slt i32 %left, 0\nret i1 %is"
        ),
    );
    text + &shaped::definitions(may_be_shaped)
}

/// Gives a function that calls `crosslane.enter` the launch's control block and ticket directly.
/// Other functions read them from shared memory, where they are stored only if some function does.
pub fn pass_context(module: &Module<'_>) {
    let (entries, mut is_stored) = (module.calls("crosslane.enter"), false);
    let shared = || module.variable(SHARED).unwrap_or_else(|| module.declare_shared(SHARED));
    for (number, name) in ["crosslane.control", "crosslane.ticket"].into_iter().enumerate() {
        for call in module.calls(name) {
            let value = match entries.iter().find(|it| it.function() == call.function()) {
                Some(entry) => entry.operand(number),
                None => {
                    is_stored = true;
                    let builder = Builder::before(call);
                    builder.load(call.ty(), builder.offset(shared(), 8 * number as u64))
                }
            };
            call.replace(value);
        }
    }
    for entry in entries {
        for number in (0..2).filter(|_| is_stored) {
            let builder = Builder::before(entry);
            builder.store(entry.operand(number), builder.offset(shared(), 8 * number as u64));
        }
        entry.erase();
    }
}

fn scope(call: Value, operand: usize) -> Result<&'static str> {
    let reach = call.operand(operand).integer().and_then(Reach::from_operand);
    Ok(match reach.context("the scope of an atomic operation is not a constant")? {
        Reach::Group => "cta",
        Reach::Device => "gpu",
        Reach::System => "sys",
    })
}

/// An ordering that is only known at run time gets the strongest.
fn order(call: Value, operand: usize) -> Order {
    call.operand(operand).integer().and_then(Order::from_operand).unwrap_or(Order::SeqCst)
}

/// LLVM's own atomic instructions would lose their ordering or their scope on this target.
pub fn lower_atomics(module: &Module<'_>) -> Result<()> {
    for call in module.calls("crosslane.fence") {
        let kind = if order(call, 1) == Order::SeqCst { "sc" } else { "acq_rel" };
        let template = format!("fence.{kind}.{};", scope(call, 0)?);
        Builder::before(call).assembly(call.ty(), (&template, "~{memory}", true), &[]);
        call.erase();
    }
    for (bits, class) in [(32, 'r'), (64, 'l')] {
        for call in module.calls(&format!("crosslane.atomic{bits}")) {
            let access = call.operand(0).integer().and_then(Access::from_operand);
            let access = access.context("the kind of an atomic operation is not a constant")?;
            let (builder, scope, order) = (Builder::before(call), scope(call, 1)?, order(call, 2));
            let (address, space) = match space_of(call.operand(3)) {
                Some(space @ (Space::Global | Space::Shared)) => {
                    let address = builder.cast(
                        Opcode::SPACE_CAST,
                        call.operand(3),
                        module.context.pointer(space as u32),
                    );
                    (address, if space == Space::Global { ".global" } else { ".shared" })
                }
                _ => (call.operand(3), ""),
            };
            let (fence, semantics) = match (order, access) {
                (Order::Relaxed, _) => (false, "relaxed"),
                (_, Access::Load) => (order == Order::SeqCst, "acquire"),
                (_, Access::Store) => (order == Order::SeqCst, "release"),
                (Order::Acquire, _) => (false, "acquire"),
                (Order::Release, _) => (false, "release"),
                _ => (order == Order::SeqCst, "acq_rel"),
            };
            let (how, fence) = (
                format!("{semantics}.{scope}{space}"),
                if fence { format!("fence.sc.{scope}; ") } else { String::new() },
            );
            let update = |operation: &str| format!("atom.{how}.{operation}{bits} $0, [$1], $2;");
            let instruction = match access {
                Access::Load => format!("ld.{how}.b{bits} $0, [$1];"),
                Access::Store => format!("st.{how}.b{bits} [$1], $2;"),
                Access::Compare => format!("atom.{how}.cas.b{bits} $0, [$1], $2, $3;"),
                Access::Swap => update("exch.b"),
                Access::Add => update("add.u"),
                Access::And => update("and.b"),
                Access::Or => update("or.b"),
                Access::Xor => update("xor.b"),
                Access::Min => update("min.u"),
                Access::Max => update("max.u"),
                Access::MinSigned => update("min.s"),
                Access::MaxSigned => update("max.s"),
                Access::AddFloat => update("add.f"),
            };
            let constraints = format!("={class},l,{class},{class},~{{memory}}");
            let arguments = [address, call.operand(4), call.operand(5)];
            call.replace(builder.assembly(
                call.ty(),
                (&(fence + &instruction), &constraints, true),
                &arguments,
            ));
        }
    }
    Ok(())
}
