//! Runs the example programs as a user would, on every device.
//!
//! The real matrices are looked for in `CROSSLANE_MATRICES`, else in `../shared/matrices` beside
//! the checkout; without them their tests are reported as ignored. So are the tests of MPI without
//! the feature `mpi`, or without an `mpirun`, which `CROSSLANE_MPIRUN` names or the `PATH` has.

mod bfs;
mod heat;
mod heat_mpi;
mod interop;
mod particles;
mod service;
mod solve;
mod split_k;

use libtest_mimic::{Arguments, Trial};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

/// Read before the first device opens: one OpenCL loader cuts the list short in place.
static DRIVERS: LazyLock<Option<(&str, OsString)>> =
    LazyLock::new(|| Some("OCL_ICD_FILENAMES").zip(std::env::var_os("OCL_ICD_FILENAMES")));

struct Run {
    ok: bool,
    out: String,
    err: String,
}

/// `cargo test` builds the examples beside the folder of the tests.
fn example(program: &str) -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(program)
}

fn run(program: &str, folder: &Path, arguments: &[&str]) -> Run {
    let mut command = Command::new(example(program));
    // With the feature `mpi`, `heat` starts MPI even when it runs alone.
    command.current_dir(folder).args(arguments).envs(heat_mpi::SETTINGS).envs(DRIVERS.clone());
    command.output().unwrap_or_else(|error| panic!("{program}: {error}")).into()
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { ok: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Run {
    fn number(&self, label: &str) -> f64 {
        assert!(self.ok, "{}", self.err);
        self.out.lines().find_map(|line| line.strip_prefix(label)).unwrap().trim().parse().unwrap()
    }

    fn refused(&self, cause: &str) {
        assert!(!self.ok && self.err.contains(cause), "{}{}", self.out, self.err);
    }
}

fn matrices() -> PathBuf {
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/matrices");
    std::path::absolute(std::env::var_os("CROSSLANE_MATRICES").map_or(beside, PathBuf::from))
        .unwrap()
}

fn main() -> std::process::ExitCode {
    LazyLock::force(&DRIVERS);
    let [has_gpu, has_opencl] = ["cuda", "opencl"].map(|kind| {
        std::env::var("CROSSLANE_REQUIRE").is_ok_and(|it| it.contains(kind))
            || crosslane::Device::names().contains(&format!("{kind}:0"))
    });
    let has_mpi = heat_mpi::is_available();
    type Case = (&'static str, fn(&str, &Path), bool);
    let cases: &[Case] = &[
        ("solves_poisson", solve::solves_poisson, true),
        ("solve_modes_give_the_same_bits", solve::modes_give_the_same_bits, true),
        ("solves_or_refuses_small_files", solve::solves_or_refuses_small_files, true),
        ("solves_real_matrices", solve::solves_real_matrices, matrices().is_dir()),
        ("heat_splits_over_devices", heat::heat_splits_over_devices, true),
        ("heat_mpi_two_ranks_equal_one_process", heat_mpi::two_ranks_equal_one_process, has_mpi),
        ("heat_mpi_four_ranks_equal_one_process", heat_mpi::four_ranks_equal_one_process, has_mpi),
        (
            "heat_mpi_uneven_strips_equal_one_process",
            heat_mpi::uneven_strips_equal_one_process,
            has_mpi,
        ),
        ("heat_mpi_refuses_bad_input", heat_mpi::refuses_bad_input, has_mpi),
        ("heat_mpi_ends_when_a_rank_fails", heat_mpi::ends_when_a_rank_fails, has_mpi),
        ("heat_mpi_ends_when_a_rank_is_killed", heat_mpi::ends_when_a_rank_is_killed, has_mpi),
        ("particles_equal_all_pairs", particles::equal_all_pairs_and_conserve_momentum, true),
        ("bfs_matches_a_plain_search", bfs::matches_a_plain_search, true),
        ("bfs_follows_every_stored_entry", bfs::follows_every_stored_entry, true),
        ("bfs_searches_real_matrices", bfs::searches_real_matrices, matrices().is_dir()),
        ("bfs_refuses_bad_input", bfs::refuses_bad_input, true),
        ("split_k_matches_a_plain_product", split_k::matches_a_plain_product, true),
        ("split_k_bits_depend_only_on_the_slices", split_k::bits_depend_only_on_the_slices, true),
        ("split_k_refuses_bad_sizes", split_k::refuses_bad_sizes, true),
        ("relay_chains_back_ends", interop::relay_chains_back_ends, has_opencl),
        ("cublas_runs_between_kernels", interop::cublas_runs_between_kernels, true),
        ("service_answers_every_thread", service::answers_every_thread, true),
        ("service_refuses_bad_counts", service::refuses_bad_counts, true),
    ];
    // The other programs use CUDA or MPI, or do not depend on the device.
    let suits = |name: &str, device: &str| {
        device != "opencl:0"
            || ["solve", "heat_splits", "particles", "bfs", "split_k", "service"]
                .iter()
                .any(|it| name.starts_with(it))
    };
    let is_able = |name: &str, device: &str| {
        let has = || crosslane::Device::open(device).map(|it| it.info().capabilities);
        match name.split('_').next() {
            Some("service") => has().map_or(true, |it| it.persistent_kernels),
            Some("bfs" | "split") => has().map_or(true, |it| it.device_primitives),
            _ => true,
        }
    };
    let devices = [("cpu", true), ("cuda:0", has_gpu), ("opencl:0", has_opencl)];
    let trials = devices.into_iter().flat_map(|(device, is_present)| {
        cases.iter().filter(move |it| suits(it.0, device)).map(move |&(name, case, has_input)| {
            let test = move || {
                case(device, tempfile::tempdir()?.path());
                Ok(())
            };
            Trial::test(format!("{name} [{device}]"), test)
                .with_ignored_flag(!(is_present && has_input && is_able(name, device)))
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
