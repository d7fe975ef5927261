//! PTX, cubin, templates and faults.

use super::driver::{Driver, call, succeed};
use crate::harness::{child, run};
use crate::support::*;
use crosslane::device::Kind;
use crosslane::dlpack::{Layout, export};
use crosslane::foreign::{Foreign, Language, Source, Value, Writes};
use crosslane::native::Context;
use std::process::Command;

cases! {
    Gpu: ptx_runs, bad_ptx_has_the_log, only_the_primary_context_is_adopted,
        a_fault_fails_its_device_alone, a_command_that_cannot_be_captured_still_replays,
        another_librarys_capture_is_left_alone, a_thread_without_a_context_stays_so;
    Gpu if has_ptxas: a_cubin_runs;
    Gpu if has_nvrtc: a_template_is_named_as_in_cpp;
    Child: fault;
}

const PTX: &str = "
.version 7.0
.target sm_70
.address_size 64
.visible .entry stir(.param .u32 k, .param .u64 x) {
    .reg .b32 %r<3>;
    .reg .b64 %rd;
    ld.param.u32 %r0, [k];
    ld.param.u64 %rd, [x];
    ld.global.u32 %r1, [%rd];
    mad.lo.u32 %r2, %r1, 31, %r0;
    st.global.u32 [%rd], %r2;
    ret;
}";

fn has_ptxas(_: &Device) -> bool {
    Command::new("ptxas").arg("--version").output().is_ok()
}

fn has_nvrtc(device: &Device) -> bool {
    device.accepts(Language::CudaCpp).is_ok()
}

/// Runs a kernel that mixes one word, between Rust kernels that do.
fn stirs(device: &Device, source: Source<'_>, name: &str) -> Outcome {
    // SAFETY: those are its parameters, and each launch has one thread and one element.
    let stir: Foreign<(Value<u32>, Writes<u32>)> = unsafe { device.foreign(source, name) }?;
    let queue = device.queue()?;
    for memory in [Memory::Device, Memory::Pinned] {
        let mut x = queue.zeroed_in(memory, 1)?;
        let events = (0..1000).map(|k| match k % 10 {
            3 => queue.launch(mix(k, &mut x)),
            _ => queue.launch(stir.call((k, &mut x)).grid([1; 3], [1; 3], 0)),
        });
        events.collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(Event::wait)?;
        assert_eq!(queue.download(&x)?, [(0..1000).fold(0, mixed)]);
        fails(queue.launch(stir.call((0, &mut x)).over([1])), ErrorKind::Usage, "give it a `grid`");
    }
    Ok(())
}

/// With the prologue that waits, with the one that only reports, and with none.
fn ptx_runs(device: &Device) -> Outcome {
    let texts =
        [PTX.into(), PTX.replace("ld.global", "ld.global.nc"), PTX.replace("%rd", "%crosslane_rd")];
    texts.iter().try_for_each(|text| stirs(device, Source::new(Language::Ptx, text), "stir"))
}

fn bad_ptx_has_the_log(device: &Device) -> Outcome {
    // SAFETY: none is launched.
    let load = |language, text: &str| unsafe {
        device.foreign::<()>(Source::new(language, text), "other")
    };
    fails(load(Language::Ptx, &PTX.replace("mad.lo", "glad.lo")), ErrorKind::Compile, "glad");
    fails(load(Language::Ptx, PTX), ErrorKind::Compile, "no such kernel");
    fails(load(Language::Ptx, "a\0b"), ErrorKind::Compile, "zero byte");
    fails(load(Language::Cubin, PTX), ErrorKind::Compile, "not a whole cubin");
    Ok(())
}

fn a_cubin_runs(device: &Device) -> Outcome {
    let (folder, (major, minor)) = (tempfile::tempdir()?, device.cuda()?.compute_capability);
    std::fs::write(folder.path().join("stir.ptx"), PTX)?;
    let target = format!("-arch=sm_{major}{minor}");
    run(Command::new("ptxas").current_dir(&folder).args([&target, "stir.ptx", "-o", "stir.cubin"]));
    let cubin = std::fs::read(folder.path().join("stir.cubin"))?;
    // SAFETY: it is never launched.
    let cut = unsafe {
        device.foreign::<()>(Source::new(Language::Cubin, &cubin[..cubin.len() / 2]), "stir")
    };
    fails(cut, ErrorKind::Compile, "not a whole cubin");
    stirs(device, Source::new(Language::Cubin, &cubin), "stir")
}

fn a_template_is_named_as_in_cpp(device: &Device) -> Outcome {
    let text = "namespace ours {
        template <class T, int BY> __global__ void stir(T k, T *x) { *x = *x * BY + k; }
    }";
    stirs(device, Source::new(Language::CudaCpp, text), "ours::stir<unsigned, 31>")
}

fn only_the_primary_context_is_adopted(device: &Device) -> Outcome {
    let (queue, mut theirs, mut current) = (device.queue()?, 0, 0);
    let mut x = queue.zeroed(1)?;
    // SAFETY: the results go to locals, and the context is destroyed last.
    unsafe {
        succeed("cuCtxCreate_v2", &[(&raw mut theirs) as usize]);
        fails(
            Device::adopt(Kind::Cuda, Context::new(theirs as _, 0)),
            ErrorKind::Unsupported,
            "primary",
        );
        queue.launch(mix(3, &mut x))?;
        assert_eq!(queue.download(&x)?, [3]);
        succeed("cuCtxGetCurrent", &[(&raw mut current) as usize]);
        assert_eq!(current, theirs, "their context is no longer current");
        succeed("cuCtxDestroy_v2", &[theirs]);
    }
    Ok(())
}

fn a_command_that_cannot_be_captured_still_replays(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.zeroed(1)?;
    // SAFETY: the stream is alive, and gets no work.
    let wait = |stream, ()| match unsafe { call("cuStreamSynchronize", &[stream as usize]) } as i32
    {
        0 => Ok(()),
        status => Err(status.to_string().into()),
    };
    let mut never = queue.zeroed(1)?;
    // In a loop, the graph that the driver then frees is one that another still holds.
    for rounds in [1, 3] {
        let graph = queue.record(|| {
            queue.launch(mix(1, &mut x)).and(queue.fill(0, &mut never))?;
            // SAFETY: it issues no work.
            queue.post(|cmd| unsafe { cmd.native(Kind::Cuda, (), wait) })
        })?;
        queue.fill(0, &mut x)?;
        for _ in 0..5 {
            let replay = graph.replay();
            queue.replay(if rounds > 1 { replay.until(&never, rounds) } else { replay })?;
        }
        queue.launch(mix(2, &mut x))?;
        assert_eq!(queue.download(&x)?, [mixed((0..5 * rounds).fold(0, |x, _| mixed(x, 1)), 2)]);
    }
    Ok(())
}

fn another_librarys_capture_is_left_alone(device: &Device) -> Outcome {
    let (queue, mut graph) = (device.queue()?, 0);
    // SAFETY: the stream is alive, and the result goes to a local.
    unsafe {
        let stream =
            Driver::new(Kind::Cuda, device.native(Kind::Cuda)?.context()?).stream() as usize;
        let tensor =
            export(queue.upload(&[1_u32])?, &[1], Layout::Versioned, Some(stream as isize))?;
        succeed("cuStreamBeginCapture_v2", &[stream]);
        drop(tensor);
        let (ones, mut x) = (queue.upload(&vec![1; 77_777])?, queue.zeroed(77_777)?);
        queue.launch(add_slowly(&ones, &mut x))?;
        assert_eq!(queue.download(x.slice(..1)?)?, [1]);
        succeed("cuStreamEndCapture", &[stream, (&raw mut graph) as usize]);
        succeed("cuGraphDestroy", &[graph]);
    }
    Ok(())
}

fn fault(device: &Device) -> Outcome {
    let (queue, idle, cpu) = (device.queue()?, device.queue()?, Device::open("cpu")?.queue()?);
    let (mut x, mut y, mut z) = (queue.zeroed(1)?, idle.zeroed(1)?, cpu.zeroed(1)?);
    // SAFETY: it is given an address that no GPU maps, so it faults before it touches anything.
    let stir: Foreign<(Value<u32>, Value<u64>)> =
        unsafe { device.foreign(Source::new(Language::Ptx, PTX), "stir") }?;
    idle.wait().and(queue.wait())?;
    let faulty = queue.launch(stir.call((1, 8)).grid([1; 3], [1; 3], 0))?;
    let (later, far) = (queue.launch(mix(1, &mut x))?, cpu.copy(&x, &mut z)?);
    for event in [faulty, later, far, idle.launch(mix(1, &mut y)).and_then(|_| idle.barrier())?] {
        // The last may have run before the fault.
        let result = event.wait().and_then(|()| idle.launch(mix(1, &mut y))?.wait());
        fails(result, ErrorKind::System, "illegal memory access");
    }
    fails(idle.download(&y), ErrorKind::System, "illegal memory access");
    fails(
        device.queue().and_then(|it| it.zeroed::<u8>(1 << 24)),
        ErrorKind::System,
        "illegal memory access",
    );
    cpu.fill(1, &mut z).and(cpu.launch(mix(1, &mut z)))?;
    assert_eq!(cpu.download(&z)?, [32]);
    Ok(())
}

/// A fault is sticky, so it gets a process of its own.
fn a_fault_fails_its_device_alone(device: &Device) -> Outcome {
    run(&mut child("fault", device.name()));
    Ok(())
}

fn a_thread_without_a_context_stays_so(device: &Device) -> Outcome {
    let (queue, mut current) = (device.queue()?, 1_usize);
    let mut x = queue.zeroed(1)?;
    queue.launch(mix(3, &mut x))?;
    assert_eq!(queue.download(&x)?, [3]);
    // SAFETY: the result goes to a local.
    unsafe { succeed("cuCtxGetCurrent", &[(&raw mut current) as usize]) };
    assert_eq!(current, 0, "the runtime's context is still current");
    Ok(())
}
