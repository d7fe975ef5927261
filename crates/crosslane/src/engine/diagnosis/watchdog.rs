//! The watchdog: a thread that prints a snapshot when a lane or a wait makes no progress. It runs
//! only if `CROSSLANE_WATCHDOG` is set.

use super::{indented, snapshot};
use crate::base::{Result, bail};
use crate::engine::Lane;
use crate::timeline::waits;
use std::collections::HashMap;
use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) fn start_from_environment() -> Result<()> {
    static STARTED: LazyLock<Result<()>> = LazyLock::new(|| {
        let text = std::env::var_os("CROSSLANE_WATCHDOG").unwrap_or_default();
        let text = text.to_string_lossy();
        let Some(limit) = parse(text.trim()) else {
            if text.is_empty() {
                return Ok(());
            }
            bail!(
                Usage,
                "CROSSLANE_WATCHDOG is `{text}`; give a time of 1 ms or more, as in 500ms, 5s or 2m"
            );
        };
        crate::facade::spawn(1, move || watch(limit))
            .or_else(|error| bail!(System, "cannot start a thread: {error}"))
    });
    STARTED.clone()
}

fn parse(text: &str) -> Option<Duration> {
    let units = [("ms", 1e-3), ("s", 1.0), ("m", 60.0)];
    let (number, unit) =
        units.iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    let time = Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit).ok()?;
    (time >= Duration::from_millis(1)).then_some(time)
}

/// A state that is a stall if it lasts: a lane, by its id and its count of finished commands, or a
/// wait, by its thread and its start.
#[derive(PartialEq, Eq, Hash)]
enum Stand {
    Lane(u64, u64),
    Wait(std::thread::ThreadId, Instant),
}

fn watch(limit: Duration) {
    // For each state, when it was first seen and whether it has been reported.
    let mut known: HashMap<Stand, (Instant, bool)> = HashMap::new();
    loop {
        std::thread::sleep(limit / 4);
        let now = Instant::now();
        let lanes = Lane::busy()
            .into_iter()
            .map(|(lane, _)| Stand::Lane(lane.id, lane.timeline.finished()));
        // A wait for a command is left out: it hangs only if the command's lane stalls.
        let waits = waits::collect(|wait| {
            let is_for_lane = matches!(wait.target, crate::timeline::Target::Event(it) if it.timeline.maker().is_none());
            (!is_for_lane).then(|| Stand::Wait(wait.thread.id(), wait.since))
        });
        let since = |stand| {
            let since = known.get(&stand).copied().unwrap_or((now, false));
            (stand, since)
        };
        known = lanes.chain(waits).map(since).collect();
        if known.values().any(|&(since, is_told)| !is_told && now - since >= limit) {
            known.values_mut().for_each(|(since, is_told)| *is_told |= now - *since >= limit / 2);
            // A failure to write to standard error is ignored, since it cannot be reported.
            let report =
                format!("crosslane: no progress for {limit:?}{}\n", indented(&snapshot(None)));
            let _ = std::io::stderr().write_all(report.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_has_a_unit() {
        let parsed = ["500ms", "5s", "1.5 m"].map(|text| super::parse(text).unwrap().as_millis());
        assert_eq!(parsed, [500, 5000, 90_000]);
        for text in ["5", "s", "0s", "-1s", "nans", "infs", "1e30s", "5h"] {
            assert!(super::parse(text).is_none(), "{text}");
        }
    }
}
