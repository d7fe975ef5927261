//! Generates the arithmetic programs, and turns on the device compiler.

mod generator;

fn main() {
    let number = |name: &str, default: u64| {
        println!("cargo::rerun-if-env-changed={name}");
        std::env::var(name).map_or(default, |it| it.parse().expect("the variable holds a number"))
    };
    let (first, count) = (number("CORPUS_SEED", 0), number("CORPUS_PROGRAMS", 200));
    let file = std::path::Path::new(&std::env::var_os("OUT_DIR").unwrap()).join("programs.rs");
    std::fs::write(file, generator::source(first..first + count)).unwrap();
    crosslane_build::kernels();
}
