//! Runs the example programs as a user would, on every device.
//!
//! The real matrices are looked for in `CROSSLANE_MATRICES`, else in `../shared/matrices` beside
//! the checkout; without them their tests are reported as ignored.

mod bfs;
mod heat;
mod service;
mod solve;
mod split_k;

use libtest_mimic::{Arguments, Trial};
use std::path::{Path, PathBuf};
use std::process::Command;

struct Run {
    ok: bool,
    out: String,
    err: String,
}

/// `cargo test` builds the examples beside the folder of the tests.
fn run(program: &str, folder: &Path, arguments: &[&str]) -> Run {
    let path =
        std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(program);
    let output = Command::new(&path).current_dir(folder).args(arguments).output();
    let output = output.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { ok: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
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
    let required = std::env::var("CROSSLANE_REQUIRE").is_ok_and(|it| it.contains("cuda"));
    let has_gpu = required || crosslane::Device::names().contains(&"cuda:0".into());
    type Case = (&'static str, fn(&str, &Path), bool);
    let cases: &[Case] = &[
        ("solves_poisson", solve::solves_poisson, true),
        ("solve_modes_give_the_same_bits", solve::modes_give_the_same_bits, true),
        ("solves_or_refuses_small_files", solve::solves_or_refuses_small_files, true),
        ("solves_real_matrices", solve::solves_real_matrices, matrices().is_dir()),
        ("heat_splits_over_devices", heat::heat_splits_over_devices, true),
        ("bfs_matches_a_plain_search", bfs::matches_a_plain_search, true),
        ("bfs_follows_every_stored_entry", bfs::follows_every_stored_entry, true),
        ("bfs_searches_real_matrices", bfs::searches_real_matrices, matrices().is_dir()),
        ("bfs_refuses_bad_input", bfs::refuses_bad_input, true),
        ("split_k_matches_a_plain_product", split_k::matches_a_plain_product, true),
        ("split_k_bits_depend_only_on_the_slices", split_k::bits_depend_only_on_the_slices, true),
        ("split_k_refuses_bad_sizes", split_k::refuses_bad_sizes, true),
        ("service_answers_every_thread", service::answers_every_thread, true),
        ("service_refuses_bad_counts", service::refuses_bad_counts, true),
    ];
    let trials =
        [("cpu", true), ("cuda:0", has_gpu)].into_iter().flat_map(|(device, is_present)| {
            cases.iter().map(move |&(name, case, has_input)| {
                let test = move || {
                    case(device, tempfile::tempdir()?.path());
                    Ok(())
                };
                Trial::test(format!("{name} [{device}]"), test)
                    .with_ignored_flag(!(is_present && has_input))
            })
        });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
