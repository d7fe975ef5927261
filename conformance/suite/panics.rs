//! Panics in kernels.

use crate::support::*;

cases! {
    Each: out_of_bounds_says_where, messages_have_their_values, a_group_is_not_left_waiting,
        each_of_many_panics_is_its_own;
}

const GATHER_LINE: u32 = line!() + 3;
#[kernel]
fn gather(from: &[u32], index: &u32, to: &mut u32) {
    *to = from[*index as usize];
}

fn out_of_bounds_says_where(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (from, mut indices) = (queue.upload(&[5, 6, 7])?, vec![1; 1_000_000]);
    let mut to = queue.zeroed(indices.len())?;
    indices[777_777] = 1234;
    let (event, line) = (queue.launch(gather(&from, &queue.upload(&indices)?, &mut to))?, line!());
    let error = event.wait().unwrap_err();
    let expected = format!(
        "kernel `gather` panicked on {} at {file}:{GATHER_LINE}: index out of bounds: the len is 3 \
         but the index is 1234 (item 777777)\n  submitted at {file}:{line}",
        device.name(),
        file = file!(),
    );
    assert_eq!(error.to_string(), expected);
    let panic = error.panic().unwrap();
    assert_eq!(
        (panic.kernel, panic.line, panic.item),
        (Some("gather"), GATHER_LINE, Some(777_777))
    );

    indices[777_777] = 1;
    queue.fill(0, &mut to)?;
    queue.launch(gather(&from, &queue.upload(&indices)?, &mut to))?;
    assert!(queue.download(&to)?.iter().all(|it| *it == 6));
    Ok(queue.wait()?)
}

#[kernel]
fn fail_by(item: Item<2>, how: u32, x: &[f32]) {
    if item.position() == [3, 2] {
        let value = x[0];
        match how {
            0 => assert!(value < 1.0, "{value:.2} is too large at {:?}", item.position()),
            1 => assert_eq!(value, 1.0, "in case {how}"),
            2 => assert_ne!(how, 2),
            3 => assert!(value < 0.0),
            4 => panic!("plain"),
            5 => assert!(*x.get(1).expect("a second value") > 0.0),
            6 => assert!(1 / (how as usize * x.len() - 6) > 0),
            7 => assert!(x[how as usize..].is_empty()),
            _ => panic!("{:é<400}", how),
        }
    }
}

fn messages_have_their_values(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let x = queue.upload(&[2.5])?;
    let messages = [
        "2.50 is too large at [3, 2]",
        "assertion `left == right` failed: in case 1\n  left: 2.5\n right: 1.0",
        "assertion `left != right` failed\n  left: 2\n right: 2",
        "assertion failed: value < 0.0",
        "plain",
        "a second value",
        "attempt to divide by zero",
        "range start index 7 out of range for slice of length 1",
        "8éééééééé",
    ];
    for (how, message) in (0..).zip(messages) {
        let error =
            fails(queue.launch(fail_by(how, &x).over([5, 4]))?.wait(), ErrorKind::Panic, message);
        assert!(error.to_string().contains("(item 13 at [3, 2])"), "{error}");
        assert_eq!(error.panic().unwrap().file, file!());
    }
    Ok(())
}

/// The rest of the group must not go on with the slot that the culprit fails to write.
#[kernel]
fn one_deserts(group: &mut Group<128>, culprit: usize, out: PerGroup<u32>) {
    let mut ready = group.local(|_| 0);
    group.phase(&mut ready, |item, ready| {
        assert!(item.global() != culprit, "deserted");
        *ready = 1;
    });
    let arrived = group.reduce(|item| ready[item], |a, b| a + b);
    group.once(out, |_, out| *out = arrived);
}

fn a_group_is_not_left_waiting(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for culprit in [0, 128 * 7 + 33, 128 * 500 - 1] {
        let mut out = queue.zeroed_in(Memory::Pinned, 500)?;
        let deserted = out.on_host()?[culprit / 128..].as_ptr();
        queue.launch(one_deserts(culprit, &mut out))?;
        let place = format!("deserted (item {culprit} in group {})", culprit / 128);
        fails(queue.download(&out), ErrorKind::Panic, &place);
        // SAFETY: the buffer is alive, and its last command has finished.
        assert_eq!(unsafe { *deserted }, 0);
    }
    let mut out = queue.zeroed(500)?;
    queue.launch(one_deserts(usize::MAX, &mut out))?;
    assert_eq!(queue.download(&out)?, [128; 500]);
    Ok(())
}

fn each_of_many_panics_is_its_own(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let from = queue.upload(&[1])?;
    let launch =
        |i: u32| queue.launch(gather(&from, &queue.upload(&[i % 3 * i])?, &mut queue.zeroed(1)?));
    for (i, event) in (0..).zip((0..900).map(launch).collect::<Result<Vec<_>, _>>()?) {
        match i % 3 * i {
            0 => event.wait()?,
            index => drop(fails(event.wait(), ErrorKind::Panic, &format!("the index is {index} "))),
        }
    }
    Ok(queue.wait()?)
}
