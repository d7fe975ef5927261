//! Inserts into a foreign PTX kernel the prologue that a Rust kernel has, so that it is as cheap to
//! launch. The prologue waits for the kernel before, and reports that kernel's end. Without it each
//! launch needs an event.

use super::ptx::Module;

/// The parameters that the prologue adds: a progress word, or null, and a ticket.
const PARAMETERS: &str = ".param .u64 crosslane_word, .param .u64 crosslane_ticket";

/// PTX by which the grid's first thread stores the ticket in the progress word. The store is
/// Relaxed at system scope, and pairs with the Acquire in `Reports::progress`.
const REPORT: &str = "{ .reg .pred %crosslane_p; .reg .b32 %crosslane_r<2>; .reg .b64 %crosslane_d<2>; \
    ld.param.u64 %crosslane_d0, [crosslane_word]; ld.param.u64 %crosslane_d1, [crosslane_ticket]; \
    mov.u32 %crosslane_r0, 0; PLACES \
    setp.eq.u32 %crosslane_p, %crosslane_r0, 0; setp.ne.and.u64 %crosslane_p, %crosslane_d0, 0, %crosslane_p; \
    @%crosslane_p st.volatile.global.u64 [%crosslane_d0], %crosslane_d1; }";

/// Returns `text` with the prologue in the kernel `name`, and whether the prologue waits for the
/// kernel before. Line numbers do not change. Returns `None` if the kernel is not as simple as
/// expected.
pub fn add(text: &str, name: &str, may_overlap: bool) -> Option<(String, bool)> {
    let module = Module::parse(text).filter(|it| !it.has_name_starting_with("crosslane_"))?;
    let kernel = module.kernel_named_once(name)?;
    let ((version, version_text), (target, target_text)) =
        (module.version.clone(), module.target.clone());
    // The assembler may move a constant load ahead of the wait, and code for GPUs before 7.0 may
    // count on a warp's threads keeping step.
    let overlaps = may_overlap && !module.has_constant_loads() && target >= 70;

    let places = ["tid", "ctaid"].iter().flat_map(|it| {
        ["x", "y", "z"].map(|axis| format!(
        "mov.u32 %crosslane_r1, %{it}.{axis}; or.b32 %crosslane_r0, %crosslane_r0, %crosslane_r1; "
    ))
    });
    let (mut text, report) =
        (text.to_owned(), REPORT.replace("PLACES", &places.collect::<String>()));
    text.insert_str(
        kernel.body_start,
        &format!("{}{report}", if overlaps { "griddepcontrol.wait; " } else { "" }),
    );
    text.insert_str(
        kernel.parameters_end,
        &format!("{}{PARAMETERS}", if kernel.has_parameters { ", " } else { "" }),
    );
    if overlaps && target < 90 {
        text.replace_range(target_text, "sm_90");
    }
    if overlaps && version < (7, 8) {
        text.replace_range(version_text, "7.8");
    }
    Some((text, overlaps))
}

#[cfg(test)]
mod tests {
    use super::add;

    const PTX: &str = ".version 7.0\n.target sm_70\n.address_size 64\n// .globl one ( {\n\
        .visible .entry one_more() { ret; }\n\
        .visible .entry one(.param .u64 one_0 /* ) */)\n.maxntid 32, 1, 1\n{\n.reg .b64 %rd;\nret;\n}\n";

    #[test]
    fn only_the_named_kernel_changes() {
        let (text, overlaps) = add(PTX, "one", true).unwrap();
        assert!(overlaps && text.starts_with(".version 7.8\n.target sm_90\n"));
        assert!(
            text.contains("one_more() { ret; }")
                && text.contains("/* ) */, .param .u64 crosslane_word")
        );
        assert!(text.contains(".maxntid 32, 1, 1\n{griddepcontrol.wait; {"));
        assert_eq!(text.lines().count(), PTX.lines().count());
        assert!(
            add(PTX, "one_more", false).unwrap().0.contains("one_more(.param .u64 crosslane_word")
        );
    }

    #[test]
    fn constant_loads_keep_a_kernel_from_overlapping() {
        let (text, overlaps) =
            add(&PTX.replace("ret;\n}", "ld.global.nc.u64 %rd, [%rd];\n}"), "one", true).unwrap();
        assert!(!overlaps && text.contains(".target sm_70") && !text.contains("griddepcontrol"));
    }

    #[test]
    fn anything_odd_is_left_alone() {
        for name in ["", "two", "one_0", "ret"] {
            assert!(add(PTX, name, true).is_none(), "{name}");
        }
        assert!(add(&format!("{PTX}.extern .entry one();"), "one", true).is_none());
        assert!(
            (0..PTX.find("{\n.reg").unwrap()).all(|len| add(&PTX[..len], "one", true).is_none())
        );
    }
}
