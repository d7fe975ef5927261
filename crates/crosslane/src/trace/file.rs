//! Writes the Trace Event Format, as a JSON array: a process for each device and one for the host,
//! a thread for each lane, and a flow for each dependency between lanes.

use super::{CommandRecord, FusedRun, Subscriber, Subscription, WaitRecord, subscribe};
use crate::base::{Error, ErrorKind, Result, is_forked};
use crate::storage::Device;
use crate::timeline::Event;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;
use std::time::Instant;

/// How many of the latest commands are remembered as possible sources of a dependency arrow.
const REMEMBERED: usize = 1 << 16;
const HOST: usize = 1;

/// A trace file that is being written, to be opened in <https://ui.perfetto.dev>. Records are
/// written as they arrive, so memory use does not grow with the number of commands.
#[must_use = "dropping it ends the trace"]
pub struct TraceFile {
    writer: Arc<Mutex<Writer>>,
    path: PathBuf,
    _subscription: Subscription,
}

struct Writer {
    /// The file, or `None` once the trace has ended or a write has failed.
    out: Option<BufWriter<File>>,
    failure: Option<io::Error>,
    origin: Instant,
    devices: Vec<Device>,
    lanes: HashSet<u64>,
    threads: HashMap<ThreadId, usize>,
    /// For each recent command, where its arrows attach: its process, its thread and the middle of
    /// its span.
    places: HashMap<Event, (usize, u64, f64)>,
    order: VecDeque<Event>,
    arrows: u64,
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::System, format!("cannot write the trace {}: {error}", path.display()))
}

impl TraceFile {
    /// Starts to trace the commands that are submitted from now on.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let mut out =
            BufWriter::new(File::create(&path).map_err(|error| unwritable(&path, &error))?);
        let host =
            json!({"ph": "M", "name": "process_name", "pid": HOST, "args": {"name": "host"}});
        let failure = write!(out, "[{host}").err();
        let (devices, lanes, threads, places, order, arrows) = Default::default();
        let (out, origin) = (Some(out), Instant::now());
        let writer =
            Writer { out, failure, origin, devices, lanes, threads, places, order, arrows };
        let writer = Arc::new(Mutex::new(writer));
        Ok(Self { _subscription: subscribe(Arc::new(Sink(writer.clone()))), writer, path })
    }

    /// Ends the trace. Commands that have not finished are not in it, so wait for them first.
    ///
    /// Dropping the `TraceFile` also ends the trace, and prints any error.
    pub fn finish(self) -> Result<()> {
        self.close()
    }

    fn close(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        let closed =
            writer.out.take().map(|mut out| out.write_all(b"\n]\n").and_then(|()| out.flush()));
        match writer.failure.take().or(closed.and_then(io::Result::err)) {
            Some(error) => Err(unwritable(&self.path, &error)),
            None => Ok(()),
        }
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            let _ = writeln!(io::stderr(), "crosslane: {error}");
        }
    }
}

/// Starts the trace that `CROSSLANE_TRACE` asks for, once. It ends when the process does.
pub(crate) fn start_from_environment() -> Result<()> {
    static STARTED: OnceLock<Result<()>> = OnceLock::new();
    static TRACE: Mutex<Option<TraceFile>> = Mutex::new(None);
    extern "C" fn end() {
        // A forked child shares the file, and has a copy of the text that is not yet written.
        if !is_forked() {
            drop(TRACE.lock().take());
        }
    }
    let start = || {
        if let Some(path) = std::env::var_os("CROSSLANE_TRACE").filter(|path| !path.is_empty()) {
            *TRACE.lock() = Some(TraceFile::create(path)?);
            // SAFETY: `end` does not unwind, and uses only statics, which are never destroyed.
            unsafe { libc::atexit(end) };
        }
        Ok(())
    };
    STARTED.get_or_init(start).clone()
}

/// How many of a replay's fused runs are listed, since a graph can have thousands.
const LISTED_RUNS: usize = 16;

struct Sink(Arc<Mutex<Writer>>);

impl Writer {
    fn emit(&mut self, event: &Value) {
        if let Some(Err(error)) = self.out.as_mut().map(|out| write!(out, ",\n{event}")) {
            (self.out, self.failure) = (None, Some(error));
        }
    }

    fn name(&mut self, what: &str, process: usize, thread: u64, name: &str) {
        self.emit(&json!({"ph": "M", "name": what, "pid": process, "tid": thread, "args": {"name": name}}));
    }

    /// The start and the length, in microseconds.
    fn span(&self, started: Instant, ended: Instant) -> (f64, f64) {
        let microseconds = |time: std::time::Duration| time.as_nanos() as f64 / 1000.0;
        (microseconds(started - self.origin), microseconds(ended - started))
    }

    fn process(&mut self, device: &Device) -> usize {
        let known = self.devices.iter().position(|it| it == device);
        let process = HOST + 1 + known.unwrap_or(self.devices.len());
        if known.is_none() {
            self.devices.push(device.clone());
            self.name("process_name", process, 0, &device.to_string());
        }
        process
    }
}

impl Subscriber for Sink {
    fn command(&self, record: &CommandRecord<'_>) {
        let mut writer = self.0.lock();
        // The offset keeps lane ids apart from the ids of the processes and of the host's threads.
        let (process, thread) = (writer.process(record.device), 1_000_000 + record.lane);
        if writer.lanes.insert(record.lane) {
            let name = format!("queue {} lane {}", record.queue, record.lane);
            writer.name("thread_name", process, thread, &name);
        }
        let (start, length) = writer.span(record.times.started, record.times.ended);
        let mut args =
            json!({"queue": record.queue, "bytes": record.bytes, "site": record.site.to_string()});
        if record.replayed > 0 {
            args["replayed"] = record.replayed.into();
        }
        if record.fused > 1 {
            args["fused"] = record.fused.into();
        }
        if let runs @ [_, ..] = record.fused_runs {
            let describe = |it: &FusedRun| json!({"launches": it.launches, "first": it.first, "last": it.last, "site": it.site.to_string()});

            args["fused_runs"] = runs.iter().take(LISTED_RUNS).map(describe).collect();
        }
        if let Some(error) = record.error {
            args["error"] = error.to_string().into();
        }
        writer.emit(&json!({
            "ph": "X", "cat": "command", "name": record.name, "pid": process, "tid": thread,
            "ts": start, "dur": length, "args": args,
        }));

        let here = (process, thread, start + length / 2.0);
        for dependency in record.dependencies {
            let Some(&there) = writer.places.get(dependency).filter(|it| it.1 != thread) else {
                continue;
            };
            writer.arrows += 1;
            for (phase, (process, thread, time)) in [("s", there), ("f", here)] {
                let flow = json!({
                    "ph": phase, "cat": "dependency", "name": "dependency", "id": writer.arrows,
                    "pid": process, "tid": thread, "ts": time, "bp": "e",
                });
                writer.emit(&flow);
            }
        }
        writer.places.insert(record.event, here);
        writer.order.push_back(record.event);
        if writer.order.len() > REMEMBERED
            && let Some(oldest) = writer.order.pop_front()
        {
            writer.places.remove(&oldest);
        }
    }

    fn wait(&self, record: &WaitRecord) {
        let (mut writer, current) = (self.0.lock(), std::thread::current());
        let next = 10_000 + writer.threads.len();
        let thread = *writer.threads.entry(current.id()).or_insert(next);
        if thread == next {
            writer.name("thread_name", HOST, thread as u64, current.name().unwrap_or("thread"));
        }
        let (start, length) = writer.span(record.started, record.ended);
        writer.emit(&json!({
            "ph": "X", "cat": "wait", "name": "wait", "pid": HOST, "tid": thread,
            "ts": start, "dur": length, "args": {"site": record.site.to_string()},
        }));
    }
}
