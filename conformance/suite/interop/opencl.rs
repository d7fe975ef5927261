//! What only OpenCL has, and what it lacks.

use super::driver::{Driver, call, succeed};
use crate::harness::{child, run};
use crate::support::*;
use crosslane::atomic::scope;
use crosslane::device::Kind;
use crosslane::foreign::{Foreign, Language, Source, Writes};
use crosslane::memory::Rect;
use crosslane::native::Context;
use crosslane::sync::{Barrier, Channel, Grid};
use std::sync::Arc;

cases! {
    OpenCl: what_it_lacks_is_refused, a_range_has_three_axes, an_adopted_context_is_a_device,
        rows_move_within_one_buffer, an_adopted_gate_holds_only_its_dependents,
        a_native_closure_holds_up_no_other_buffer, a_bad_cache_costs_only_time,
        whole_and_ragged_groups_cover_a_range, a_failed_input_is_not_printed;
    Child: print_triples, print_after_a_panic;
    OpenCl if takes_spirv: spirv_runs;
}

#[kernel]
fn meet(group: &mut Group<1>, grid: &mut Grid) {
    grid.sync(group, ());
}

fn what_it_lacks_is_refused(device: &Device) -> Outcome {
    let (queue, has) = (device.queue()?, device.info().capabilities);
    assert!(has.rust_kernels && has.device_primitives >= has.primitives);
    let at_once = "it needs groups that are sure to run at the same time";
    if !has.device_primitives {
        fails(queue.launch(meet().groups(2)), ErrorKind::Unsupported, at_once);
        fails(Barrier::<scope::Device>::new(device, 2), ErrorKind::Unsupported, at_once);
        let cooperative = queue.launch(mix(1, &mut queue.zeroed(1)?).cooperative());
        fails(cooperative, ErrorKind::Unsupported, "cannot be cooperative");
    } else if !has.primitives {
        fails(
            queue.launch_persistent(meet().groups(1)),
            ErrorKind::Unsupported,
            "cannot be persistent",
        );
    }
    if !has.primitives {
        let channel: crosslane::Result<Channel<u32>> = Channel::new(device, 2);
        let reason = if has.device_primitives { "use `scope::Device`" } else { at_once };
        fails(channel, ErrorKind::Unsupported, reason);
    }
    if !has.unified_memory {
        fails(
            queue.zeroed_in::<u8>(Memory::Unified, 1),
            ErrorKind::Unsupported,
            "no unified memory",
        );
    }
    let pinned = queue.zeroed_in::<u8>(Memory::Pinned, 1)?;
    fails(device.native(Kind::OpenCl)?.memory(&pinned), ErrorKind::Unsupported, "no `cl_mem`");
    Ok(())
}

fn a_range_has_three_axes(device: &Device) -> Outcome {
    let text = "kernel void place(global uint *x) {
            size_t a = get_global_id(0), b = get_global_id(1), c = get_global_id(2);
            x[(c * get_global_size(1) + b) * get_global_size(0) + a] = 100 * c + 10 * b + a;
        }
        __attribute__((reqd_work_group_size(2, 1, 1))) kernel void pairs(global uint *x) {}";
    // SAFETY: that is their parameter, and the range is the buffer's length.
    let [place, pairs]: [Foreign<(Writes<u32>,)>; 2] = ["place", "pairs"]
        .map(|name| unsafe { device.foreign(Source::new(Language::OpenClC, text), name) }.unwrap());
    let queue = device.queue()?;
    let mut x = queue.zeroed(12)?;
    queue.launch(place.call((&mut x,)).over([3, 2, 2]))?;
    queue.launch(pairs.call((x.slice_mut(..0)?,)).grid([1; 3], [2, 1, 1], 0))?.wait()?;
    fails(queue.launch(pairs.call((&mut x,)).over([12])), ErrorKind::Usage, "blocks of [2, 1, 1]");
    assert_eq!(queue.download(&x)?, [0, 1, 2, 10, 11, 12, 100, 101, 102, 110, 111, 112]);
    Ok(())
}

fn rows_move_within_one_buffer(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.upload(&(0..12).collect::<Vec<u8>>())?;
    let (from, to) = x.split_at_mut(7)?;
    queue.copy_2d(&from, to, Rect::new(1, 3).source_pitch(3).target_pitch(2))?;
    assert_eq!(queue.download(x.slice(7..)?)?, [0, 8, 3, 10, 6]);
    Ok(())
}

fn an_adopted_context_is_a_device(device: &Device) -> Outcome {
    let (native, ours) = (device.native(Kind::OpenCl)?, device.queue()?);
    let id = native.context()?.device;
    // SAFETY: the device is alive, and the adopted context is retained before it is released.
    let (adopted, memory, stream) = unsafe {
        let context =
            Context::new(call("clCreateContext", &[0, 1, (&raw const id) as usize]) as _, id);
        let (adopted, driver) =
            (Device::adopt(Kind::OpenCl, context)?, Driver::new(Kind::OpenCl, context));
        assert_eq!(Device::adopt(Kind::OpenCl, context)?, adopted);
        call("clReleaseContext", &[context.context as usize]);
        (adopted, driver.memory(4), driver.stream())
    };
    // SAFETY: both are alive, and neither is adopted.
    unsafe {
        fails(native.adopt_memory::<u32>(memory, 1, ()), ErrorKind::Mismatch, "another context");
        fails(native.adopt_stream(stream, ()), ErrorKind::Mismatch, "another context");
    }
    // More than goes through the host at a time.
    let (theirs, data) = (adopted.queue()?, crate::memory::pattern(5_000_000));
    let (mut x, mut y) = (ours.upload(&data)?, theirs.zeroed(data.len())?);
    theirs.copy(&x, &mut y).and(theirs.mix(1, &mut y))?;
    ours.copy_2d(
        &y,
        &mut x,
        Rect::new(2_400_000, 2).source_pitch(2_500_000).target_pitch(2_500_000),
    )?;
    let expected =
        (0..).zip(data).map(|(i, it)| if i % 2_500_000 < 2_400_000 { mixed(it, 1) } else { it });
    assert!(adopted != *device && expected.eq(ours.download(&x)?));
    Ok(())
}

fn an_adopted_gate_holds_only_its_dependents(device: &Device) -> Outcome {
    let (native, one, other) = (device.native(Kind::OpenCl)?, device.queue()?, device.queue()?);
    let mut x = one.zeroed::<u32>(2)?;
    one.wait()?;
    // SAFETY: the context is alive, and the event until it is released.
    unsafe {
        let gate = call("clCreateUserEvent", &[native.context()?.context as usize]);
        let (adopted, first) = (native.adopt_event(gate as _)?, x.slice_mut(..1)?);
        let held = one.submit(|cmd| cmd.after(adopted).fill(1, first))?;
        let free = other.fill(2, x.slice_mut(1..)?)?.wait_timeout(Duration::from_secs(20));
        assert_pending(held);
        succeed("clSetUserEventStatus", &[gate, 0]);
        succeed("clReleaseEvent", &[gate]);
        free?;
    }
    assert_eq!(one.download(&x)?, [1, 2]);
    Ok(())
}

fn a_native_closure_holds_up_no_other_buffer(device: &Device) -> Outcome {
    let (one, other, turns) =
        (device.queue()?, device.queue()?, Arc::new(std::sync::Barrier::new(2)));
    let (mut x, theirs) = (one.zeroed::<u32>(1)?, turns.clone());
    let issue = move |_, _| Ok(_ = (theirs.wait(), theirs.wait()));
    // SAFETY: it issues nothing.
    let native =
        move || one.submit(|cmd| unsafe { cmd.native(Kind::OpenCl, &mut x, issue) })?.wait();
    let thread = std::thread::spawn(native);
    turns.wait();
    assert_eq!(other.download(&other.upload(&[3])?)?, [3]);
    turns.wait();
    Ok(thread.join().unwrap()?)
}

fn takes_spirv(device: &Device) -> bool {
    device.accepts(Language::SpirV).is_ok()
}

/// `kernel void set(global uint *x) { *x = 7; }`
fn spirv() -> Vec<u32> {
    let instructions: [(u32, &[u32]); 14] = [
        (17, &[4]),                                   // Capability Addresses
        (17, &[6]),                                   // Capability Kernel
        (14, &[2, 2]),                                // MemoryModel Physical64 OpenCL
        (15, &[6, 1, u32::from_le_bytes(*b"set\0")]), // EntryPoint Kernel %1
        (19, &[2]),                                   // %2 = void
        (21, &[3, 32, 0]),                            // %3 = uint
        (32, &[4, 5, 3]),                             // %4 = global %3 *
        (33, &[5, 2, 4]),                             // %5 = %2 (%4)
        (43, &[3, 6, 7]),                             // %6 = 7
        (54, &[2, 1, 0, 5]),                          // %1 = Function
        (55, &[4, 7]),                                // %7 = FunctionParameter
        (248, &[8]),                                  // Label
        (62, &[7, 6]),                                // Store
        (253, &[]),                                   // Return
    ];
    let words = instructions.into_iter().chain([(56, &[][..])]).flat_map(|(code, operands)| {
        [(operands.len() as u32 + 1) << 16 | code].into_iter().chain(operands.iter().copied())
    });
    [0x0723_0203, 0x0001_0000, 0, 9, 0].into_iter().chain(words).collect()
}

fn spirv_runs(device: &Device) -> Outcome {
    let (queue, module) = (device.queue()?, spirv());
    // SAFETY: that is its parameter, and it gets one item and one element.
    let load = |bytes: &[u8]| unsafe {
        device.foreign::<(Writes<u32>,)>(Source::new(Language::SpirV, bytes), "set")
    };
    let mut x = queue.zeroed(1)?;
    queue.launch(load(bytemuck::cast_slice(&module))?.call((&mut x,)).over([1]))?;
    assert_eq!(queue.download(&x)?, [7]);
    fails(load(b"kernel void set() {}"), ErrorKind::Compile, "not a SPIR-V module");
    Ok(())
}

#[kernel]
fn triple(item: Item, x: &mut u32) {
    *x = 3 * item.index() as u32;
}

fn print_triples(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.zeroed(3)?;
    queue.launch(triple(&mut x))?;
    print!("{:?}", queue.download(&x)?);
    Ok(())
}

fn a_bad_cache_costs_only_time(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let check = |cache: &std::path::Path| {
        let printed = run(child("print_triples", device.name()).env("CROSSLANE_CACHE", cache));
        assert_eq!(printed.0, "[0, 3, 6]");
    };
    check(folder.path());
    let file = std::fs::read_dir(folder.path().join("opencl-binaries"))?.next().unwrap()?.path();
    let inode = || std::fs::metadata(&file).map(|it| std::os::unix::fs::MetadataExt::ino(&it));
    let (whole, first) = (std::fs::read(&file)?, inode()?);
    check(folder.path());
    assert_eq!(inode()?, first, "the kernel was compiled again");

    std::fs::write(&file, &whole[..whole.len() - 1])?;
    check(folder.path());
    assert_ne!(inode()?, first, "the damaged file was not replaced");
    // No folder can be made under a file.
    check(&file);
    Ok(())
}

#[kernel]
fn add_place(item: Item<2>, sum: &mut usize) {
    let [x, y] = item.position();
    *sum += 1000 * y + x + 1;
}

fn whole_and_ragged_groups_cover_a_range(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for [width, height] in [[3, 300], [5, 70], [16, 17], [70, 9], [300, 2], [513, 1]] {
        let mut sums = queue.zeroed(width * height + 1)?;
        queue.launch(add_place(sums.slice_mut(..width * height)?).over([width, height]))?;
        let expected = (0..width * height).map(|it| 1000 * (it / width) + it % width + 1);
        assert!(queue.download(&sums)?.into_iter().eq(expected.chain([0])), "{width} by {height}");
    }
    Ok(())
}

#[kernel]
fn require_odd(x: &mut u32) {
    assert!(*x % 2 == 1, "it is even");
}

#[kernel]
fn print_off_cuda(x: &u32) {
    if !crosslane::gpu::is_cuda() {
        println!("seen");
    }
    let _ = x;
}

fn print_after_a_panic(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.upload(&[1])?;
    for value in [1, 2] {
        queue.fill(value, &mut x)?;
        queue.launch(require_odd(&mut x))?;
        queue.launch(print_off_cuda(&x))?;
    }
    fails(queue.wait(), ErrorKind::Panic, "it is even");
    Ok(())
}

fn a_failed_input_is_not_printed(device: &Device) -> Outcome {
    assert_eq!(run(&mut child("print_after_a_panic", device.name())).0, "seen\n");
    Ok(())
}
