//! Runs our workloads and the peers' in turn, and prints the ratios.

use crate::{Bench, Workload, median};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{Command, Stdio};

/// Our workload, the peer (or the best of them), and the peer's forms of that workload, separated by
/// `|`. The ratio is to the best form.
type Comparison = (&'static str, &'static str, &'static str);

const CPU: &[Comparison] = &[
    ("submit_chain", "taskflow", "submit_chain"),
    ("round_trip", "best", "round_trip"),
    ("host_task_chain", "pocl", "host_task_chain"),
    ("host_task_chain_100k", "crosslane", "host_task_chain_100"),
    ("submit_chain_10m", "crosslane", "submit_chain"),
    ("scale_graph_10k", "crosslane", "scale_graph_1k"),
    ("scale_queues_1k", "crosslane", "scale_queues_100"),
    ("scale_slices_4k", "crosslane", "scale_slices_400"),
    ("scale_markers_400", "crosslane", "scale_markers_40"),
    ("scale_bindings_10k", "crosslane", "scale_bindings_1k"),
    ("scale_futures_100k", "crosslane", "scale_futures_10k"),
    ("fan_dag", "taskflow", "fan_dag"),
    ("triad", "best", "triad"),
    ("group_reduce", "dpcpp", "group_reduce"),
    ("group_reduce", "rayon", "group_reduce_as_loops"),
    ("mpmc_1p1c", "crossbeam", "mpmc_1p1c"),
    ("mpmc_4p4c", "crossbeam", "mpmc_4p4c"),
    ("graph_replay", "taskflow", "graph_replay"),
    ("fused_chain", "crosslane", "unfused_chain"),
    ("kernel_stencil", "dpcpp", "kernel_stencil"),
    ("kernel_nbody", "dpcpp", "kernel_nbody"),
    ("kernel_black_scholes", "dpcpp", "kernel_black_scholes"),
    ("kernel_softmax", "dpcpp", "kernel_softmax"),
    ("kernel_rmsnorm", "dpcpp", "kernel_rmsnorm"),
    ("kernel_matvec", "dpcpp", "kernel_matvec"),
    ("kernel_transpose", "dpcpp", "kernel_transpose"),
    ("kernel_histogram", "dpcpp", "kernel_histogram"),
    ("kernel_gemm_f32", "dpcpp", "kernel_gemm_f32"),
    ("solve_bcsstk13", "scipy", "solve_bcsstk13"),
    ("solve_1e4", "scipy", "solve_1e4"),
    ("solve_1e6", "scipy", "solve_1e6"),
];

const OPENCL: &[Comparison] = &[
    ("submit_chain", "pocl", "submit_chain"),
    ("round_trip", "pocl", "round_trip"),
    ("triad", "pocl", "triad"),
];

const GPU: &[Comparison] = &[
    ("submit_chain", "cuda", "submit_chain|submit_chain_overlapped"),
    ("round_trip", "cuda", "round_trip|round_trip_mapped_flag"),
    ("submit_chain_foreign", "crosslane", "submit_chain"),
    ("round_trip_foreign", "crosslane", "round_trip"),
    ("await", "crosslane", "round_trip"),
    ("host_task_chain", "cuda", "host_task_chain|host_task_chain_stream_values"),
    ("submit_chain_10m", "crosslane", "submit_chain"),
    ("scale_graph_10k", "crosslane", "scale_graph_1k"),
    ("scale_queues_1k", "crosslane", "scale_queues_100"),
    ("fan_dag", "cuda", "fan_dag"),
    ("triad", "cuda", "triad_by_four"),
    ("group_reduce", "cuda", "group_reduce"),
    ("sum", "cuda", "reduce_cub"),
    ("upload_pageable", "cuda", "upload_pageable"),
    ("download_pageable", "cuda", "download_pageable"),
    ("upload_pinned", "cuda", "upload_pinned"),
    ("download_pinned", "cuda", "download_pinned"),
    ("grid_barrier", "cuda", "grid_barrier_cooperative_groups"),
    ("semaphore_handoff", "cuda", "semaphore_handoff"),
    ("request_reply", "cuda", "host_device_ping_pong"),
    ("graph_replay", "cuda", "graph_replay|graph_replay_overlapped"),
    ("submit_chain_resident", "cuda", "submit_chain|submit_chain_overlapped"),
    ("submit_chain_resident_8", "cuda", "submit_chain|submit_chain_overlapped"),
    ("round_trip_resident", "cuda", "round_trip|round_trip_mapped_flag"),
    ("kernel_stencil", "cuda", "kernel_stencil"),
    ("kernel_nbody", "cuda", "kernel_nbody"),
    ("kernel_black_scholes", "cuda", "kernel_black_scholes"),
    ("kernel_black_scholes_fast", "cuda", "kernel_black_scholes_fast"),
    ("kernel_transpose", "cuda", "kernel_transpose"),
    ("kernel_histogram", "cuda", "kernel_histogram"),
    ("kernel_softmax", "pytorch", "kernel_softmax"),
    ("kernel_softmax_3001", "pytorch", "kernel_softmax_3001"),
    ("kernel_rmsnorm", "pytorch", "kernel_rmsnorm"),
    ("kernel_rmsnorm_3001", "pytorch", "kernel_rmsnorm_3001"),
    ("kernel_matvec", "pytorch", "kernel_matvec"),
    ("kernel_gemm_f32", "cublas", "kernel_gemm_f32"),
    ("kernel_gemm_bf16_4096", "cublas", "kernel_gemm_bf16_4096"),
    ("kernel_gemm_bf16_8192", "cublas", "kernel_gemm_bf16_8192"),
    ("kernel_attention", "pytorch", "kernel_attention"),
    ("solve_bcsstk13_queue", "cuda", "solve_bcsstk13_launches"),
    ("solve_bcsstk13", "cuda", "solve_bcsstk13_graph"),
    ("solve_bcsstk13", "cupy", "solve_bcsstk13"),
    ("solve_1e4_queue", "cuda", "solve_1e4_launches"),
    ("solve_1e4", "cuda", "solve_1e4_graph"),
    ("solve_1e4", "cupy", "solve_1e4"),
    ("solve_1e6", "cuda", "solve_1e6_graph"),
    ("solve_1e6", "cupy", "solve_1e6"),
];

/// One round's values, by peer and workload.
type Round = BTreeMap<(String, String), f64>;

fn record(command: &mut Command, round: &mut Round) -> Result<()> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    for line in String::from_utf8(output.stdout)?.lines() {
        if let [peer, workload, value, _] = line.split('\t').collect::<Vec<_>>()[..] {
            println!("{line}");
            round.insert((peer.into(), workload.into()), value.parse()?);
        }
    }
    Ok(())
}

pub(crate) fn compare(
    bench: &Bench,
    workloads: &[&Workload],
    folder: &Path,
    (rounds, against): (u32, &[String]),
) -> Result<()> {
    let comparisons = if bench.is_opencl() { OPENCL } else { bench.pick(CPU, GPU) };
    let mut programs: BTreeSet<_> = against.iter().map(String::as_str).collect();
    for &(name, peer, ..) in comparisons.iter().filter(|_| against.is_empty()) {
        if workloads.iter().any(|workload| workload.name == name) {
            programs.extend(match peer {
                "crosslane" => vec![],
                "best" => vec!["dpcpp", "pocl", "taskflow", "rust"],
                "rayon" | "crossbeam" => vec!["rust"],
                "dpcpp" if name.starts_with("kernel") => vec!["dpcpp_kernels"],
                _ if name.starts_with("kernel") => vec!["cuda_kernels"],
                "cuda" if name.starts_with("solve") => vec!["cuda_solve"],
                _ => vec![peer],
            });
        }
    }
    let mut results = Vec::new();
    for _ in 0..rounds {
        // Each side in a fresh process, so that neither has the other's threads beside it.
        let (mut round, mut ours) = (Round::new(), Command::new(std::env::current_exe()?));
        record(
            ours.args(["--device", bench.device.name()]).args(workloads.iter().map(|it| it.name)),
            &mut round,
        )?;
        for program in &programs {
            record(Command::new("bash").arg(folder.join("run.sh")).arg(program), &mut round)?;
        }
        results.push(round);
    }
    println!("\nworkload\tours\tagainst\ttheirs\tmedian ratio\trange");
    for &(name, peer, theirs) in comparisons {
        let Some(workload) = workloads.iter().find(|it| it.name == name) else { continue };
        // The best peer is the one with the best median, since the best of each round is mostly luck.
        let is_peer = |name: &str| name == peer || peer == "best" && name != "crosslane";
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
