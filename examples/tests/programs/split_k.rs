use crate::run;
use std::path::Path;

/// How many entries the program compared with its reference, and the checksum.
fn multiply(device: &str, folder: &Path, sizes: [usize; 4]) -> (usize, String) {
    let [m, n, k, slices] = sizes;
    let line = format!("--device {device} -m {m} -n {n} -k {k} --slices {slices} --runs 3");
    let run = run("split_k", folder, &line.split(' ').collect::<Vec<_>>());
    assert_eq!(run.number("identical runs:"), 3.0);
    let word = |label| {
        let rest = run.out.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        rest.split_whitespace().next().unwrap().to_owned()
    };
    (word("entries equal to the reference:").parse().unwrap(), word("checksum:"))
}

pub fn matches_a_plain_product(device: &str, folder: &Path) {
    // The shapes include a whole tile, ragged edges, empty slices, and a long line of turns.
    for sizes in
        [[1, 1, 1, 1], [128, 128, 16, 2], [257, 131, 29, 3], [5, 300, 3, 7], [3, 2, 700, 100]]
    {
        assert_eq!(multiply(device, folder, sizes).0, sizes[0] * sizes[1]);
    }
}

pub fn bits_depend_only_on_the_slices(device: &str, folder: &Path) {
    let checksum = |device, slices| multiply(device, folder, [130, 67, 101, slices]).1;
    for device in [device, "cpu:inline"] {
        assert_eq!(checksum(device, 3), "463a2ccbb365fbe8");
    }
    assert_ne!(checksum(device, 4), "463a2ccbb365fbe8");
}

pub fn refuses_bad_sizes(device: &str, folder: &Path) {
    for (options, cause) in [
        (&["-m", "0"][..], "not in 1..=16384"),
        (&["-n", "16385"], "not in 1..=16384"),
        (&["-k", "1048577"], "not in 1..=1048576"),
        (&["--slices", "0"], "not in 1..=1024"),
        (&["--runs", "1"], "not in 2..=1000"),
        (&["-m", "1", "-k", "1048576"], "B would have 1048576 by 512 entries; the limit is"),
    ] {
        run("split_k", folder, &[&["--device", device], options].concat()).refused(cause);
    }
}
