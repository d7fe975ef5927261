//! Compiles one crate's kernels, and answers the macro that has started this process.

mod answer;
mod diagnosis;
mod image;
mod kernel;

use crate::nvptx;
use crate::passes::{Instances, Refusal};
use crate::rust::{Program, Rejected, Rustc, Unsupported};
use answer::Answer;
use anyhow::{Context, Result, bail};
use crosslane_abi::manifest::{Signature, Target};
use kernel::Compiled;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

/// LLVM recurses as deeply as its input nests.
const STACK_BYTES: usize = 64 << 20;

const VARIES: &str = "comes out differently each time that it is compiled, so the GPU's would not be the \
    host's; look for a procedural macro that expands to a random number or the time, and pass that value \
    as an argument";

pub fn main() -> Result<()> {
    let input = std::io::read_to_string(std::io::stdin())?;
    let words: Vec<_> = input.split('\0').map(String::from).collect();
    let (program, arguments) = words.split_first().context("the input has no command")?;
    let mut answer = Answer::default();
    let root = Rustc::here(program, arguments)?;
    let out = PathBuf::from(root.value("--out-dir").unwrap_or_default());
    if let Err(error) = compile(root, &mut answer) {
        if let Some(Unsupported { reason, is_temporary }) = error.downcast_ref() {
            if *is_temporary {
                answer.depend_on(&never_fresh(&out)?);
            }
            answer.missing(reason);
        } else if let Some(rejected) = error.downcast_ref::<Rejected>() {
            answer.rustc_failed(&rejected.to_string());
        } else {
            answer.error(
                "",
                "",
                &format!("cannot compile this crate's kernels for the GPU: {error:#}"),
            );
        }
    }
    Ok(std::io::stdout().write_all(&answer.into_bytes())?)
}

/// A file that is newer than any build, so that cargo compiles a crate that reads it again.
fn never_fresh(folder: &Path) -> Result<PathBuf> {
    let (path, century) =
        (folder.join("crosslane-never-fresh"), Duration::from_secs(100 * 365 * 86_400));
    File::create(&path)?.set_modified(SystemTime::now() + century)?;
    Ok(std::path::absolute(path)?)
}

fn compile(root: Rustc, answer: &mut Answer) -> Result<()> {
    if !root.generates_code() {
        bail!(Unsupported::always("its crate was only checked"));
    }
    if root.value("-Cmetadata").is_none() || root.value("--out-dir").is_none() {
        bail!(Unsupported::always(
            "cargo did not compile its crate, which may be a documentation test"
        ));
    }
    let crate_name = root.crate_name().to_owned();
    let program = Program::open(root)?;
    nvptx::configure();
    let Kernels { declared, mut kernels, mut refused } = compile_kernels(&program, |_| true)?;
    // The cache has only kernels that have passed this check.
    let new: HashSet<_> =
        kernels.iter().filter(|it| it.is_new()).map(|it| it.kernel.signature.id).collect();
    if !new.is_empty() && program.may_vary() {
        let twins = compile_kernels(&program.twin()?, |it| new.contains(&it.id))?.kernels;
        let twins: HashMap<_, _> =
            twins.iter().map(|it| (it.kernel.signature.id, &it.code)).collect();
        let varies = |it: &mut Compiled| {
            it.is_new() && twins.get(&it.kernel.signature.id) != Some(&&it.code)
        };
        let refuse = |it: Compiled| {
            (it.kernel.signature, Refusal { reason: VARIES.into(), chain: Vec::new() })
        };
        refused.extend(kernels.extract_if(.., varies).map(refuse));
    }
    kernels.iter().try_for_each(Compiled::save)?;
    diagnosis::report(&program, &declared, refused, answer)?;
    answer.image(&image::assemble(crate_name, kernels));
    Ok(())
}

struct Kernels {
    /// The origins of the kernels that the crate itself declares.
    declared: Vec<String>,
    kernels: Vec<Compiled>,
    refused: Vec<(Signature, Refusal)>,
}

/// Compiles each instance that the crate has to, if it `is_wanted`.
fn compile_kernels(program: &Program, is_wanted: impl Fn(&Signature) -> bool) -> Result<Kernels> {
    let (own, declared) = program.compile_root(false)?;
    let machine = nvptx::machine(Target::PORTABLE)?;
    let libraries = std::iter::once(&own).chain(program.with_orphans()?);
    let crates =
        libraries.map(|it| Instances::find(it, &machine, false)).collect::<Result<Vec<_>>>()?;

    let mut seen = HashSet::new();
    let jobs =
        crates.iter().flat_map(|instances| instances.listed.iter().map(move |it| (instances, it)));
    let mut jobs: Vec<_> =
        jobs.filter(|(_, it)| is_wanted(&it.signature) && seen.insert(it.signature.id)).collect();
    jobs.sort_by_key(|(_, it)| (&it.signature.name, it.signature.id));
    let results =
        in_parallel(&jobs, |(instances, listed)| kernel::compile(program, instances, listed));

    let (mut kernels, mut refused) = (Vec::new(), Vec::new());
    for ((_, listed), result) in jobs.iter().zip(results) {
        let name = &listed.signature.name;
        match result.map_err(anyhow::Error::downcast::<Refusal>) {
            Ok(kernel) => kernels.push(kernel),
            Err(Ok(refusal)) => refused.push((listed.signature.clone(), refusal)),
            Err(Err(error)) => {
                return Err(
                    error.context(format!("kernel `{name}`, with {}", program.toolchain.version))
                );
            }
        }
    }
    Ok(Kernels { declared, kernels, refused })
}

/// Runs the jobs on as many threads as there are cores, and returns their results in order.
fn in_parallel<J: Sync, R: Send>(jobs: &[J], run: impl Fn(&J) -> R + Sync) -> Vec<R> {
    let (queue, results) = (Mutex::new(jobs.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().expect("no holder panics").next();
    let work = || {
        while let Some((place, job)) = next() {
            let result = run(job);
            results.lock().expect("no holder panics").push((place, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from).min(jobs.len()) {
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, work)
                .expect("a thread starts");
        }
    });
    let mut results = results.into_inner().expect("no holder panics");
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}
