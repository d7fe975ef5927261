//! The benchmark of builds: `bench/port` with and without the device compiler, turn by turn.

use crate::{root, tools};
use anyhow::{Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

const ROUNDS: usize = 5;

/// Each edit adds a line, so that what follows it in its file moves. `N` changes every time.
const EDITS: [(&str, &str, &str, &str); 2] = [
    (
        "an edit of one kernel",
        "src/physics.rs",
        "    if x == 0 || y == 0",
        "    assert!(i != N << 40);\n",
    ),
    (
        "an edit of host code",
        "src/main.rs",
        "    let small = args",
        "    std::hint::black_box(N);\n",
    ),
];

/// Large crates that no kernel uses.
const HOST_ONLY: &str =
    "clap = { version = \"4\", features = [\"derive\"] }\nnalgebra = \"0.35\"\nproptest = \"1\"\n";

/// A copy of the package, outside the workspace, with a target folder of its own.
struct Copy(PathBuf);

impl Copy {
    fn new(folder: PathBuf, has_gpu: bool, dependencies: &str) -> Result<Self> {
        fs::create_dir_all(folder.join("src"))?;
        for file in fs::read_dir(root().join("bench/port/src"))? {
            let file = file?;
            fs::copy(file.path(), folder.join("src").join(file.file_name()))?;
        }
        let [runtime, build] =
            ["crosslane", "crosslane-build"].map(|it| root().join("crates").join(it));
        let mut manifest = format!(
            "[package]\nname = \"port\"\nedition = \"2024\"\n[workspace]\n\
             [dependencies]\ncrosslane.path = {runtime:?}\nlibm = \"0.2\"\n{dependencies}"
        );
        if has_gpu {
            manifest += &format!("[build-dependencies]\ncrosslane-build.path = {build:?}\n");
            fs::copy(root().join("bench/port/build.rs"), folder.join("build.rs"))?;
        }
        fs::write(folder.join("Cargo.toml"), manifest)?;
        fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
        let copy = Self(folder);
        copy.cargo(&["fetch"]).map(|_| copy)
    }

    /// Returns the seconds that it took.
    fn cargo(&self, arguments: &[&str]) -> Result<f64> {
        let (mut cargo, start) = (tools::cargo(arguments), Instant::now());
        let output =
            cargo.current_dir(&self.0).env("CARGO_TARGET_DIR", self.0.join("target")).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(start.elapsed().as_secs_f64())
    }

    fn build(&self) -> Result<f64> {
        self.cargo(&["build", "--release"])
    }

    fn insert(&self, file: &Path, before: &str, line: &str) -> Result<()> {
        let text = fs::read_to_string(self.0.join(file))?;
        ensure!(text.contains(before), "{} lacks `{before}`", file.display());
        Ok(fs::write(self.0.join(file), text.replacen(before, &format!("{line}{before}"), 1))?)
    }
}

pub fn compare() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let pair = |name: &str, dependencies| {
        let copy = |has_gpu| {
            Copy::new(scratch.path().join(format!("{name}-{has_gpu}")), has_gpu, dependencies)
        };
        Ok::<_, anyhow::Error>([copy(false)?, copy(true)?])
    };
    let show = |what: &str, [cpu, gpu]: [f64; 2]| {
        println!("{what:<44} {cpu:>7.1} s {gpu:>7.1} s {:>+7.1} s {:>7.2}", gpu - cpu, gpu / cpu);
    };
    println!(
        "{:<44} {:>9} {:>9} {:>9} {:>7}",
        "release build", "CPU alone", "with GPU", "added", "ratio"
    );
    let plain = pair("plain", "")?;
    show("the first", [plain[0].build()?, plain[1].build()?]);
    for (what, file, before, line) in EDITS {
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..ROUNDS {
            for (copy, times) in plain.iter().zip(&mut times) {
                copy.insert(file.as_ref(), before, &line.replace('N', &(round + 2).to_string()))?;
                times.push(copy.build()?);
            }
        }
        times.iter_mut().for_each(|it| it.sort_by(f64::total_cmp));
        show(&format!("after {what}"), times.map(|it| it[ROUNDS / 2]));
    }
    let large = pair("large", HOST_ONLY)?;
    show("the first, with large host-only dependencies", [large[0].build()?, large[1].build()?]);
    Ok(())
}
