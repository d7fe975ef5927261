//! The operations of `crosslane-kernel`'s `arch::matrix` module, in PTX.
//!
//! An instruction's text depends on the constant operands of its call. So each call is pointed at a
//! function of its own for those constants, which is inlined.

use crate::llvm::{Module, Type, Value};
use anyhow::{Context, Result, bail};
use crosslane_abi::manifest::Target;
use crosslane_abi::operation::{Format, Tensors};
use std::collections::BTreeMap;

/// Each operation, with how many of its operands are constants, and the target that it needs.
const OPERATIONS: [(&str, usize, Tensors); 22] = [
    ("tensors", 0, Tensors::None),
    ("address", 0, Tensors::None),
    ("unknown", 0, Tensors::None),
    ("copy", 0, Tensors::Warp),
    ("commit", 0, Tensors::Warp),
    ("wait", 1, Tensors::Warp),
    ("pack", 1, Tensors::Warp),
    ("load", 1, Tensors::Warp),
    ("warp_product", 1, Tensors::Warp),
    ("warp_group_product", 5, Tensors::WarpGroup),
    ("start_pipeline", 0, Tensors::None),
    ("end_pipeline", 0, Tensors::None),
    ("start_product", 5, Tensors::Mapped),
    ("finish_products", 1, Tensors::Mapped),
    ("settle", 1, Tensors::Mapped),
    ("map", 0, Tensors::None),
    ("open_signal", 0, Tensors::Mapped),
    ("close_signal", 0, Tensors::Mapped),
    ("expect", 0, Tensors::Mapped),
    ("copy_panel", 0, Tensors::Mapped),
    ("await_signal", 0, Tensors::Mapped),
    ("count", 0, Tensors::Mapped),
];

pub fn tensors(target: Target) -> Tensors {
    match target {
        Target { capability: 90, is_exact: true } => Tensors::WarpGroup,
        Target { capability: 80.., .. } => Tensors::Warp,
        _ => Tensors::None,
    }
}

/// Redirects the module's calls, and returns IR that defines their new callees.
pub fn definitions(module: &Module<'_>, tensors: Tensors) -> Result<String> {
    let mut definitions = BTreeMap::new();
    for (operation, count, needs) in OPERATIONS {
        for call in module.calls(&format!("crosslane.matrix.{operation}")) {
            let constants: Option<Vec<_>> =
                (0..count).map(|it| call.operand(it).integer()).collect();
            let constants = constants.with_context(|| format!("`{operation}` lacks a constant"))?;
            let suffix: String = constants.iter().map(|it| format!(".{it}")).collect();
            let name = format!("crosslane.tile.{operation}{suffix}");
            let body = match tensors as u32 >= needs as u32 {
                true => body(operation, &constants, tensors)?,
                false => "unreachable".into(),
            };
            let parameter = |(index, it): (usize, &Value)| format!("{} %p{index}", spelt(it.ty()));
            let parameters: Vec<_> = call.arguments().iter().enumerate().map(parameter).collect();
            let text = format!(
                "define linkonce_odr {} @{name}({}) alwaysinline convergent nounwind {{\n{body}\n}}\n",
                spelt(call.ty()),
                parameters.join(", ")
            );
            call.set_callee(module.declare(&name, call.call_signature()));
            definitions.insert(name, text);
        }
    }
    Ok(definitions.into_values().collect())
}

/// A type of an operation's parameter or result, as IR spells it.
fn spelt(of: Type) -> String {
    of.float_bits().map_or(of.to_string(), |_| "float".into())
}

/// The body of an operation, whose parameters are `%p0` and so on.
fn body(operation: &str, constants: &[u64], tensors: Tensors) -> Result<String> {
    let statement = |template: &str, constraints: &str, operands: &str| {
        format!(
            "call void asm sideeffect \"{template}\", \"{constraints}~{{memory}}\"({operands})\nret void"
        )
    };
    let format = || match Format::from_operand(constants[0]) {
        Some(Format::Bf16) => Ok("bf16"),
        Some(Format::F16) => Ok("f16"),
        Some(Format::Tf32) => Ok("tf32"),
        other => bail!("the tensor cores cannot multiply {other:?}"),
    };
    Ok(match operation {
        "tensors" => format!("ret i32 {}", tensors as u32),
        "unknown" => "ret i32 %p0".into(),
        "address" => "%shared = addrspacecast ptr %p0 to ptr addrspace(3)
             %address = ptrtoint ptr addrspace(3) %shared to i32
             ret i32 %address"
            .into(),
        "copy" => statement("cp.async.cg.shared.global [$0], [$1], 16, $2;", "r,l,r,", "i32 %p0, ptr %p1, i32 %p2"),
        "commit" => statement("cp.async.commit_group;", "", ""),
        "wait" => {
            // `wgmma` reads through the asynchronous proxy, which a barrier alone does not order.
            let fence = if tensors as u32 >= Tensors::WarpGroup as u32 { " fence.proxy.async.shared::cta;" } else { "" };
            statement(&format!("cp.async.wait_group {};{fence}", constants[0]), "", "")
        }
        // Without tensor maps nothing uses the result, but the optimiser may have hoisted the call.
        "map" => "ret ptr null".into(),
        "start_pipeline" | "end_pipeline" => "ret void".into(),
        "finish_products" => statement(&finish(constants[0]), "", ""),
        "settle" => accumulate(&finish(0), &[("p1", "float", constants[0] as usize)], ""),
        // The fence orders the initialisation, and the group's earlier use of the tiles' memory, before
        // the copies of the asynchronous proxy.
        "open_signal" => statement(
            "mbarrier.init.shared::cta.b64 [$0], 1; st.shared.u32 [$0+8], 0; fence.proxy.async.shared::cta;",
            "r,",
            "i32 %p0",
        ),
        "close_signal" => statement("mbarrier.inval.shared::cta.b64 [$0];", "r,", "i32 %p0"),
        // This fence does the same for the reads of a room that is about to be refilled.
        "expect" => statement("fence.proxy.async.shared::cta; mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,", "i32 %p0, i32 %p1"),
        "copy_panel" => statement(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];",
            "r,l,r,r,r,",
            "i32 %p0, ptr %p1, i32 %p2, i32 %p3, i32 %p4",
        ),
        // The test acquires, at block scope, the bytes whose copies have completed the phase.
        "await_signal" => statement(
            "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done bra again; }",
            "r,r,",
            "i32 %p0, i32 %p1",
        ),
        // Each warp's release pairs with the last one's acquire, at block scope.
        "count" => "%old = call i32 asm sideeffect \"atom.acq_rel.cta.shared.inc.u32 $0, [$1+8], $2;\", \"=r,r,r,~{memory}\"(i32 %p0, i32 %p1)
             ret i32 %old"
            .into(),
        "pack" => format!(
            "%pair = call i32 asm \"cvt.rn.{}x2.f32 $0, $2, $1;\", \"=r,f,f\"(float %p1, float %p2) memory(none) willreturn nounwind
             ret i32 %pair",
            format()?
        ),
        "load" => format!(
            "%all = call {{i32, i32, i32, i32}} asm sideeffect \"ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {}, [$4];\", \"=r,=r,=r,=r,r,~{{memory}}\"(i32 %p1) convergent
             store {{i32, i32, i32, i32}} %all, ptr %p2, align 4
             ret void",
            if constants[0] == 0 { "" } else { ".trans" },
            registers(0..4)
        ),
        "warp_product" => {
            let (format, sums) = (format()?, registers(0..4));
            let depth = if format == "tf32" { 8 } else { 16 };
            let template = format!(
                "mma.sync.aligned.m16n8k{depth}.row.col.f32.{format}.{format}.f32 {sums}, {}, {}, {sums};",
                registers(8..12),
                registers(12..14)
            );
            accumulate(&template, &[("p1", "float", 4), ("p2", "i32", 4), ("p3", "i32", 2)], "")
        }
        _ => warp_group_product(format()?, constants, operation == "start_product"),
    })
}

/// Waits for all but the latest `pending` products. Each product commits itself, since `ptxas` makes an empty
/// commit a product, which has to queue for the tensor cores.
fn finish(pending: u64) -> String {
    format!("wgmma.wait_group.sync.aligned {pending};")
}

/// The body of `warp_group_product`, which with `only_starts` leaves the work in flight.
fn warp_group_product(format: &str, constants: &[u64], only_starts: bool) -> String {
    let [width, steps] = [1, 2].map(|it| constants[it] as usize);
    // The instruction's own flag is set for a `b` whose rows run along the product's rows.
    let (sums, flag) = (registers(0..width / 2), u8::from(constants[3] == 0));
    let (has_fragments, fragments) = (constants[4] != 0, width + 2 * steps);
    let step = |step: usize| {
        let (a, a_flag) = match has_fragments {
            true => (registers(fragments + 4 * step..fragments + 4 * step + 4), ""),
            false => (format!("${}", width + 2 * step), "0, "),
        };
        format!(
            "wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{format}.{format} {sums}, {a}, ${}, adds, 1, 1, {a_flag}{flag}; ",
            width + 2 * step + 1
        )
    };
    let template = format!(
        "{{ .reg .pred adds; setp.eq.u32 adds, 0, 0; wgmma.fence.sync.aligned; {}wgmma.commit_group.sync.aligned; {} }}",
        (0..steps).map(step).collect::<String>(),
        if only_starts { String::new() } else { finish(0) }
    );
    let words = if has_fragments { 4 * steps } else { 0 };
    let arrays = [("p5", "float", width / 2), ("p6", "i64", 2 * steps), ("p7", "i32", words)];
    accumulate(&template, &arrays, ",~{memory}")
}

/// A vector of an assembly statement's operands, such as `{$0, $1}`.
fn registers(numbers: std::ops::Range<usize>) -> String {
    format!("{{{}}}", numbers.map(|it| format!("${it}")).collect::<Vec<_>>().join(", "))
}

/// A body that loads `arrays`, each a parameter's name, a type and a length, and runs `template`. Its
/// operands are the new values of the first array, which are stored, and then all the loaded values.
fn accumulate(template: &str, arrays: &[(&str, &str, usize)], clobbers: &str) -> String {
    let (sums, _, count) = arrays[0];
    let (mut text, mut operands, mut constraints) =
        (String::new(), Vec::new(), vec!["=f".into(); count]);
    for &(name, of, len) in arrays {
        for index in 0..len {
            text += &format!(
                "%{name}.at.{index} = getelementptr inbounds {of}, ptr %{name}, i64 {index}
                 %{name}.{index} = load {of}, ptr %{name}.at.{index}\n"
            );
            operands.push(format!("{of} %{name}.{index}"));
            constraints.push(match of {
                "float" => index.to_string(),
                "i32" => "r".into(),
                _ => "l".into(),
            });
        }
    }
    let result = format!("{{{}}}", vec!["float"; count].join(", "));
    text += &format!(
        "%all = call {result} asm sideeffect \"{template}\", \"{}{clobbers}\"({}) convergent\n",
        constraints.join(","),
        operands.join(", ")
    );
    for index in 0..count {
        text += &format!(
            "%new.{index} = extractvalue {result} %all, {index}
             store float %new.{index}, ptr %{sums}.at.{index}\n"
        );
    }
    text + "ret void"
}
