//! Sorts, merges and searches in sorted data.

use crate::{Odd, fails, for_inputs, queues};
use core::cmp::Ordering;
use crosslane::{ErrorKind, Result};
use crosslane_algorithms::prelude::*;

fn sorted<T: Copy, K: Ord>(x: &[T], key: impl Fn(&T) -> K) -> Vec<T> {
    let mut x = x.to_vec();
    x.sort_by_key(key);
    x
}

fn numbered(x: &[u32]) -> Vec<[u32; 2]> {
    x.iter().zip(0..).map(|(x, index)| [*x, index]).collect()
}

fn by_first(a: [u32; 2], b: [u32; 2]) -> Ordering {
    a[0].cmp(&b[0])
}

#[test]
fn floats_sort_in_their_total_order() {
    for_inputs(|queue, x| {
        let edges = [f32::NAN, -f32::NAN, 0.0, -0.0, f32::INFINITY].into_iter().take(x.len());
        let mut floats: Vec<_> = x.iter().map(|x| f32::from_bits(*x)).chain(edges).collect();
        let mut on = Odd::new(queue, &floats)?;
        queue.sort(on.get_mut())?;
        floats.sort_by(f32::total_cmp);
        assert!(
            queue
                .download(on.get().cast::<u32>()?)?
                .into_iter()
                .eq(floats.iter().map(|it| it.to_bits()))
        );
        Ok(())
    });
}

#[test]
fn sorts_are_stable() {
    for_inputs(|queue, x| {
        let pairs = numbered(x);
        let (mut by_key, mut compared) = (Odd::new(queue, &pairs)?, Odd::new(queue, &pairs)?);
        queue.sort_by_key(by_key.get_mut(), |pair| pair[0] as i8)?;
        assert_eq!(queue.download(by_key.get())?, sorted(&pairs, |pair| pair[0] as i8));
        let expected = sorted(&pairs, |pair| pair[0]);
        queue.sort_by(compared.get_mut(), by_first)?;
        assert_eq!(queue.download(compared.get())?, expected);

        let (mut keys, mut order) = (Odd::new(queue, x)?, Odd::zeroed(queue, x.len())?);
        queue.argsort(keys.get(), order.get_mut())?;
        let indices: Vec<_> = expected.iter().map(|pair| pair[1] as usize).collect();
        assert_eq!(queue.download(order.get())?, indices);
        queue.write(&Vec::from_iter(0..x.len()), order.get_mut())?;
        queue.sort_pairs(keys.get_mut(), order.get_mut())?;
        assert_eq!(
            (queue.download(keys.get())?, queue.download(order.get())?),
            (sorted(x, |x| *x), indices)
        );
        Ok(())
    });
}

#[test]
fn segments_and_tops() {
    for_inputs(|queue, x| {
        let (mut on, mut top) = (Odd::new(queue, x)?, queue.zeroed(x.len().min(5))?);
        queue.top_k(on.get(), &mut top)?;
        assert_eq!(queue.download(&top)?, sorted(x, |x| !x)[..top.len()]);
        let offsets: Vec<_> = (0..x.len()).step_by(37).collect();
        queue.sort_segments(on.get_mut(), &queue.upload(&offsets)?)?;
        assert!(
            queue
                .download(on.get())?
                .into_iter()
                .eq(x.chunks(37).flat_map(|it| sorted(it, |x| *x)))
        );
        Ok(())
    });
}

/// A merge of this length searches in samples of its inputs.
#[test]
fn long_merges_are_stable() -> Result<()> {
    const LEN: usize = (1 << 21) + 77;
    // The length of the first input, and the key at each index of both together.
    type Case = (usize, fn(usize) -> usize);
    let cases: [Case; 4] = [
        (LEN / 3, |index| index.wrapping_mul(2_654_435_761) % 5000),
        (LEN - 129, |index| LEN - index),
        (1024, |_| 7),
        (0, |index| index),
    ];
    for (cut, key) in cases {
        let pairs = numbered(&Vec::from_iter((0..LEN).map(|index| key(index) as u32)));
        let [a, b] = <[_; 2]>::from(pairs.split_at(cut)).map(|it| sorted(it, |pair| pair[0]));
        let expected = sorted(&[&a[..], &b].concat(), |pair| pair[0]);
        for queue in queues() {
            let mut out = queue.zeroed(LEN)?;
            queue.merge(&queue.upload(&a)?, &queue.upload(&b)?, &mut out, by_first)?;
            assert!(queue.download(&out)? == expected, "cut at {cut} on {}", queue.device());
        }
    }
    Ok(())
}

/// The items' pieces have borders at multiples of 16 or 1,024 places of the output.
#[test]
fn a_merge_notices_one_element_out_of_order() -> Result<()> {
    for queue in queues() {
        for (len, at) in [(1200, 1), (1200, 1022), (1024, 1023), (1200, 1024), (1 << 21, 5000)] {
            let mut x = Vec::from_iter(1..=len);
            x[at] = 0;
            let (x, zero) = (queue.upload(&x)?, queue.upload(&[0_u32])?);
            for [a, b] in [[&x, &zero], [&zero, &x]] {
                let merged =
                    queue.merge(a, b, &mut queue.zeroed(x.len() + 1)?, |a, b| a.cmp(&b))?;
                fails(merged.wait(), ErrorKind::Panic, "an input is not sorted");
            }
        }
    }
    Ok(())
}

#[test]
fn merges_and_searches() {
    for_inputs(|queue, x| {
        let pairs = numbered(x);
        let [a, b] =
            <[_; 2]>::from(pairs.split_at(x.len() / 3)).map(|it| sorted(it, |pair| pair[0]));
        let mut out = queue.zeroed(x.len())?;
        queue.merge(&queue.upload(&a)?, &queue.upload(&b)?, &mut out, by_first)?;
        assert_eq!(queue.download(&out)?, sorted(&pairs, |pair| pair[0]));
        let (table, mut places) = (sorted(&x[..x.len() / 2], |x| *x), queue.zeroed(x.len())?);
        queue.search_sorted(&queue.upload(&table)?, Odd::new(queue, x)?.get(), &mut places)?;
        assert!(
            queue
                .download(&places)?
                .into_iter()
                .eq(x.iter().map(|x| table.partition_point(|it| it < x)))
        );
        Ok(())
    });
}

#[test]
fn a_comparison_that_is_no_order_loses_nothing_silently() {
    for_inputs(|queue, x| {
        let (own, mut on) =
            (queue.device().queue_builder().on_error(drop).build()?, queue.upload(x)?);
        own.sort_by(&mut on, |a, b| {
            (a.wrapping_mul(31) ^ b.rotate_left(3)).wrapping_mul(0x9e37_79b9).cmp(&(1 << 31))
        })?;
        match own.download(&on) {
            Ok(found) => assert_eq!(sorted(&found, |x| *x), sorted(x, |x| *x)),
            failed => crate::fails(failed, ErrorKind::Panic, "not a total order"),
        }
        Ok(())
    });
}
