//! Dense and sparse products. Small integers make every sum exact.

use crate::{Odd, fails, queues};
use crosslane::{Element, ErrorKind, Queue, Result, bf16, f16, matrix::Tf32};
use crosslane_algorithms::{Multiply, Sparse, Transposed, prelude::*};

fn small(len: usize, step: usize) -> Vec<f32> {
    (0..len).map(|index| (index * step % 7) as f32 - 3.0).collect()
}

fn check<T: Multiply<Sum: Into<f64>>>(narrow: fn(f32) -> T) -> Result<()> {
    for queue in queues() {
        for [columns, rows, depth] in [[130, 67, 70], [1, 1, 1], [3, 2, 0], [0, 2, 3]] {
            let (a, b) = (small(depth * rows, 3), small(columns * depth, 5));
            let upload =
                |x: &[f32]| queue.upload(&x.iter().copied().map(narrow).collect::<Vec<_>>());
            let (left, right, mut c) =
                (upload(&a)?, upload(&b)?, queue.upload(&vec![0.5; columns * rows])?);
            let (left, right) = (left.shaped([depth, rows])?, right.shaped([columns, depth])?);
            queue.matmul(left, right, c.shaped_mut([columns, rows])?, |[x, y], sum, c| {
                *c += sum.into() + (1000 * x + y) as f64
            })?;
            for (index, found) in queue.download(&c)?.into_iter().enumerate() {
                let (x, y) = (index % columns, index / columns);
                let sum: f32 = (0..depth).map(|k| a[y * depth + k] * b[k * columns + x]).sum();
                assert_eq!(found, 0.5 + f64::from(sum) + (1000 * x + y) as f64);
            }
        }
    }
    Ok(())
}

#[test]
fn dense_products() -> Result<()> {
    check(|x| x)?;
    check(f64::from)?;
    check(Tf32)?;
    check(f16::from_f32)?;
    check(bf16::from_f32)
}

#[test]
fn transposes_and_products_with_vectors() -> Result<()> {
    for queue in queues() {
        let (values, x) = (small(45 * 300, 3), small(300, 2));
        let (matrix, vector, mut out) =
            (queue.upload(&values)?, queue.upload(&x)?, queue.zeroed(45)?);
        let expected: Vec<f32> =
            values.chunks(300).map(|row| row.iter().zip(&x).map(|(a, b)| a * b).sum()).collect();
        queue.matvec(matrix.shaped([300, 45])?, &vector, &mut out)?;
        assert_eq!(queue.download(&out)?, expected);

        // Rows of 128 are portions, unless there are gaps between them.
        for pitch in [128, 300] {
            let rows = matrix.slice(..45 * pitch)?.shaped([pitch, 45])?.window([0..128, 0..45])?;
            assert_eq!(rows.contiguous().is_some(), pitch == 128);
            queue.matvec(rows, vector.slice(..128)?, &mut out)?;
            let dot = |row: usize| (0..128).map(|at| values[row * pitch + at] * x[at]).sum::<f32>();
            assert_eq!(queue.download(&out)?, Vec::from_iter((0..45).map(dot)));
        }

        let offsets = queue.upload(&Vec::from_iter((0..=45).map(|row| 300 * row)))?;
        let columns = queue.upload(&Vec::from_iter((0..45 * 300_u32).map(|index| index % 300)))?;
        queue.fill(0.0, &mut out)?;
        queue.sparse_matvec(Sparse::new(&offsets, &columns, &matrix), &vector, &mut out)?;
        assert_eq!(queue.download(&out)?, expected);

        // A GPU gives rows of 20 a subgroup each.
        let offsets = queue.upload(&Vec::from_iter((0..=45).map(|row| 20 * row)))?;
        let short = Sparse::new(&offsets, columns.slice(..900)?, matrix.slice(..900)?);
        queue.sparse_matvec(short, &vector, &mut out)?;
        let x = queue.download(&vector)?;
        let dot =
            |row: usize| (20 * row..20 * row + 20).map(|at| values[at] * x[at % 300]).sum::<f32>();
        assert_eq!(queue.download(&out)?, Vec::from_iter((0..45).map(dot)));

        let mut turned = queue.zeroed(values.len())?;
        queue.transpose(matrix.shaped([300, 45])?, turned.shaped_mut([45, 300])?)?;
        assert!(
            queue
                .download(&turned)?
                .into_iter()
                .eq((0..values.len()).map(|i| values[i % 45 * 300 + i / 45]))
        );
        let refused = queue.transpose(matrix.shaped([300, 45])?, turned.shaped_mut([300, 45])?);
        fails(refused, ErrorKind::Length, "but has 300 and 45");
    }
    Ok(())
}

#[test]
fn narrow_matrices_are_transposed() -> Result<()> {
    fn check<T: Element + PartialEq>(queue: &Queue, element: fn(usize) -> T) -> Result<()> {
        for [width, height] in
            [[0, 5], [5, 0], [1, 700], [3, 1], [3, 1001], [7, 40_001], [16, 333], [17, 333]]
        {
            // The output has a gap after each row, or none.
            for pitch in [height, height + 2] {
                let from = Odd::new(queue, &Vec::from_iter((0..width * height).map(element)))?;
                let mut to = Odd::zeroed(queue, pitch * width)?;
                let window =
                    to.get_mut().shaped_mut([pitch, width])?.window([0..height, 0..width])?;
                queue.transpose(from.get().shaped([width, height])?, window)?;
                let at = |x, y| if y < height { element(y * width + x) } else { T::zeroed() };
                let expected = (0..width).flat_map(|x| (0..pitch).map(move |y| at(x, y)));
                assert!(expected.eq(queue.download(to.get())?), "{width} by {height} in {pitch}");
            }
        }
        Ok(())
    }
    for queue in queues() {
        check(&queue, |index| (index % 251) as u8)?;
        check(&queue, |index| [index as u32, 1, !index as u32])?;
    }
    Ok(())
}

#[test]
fn batches_and_transposed_factors() -> Result<()> {
    for queue in queues() {
        let ([columns, rows, depth], planes) = ([5, 70, 33], 3);
        let (a, b) = (small(planes * depth * rows, 3), small(planes * columns * depth, 5));
        let (left, right) = (queue.upload(&a)?, queue.upload(&b)?);
        let mut c = queue.zeroed(planes * columns * rows)?;
        let (left, right) =
            (left.shaped([rows, depth, planes])?, right.shaped([depth, columns, planes])?);
        let to = c.shaped_mut([columns, rows, planes])?;
        queue.matmul_batched(Transposed(left), Transposed(right), to, |[.., z], sum, c| {
            *c = sum + z as f32
        })?;
        for (index, found) in queue.download(&c)?.into_iter().enumerate() {
            let (x, y, z) = (index % columns, index / columns % rows, index / columns / rows);
            let term = |k| a[(z * depth + k) * rows + y] * b[(z * columns + x) * depth + k];
            assert_eq!(found, (0..depth).map(term).sum::<f32>() + z as f32);
        }
    }
    Ok(())
}
