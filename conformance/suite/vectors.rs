//! Vectors, casts and scatters.

use crate::support::*;

cases! {
    Each: a_buffer_as_vectors, casts_are_checked, scatters_of_every_alignment, a_prefetch_changes_nothing;
    Once: a_vector_moves_with_one_instruction;
}

#[kernel]
fn reverse_lanes(x: &Vector<u32>, out: &mut Vector<u32>) {
    *out = Vector::from_fn(|lane| x[3 - lane].wrapping_add(1));
}

fn a_buffer_as_vectors(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (x, mut out) =
        (queue.upload(&(0..4000_u32).collect::<Vec<_>>())?, queue.zeroed::<u32>(4000)?);
    queue.launch(reverse_lanes(x.cast()?, out.cast_mut()?))?;
    assert!(queue.download(&out)?.into_iter().eq((0..4000).map(|i| (i ^ 3) + 1)));
    assert_eq!(queue.download(out.slice(1..2)?.cast::<u8>()?)?, [3, 0, 0, 0]);
    Ok(())
}

#[kernel]
fn sum_after_prefetch(group: &mut Group<64>, x: &[u32], sum: PerGroup<u32>) {
    let x = &x[group.index()..];
    group.prefetch(x);
    group.prefetch(&[group.index(); 3]);
    let total = group.map_reduce([x], 0, |[x]| x, u32::wrapping_add);
    group.once(sum, |_, sum| *sum = total);
}

fn a_prefetch_changes_nothing(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut sums = queue.zeroed(3001)?;
    queue.launch(sum_after_prefetch(&queue.upload(&[1; 3000])?, &mut sums))?;
    assert!(queue.download(&sums)?.into_iter().eq((0..=3000).rev()));
    assert!(ptx_of("sum_after_prefetch").contains("prefetch.L2"));
    Ok(())
}

fn a_vector_moves_with_one_instruction() -> Outcome {
    let ptx = ptx_of("reverse_lanes");
    assert!(ptx.contains("ld.global.nc.v4.b32") && ptx.contains("st.global.v4.b32"), "{ptx}");
    Ok(())
}

fn casts_are_checked(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let [x, mut out, other] = [queue.zeroed::<u32>(8)?, queue.zeroed(8)?, queue.zeroed(12)?];
    fails(x.slice(..6)?.cast::<Vector<u32>>(), ErrorKind::Length, "cannot cast 24 bytes");
    fails(x.slice(1..5)?.cast::<Vector<u32>>(), ErrorKind::Length, "a multiple of 16 bytes");
    let graph =
        queue.record(|| queue.launch(reverse_lanes(x.cast()?, out.cast_mut()?)).map(drop))?;
    fails(
        queue.replay(graph.replay().bind(&x, other.slice(1..9)?)),
        ErrorKind::Length,
        "has been cast",
    );
    let middle = queue.zeroed::<u32>(8)?;
    let outer = queue.record(|| queue.replay(graph.replay().bind(&x, &middle)).map(drop))?;
    fails(
        queue.replay(outer.replay().bind(&middle, other.slice(1..9)?)),
        ErrorKind::Length,
        "has been cast",
    );
    queue.replay(graph.replay().bind(&x, other.slice(4..)?))?;
    assert_eq!(queue.download(&out)?, [1; 8]);
    Ok(())
}

#[kernel]
fn place<T: Element>(item: Item, step: usize, x: &T, out: Scatter<T>) {
    out.put(item, item.index() * step % 1009, *x);
}

fn scatter<T: Element + PartialEq>(queue: &Queue, value: fn(u16) -> T) -> Outcome {
    let (x, mut out): (Vec<_>, _) = ((1..=1000).map(value).collect(), queue.zeroed(1009)?);
    queue.launch(place(17, &queue.upload(&x)?, &mut out))?;
    let mut expected = vec![T::zeroed(); 1009];
    x.iter().enumerate().for_each(|(i, x)| expected[i * 17 % 1009] = *x);
    assert!(queue.download(&out)? == expected, "{}", std::any::type_name::<T>());
    Ok(())
}

fn scatters_of_every_alignment(device: &Device) -> Outcome {
    let queue = device.queue()?;
    scatter(&queue, |i| [i as u8, 1, (i >> 8) as u8])?;
    scatter(&queue, |i| i)?;
    scatter(&queue, |i| [f32::from(i); 3])?;
    scatter(&queue, |i| u128::from(i) << 60)?;
    let event = queue.launch(place(1, &queue.upload(&[0_u16; 4])?, &mut queue.zeroed(3)?))?;
    fails(event.wait(), ErrorKind::Panic, "the len is 3 but the index is 3");
    Ok(())
}
