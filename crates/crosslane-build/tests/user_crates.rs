//! Builds crates as a user would, outside the workspace.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

struct Crate(PathBuf);

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

impl Crate {
    fn new(name: &str, dependencies: &str, files: &[(&str, &str)]) -> Self {
        // The space and the comma have to survive each compiler flag that holds a path.
        let this = Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join("user, crates").join(name));
        let [crosslane, build] =
            ["crosslane", "crosslane-build"].map(|it| workspace().join("crates").join(it));
        let manifest = format!(
            "[package]\nname = {name:?}\nedition = \"2024\"\n[workspace]\n\
             [dependencies]\ncrosslane.path = {crosslane:?}\n{dependencies}\n\
             [build-dependencies]\ncrosslane-build.path = {build:?}\n"
        );
        let lock = fs::read_to_string(workspace().join("Cargo.lock")).unwrap();
        let script = "fn main() { crosslane_build::kernels(); }";
        for (path, text) in
            [("Cargo.toml", &*manifest), ("Cargo.lock", &lock), ("build.rs", script)]
                .iter()
                .chain(files)
        {
            fs::create_dir_all(this.0.join(path).parent().unwrap()).unwrap();
            fs::write(this.0.join(path), text).unwrap();
        }
        this
    }

    /// Whether `cargo run` succeeded, and what it printed to each stream.
    fn run(&self, variables: &[(&str, &str)]) -> (bool, String, String) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .arg("run")
            .current_dir(&self.0)
            .env("CARGO_TARGET_DIR", self.0.with_file_name("target"));
        let output =
            cargo.env_remove("CROSSLANE_DEVICE").envs(variables.iter().copied()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.success(), text(output.stdout), text(output.stderr))
    }
}

/// The README's first program.
fn readme_program() -> String {
    let readme = fs::read_to_string(workspace().join("README.md")).unwrap();
    readme.split("```rust\n").nth(1).unwrap().split("```").next().unwrap().into()
}

const PRINT_INDEX: &str = r#"print!("{}", include_str!(concat!(env!("CROSSLANE_PTX_DIR"), "/", env!("CARGO_CRATE_NAME"), ".0.ptx")).lines().next().unwrap())"#;

#[test]
fn the_readme_program_runs() {
    let (ok, out, err) = Crate::new("first", "", &[("src/main.rs", &readme_program())]).run(&[]);
    assert!(ok && out.contains("[2.0, 4.0, 6.0]") && !err.contains("warning"), "{out}{err}");
}

#[test]
fn without_rust_src_it_warns_and_takes_the_cpu() {
    let program = Crate::new("no-source", "", &[("src/main.rs", &readme_program())]);
    let (ok, out, err) = program.run(&[("CROSSLANE_RUST_SRC", "nowhere")]);
    assert!(ok && out.starts_with("cpu (") && out.contains("[2.0, 4.0, 6.0]"), "{out}{err}");
    assert!(err.contains("CPU only") && err.contains("rustup component add rust-src"), "{err}");
}

#[test]
fn kernels_use_the_packages_library_and_crates_beside_host_code() {
    let library = "use rand_xoshiro::{SplitMix64, rand_core::{RngCore, SeedableRng}};
        pub struct Die(pub u64);
        impl Die {
            pub fn roll(&self) -> u32 { SplitMix64::seed_from_u64(self.0).next_u32() % 6 }
            pub fn load(path: &str) -> Self { Self(std::fs::read(path).unwrap().len() as u64) }
        }
        impl From<String> for Die { fn from(text: String) -> Self { Self(text.len() as u64) } }
        pub fn scale() -> serde_json::Value { serde_json::json!(2) }";
    let main = format!(
        "use crosslane::prelude::*;
        use mixed::Die;
        mod kernels {{ pub fn scale() -> u32 {{ include!(\"scale.txt\") }} }}
        #[kernel]
        fn roll(x: &mut u32) {{ *x = Die(u64::from(*x)).roll() * kernels::scale(); }}
        fn main() {{ {PRINT_INDEX} }}"
    );
    let files = [("src/lib.rs", library), ("src/main.rs", &main), ("src/scale.txt", "3")];
    let (ok, out, err) =
        Crate::new("mixed", "rand_xoshiro = \"0.7\"\nserde_json = \"1\"", &files).run(&[]);
    assert!(
        ok && out.starts_with("//crosslane mixed::roll.0:5 ") && out.ends_with(" src/main.rs"),
        "{out}{err}"
    );
}

#[test]
fn host_only_code_in_a_kernel_is_an_error_at_its_line() {
    let main = "use crosslane::prelude::*;
        fn helper(n: u32) -> u32 {
            (0..n).collect::<Vec<_>>().len() as u32
        }
        #[kernel]
        fn count(x: &mut u32) { *x = helper(*x); }
        fn main() {}";
    let (ok, _, err) = Crate::new("host-only", "", &[("src/main.rs", main)]).run(&[]);
    let is_explained =
        err.contains("do not compile for the GPU") && err.contains("cannot find type `Vec`");
    assert!(!ok && is_explained && err.contains("--> src/main.rs:3:"), "{err}");
}

#[test]
fn an_error_that_ends_like_a_count_of_warnings_is_shown() {
    let main = "use crosslane::prelude::*;
        #[kernel]
        fn set(x: &mut u32) { *x = part::one(); }
        fn main() {}";
    let part = "#![no_std]
        #[cfg(target_os = \"cuda\")]
        compile_error!(\"1 warning emitted\");
        pub fn one() -> u32 { 1 }";
    let manifest = "[package]\nname = \"part\"\nedition = \"2024\"";
    let files = [("src/main.rs", main), ("part/src/lib.rs", part), ("part/Cargo.toml", manifest)];
    let (ok, _, err) = Crate::new("summary", "part.path = \"part\"", &files).run(&[]);
    assert!(!ok && err.contains("`part` does not build for the GPU"), "{err}");
}
