//! Runs our workloads and the peers' in turn, and prints the ratios.

use crate::{Bench, Workload, median};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// Our workloads, the peers, and the peers' forms of the workload. Alternatives are separated by `|`, and
/// the ratio is to the best. Our workloads are a pattern, and an empty form has the workload's own name.
type Comparison = (&'static str, &'static str, &'static str);

/// Read before the first device opens: one OpenCL loader cuts the list short in place.
pub(crate) static DRIVERS: LazyLock<Option<(&str, OsString)>> =
    LazyLock::new(|| Some("OCL_ICD_FILENAMES").zip(std::env::var_os("OCL_ICD_FILENAMES")));

/// This program with the optimiser off, as a peer.
const UNOPTIMISED: &str = "unoptimised";

const CPU: &[Comparison] = &[
    ("submit_chain", "taskflow", ""),
    ("round_trip", "dpcpp|pocl|taskflow|rayon", ""),
    ("host_task_chain", "pocl", ""),
    ("host_task_chain_100k", "crosslane", "host_task_chain_100"),
    ("submit_chain_10m", "crosslane", "submit_chain"),
    ("scale_graph_10k", "crosslane", "scale_graph_1k"),
    ("scale_queues_1k", "crosslane", "scale_queues_100"),
    ("scale_slices_4k", "crosslane", "scale_slices_400"),
    ("scale_markers_400", "crosslane", "scale_markers_40"),
    ("scale_bindings_10k", "crosslane", "scale_bindings_1k"),
    ("scale_futures_100k", "crosslane", "scale_futures_10k"),
    ("fan_dag", "taskflow", ""),
    ("triad", "dpcpp|pocl|taskflow|rayon", ""),
    ("group_reduce", "dpcpp", ""),
    ("group_reduce", "rayon", "group_reduce_as_loops"),
    ("mpmc_1p1c", "crossbeam", ""),
    ("mpmc_4p4c", "crossbeam", ""),
    ("graph_replay", "taskflow", ""),
    ("fused_chain", "crosslane", "unfused_chain"),
    ("fused_chain_queue", "crosslane", "fused_chain"),
    ("map_*", UNOPTIMISED, ""),
    ("decode_135m", "rayon", "read_135m"),
    ("kernel_*", "dpcpp", ""),
    ("scan_*|select_*|histogram_*", "rayon|onedpl", ""),
    ("sort_*", "rayon", ""),
    ("gemm_f32_*", "faer", ""),
    ("sparse_*|solve_bcsstk13|solve_1e4|solve_1e6", "scipy", ""),
];

const OPENCL: &[Comparison] = &[
    ("submit_chain|round_trip|triad|group_reduce|element_chain_4096", "opencl", ""),
    ("kernel_stencil|kernel_nbody|kernel_black_scholes|kernel_histogram", "opencl", ""),
    ("map_*", UNOPTIMISED, ""),
];

const GPU: &[Comparison] = &[
    ("submit_chain", "cuda", "submit_chain|submit_chain_overlapped"),
    ("round_trip", "cuda", "round_trip|round_trip_mapped_flag"),
    ("submit_chain_foreign", "crosslane", "submit_chain"),
    ("round_trip_foreign", "crosslane", "round_trip"),
    ("map_*", UNOPTIMISED, ""),
    ("await", "crosslane", "round_trip"),
    ("host_task_chain", "cuda", "host_task_chain|host_task_chain_stream_values"),
    ("submit_chain_10m", "crosslane", "submit_chain"),
    ("scale_graph_10k", "crosslane", "scale_graph_1k"),
    ("scale_queues_1k", "crosslane", "scale_queues_100"),
    ("fan_dag", "cuda", ""),
    ("triad", "cuda", "triad_by_four"),
    ("group_reduce", "cuda", ""),
    ("sum", "cuda", "reduce_cub"),
    ("upload_pageable", "cuda", ""),
    ("download_pageable", "cuda", ""),
    ("upload_pinned", "cuda", ""),
    ("download_pinned", "cuda", ""),
    ("grid_barrier", "cuda", "grid_barrier_cooperative_groups"),
    ("semaphore_handoff", "cuda", ""),
    ("request_reply", "cuda", "host_device_ping_pong"),
    ("graph_replay", "cuda", "graph_replay|graph_replay_overlapped"),
    ("submit_chain_8", "cuda", "submit_chain|submit_chain_overlapped"),
    ("kernel_*", "cuda|cublas|pytorch", ""),
    ("scan_*|select_*|histogram_*|sort_*", "cub", ""),
    ("gemm_*", "cublas", ""),
    ("sparse_*", "cupy", ""),
    (
        "element_chain_4096|element_chain_65536|element_chain_1048576|stencil_chain_*",
        "cuda|cuda_early",
        "",
    ),
    ("element_chain_1048576|stencil_chain_*", "cuda_graph|cuda_graph_early", ""),
    ("element_chain_4096_graph", "cuda|cuda_early", "element_chain_4096"),
    ("element_chain_65536_graph", "cuda|cuda_early", "element_chain_65536"),
    ("stencil_chain_4096_graph", "cuda_graph|cuda_graph_early", "stencil_chain_4096"),
    ("changing_chain_4096", "cuda|cuda_early", "stencil_chain_4096"),
    ("changing_chain_65536", "cuda|cuda_early", "stencil_chain_65536"),
    ("random_chain|first_100|round_trip", UNOPTIMISED, ""),
    ("decode_*", "torch_compile", ""),
    ("solve_bcsstk13_queue", "cuda", "solve_bcsstk13_graph"),
    ("solve_bcsstk13", "cuda", "solve_bcsstk13_graph"),
    ("solve_bcsstk13", "cupy", ""),
    ("solve_1e4_queue", "cuda", "solve_1e4_launches"),
    ("solve_1e4", "cuda", "solve_1e4_graph"),
    ("solve_1e4", "cupy", ""),
    ("solve_1e6", "cuda", "solve_1e6_graph"),
    ("solve_1e6", "cupy", ""),
];

/// One round's values, by peer and workload.
type Round = BTreeMap<(String, String), f64>;

/// Adds the values that `command` prints. With `alias`, they count as that peer's.
fn record(command: &mut Command, alias: Option<&str>, round: &mut Round) -> Result<()> {
    let output = command
        .envs(DRIVERS.clone())
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    for line in String::from_utf8(output.stdout)?.lines() {
        if let [peer, workload, value, unit] = line.split('\t').collect::<Vec<_>>()[..] {
            let peer = alias.unwrap_or(peer);
            println!("{peer}\t{workload}\t{value}\t{unit}");
            round.insert((peer.into(), workload.into()), value.parse()?);
        }
    }
    Ok(())
}

/// The program of `run.sh` in which `peer` has its twin of our workload.
fn program<'a>(peer: &'a str, workload: &str) -> Option<&'a str> {
    Some(match (peer, workload.split('_').next()?) {
        ("crosslane", _) => return None,
        ("opencl" | UNOPTIMISED, _) => peer,
        (_, "element" | "stencil" | "changing") => "cuda_chains",
        ("rayon", "decode" | "scan" | "select" | "histogram" | "sort") | ("faer", _) => {
            "rust_library"
        }
        ("rayon" | "crossbeam", _) => "rust",
        ("dpcpp", "kernel") => "dpcpp_kernels",
        (_, "kernel") => "cuda_kernels",
        ("cub" | "cublas", _) => "cuda_library",
        ("cuda", "solve") => "cuda_solve",
        _ => peer,
    })
}

pub(crate) fn compare(
    bench: &Bench,
    workloads: &[&Workload],
    folder: &Path,
    (rounds, against): (u32, &[String]),
) -> Result<()> {
    let comparisons = if bench.is_opencl() { OPENCL } else { bench.pick(CPU, GPU) };
    let chosen = |&(pattern, peers, forms): &Comparison| {
        let ours =
            workloads.iter().filter(move |it| pattern.split('|').any(|part| it.matches(part)));
        ours.map(move |ours| (ours, peers, if forms.is_empty() { ours.name } else { forms }))
    };
    let comparisons: Vec<_> = comparisons.iter().flat_map(chosen).collect();
    let mut programs: BTreeSet<_> = against.iter().map(String::as_str).collect();
    for (ours, peers, _) in comparisons.iter().filter(|_| against.is_empty()) {
        programs.extend(peers.split('|').filter_map(|peer| program(peer, ours.name)));
    }
    let names = workloads.iter().map(|it| it.name).collect::<Vec<_>>().join(" ");
    let mut results = Vec::new();
    for _ in 0..rounds {
        // Each side in a fresh process, so that neither has the other's threads beside it.
        let (mut round, this) = (Round::new(), std::env::current_exe()?);
        let [mut ours, mut plain] = [(); 2].map(|()| Command::new(&this));
        ours.args(["--device", bench.device.name()]).args(workloads.iter().map(|it| it.name));
        record(&mut ours, None, &mut round)?;
        if programs.contains(UNOPTIMISED) {
            plain.args(["--device", bench.device.name()]).env("CROSSLANE_OPTIMISER", "off");
            plain.args(comparisons.iter().filter(|it| it.1 == UNOPTIMISED).map(|it| it.0.name));
            record(&mut plain, Some(UNOPTIMISED), &mut round)?;
        }
        for program in programs.iter().filter(|it| **it != UNOPTIMISED) {
            let mut peer = Command::new("bash");
            record(
                peer.arg(folder.join("run.sh"))
                    .arg(program)
                    .env("PEER_WORKLOADS", &names)
                    .env("PEER_DEVICE", &bench.device.info().model),
                None,
                &mut round,
            )?;
        }
        results.push(round);
    }
    println!("\nworkload\tours\tagainst\ttheirs\tmedian ratio\trange");
    for (workload @ &&Workload { name, .. }, peers, theirs) in comparisons {
        // The best peer is the one with the best median, since the best of each round is mostly luck.
        let is_peer = |name: &str| peers.split('|').any(|it| it == name);
        let rivals = results[0]
            .keys()
            .filter(|(name, workload)| is_peer(name) && theirs.split('|').any(|it| it == workload));
        let speed = |key| {
            median(results.iter().map(|round| round[key]).collect())
                * if workload.unit == "ns" { -1.0 } else { 1.0 }
        };
        let Some(rival) = rivals.max_by(|a, b| speed(*a).total_cmp(&speed(*b))) else { continue };
        let (ours, (peer, theirs)) = (("crosslane".into(), name.into()), rival);
        let pairs: Vec<_> = results.iter().map(|round| (round[&ours], round[rival])).collect();
        let column = |pick: fn(&(f64, f64)) -> f64| pairs.iter().map(pick).collect::<Vec<_>>();
        let ratios = column(|(ours, theirs)| ours / theirs);
        let (least, most) =
            ratios.iter().fold((f64::MAX, 0.0_f64), |(low, high), &it| (low.min(it), high.max(it)));
        let (ours, other, ratio) =
            (median(column(|it| it.0)), median(column(|it| it.1)), median(ratios));
        println!(
            "{name}\t{ours:.1}\t{peer} {theirs}\t{other:.1}\t{ratio:.3}\t{least:.2}-{most:.2}"
        );
    }
    Ok(())
}
