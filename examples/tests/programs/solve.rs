use crate::{matrices, run};
use std::fs;
use std::path::Path;

fn solution(folder: &Path) -> Vec<f64> {
    fs::read_to_string(folder.join("x.txt"))
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

pub fn solves_poisson(device: &str, folder: &Path) {
    let run = run("solve", folder, &["--size", "40", "--device", device, "--out", "x.txt"]);
    assert!(
        run.number("true residual:") < 2e-8 && run.out.starts_with(&format!("device: {device} ("))
    );
    let x = solution(folder);
    let at = |i: i32, j: i32| {
        if (0..40).contains(&i) && (0..40).contains(&j) { x[(i * 40 + j) as usize] } else { 0.0 }
    };
    for (i, j) in (0..1600).map(|cell| (cell / 40, cell % 40)) {
        assert!(
            (4.0 * at(i, j) - at(i - 1, j) - at(i + 1, j) - at(i, j - 1) - at(i, j + 1) - 1.0)
                .abs()
                < 1e-6
        );
    }
}

/// On short rows and on long ones, which a GPU shares out.
pub fn modes_give_the_same_bits(device: &str, folder: &Path) {
    let band = (1..=700_u32)
        .flat_map(|row| (row.saturating_sub(20).max(1)..=row).map(move |column| (row, column)));
    let entry = |(row, column)| {
        format!("{row} {column} {}\n", if row == column { 41 + row as i32 % 7 } else { -1 })
    };
    let entries: Vec<_> = band.map(entry).collect();
    let header =
        format!("%%MatrixMarket matrix coordinate integer symmetric\n700 700 {}\n", entries.len());
    fs::write(folder.join("band.mtx"), header + &entries.concat()).unwrap();
    for problem in [&["--size", "37"][..], &["band.mtx"]] {
        let solve = |mode, more: &[&str]| {
            run("solve", folder, &[problem, &["--device", device, "--mode", mode], more].concat())
        };
        let mut modes = vec!["queue", "graph", "persistent"];
        if !crosslane::Device::open(device).unwrap().info().capabilities.device_primitives {
            solve(modes.pop().unwrap(), &[]).refused("OpenCL");
        }
        let result = |mode| {
            solve(mode, &["--max-iterations", "13"]).refused("no convergence after 13 iterations");
            let run = solve(mode, &["--out", "x.txt"]);
            assert!(
                run.number("true residual:") < 2e-8 && run.out.contains(&format!("mode: {mode}"))
            );
            (run.number("iterations:"), solution(folder))
        };
        let results: Vec<_> = modes.into_iter().map(result).collect();
        assert!(results.iter().all(|result| *result == results[0]));
    }
}

pub fn solves_or_refuses_small_files(device: &str, folder: &Path) {
    let solve = |entries: &str, more: &[&str]| {
        fs::write(
            folder.join("a.mtx"),
            format!("%%MatrixMarket matrix coordinate integer general\n{entries}"),
        )
        .unwrap();
        run("solve", folder, &[&["a.mtx", "--device", device], more].concat())
    };
    let good = "2 2 4\n1 1 2\n1 2 1\n2 1 1\n2 2 3\n";
    assert_eq!(solve(good, &["--out", "x.txt"]).number("iterations:"), 2.0);
    let x = solution(folder);
    assert!((x[0] - 0.4).abs() < 1e-12 && (x[1] - 0.2).abs() < 1e-12 && x.len() == 2);

    solve(good, &["--max-iterations", "1", "--out", "x.txt"])
        .refused("no convergence after 1 iterations");
    assert_eq!(solution(folder), x);
    solve(good, &["--out", "a.mtx"]).refused("it is the matrix file");
    solve(good, &["--out", "no/x.txt"]).refused("its folder does not exist");
    solve("2 2 4\n1 1 2\n1 2 1\n", &[]).refused("a.mtx: the file is truncated: it ends at line 4");
    solve("2 2 3\n1 1 2\n1 2 1\n2 2 3\n", &[])
        .refused("not symmetric: (1, 2) is 1, but (2, 1) is 0");
    solve("2 2 1\n1 1 2\n", &[]).refused("the diagonal is zero in row 2");
    solve("2 2 4\n1 1 1\n1 2 -1\n2 1 -1\n2 2 1\n", &[]).refused("no convergence");
    run("solve", folder, &["missing.mtx"]).refused("missing.mtx: No such file");
    run("solve", folder, &["--device", "abacus"]).refused("this machine has: cpu");
}

pub fn solves_real_matrices(device: &str, folder: &Path) {
    let solve = |name: &str| {
        run(
            "solve",
            folder,
            &[matrices().join(name).to_str().unwrap(), "--device", device, "--out", "x.txt"],
        )
    };
    assert!((1350.0..1650.0).contains(&solve("bcsstk13.mtx").number("iterations:")));
    let x = solution(folder);
    assert!(x.len() == 2003 && (x.iter().sum::<f64>() - 0.071_225_9).abs() < 1e-7);
    solve("jagmesh7.mtx").refused("no values");
    solve("west0067.mtx").refused("not symmetric");
}
