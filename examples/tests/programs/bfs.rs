use crate::{Run, matrices, run};
use crosslane_examples::matrix_market;
use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::Path;

type Edges = Vec<(usize, usize)>;

fn reference(vertices: usize, edges: &Edges) -> Vec<i64> {
    let mut neighbours = vec![Vec::new(); vertices];
    edges.iter().for_each(|&(from, to)| neighbours[from].push(to));
    let (mut levels, mut queue) = (vec![-1; vertices], VecDeque::from([0]));
    levels[0] = 0;
    while let Some(from) = queue.pop_front() {
        for &to in &neighbours[from] {
            if levels[to] < 0 {
                levels[to] = levels[from] + 1;
                queue.push_back(to);
            }
        }
    }
    levels
}

fn search(device: &str, folder: &Path, file: &str) -> Run {
    run("bfs", folder, &[file, "--device", device, "--out", "levels.txt"])
}

fn summary(run: &Run) -> [i64; 3] {
    ["reached:", "depth:", "sum of levels:"].map(|label| run.number(label) as i64)
}

fn levels(folder: &Path) -> Vec<i64> {
    let text = fs::read_to_string(folder.join("levels.txt")).unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

fn write(folder: &Path, kind: &str, body: &str) {
    fs::write(folder.join("a.mtx"), format!("%%MatrixMarket matrix coordinate {kind}\n{body}"))
        .unwrap();
}

fn random(vertices: usize, edges: usize) -> Edges {
    let mut state = 1_u64;
    let mut vertex = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % vertices
    };
    (0..edges).map(|edge| (if edge < 3 { 0 } else { vertex() }, vertex())).collect()
}

pub fn matches_a_plain_search(device: &str, folder: &Path) {
    let graphs: [(&str, usize, Edges); 9] = [
        ("one vertex", 1, vec![]),
        ("one loop", 1, vec![(0, 0)]),
        ("no way out", 3, vec![(1, 0), (2, 1)]),
        ("loops and repeats", 4, vec![(0, 0), (0, 2), (0, 2), (2, 2), (2, 1), (3, 3)]),
        ("a path", 3000, (1..3000).map(|to| (to - 1, to)).collect()),
        ("a hub", 9001, (2..9000).flat_map(|it| [(1, it), (it, 9000)]).chain([(0, 1)]).collect()),
        ("a full channel", 1025, (1..1025).map(|to| (0, to)).collect()),
        ("partly unreached", 20_000, random(20_000, 40_000)),
        ("wide levels", 30_000, random(30_000, 300_000)),
    ];
    for (name, vertices, edges) in graphs {
        let lines: String =
            edges.iter().map(|(from, to)| format!("{} {}\n", from + 1, to + 1)).collect();
        write(
            folder,
            "pattern general",
            &format!("{vertices} {vertices} {}\n{lines}", edges.len()),
        );
        let expected = reference(vertices, &edges);
        let reached = || expected.iter().copied().filter(|&level| level >= 0);
        let totals = [reached().count() as i64, reached().max().unwrap(), reached().sum()];
        assert_eq!(summary(&search(device, folder, "a.mtx")), totals, "{name}");
        assert!(levels(folder) == expected, "{name}");
    }
}

pub fn follows_every_stored_entry(device: &str, folder: &Path) {
    for (kind, entries, expected) in [
        ("real general", "1 2 0\n2 3 1\n2 3 -1\n", [0, 1, 2, -1]),
        ("real general", "2 1 5\n3 2 5\n4 4 5\n", [0, -1, -1, -1]),
        ("real symmetric", "2 1 5\n3 2 0\n4 4 5\n", [0, 1, 2, -1]),
    ] {
        write(folder, kind, &format!("4 4 3\n{entries}"));
        summary(&search(device, folder, "a.mtx"));
        assert_eq!(levels(folder), expected, "{kind}");
    }
}

pub fn searches_real_matrices(device: &str, folder: &Path) {
    for (name, totals) in [
        ("bcsstk13.mtx", [2003, 11, 12_394]),
        ("jagmesh7.mtx", [1138, 54, 31_836]),
        ("west0067.mtx", [67, 5, 219]),
    ] {
        let path = matrices().join(name);
        assert_eq!(summary(&search(device, folder, path.to_str().unwrap())), totals, "{name}");
        let matrix = matrix_market::read(File::open(path).unwrap()).unwrap().matrix;
        let edges =
            (0..matrix.rows()).flat_map(|from| matrix.row(from).map(move |(to, _)| (from, to)));
        assert!(levels(folder) == reference(matrix.rows(), &edges.collect()), "{name}");
    }
}

pub fn refuses_bad_input(device: &str, folder: &Path) {
    fs::write(folder.join("levels.txt"), "7\n").unwrap();
    for (body, cause) in [
        ("2 3 1\n1 2\n", "a.mtx: line 2: the matrix is not square"),
        ("2 2 1\n1 3\n", "the index `3` is not between 1 and 2"),
        ("0 0 0\n", "the matrix has no rows"),
        ("2 2 2\n1 2\n", "the file is truncated"),
    ] {
        write(folder, "pattern general", body);
        search(device, folder, "a.mtx").refused(cause);
    }
    search(device, folder, "missing.mtx").refused("missing.mtx: No such file");
    search("abacus", folder, "a.mtx").refused("this machine has: cpu");
    // The file is still truncated, so these errors must come before the file is read.
    for (out, cause) in [
        ("./a.mtx", "it is the matrix file"),
        ("no/levels.txt", "its folder does not exist"),
        (".", "it is a folder"),
        ("new/", "it is a folder"),
        (&"x".repeat(300), "too long"),
        ("new.txt", "truncated"),
    ] {
        run("bfs", folder, &["a.mtx", "--device", device, "--out", out]).refused(cause);
    }
    assert_eq!((levels(folder), fs::read_dir(folder).unwrap().count()), (vec![7], 2));
}
