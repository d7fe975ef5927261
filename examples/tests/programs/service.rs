use crate::{Run, run};
use std::path::Path;

fn serve(device: &str, folder: &Path, threads: u32, requests: u32) -> Run {
    let (threads, requests) = (threads.to_string(), requests.to_string());
    run("service", folder, &["--device", device, "--threads", &threads, "--requests", &requests])
}

pub fn answers_every_thread(device: &str, folder: &Path) {
    // The second laps the channels, and the third has more clients than a batch holds.
    for (device, threads, requests) in
        [(device, 1, 1), (device, 3, 1500), (device, 70, 20), ("cpu:inline", 2, 100)]
    {
        let run = serve(device, folder, threads, requests);
        assert_eq!(run.number("correct replies:"), f64::from(threads * requests));
        let latencies = run.out.lines().filter_map(|line| line.strip_prefix("latency "));
        let latencies: Vec<f64> =
            latencies.map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect();
        assert!(latencies.len() == 4 && latencies[0] > 0.0 && latencies.is_sorted(), "{}", run.out);
        assert!(run.err.is_empty(), "{}", run.err);
    }
}

pub fn refuses_bad_counts(device: &str, folder: &Path) {
    serve(device, folder, 0, 1).refused("not in 1..=256");
    serve(device, folder, 257, 1).refused("not in 1..=256");
    serve(device, folder, 1, 0).refused("--requests");
    serve(device, folder, 256, u32::MAX).refused("the limit is 100000000");
    serve("abacus", folder, 1, 1).refused("this machine has: cpu");
}
