//! Names and queries.

use crate::harness::{child, run};
use crate::support::*;
use crosslane::device::Kind;

cases! {
    Each: queries, a_kernel_for_the_cpu_alone_is_refused_elsewhere;
    Once: names, the_environment_steers_auto, a_missing_or_broken_driver_is_explained,
        every_instruction_set_gives_the_same;
    Gpu: auto_takes_the_gpu;
    Child: print_name, explain_drivers, print_digest;
}

fn queries(device: &Device) -> Outcome {
    let info = device.info();
    assert!(!info.model.is_empty() && info.memory > 1 << 20 && info.units > 0);
    assert_eq!(info.capabilities.gpu_kernels, info.kind == Kind::Cuda);
    assert!(info.limits.group_size == 1024 || info.kind == Kind::OpenCl);
    match device.cpu() {
        Ok(cpu) => assert!(["baseline", "avx2", "avx512"].contains(&cpu.vectors)),
        other => _ = fails(other, ErrorKind::Mismatch, "not a CPU"),
    }
    match device.cuda() {
        Ok(cuda) => assert!(cuda.compute_capability >= (7, 0)),
        other => _ = fails(other, ErrorKind::Mismatch, "not a CUDA"),
    }
    match device.opencl() {
        Ok(it) => assert!(
            it.device_version >= (1, 2)
                && it.platform_version >= it.device_version
                && !it.platform.is_empty()
        ),
        other => _ = fails(other, ErrorKind::Mismatch, "not an OpenCL"),
    }
    let details = [device.cpu().is_ok(), device.cuda().is_ok(), device.opencl().is_ok()];
    assert_eq!(details, [Kind::Cpu, Kind::Cuda, Kind::OpenCl].map(|it| it == info.kind));
    Ok(())
}

fn names() -> Outcome {
    assert_eq!(Device::open("cpu")?, Device::open(" CPU:0 ")?);
    assert_ne!(Device::open("cpu")?, Device::open("cpu:1")?);
    assert_eq!(Device::open("cpu:threads=4")?.info().units, 4);
    for name in ["tpu", "cuda:99", "opencl:99", "cpu:threads=0", ""] {
        fails(Device::open(name), ErrorKind::NoDevice, "this machine has: cpu");
    }
    Ok(())
}

fn print_name(device: &Device) -> Outcome {
    print!("{}", device.name());
    Ok(())
}

fn the_environment_steers_auto() -> Outcome {
    let auto = || child("print_name", "auto");
    assert_eq!(run(auto().env("CROSSLANE_DEVICE", "cpu:3")).0, "cpu:3");
    let chosen = Device::open(&run(auto().env_remove("CROSSLANE_DEVICE")).0)?;
    // Some of this suite's kernels take primitives, which OpenCL lacks.
    assert!(chosen.info().kind != Kind::OpenCl);
    let refusal = auto().env("CROSSLANE_DEVICE", "abacus").output()?;
    assert!(String::from_utf8(refusal.stderr)?.contains("`abacus` (from CROSSLANE_DEVICE)"));
    Ok(())
}

fn auto_takes_the_gpu(device: &Device) -> Outcome {
    let name = run(child("print_name", "auto").env_remove("CROSSLANE_DEVICE")).0;
    assert_eq!(name, device.name());
    Ok(())
}

fn explain_drivers(device: &Device) -> Outcome {
    let [cuda, opencl] = ["cuda:0", "opencl:0"].map(|name| Device::open(name).unwrap_err());
    print!("{} {:?} {cuda} {opencl}", device.name(), Device::names());
    Ok(())
}

/// gam 2972.
fn a_missing_or_broken_driver_is_explained() -> Outcome {
    for (library, reasons) in [
        ("no-such-library.so", ["no NVIDIA driver", "no OpenCL loader"]),
        ("libm.so.6", ["lacks `cuInit`", "lacks `clGetPlatformIDs`"]),
    ] {
        let mut command = child("explain_drivers", "auto");
        let (out, err) = run(command
            .env("CROSSLANE_CUDA_LIBRARY", library)
            .env("CROSSLANE_OPENCL_LIBRARY", library)
            .env_remove("CROSSLANE_DEVICE"));
        assert!(
            out.starts_with("cpu [\"cpu\"]")
                && reasons.iter().all(|it| out.contains(it))
                && err.is_empty(),
            "{out}{err}"
        );
    }
    Ok(())
}

fn print_digest(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.upload(&crate::memory::pattern(100_003))?;
    queue.launch(mix(5, &mut x))?;
    print!("{} {}", device.cpu()?.vectors, queue.download(&x)?.into_iter().fold(0, mixed));
    Ok(())
}

fn every_instruction_set_gives_the_same() -> Outcome {
    let digest = crate::memory::pattern(100_003).into_iter().map(|x| mixed(x, 5)).fold(0, mixed);
    let best = Device::open("cpu")?.cpu()?.vectors;
    for isa in ["baseline", "avx2", "avx512"] {
        assert_eq!(
            run(child("print_digest", "cpu").env("CROSSLANE_CPU_ISA", isa)).0,
            format!("{isa} {digest}")
        );
        if isa == best {
            break;
        }
    }
    Ok(())
}

#[kernel(task, cpu)]
fn count_digits(number: u64, digits: &mut usize) {
    *digits = number.to_string().len();
}

fn a_kernel_for_the_cpu_alone_is_refused_elsewhere(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut digits = queue.zeroed(1)?;
    let launched = queue.launch(count_digits(12345, &mut digits));
    if device.info().kind == crosslane::device::Kind::Cpu {
        assert_eq!(launched.and_then(|_| queue.download(&digits))?, [5]);
    } else {
        let text = "`count_digits` has no GPU code: it is declared for the CPU alone";
        fails(launched, ErrorKind::Unsupported, text);
    }
    Ok(())
}
