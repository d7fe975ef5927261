//! A user's workspace: the first program, one that links two kernel crates and picks the types of a
//! generic kernel, and a member that turns on a feature of a dependency of those kernels.

use super::program::Program;
use super::readme::FirstProgram;
use super::sources::Registry;
use super::user::User;
use super::{FIRST_RESULT, write, write_crate};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use toml::{Table, toml};

const BOTH: &str = r#"crosslane::instances!();

fn main() -> crosslane::Result<()> {
    let queue = crosslane::Device::open("cpu")?.queue()?;
    let mut x = queue.upload(&[1, 2, 3])?;
    queue.launch(member::step(&mut x))?;
    queue.launch(published::step(&mut x))?;
    let factor = std::hint::black_box(2);
    queue.launch(published::map(move |x: u32| x * factor, &mut x))?;
    println!("{:?}", queue.download(&x)?);
    Ok(())
}
"#;

const GENERIC: &str = "/// Applies a function.
#[crosslane::kernel]
pub fn map<T: crosslane::Element, F: Fn(T) -> T + crosslane::Scalar>(f: F, x: &mut T) {
    *x = f(*x);
}
";

/// The crate `setting`. `step` is not inlined, so a kernel gets the host's value only if the device
/// compiler builds `setting` with the host's features.
const SETTING: &str = "/// A number.
#[inline(never)]
pub fn step() -> u32 {
    if cfg!(feature = \"large\") { 70_001 } else { 1_001 }
}
";

/// A kernel crate. Both such crates get a kernel of the same name on the same line, to test clashes.
fn library(body: &str) -> String {
    format!("/// One step.\n#[crosslane::kernel]\npub fn step(x: &mut u32) {{\n    {body}\n}}\n")
}

/// Writes the workspace to `folder`, with no back end but the CPU, and tries each cargo command on it.
pub fn test(
    user: &User<'_>,
    readme: &FirstProgram,
    registry: &Registry,
    folder: &Path,
) -> Result<()> {
    create(readme, registry, folder)?;
    user.cargo(folder, &["check", "--all-targets"])?;
    user.cargo(folder, &["clippy", "--all-targets"])?;
    user.cargo(folder, &["doc", "--no-deps"])?;
    ensure!(user.target.join("doc/member/fn.step.html").exists(), "the kernel is not documented");

    user.cargo(folder, &["build"])?;
    let run = |name: &str, result: &str| {
        let printed = user.cargo(folder, &["run", "--bin", name])?;
        ensure!(printed.out.trim_end().ends_with(result), "`{name}` printed {}", printed.out);
        ensure!(!printed.log.contains("Compiling"), "a second build did work:\n{}", printed.log);
        Program::read(user.target.join("debug").join(name))
    };
    let inside = run("inside", FIRST_RESULT)?;
    ensure!(!inside.has_cuda()?, "the program has the CUDA back end without its feature");
    inside.expect_kernel("inside", "saxpy", "the members/inside/src/main.rs")?;
    let has_step = |program: &Program, step: &str| {
        let ptx = program.expect_kernel("member", "step", "the members/member/src/lib.rs")?;
        ensure!(ptx.contains(step), "the GPU's step is not the host's {step}:\n{ptx}");
        Ok(())
    };
    let both = run("both", "[1400040, 1400060, 1400080]")?;
    both.expect_kernel("published", "step", "src/lib.rs")?;
    both.expect_kernel("both", "map<u32, {{closure}}>", "src/lib.rs")?;
    has_step(&both, "70001")?;

    // Without the member that wants the feature, neither side has it.
    let alone = user.cargo(folder, &["run", "--package=both"])?.out;
    ensure!(alone.contains("[20040, 20060, 20080]"), "`both` printed {alone}");
    has_step(&Program::read(user.target.join("debug/both"))?, "1001")
}

fn create(readme: &FirstProgram, registry: &Registry, folder: &Path) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let direct = readme.manifest(&toml! { version = version default-features = false });
    let script = ("build.rs", &*readme.build_script);
    let files = [
        script,
        ("src/lib.rs", &(library("*x *= 10;") + GENERIC)),
        ("Cargo.lock", &authors_lock()?),
    ];
    let mut published = direct.clone();
    published.extend(toml! { lib.path = "src/lib.rs" });
    write_crate(&registry.add("published")?, "published", published, &files)?;

    // The members inherit every dependency.
    let mut dependencies = toml! { member.path = "the members/member" published = "1" };
    let mut inherited = Table::new();
    for (name, section) in direct.into_iter().filter(|(name, _)| name.ends_with("dependencies")) {
        let section = section.as_table().with_context(|| format!("`{name}` is not a table"))?;
        let entries = section.keys().map(|key| (key.clone(), toml!(workspace = true).into()));
        inherited.insert(name, entries.collect::<Table>().into());
        dependencies.extend(section.clone());
    }
    let root = toml! {
        [workspace]
        resolver = "3"
        members = ["the members/*"]
        dependencies = dependencies
    };
    write(folder, &[("Cargo.toml", &root.to_string())])?;

    let add = |name: &str, manifest: Table, files: &[(&str, &str)]| {
        write_crate(&folder.join("the members").join(name), name, manifest, files)
    };
    add("inside", inherited.clone(), &[script, ("src/main.rs", &readme.main)])?;
    add("setting", toml! { features.large = [] }, &[("src/lib.rs", SETTING)])?;
    let wants = toml! { dependencies.setting = { path = "../setting", features = ["large"] } };
    add("wants", wants, &[("src/lib.rs", "//! Turns on a feature.\n")])?;
    let section = inherited["dependencies"].as_table_mut().context("it has no dependencies")?;
    section.extend(toml! { setting.path = "../setting" });
    add("member", inherited, &[script, ("src/lib.rs", &library("*x += setting::step();"))])?;
    let both = toml! {
        [dependencies]
        crosslane.workspace = true
        member.workspace = true
        published.workspace = true
    };
    add("both", both, &[("src/main.rs", BOTH)])
}

/// A published crate has its author's lock file, with versions that the user does not have.
fn authors_lock() -> Result<String> {
    let lock = std::fs::read_to_string(crate::root().join("Cargo.lock"))?;
    Ok(lock.replace("\nversion = \"1.", "\nversion = \"1.99"))
}
