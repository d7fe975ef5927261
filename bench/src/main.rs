//! Times the workloads that the programs in `peers/` define, through the safe public API.

mod bandwidth;
mod chains;
mod decode;
mod endings;
mod foreign;
mod graphs;
mod growth;
mod kernels;
mod latency;
mod library;
mod peers;
mod scale;
mod solve;
mod sync;

use anyhow::{Result, bail};
use chains::Chain;
use clap::Parser;
use crosslane::Device;
use crosslane::device::Kind;
use solve::Mode;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Prints `crosslane<TAB>workload<TAB>value<TAB>unit` for each workload.
#[derive(Parser)]
#[command(name = "bench")]
struct Options {
    #[arg(long, default_value = "auto")]
    device: String,
    /// Interleaves the peer programs in this folder, and prints ratios.
    #[arg(long, value_name = "FOLDER")]
    peers: Option<PathBuf>,
    /// Only these of the peer programs, as `run.sh` names them.
    #[arg(long, value_delimiter = ',', requires = "peers")]
    against: Vec<String>,
    /// How many times to run each side, with --peers.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Names, which may end in `*`. The default is all but the slow ones.
    workloads: Vec<String>,
}

struct Workload {
    name: &'static str,
    unit: &'static str,
    run: fn(&Bench) -> Result<f64>,
    is_default: bool,
}

impl Workload {
    /// Whether the workload has this name, which may end in `*`.
    fn matches(&self, pattern: &str) -> bool {
        pattern.strip_suffix('*').map_or(pattern == self.name, |it| self.name.starts_with(it))
    }
}

const fn ns(name: &'static str, run: fn(&Bench) -> Result<f64>) -> Workload {
    Workload { name, unit: "ns", run, is_default: true }
}

const fn rare(name: &'static str, run: fn(&Bench) -> Result<f64>) -> Workload {
    Workload { is_default: false, ..ns(name, run) }
}

const fn rate(name: &'static str, run: fn(&Bench) -> Result<f64>) -> Workload {
    Workload { unit: "GB/s", ..ns(name, run) }
}

const fn items(name: &'static str, run: fn(&Bench) -> Result<f64>) -> Workload {
    Workload { unit: "M items/s", ..ns(name, run) }
}

const WORKLOADS: &[Workload] = &[
    ns("submit_chain", |bench| latency::submit_chain(bench, bench.pick(100_000, 20_000))),
    rare("submit_chain_10m", latency::ten_million),
    ns("round_trip", |bench| latency::round_trip(bench, |event| event.wait())),
    ns("await", |bench| {
        latency::round_trip(bench, |event| pollster::block_on(event.into_future()))
    }),
    ns("host_task_chain", |bench| latency::host_task_chain(bench, bench.pick(1000, 2000))),
    rare("host_task_chain_100", |bench| latency::host_task_chain(bench, 100)),
    rare("host_task_chain_100k", |bench| latency::host_task_chain(bench, 100_000)),
    ns("fan_dag", latency::fan_dag),
    rate("triad", bandwidth::triad),
    rate("group_reduce", bandwidth::group_reduce),
    rate("sum", bandwidth::sum),
    rate("upload_pageable", bandwidth::upload_pageable),
    rate("download_pageable", bandwidth::download_pageable),
    rate("upload_pinned", bandwidth::upload_pinned),
    rate("download_pinned", bandwidth::download_pinned),
    ns("grid_barrier", sync::grid_barrier),
    ns("semaphore_handoff", sync::semaphore_handoff),
    items("mpmc_device", sync::mpmc_device::<32>),
    items("mpmc_device_256", sync::mpmc_device::<256>),
    ns("request_reply", sync::request_reply),
    items("stream", sync::stream),
    ns("barrier_mixed", sync::barrier_mixed),
    ns("mpmc_1p1c", |bench| sync::mpmc_threads(bench, 1)),
    ns("mpmc_4p4c", |bench| sync::mpmc_threads(bench, 4)),
    ns("barrier_2", sync::barrier_2),
    ns("graph_replay", graphs::graph_replay),
    ns("submit_chain_8", graphs::eight_kernels),
    rare("submit_chain_foreign", |bench| foreign::increments(bench, 20_000, false)),
    rare("round_trip_foreign", |bench| foreign::increments(bench, 20_000, true)),
    rare("scale_graph_10k", |bench| scale::graph(bench, 10_000)),
    rare("scale_slices_400", |bench| growth::slices(bench, 400)),
    rare("scale_slices_4k", |bench| growth::slices(bench, 4000)),
    rare("scale_markers_40", |bench| growth::markers(bench, 40)),
    rare("scale_markers_400", |bench| growth::markers(bench, 400)),
    rare("scale_bindings_1k", |bench| growth::bindings(bench, 1000)),
    rare("scale_bindings_10k", |bench| growth::bindings(bench, 10000)),
    rare("scale_futures_10k", |bench| growth::futures(bench, 10000)),
    rare("scale_futures_100k", |bench| growth::futures(bench, 100000)),
    rare("scale_graph_1k", |bench| scale::graph(bench, 1000)),
    rare("scale_queues_100", |bench| scale::queues(bench, 100)),
    rare("scale_queues_1k", |bench| scale::queues(bench, 1000)),
    ns("fused_chain", |bench| graphs::chain(bench, Some(true))),
    ns("fused_chain_queue", |bench| graphs::chain(bench, None)),
    ns("unfused_chain", |bench| graphs::chain(bench, Some(false))),
    rare("map_sum_12", |bench| endings::sum(bench, 12)),
    rare("map_sum_16", |bench| endings::sum(bench, 16)),
    rare("map_sum_20", |bench| endings::sum(bench, 20)),
    rare("map_sum_26", |bench| endings::sum(bench, 26)),
    rare("map_scan_12", |bench| endings::scan(bench, 12)),
    rare("map_scan_16", |bench| endings::scan(bench, 16)),
    rare("map_scan_20", |bench| endings::scan(bench, 20)),
    rare("map_scan_22", |bench| endings::scan(bench, 22)),
    rare("map_scan_26", |bench| endings::scan(bench, 26)),
    rare("map_filter_16", |bench| endings::filter(bench, 16)),
    rare("map_filter_20", |bench| endings::filter(bench, 20)),
    rare("map_filter_22", |bench| endings::filter(bench, 22)),
    rare("map_filter_26", |bench| endings::filter(bench, 26)),
    rare("map_histogram_16", |bench| endings::histogram(bench, 16)),
    rare("map_histogram_20", |bench| endings::histogram(bench, 20)),
    rare("map_histogram_22", |bench| endings::histogram(bench, 22)),
    rare("map_histogram_26", |bench| endings::histogram(bench, 26)),
    rare("map_gather_16", |bench| endings::gather(bench, 16)),
    rare("map_gather_26", |bench| endings::gather(bench, 26)),
    rare("map_sort_20", |bench| endings::sort(bench, 20, false)),
    rare("map_sort_22", |bench| endings::sort(bench, 22, false)),
    rare("map_sort_by_16", |bench| endings::sort(bench, 16, true)),
    rare("map_merge_11", |bench| endings::merge(bench, 11)),
    rare("map_merge_24", |bench| endings::merge(bench, 24)),
    rare("map_segments_16", |bench| endings::segments(bench, 16, 4096)),
    rare("map_segments_26", |bench| endings::segments(bench, 26, 64)),
    rare("map_transpose_16", |bench| endings::transpose(bench, 16, 256)),
    rare("map_transpose_26", |bench| endings::transpose(bench, 26, 8)),
    rare("map_matvec_9", |bench| endings::matvec(bench, 9)),
    rare("map_matmul_14", |bench| endings::matmul(bench, 14)),
    rare("random_chain", |bench| chains::without_warm_up(bench, 4000, true)),
    rare("first_100", |bench| chains::without_warm_up(bench, 100, false)),
    rare("decode_135m", |bench| decode::token(bench, [30, 576, 1536, 9, 3, 49_152])),
    rare("decode_1b", |bench| decode::token(bench, [16, 2048, 8192, 32, 8, 128_256])),
];

/// Common kernels. They take gigabytes, so they run only when named.
const KERNELS: &[Workload] = &[
    rare("kernel_stencil", kernels::physics::stencil),
    rare("kernel_nbody", kernels::physics::nbody),
    rare("kernel_black_scholes", |bench| kernels::physics::black_scholes(bench, false)),
    rare("kernel_black_scholes_fast", |bench| kernels::physics::black_scholes(bench, true)),
    rare("kernel_softmax", |bench| kernels::rows::softmax(bench, 4096)),
    rare("kernel_softmax_3001", |bench| kernels::rows::softmax(bench, 3001)),
    rare("kernel_rmsnorm", |bench| kernels::rows::rmsnorm(bench, 4096)),
    rare("kernel_rmsnorm_3001", |bench| kernels::rows::rmsnorm(bench, 3001)),
    rare("kernel_matvec", kernels::rows::matvec),
    rare("kernel_transpose", kernels::bytes::transpose),
    rare("kernel_histogram", kernels::bytes::histogram),
    rare("kernel_gemm_f32", kernels::products::gemm_f32),
    rare("kernel_gemm_bf16_4096", |bench| kernels::products::gemm_bf16(bench, 4096)),
    rare("kernel_gemm_bf16_8192", |bench| kernels::products::gemm_bf16(bench, 8192)),
    rare("kernel_attention", kernels::products::attention),
];

/// The library's algorithms on 2^`bits` elements, and its products of order `n`.
macro_rules! library {
    ($($bits:literal)*; $($n:literal)*) => {&[
        $(
            rare(concat!("scan_", $bits), |bench| library::scan(bench, $bits)),
            rare(concat!("select_", $bits), |bench| library::select(bench, $bits)),
            rare(concat!("histogram_", $bits), |bench| library::histogram(bench, $bits)),
            rare(concat!("sort_", $bits), |bench| library::sort(bench, $bits, false)),
            rare(concat!("sort_pairs_", $bits), |bench| library::sort(bench, $bits, true)),
        )*
        $(
            rare(concat!("gemm_f32_", $n), |bench| library::gemm(bench, $n, |x| x)),
            rare(concat!("gemm_bf16_", $n), |bench| library::gemm(bench, $n, crosslane::bf16::from_f32)),
        )*
        rare("sparse_bcsstk13", |bench| library::sparse(bench, "bcsstk13")),
        rare("sparse_1e6", |bench| library::sparse(bench, "1e6")),
    ]};
}

const LIBRARY: &[Workload] = library!(16 20 24 28; 1024 4096 4097 8192);

/// Loops of small kernels over that many elements, as plain launches and as a graph.
macro_rules! chains {
    ($($len:literal)*) => {&[$(
        rare(concat!("element_chain_", $len), |bench| chains::chain(bench, $len, Chain::Elements, false)),
        rare(concat!("element_chain_", $len, "_graph"), |bench| chains::chain(bench, $len, Chain::Elements, true)),
        rare(concat!("stencil_chain_", $len), |bench| chains::chain(bench, $len, Chain::Stencil, false)),
        rare(concat!("stencil_chain_", $len, "_graph"), |bench| chains::chain(bench, $len, Chain::Stencil, true)),
        rare(concat!("changing_chain_", $len), |bench| chains::chain(bench, $len, Chain::Changing, false)),
    )*]};
}

const CHAINS: &[Workload] = chains!(4096 65536 1048576);

/// The workloads that need primitives, which an OpenCL device lacks.
const NEED_PRIMITIVES: [&str; 6] =
    ["grid_barrier", "semaphore_handoff", "mpmc_*", "request_reply", "stream", "barrier_*"];

/// The example `solve` on each problem, in its default mode and in each other.
macro_rules! solves {
    ($($problem:literal)*) => {&[$(
        solves!($problem, "", None),
        solves!($problem, "_queue", Some(Mode::Queue)),
        solves!($problem, "_graph", Some(Mode::Graph)),
        solves!($problem, "_persistent", Some(Mode::Persistent)),
    )*]};
    ($problem:literal, $suffix:literal, $mode:expr) => {
        Workload {
            is_default: false,
            ..ns(concat!("solve_", $problem, $suffix), |bench| solve::iteration(bench, $problem, $mode))
        }
    };
}

const SOLVES: &[Workload] = solves!("bcsstk13" "1e4" "1e6");

const WARM_UP: Duration = Duration::from_secs(1);

struct Bench {
    device: Device,
}

impl Bench {
    fn is_cpu(&self) -> bool {
        self.device.info().kind == Kind::Cpu
    }

    fn is_opencl(&self) -> bool {
        self.device.info().kind == Kind::OpenCl
    }

    /// The CPU peers' choice, or the CUDA peer's.
    fn pick<T>(&self, cpu: T, gpu: T) -> T {
        if self.is_cpu() || self.is_opencl() { cpu } else { gpu }
    }

    /// The median in nanoseconds, after one run to warm up, of as many runs as the peers make.
    fn median(&self, mut run: impl FnMut() -> Result<Duration>) -> Result<f64> {
        run()?;
        let times = (0..self.pick(7, 5)).map(|_| Ok(run()?.as_nanos() as f64));
        Ok(median(times.collect::<Result<_>>()?))
    }

    /// Like [`median`](Self::median), after a warm-up in which the runtime can compile what it fuses.
    fn warm_median(&self, mut run: impl FnMut() -> Result<Duration>) -> Result<f64> {
        let start = Instant::now();
        while start.elapsed() < WARM_UP {
            run()?;
        }
        self.median(run)
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn timed(work: impl FnOnce() -> crosslane::Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

fn main() -> Result<()> {
    let options = Options::parse();
    std::sync::LazyLock::force(&peers::DRIVERS);
    let bench = Bench { device: Device::open(&options.device)? };
    // The workloads of primitives have more groups than an OpenCL device has room for.
    let has = bench.device.info().capabilities;
    let can_run = |it: &&Workload| match it.name.ends_with("_persistent") {
        true => has.device_primitives,
        false => {
            bench.device.opencl().is_err() || !NEED_PRIMITIVES.iter().any(|name| it.matches(name))
        }
    };
    let all =
        || [WORKLOADS, KERNELS, LIBRARY, CHAINS, SOLVES].into_iter().flatten().filter(can_run);
    if let Some(unknown) =
        options.workloads.iter().find(|it| !all().any(|workload| workload.matches(it)))
    {
        let names: Vec<_> = all().map(|workload| workload.name).collect();
        bail!("there is no workload `{unknown}`; choose from {}", names.join(", "));
    }
    let is_chosen = |it: &&Workload| {
        options.workloads.iter().any(|pattern| it.matches(pattern))
            || options.workloads.is_empty() && it.is_default
    };
    let workloads: Vec<_> = all().filter(is_chosen).collect();
    eprintln!("device: {}", bench.device);
    if let Some(folder) = &options.peers {
        return peers::compare(&bench, &workloads, folder, (options.rounds, &options.against));
    }
    for Workload { name, unit, run, .. } in workloads {
        println!("crosslane\t{name}\t{:.1}\t{unit}", run(&bench)?);
    }
    Ok(())
}
