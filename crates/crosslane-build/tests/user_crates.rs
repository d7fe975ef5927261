//! Builds crates as a user would, outside the workspace.

use crosslane_abi::manifest::Image;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

struct Crate {
    folder: PathBuf,
    name: &'static str,
}

struct Outcome {
    is_ok: bool,
    out: String,
    log: String,
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

impl Crate {
    fn new(name: &'static str, dependencies: &str, files: &[(&str, &str)]) -> Self {
        // The space and the comma have to survive each compiler flag that holds a path.
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("user, crates").join(name);
        let [crosslane, build] =
            ["crosslane", "crosslane-build"].map(|it| workspace().join("crates").join(it));
        // Without debug information in dependencies, a check and a build share one device compiler.
        // The packaging tests keep cargo's default profile.
        let manifest = format!(
            "[package]\nname = {name:?}\nedition = \"2024\"\n[workspace]\n\
             [profile.dev.package.'*']\ndebug = false\n\
             [build-dependencies]\ncrosslane-build.path = {build:?}\n\
             [dependencies]\ncrosslane.path = {crosslane:?}\n{dependencies}\n"
        );
        let lock = fs::read_to_string(workspace().join("Cargo.lock")).unwrap();
        let script = "fn main() { crosslane_build::kernels(); }";
        let this = Self { folder, name };
        let usual = [("Cargo.toml", &*manifest), ("Cargo.lock", &lock), ("build.rs", script)];
        usual.iter().chain(files).for_each(|(path, text)| this.write(path, text));
        this
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.folder.join(path).parent().unwrap()).unwrap();
        fs::write(self.folder.join(path), text).unwrap();
    }

    fn cargo(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Outcome {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(arguments)
            .current_dir(&self.folder)
            .env("CARGO_TARGET_DIR", self.folder.with_file_name("target"));
        let output =
            cargo.env_remove("CROSSLANE_DEVICE").envs(variables.iter().copied()).output().unwrap();
        let [out, log] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Outcome { is_ok: output.status.success(), out, log }
    }

    /// Runs its program, and returns what that printed, and the PTX of all its kernels.
    fn run(&self, variables: &[(&str, &str)]) -> (String, String) {
        let Outcome { is_ok, out, log } = self.cargo(&["run"], variables);
        assert!(is_ok && !log.contains("warning"), "{out}{log}");
        let program = fs::read(self.folder.with_file_name("target/debug").join(self.name)).unwrap();
        (
            out,
            Image::find_all(&program)
                .map(|it| String::from_utf8_lossy(it.unwrap().code).into_owned())
                .collect(),
        )
    }

    /// The messages of a build that has to fail.
    fn errors(&self, variables: &[(&str, &str)]) -> String {
        let Outcome { is_ok, log, .. } = self.cargo(&["build"], variables);
        assert!(!is_ok, "{log}");
        log
    }
}

/// A program that prints what `value` gives in a kernel on the CPU.
fn printing(value: &str) -> String {
    format!(
        "#[crosslane::kernel]
        fn set(x: &mut u32) {{ *x = {value}; }}
        fn main() -> crosslane::Result<()> {{
            let queue = crosslane::Device::open(\"cpu\")?.queue()?;
            let mut x = queue.zeroed(1)?;
            queue.launch(set(&mut x))?;
            print!(\"{{}}\", queue.download(&x)?[0]);
            Ok(())
        }}"
    )
}

fn assert_both_give(program: &Crate, variables: &[(&str, &str)], expected: &str) {
    let (out, ptx) = program.run(variables);
    assert!(out == expected && ptx.contains(expected), "{out} is not {expected} in:\n{ptx}");
}

#[test]
fn the_readme_program_runs() {
    let readme = fs::read_to_string(workspace().join("README.md")).unwrap();
    let (_, section) = readme.split_once("## A first program").unwrap();
    let main = section.split("```rust\n").nth(1).unwrap().split("```").next().unwrap();
    let (out, ptx) = Crate::new("first", "", &[("src/main.rs", main)]).run(&[]);
    assert!(out.contains("[2.0, 4.0, 6.0]") && ptx.contains(".entry saxpy_kernel"), "{out}");
}

#[test]
fn gpu_code_follows_a_patched_dependencys_source_build_script_and_environment() {
    let library = |base| {
        format!(
            "#[inline(never)]
            pub fn number() -> u32 {{
                const FROM_OUTSIDE: u32 = option_env!(\"PART_EXTRA\").is_some() as u32;
                {base} + cfg!(scripted) as u32 * 100 + include!(concat!(env!(\"OUT_DIR\"), \"/n\")) + FROM_OUTSIDE
            }}"
        )
    };
    let script = r#"fn main() {
        println!("cargo::rustc-check-cfg=cfg(scripted)\ncargo::rustc-cfg=scripted");
        std::fs::write(std::env::var("OUT_DIR").unwrap() + "/n", "20").unwrap();
    }"#;
    let files = [
        ("src/main.rs", &*printing("unpublished_part::number()")),
        (
            "part/Cargo.toml",
            "[package]\nname = \"unpublished-part\"\nversion = \"1.0.0\"\nedition = \"2024\"",
        ),
        ("part/build.rs", script),
        ("part/src/lib.rs", &library(777_000)),
    ];
    let patched = "unpublished-part = \"1\"\n[patch.crates-io]\nunpublished-part.path = \"part\"";
    let program = Crate::new("fresh", patched, &files);
    let offline = ("CARGO_NET_OFFLINE", "true");
    assert_both_give(&program, &[offline], "777120");
    program.write("part/src/lib.rs", &library(888_000));
    assert_both_give(&program, &[offline], "888120");
    assert_both_give(&program, &[offline, ("PART_EXTRA", "1")], "888121");
}

#[test]
fn a_kernel_that_moves_down_its_file_reports_its_new_line() {
    let main = printing("[5, 6][*x as usize] + std::panic::Location::caller().line() * 100_000");
    let program = Crate::new("moved", "", &[("src/main.rs", &main)]);
    let line = || {
        let bytes = fs::read(program.folder.with_file_name("target/debug/moved")).unwrap();
        let image = Image::find_all(&bytes).next().unwrap().unwrap();
        image.manifest.kernels[0].sites.places[0].1.line
    };
    assert_eq!((&*program.run(&[]).0, line()), ("200005", 2));
    program.write("src/main.rs", &format!("\n\n\n{main}"));
    let (out, ptx) = program.run(&[]);
    assert!(out == "500005" && line() == 5 && ptx.contains("50000"), "{out}{ptx}");
}

#[test]
fn what_a_gpu_cannot_do_is_an_error_at_its_line_with_the_chain_of_calls() {
    let main = r#"use crosslane::prelude::*;
        use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
        fn helper(n: u32) -> u32 {
            std::hint::black_box(vec![0_u8; n as usize]).len() as u32
        }
        #[kernel] fn heap(x: &mut u32) { *x = helper(*x); }
        #[kernel] fn io(x: &mut u32) { *x = std::fs::exists("a").is_ok().into(); }
        thread_local!(static MINE: std::cell::Cell<u32> = const { std::cell::Cell::new(1) });
        #[kernel] fn local(x: &mut u32) { *x = MINE.get(); }
        static COUNT: AtomicU32 = AtomicU32::new(0);
        #[kernel] fn read(x: &mut u32) { *x = COUNT.load(Relaxed); }
        #[kernel] fn assembly(x: &mut u32) { unsafe { std::arch::asm!("nop") }; *x = 1; }
        #[kernel] fn shared(group: &mut Group<32>, out: PerGroup<u32>) {
            let count = AtomicU32::new(0);
            group.phase((), |_, ()| { count.fetch_add(1, Relaxed); });
            group.once(out, |_, out| *out = count.load(Relaxed));
        }
        #[kernel] fn caught(x: &mut u32) { let n = *x; *x = std::panic::catch_unwind(|| 1 / n).is_ok().into(); }
        #[kernel] fn address(tables: [&'static [u32; 2]; 1], x: &mut u32) { *x = tables[0][0]; }
        #[kernel(instances(<u8>, <u16>))] fn twice<T: Element>(_x: &mut T) { helper(9); }
        #[kernel(cpu)] fn excused(x: &mut u32) { *x = helper(*x); }
        fn main() {}"#;
    let log = Crate::new("refused", "", &[("src/main.rs", main)]).errors(&[]);
    let expected = [
        ("heap", "uses the heap", 6),
        ("io", "does I/O", 7),
        ("local", "thread-local", 9),
        ("read", "`refused::COUNT`, which can be written", 11),
        ("assembly", "assembly language", 12),
        ("shared", "`core::sync::atomic`", 15),
        ("caught", "catch_unwind", 18),
        ("address", "holds an address", 19),
        ("twice<u16>", "uses the heap", 20),
    ];
    for (kernel, reason, line) in expected {
        let error = log
            .split("error: ")
            .find(|it| it.starts_with(&format!("kernel `{kernel}` cannot run on a GPU")));
        assert!(
            error.is_some_and(
                |it| it.contains(reason) && it.contains(&format!("src/main.rs:{line}:"))
            ),
            "{kernel}: {log}"
        );
    }
    assert!(log.contains("in `refused::helper` at src/main.rs:4:"), "{log}");
    assert_eq!(log.matches("cannot run on a GPU").count(), expected.len(), "{log}");
}

#[test]
fn a_kernel_that_a_macro_changes_at_each_compile_is_an_error() {
    let macros = "#[proc_macro]
        pub fn second(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
            format!(\"{}u32\", std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()).parse().unwrap()
        }";
    let package = |name| format!("[package]\nname = {name:?}\nedition = \"2024\"\n");
    let library = "#[inline(never)] pub fn built() -> u32 { clock::second!() }
        #[inline(never)] pub fn fixed() -> u32 { 777_000 }";
    let files = [
        ("clock/Cargo.toml", &*(package("clock") + "[lib]\nproc-macro = true")),
        ("clock/src/lib.rs", macros),
        ("dated/Cargo.toml", &(package("dated") + "[dependencies]\nclock.path = \"../clock\"")),
        ("dated/src/lib.rs", library),
    ];
    let program = Crate::new("varying", "clock.path = \"clock\"\ndated.path = \"dated\"", &files);
    // The second build of the same source would find a refused kernel in the cache, if it were there.
    for value in ["clock::second!()", "dated::built()", "dated::built()"] {
        program.write("src/main.rs", &printing(value));
        let log = program.errors(&[]);
        assert!(
            log.contains("kernel `set` cannot run on a GPU: it comes out differently"),
            "{log}"
        );
    }
    // Host code may use such a macro, in either crate.
    let host = "pub const BUILT: u32 = clock::second!();";
    program.write("src/main.rs", &(printing("dated::fixed()") + host));
    assert_both_give(&program, &[], "777000");
}

#[test]
fn a_per_group_that_is_longer_than_its_group_does_not_build() {
    let main = "use crosslane::prelude::*;
        #[kernel]
        fn mark(group: &mut Group<256>, out: PerGroup<u32, 4096>) { group.phase(out, |_, out| *out = 1); }
        fn main() { let _ = |queue: &Queue, x: &mut Buffer<u32>| queue.launch(mark(x)); }";
    let log = Crate::new("long", "", &[("src/main.rs", main)]).errors(&[]);
    assert!(
        log.contains("more elements than its group has items") && !log.contains("GPU"),
        "{log}"
    );
}

#[test]
fn a_mistake_in_the_source_is_shown_once() {
    let log = Crate::new("mistaken", "", &[("src/main.rs", &printing("\"text\""))]).errors(&[]);
    assert!(log.matches("mismatched types").count() == 1 && !log.contains("GPU"), "{log}");
}

#[test]
fn a_check_does_not_run_the_device_compiler() {
    let program =
        Crate::new("checked", "", &[("src/main.rs", &printing("x.to_string().len() as u32"))]);
    let Outcome { is_ok, log, .. } = program.cargo(&["check"], &[]);
    assert!(is_ok && program.errors(&[]).contains("uses the heap"), "{log}");
}

#[test]
fn a_wrapper_that_adds_a_cfg_is_an_error() {
    let wrapper =
        "#!/bin/sh\ncase \"$*\" in *wrapped*) exec \"$@\" --cfg secret;; *) exec \"$@\";; esac";
    let part = [
        ("part/Cargo.toml", "[package]\nname = \"part\"\nedition = \"2024\""),
        ("part/src/lib.rs", "pub fn one() -> u32 { 1 }"),
    ];
    let program = Crate::new(
        "wrapped",
        "part.path = \"part\"",
        &[("src/main.rs", &printing("part::one()")), ("wrapper", wrapper), part[0], part[1]],
    );
    let wrapper = program.folder.join("wrapper");
    fs::set_permissions(&wrapper, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let log = program.errors(&[("RUSTC_WRAPPER", wrapper.to_str().unwrap())]);
    assert!(log.contains("disagree about `--cfg secret`"), "{log}");
}
