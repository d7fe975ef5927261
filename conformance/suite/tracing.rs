//! Traces.

use crate::graphs::fusion::blend;
use crate::harness::{child, run};
use crate::support::*;
use crosslane::trace::{self, CommandRecord, Subscriber, TraceFile};
use serde_json::Value;
use std::sync::{Arc, Mutex};
use std::time::Instant;

cases! {
    Each: the_environment_writes_a_trace, a_subscriber_hears_while_subscribed, a_trace_shows_a_graphs_fused_runs;
    Once: a_trace_by_call;
    Child: traced_program;
}

const AWKWARD: &str = "a \"name\"\n\\ with <b>é</b>";

fn traced_program(device: &Device) -> Outcome {
    let (first, second) = (device.queue()?, Device::open("cpu:1")?.queue()?);
    let (one, mut x, mut y) = (first.upload(&[1])?, first.zeroed(1)?, second.zeroed(1)?);
    first.submit(|cmd| cmd.name(AWKWARD).add_slowly(&one, &mut x))?;
    second.copy(&x, &mut y)?;
    second.host_task(&y, |_| std::thread::sleep(MOMENT))?;
    println!("{}", second.id());
    Ok(second.wait()?)
}

fn the_environment_writes_a_trace(device: &Device) -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    let (queue, _) =
        run(child("traced_program", device.name()).env("CROSSLANE_TRACE", file.path()));
    let events: Vec<Value> = serde_json::from_reader(file.reopen()?)?;
    let find = |key: &str, value: &str| events.iter().find(|it| it[key] == value).unwrap();
    let (kernel, copy) = (find("name", AWKWARD), find("name", "copy"));
    let time = |event: &Value, key: &str| event[key].as_f64().unwrap();
    assert!(
        time(kernel, "dur") > 0.0
            && time(kernel, "ts") + time(kernel, "dur") <= time(copy, "ts") + 0.01
    );
    assert_eq!(
        (copy["args"]["bytes"].as_u64(), copy["args"]["queue"].to_string()),
        (Some(4), queue.trim().into())
    );
    assert!(copy["args"]["site"].as_str().unwrap().starts_with(file!()));
    assert_eq!((&find("ph", "s")["tid"], &find("ph", "f")["tid"]), (&kernel["tid"], &copy["tid"]));
    assert!(kernel["pid"] != copy["pid"] && time(find("cat", "wait"), "dur") > 0.0);
    assert!(events.iter().any(|it| it["args"]["name"] == device.to_string()));
    Ok(())
}

#[derive(Default)]
struct Names(Mutex<Vec<(u64, String, bool)>>);

impl Subscriber for Names {
    fn command(&self, record: &CommandRecord<'_>) {
        self.0.lock().unwrap().push((record.queue, record.name.into(), record.error.is_some()));
    }
}

fn a_subscriber_hears_while_subscribed(device: &Device) -> Outcome {
    let (queue, names) = (device.queue()?, Arc::new(Names::default()));
    let mut x = queue.zeroed(1)?;
    let subscription = trace::subscribe(names.clone());
    queue.fill(1, &mut x)?;
    fails(queue.explode(&mut x)?.wait(), ErrorKind::Panic, "boom");
    drop(subscription);
    queue.fill(1, &mut x)?.wait()?;
    let id = queue.id();
    assert_eq!(
        *names.0.lock().unwrap(),
        [(id, "fill".into(), false), (id, "explode".into(), true)]
    );
    Ok(())
}

fn a_trace_shows_a_graphs_fused_runs(device: &Device) -> Outcome {
    let (queue, file, start) = (device.queue()?, tempfile::NamedTempFile::new()?, Instant::now());
    let (mut x, mut y) = (queue.zeroed(1000)?, queue.zeroed(1000)?);
    let inner = queue.record(|| {
        queue.launch(mix(1, &mut x)).and(queue.launch(mix(2, &mut y)))?;
        queue.launch(blend(&x, &mut y)).map(drop)
    })?;
    let graph = queue.record(|| queue.fill(1, &mut x).and(queue.replay(&inner)).map(drop))?;
    // A driver compiles the fused kernel meanwhile.
    let args = loop {
        assert!(start.elapsed().as_secs() < 60, "no replay shows a fused run");
        let trace = TraceFile::create(file.path())?;
        queue.replay(&graph)?.wait()?;
        trace.finish()?;
        let events: Vec<Value> = serde_json::from_reader(file.reopen()?)?;
        if let Some(event) = events.iter().find(|it| it["args"]["fused_runs"].is_array()) {
            break event["args"].clone();
        }
    };
    let [run] = &args["fused_runs"].as_array().unwrap()[..] else { panic!("{args}") };
    assert!(args["fused"] == 3 && run["launches"] == 3, "{args}");
    assert!(run["first"] == "mix" && run["last"] == "blend", "{args}");
    assert!(run["site"].as_str().unwrap().starts_with(file!()));
    Ok(())
}

fn a_trace_by_call() -> Outcome {
    let folder = tempfile::tempdir()?;
    fails(TraceFile::create(folder.path().join("no/such.json")), ErrorKind::System, "no/such.json");
    let path = folder.path().join("trace.json");
    let trace = TraceFile::create(&path)?;
    Device::open("cpu")?.queue()?.barrier()?.wait()?;
    trace.finish()?;
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(path)?)?;
    assert_eq!(events.iter().filter(|it| it["name"] == "barrier").count(), 1);
    Ok(())
}
