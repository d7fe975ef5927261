//! `crosslane devices`.

use anyhow::Result;
use crosslane::Device;
use crosslane::foreign::Language;
use serde_json::{Value, json};
use std::io::Write;

pub fn list(out: &mut dyn Write, as_json: bool) -> Result<()> {
    // An error that also stops `cpu` would stop every device, so it fails the whole command.
    Device::open("cpu")?;
    let devices = Device::names().into_iter().map(|name| (Device::open(&name), name));
    if as_json {
        let entries = devices.map(|(device, name)| match device {
            Ok(device) => describe(&device),
            Err(error) => json!({ "name": name, "error": error.to_string() }),
        });
        return Ok(writeln!(out, "{:#}", Value::from_iter(entries))?);
    }
    writeln!(out, "{:<10} {:>5} {:>9}  MODEL", "NAME", "UNITS", "MEMORY")?;
    for (device, name) in devices {
        match device.as_ref().map(Device::info) {
            Ok(info) => {
                let memory = info.memory as f64 / f64::from(1 << 30);
                writeln!(
                    out,
                    "{name:<10} {:>5} {memory:>5.1} GiB  {}",
                    info.units,
                    info.model.escape_debug()
                )
            }
            Err(error) => writeln!(out, "{name:<10} {error}"),
        }?;
    }
    Ok(())
}

fn describe(device: &Device) -> Value {
    let (info, version) = (device.info(), |(major, minor)| format!("{major}.{minor}"));
    let (limits, has) = (info.limits, info.capabilities);
    let languages =
        [Language::Ptx, Language::Cubin, Language::CudaCpp, Language::OpenClC, Language::SpirV];
    let languages =
        languages.into_iter().filter(|it| device.accepts(*it).is_ok()).map(|it| it.to_string());
    let cpu = device.cpu().map(|it| json!({ "vectors": it.vectors }));
    let cuda = device.cuda().map(|it| {
        json!({ "compute_capability": version(it.compute_capability), "driver_version": version(it.driver_version) })
    });
    let opencl = device.opencl().map(|it| {
        json!({
            "platform": it.platform,
            "platform_version": version(it.platform_version),
            "device_version": version(it.device_version),
            "driver_version": it.driver_version,
        })
    });
    json!({
        "name": device.name(),
        "kind": info.kind.to_string().to_lowercase(),
        "model": info.model,
        "memory": info.memory,
        "units": info.units,
        "limits": {
            "items": limits.items,
            "groups": limits.groups,
            "group_size": limits.group_size,
            "group_memory": limits.group_memory,
        },
        "capabilities": {
            "rust_kernels": has.rust_kernels,
            "doubles": has.doubles,
            "subnormals": has.subnormals,
            "wide_atomics": has.wide_atomics,
            "ordered_atomics": has.ordered_atomics,
            "gpu_kernels": has.gpu_kernels,
            "primitives": has.primitives,
            "device_primitives": has.device_primitives,
            "unified_memory": has.unified_memory,
        },
        "languages": Value::from_iter(languages),
        "detail": cpu.or(cuda).or(opencl).ok(),
    })
}
