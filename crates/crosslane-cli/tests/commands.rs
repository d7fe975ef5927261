//! Runs the command as a user would.

use std::process::Command;

/// Runs `crosslane`, and returns whether it succeeded and all that it printed.
fn run(arguments: &[&str], environment: &[(&str, &str)]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_crosslane"));
    let output = command.args(arguments).envs(environment.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn devices_lists_each_as_text_and_as_json() {
    let ((is_ok, text), (_, json)) = (run(&["devices"], &[]), run(&["devices", "--json"], &[]));
    let devices: Vec<serde_json::Value> = serde_json::from_str(&json).unwrap();
    assert!(is_ok && text.lines().count() == devices.len() + 1, "{text}");
    for (device, line) in devices.iter().zip(text.lines().skip(1)) {
        assert!(
            line.starts_with(device["name"].as_str().unwrap())
                && line.starts_with(device["kind"].as_str().unwrap())
        );
        assert!(device["memory"].as_u64() > Some(1 << 20) && device["detail"].is_object());
    }
    assert_eq!(devices[0]["capabilities"]["rust_kernels"], true);
}

#[test]
fn doctor_names_what_is_missing_with_its_fix() {
    let absent = ["CROSSLANE_CUDA_LIBRARY", "CROSSLANE_OPENCL_LIBRARY"].map(|it| (it, "absent"));
    let (is_ok, text) = run(&["doctor"], &absent);
    assert!(
        is_ok && text.contains("ok       rustc: 1.") && text.contains("ok       cpu: "),
        "{text}"
    );
    for part in [
        "no NVIDIA driver",
        "no OpenCL loader",
        "ok       LLVM, for GPU kernels: ",
        "pocl-opencl-icd",
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert!(run(&["doctor"], &[("RUSTC", "absent")]).1.contains("missing  rustc: cannot run it"));
}

#[test]
fn doctor_fails_for_what_is_broken() {
    let (is_ok, text) = run(&["doctor"], &[("CROSSLANE_DEVICE", "abacus")]);
    assert!(
        !is_ok && text.contains("broken   auto") && text.contains("fix: unset CROSSLANE_DEVICE"),
        "{text}"
    );
}

#[test]
fn bench_reports_each_workload() {
    let (is_ok, text) = run(&["bench", "--device", "cpu"], &[]);
    assert!(
        is_ok && text.matches(" ns\n").count() == 3 && text.matches(" GB/s\n").count() == 3,
        "{text}"
    );
    let (is_ok, text) = run(&["bench", "--device", "abacus"], &[]);
    assert!(!is_ok && text.contains("this machine has: cpu"), "{text}");
}

#[test]
fn inspect_lists_a_programs_kernels_and_prints_their_ptx() {
    let program = env!("CARGO_BIN_EXE_crosslane");
    let (is_ok, text) = run(&["inspect", program], &[("PATH", "")]);
    let name = text.split(' ').next().unwrap();
    assert!(
        is_ok && text.contains("targets:    sm_70, sm_90") && text.contains("effects:    "),
        "{text}"
    );
    let (is_ok, ptx) = run(&["inspect", program, "--ptx", name, "--sm", "80"], &[]);
    assert!(
        is_ok && ptx.contains(".target sm_70") && ptx.contains(&format!(".entry {name}")),
        "{ptx}"
    );
}

#[test]
fn inspect_names_what_it_cannot_find() {
    let program = env!("CARGO_BIN_EXE_crosslane");
    let cases: [(&[&str], _); 4] = [
        (&["absent"], "cannot read absent"),
        (&["Cargo.toml"], "Cargo.toml has no GPU code"),
        (&[program, "--ptx", "absent"], "has no kernel `absent`"),
        (&[program, "--sm", "60"], "has no code for sm_60"),
    ];
    for (arguments, expected) in cases {
        let (is_ok, text) = run(&[&["inspect"], arguments].concat(), &[]);
        assert!(!is_ok && text.contains(expected), "{text}");
    }
}
