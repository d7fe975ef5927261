//! Runs the cases: on which devices, under what deadline, and in which process.
//!
//! | Variable | Keeps only |
//! |---|---|
//! | `CROSSLANE_PART` | the cases of one [`part`]: `cpu`, `shared` or `exclusive` |
//! | `CROSSLANE_SHARD=i/N` | every `N`th of the remaining cases, from the `i`th, counting from 1 |

use crosslane::Device;
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use std::ffi::OsString;
use std::process::{Command, ExitCode, Output};
use std::sync::LazyLock;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

pub type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

const DEVICES: [&str; 6] = ["cpu", "cpu:threads=3", "cpu:inline", "cuda:0", "opencl:0", "opencl:1"];
const PAIRS: [(&str, &str); 14] = [
    ("cpu", "cpu"),
    ("cpu", "cpu:1"),
    ("cpu:inline", "cpu"),
    ("cpu", "cpu:inline"),
    ("cpu", "cuda:0"),
    ("cuda:0", "cpu"),
    ("cuda:0", "cuda:0"),
    ("cpu", "opencl:0"),
    ("opencl:0", "cpu"),
    ("opencl:0", "opencl:0"),
    ("opencl:0", "opencl:1"),
    ("cuda:0", "opencl:0"),
    ("opencl:0", "cuda:0"),
    ("opencl:1", "cuda:0"),
];
const DEADLINE: Duration = Duration::from_secs(120);
/// A case that takes longer than this prints its duration.
const SLOW: Duration = Duration::from_secs(1);
/// In the refusal of a kernel or a primitive for which a device lacks a capability. The case is then reported
/// as ignored.
const LACKING: [&str; 3] = [
    "cannot run on this OpenCL device: it needs",
    "of system scope: it needs",
    "which shares no memory with the host",
];
const PARTS: [&str; 3] = ["cpu", "shared", "exclusive"];

#[derive(Clone, Copy)]
pub enum Body {
    /// On each device.
    Each(fn(&Device) -> Outcome),
    /// On each device but `cpu:inline`, where a command that blocks would block its submitter.
    Threaded(fn(&Device) -> Outcome),
    /// On CUDA and OpenCL.
    Driven(fn(&Device) -> Outcome),
    Gpu(fn(&Device) -> Outcome),
    OpenCl(fn(&Device) -> Outcome),
    Pair(fn(&Device, &Device) -> Outcome),
    Once(fn() -> Outcome),
    /// Not a test: a program that another case runs with [`child`].
    Child(fn(&Device) -> Outcome),
}

pub struct Case {
    pub module: &'static str,
    pub name: &'static str,
    pub body: Body,
    /// The case is ignored on a device for which this returns false.
    pub needs: Option<fn(&Device) -> bool>,
}

#[linkme::distributed_slice]
pub static CASES: [Case];

/// Registers functions as cases: `cases!(Each: a, b; Gpu if has_ptxas: c)`.
macro_rules! cases {
    ($($kind:ident $(if $needs:ident)?: $($name:ident),+);+ $(;)?) => {$(
        const _: () = {
            const NEEDS: Option<fn(&crosslane::Device) -> bool> = cases!(@ $($needs)?);
            $(const _: () = {
                #[linkme::distributed_slice($crate::harness::CASES)]
                static CASE: $crate::harness::Case = $crate::harness::Case {
                    module: module_path!(),
                    name: stringify!($name),
                    body: $crate::harness::Body::$kind($name),
                    needs: NEEDS,
                };
            };)+
        };
    )+};
    (@) => { None };
    (@ $needs:ident) => { Some($needs) };
}
pub(crate) use cases;

/// Read before the first device opens: one OpenCL loader cuts the list short in place.
static DRIVERS: LazyLock<Option<(&str, OsString)>> =
    LazyLock::new(|| Some("OCL_ICD_FILENAMES").zip(std::env::var_os("OCL_ICD_FILENAMES")));

/// This program, set to run one [`Body::Child`] on a device.
pub fn child(name: &str, device: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--child", name, device]).envs(DRIVERS.clone());
    command
}

/// The standard output and error of a child that has to succeed.
pub fn run(command: &mut Command) -> (String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (out, err) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
    assert!(status.success(), "the child ended with {status}:\n{err}");
    (out, err)
}

fn within_deadline(work: impl FnOnce() -> Outcome + Send + 'static) -> Result<Completion, Failed> {
    let ((sender, receiver), start) = (channel(), Instant::now());
    std::thread::spawn(move || sender.send(work()));
    let outcome = receiver.recv_timeout(DEADLINE);
    if start.elapsed() > SLOW {
        // This lands between the case's name and its verdict.
        print!("({:.1?}) ", start.elapsed());
    }
    match outcome {
        Ok(Err(error)) if LACKING.iter().any(|it| error.to_string().contains(it)) => {
            Ok(Completion::ignored_with(error))
        }
        Ok(outcome) => Ok(outcome.map(|()| Completion::Completed)?),
        Err(RecvTimeoutError::Timeout) => Err(format!("no end after {DEADLINE:?}").into()),
        Err(RecvTimeoutError::Disconnected) => Err("panicked".into()),
    }
}

fn trials(case: &'static Case, is_expected: &impl Fn(&str) -> bool) -> Vec<Trial> {
    let module = case.module.split_once("::").unwrap().1;
    let has_needs = |name: &str| {
        case.needs.is_none_or(|needs| Device::open(name).map_or(true, |it| needs(&it)))
    };
    let trial = |devices: &[&str], work: Box<dyn FnOnce() -> Outcome + Send>| {
        Trial::ignorable_test(format!("{module}::{} [{}]", case.name, devices.join(" > ")), || {
            within_deadline(work)
        })
        .with_ignored_flag(!devices.iter().all(|name| is_expected(name) && has_needs(name)))
    };
    let each = |body: fn(&Device) -> Outcome, applies: fn(&str) -> bool| {
        let names = DEVICES.into_iter().filter(|name| applies(name));
        names.map(|name| trial(&[name], Box::new(move || body(&Device::open(name)?)))).collect()
    };
    match case.body {
        Body::Each(body) => each(body, |_| true),
        Body::Threaded(body) => each(body, |name| name != "cpu:inline"),
        Body::Driven(body) => each(body, |name| !name.starts_with("cpu")),
        Body::OpenCl(body) => each(body, |name| name.starts_with("opencl")),
        Body::Gpu(body) => each(body, |name| name.starts_with("cuda")),
        Body::Pair(body) => PAIRS
            .map(|(a, b)| {
                trial(&[a, b], Box::new(move || body(&Device::open(a)?, &Device::open(b)?)))
            })
            .into(),
        Body::Once(body) => vec![trial(&["host"], Box::new(body))],
        Body::Child(_) => Vec::new(),
    }
}

/// Says what may run beside the trial called `name`.
///
/// Processes take turns on a GPU, a time slice each. An `exclusive` case passes work between the host
/// and a running kernel many times, and beside another process would wait a slice for each; or it
/// has a graph's loop, which the driver can end in an illegal address beside another process. A
/// `shared` case may use a GPU but tolerates other processes, and a `cpu` case uses none.
fn part(name: &str) -> &'static str {
    let devices = name.rsplit_once('[').map_or("", |(_, devices)| devices);
    if devices.split(" > ").all(|it| it.starts_with("cpu")) {
        "cpu"
    } else if ["sync::", "graphs::replaying::", "round_trips::"]
        .iter()
        .any(|module| name.starts_with(module))
    {
        "exclusive"
    } else {
        "shared"
    }
}

/// Applies `CROSSLANE_PART` and `CROSSLANE_SHARD` to the sorted trials.
fn select(mut trials: Vec<Trial>) -> Result<Vec<Trial>, String> {
    if let Ok(wanted) = std::env::var("CROSSLANE_PART") {
        if !PARTS.contains(&&*wanted) {
            return Err(format!("CROSSLANE_PART is `{wanted}`; use one of {}", PARTS.join(", ")));
        }
        trials.retain(|it| part(it.name()) == wanted);
    }
    let Ok(shard) = std::env::var("CROSSLANE_SHARD") else { return Ok(trials) };
    let numbers = shard.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
    let (index, count): (usize, usize) = numbers
        .filter(|(index, count)| (1..=*count).contains(index))
        .ok_or(format!("CROSSLANE_SHARD is `{shard}`; use i/N with i from 1 to N, as in 2/4"))?;
    Ok(trials.into_iter().skip(index - 1).step_by(count).collect())
}

pub fn main() -> ExitCode {
    if let [_, flag, name, device] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--child"
    {
        std::thread::spawn(|| {
            std::thread::sleep(DEADLINE);
            std::process::abort();
        });
        let Some(Body::Child(body)) = CASES.iter().find(|it| it.name == name).map(|it| it.body)
        else {
            panic!("no child called {name}");
        };
        Device::open(device).map_err(Into::into).and_then(|device| body(&device)).unwrap();
        return ExitCode::SUCCESS;
    }

    LazyLock::force(&DRIVERS);
    let (present, required) =
        (Device::names(), std::env::var("CROSSLANE_REQUIRE").unwrap_or_default());
    let required: Vec<_> = required.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
    let is_expected = |name: &str| {
        present.iter().any(|it| name.starts_with(it))
            || name == "host"
            || required.iter().any(|it| name.starts_with(&format!("{it}:0")))
    };
    let mut all: Vec<_> = CASES.iter().flat_map(|case| trials(case, &is_expected)).collect();
    for name in required.iter().map(ToString::to_string) {
        all.push(Trial::test(format!("required [{name}]"), move || {
            Ok(Device::open(&name).map(drop)?)
        }));
    }
    all.sort_by(|a, b| a.name().cmp(b.name()));
    let mut arguments = Arguments::from_args();
    // Some cases need a device to themselves.
    arguments.test_threads.get_or_insert(1);
    match select(all) {
        Ok(trials) => libtest_mimic::run(&arguments, trials).exit_code(),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
