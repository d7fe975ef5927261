//! A cuBLAS product between two Rust kernels, as a native command: run directly, then from a graph.

use anyhow::{Result, ensure};
use clap::Parser;
use crosslane::device::Kind;
use crosslane::prelude::*;
use cudarc::cublas::{result as blas, sys};
use std::sync::Arc;

#[derive(Parser)]
#[command(name = "cublas", about = "Multiplies matrices by cuBLAS between two Rust kernels")]
struct Options {
    #[arg(long, default_value = "cuda:0")]
    device: String,
    /// The side of the matrices.
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u16).range(1..=16384))]
    size: u16,
}

/// Small integers, so that the product is exact.
fn entries(index: usize) -> (f32, f32) {
    ((index % 7) as f32 - 3.0, (index % 5) as f32 - 2.0)
}

#[kernel]
fn generate(item: Item, a: &mut f32, b: &mut f32) {
    (*a, *b) = entries(item.index());
}

#[kernel]
fn add_positive(c: &f32, sum: &mut f32) {
    *sum += c.max(0.0);
}

/// Made in the first native command, where the device's context is current.
#[derive(Default)]
struct Blas(std::sync::Mutex<Option<sys::cublasHandle_t>>);

// SAFETY: any thread may use a cuBLAS handle, and the lock lets one at a time.
unsafe impl Send for Blas {}
// SAFETY: as above.
unsafe impl Sync for Blas {}

impl Drop for Blas {
    fn drop(&mut self) {
        if let Ok(Some(handle)) = self.0.get_mut() {
            // SAFETY: no other owner of the handle remains.
            let _ = unsafe { blas::destroy_handle(*handle) };
        }
    }
}

/// `c = a b`, for matrices of `side` by `side`, column by column.
fn multiply(
    queue: &Queue,
    blas: Arc<Blas>,
    side: i32,
    matrices: (&Buffer<f32>, &Buffer<f32>, &mut Buffer<f32>),
) -> crosslane::Result<Event> {
    let plain = sys::cublasOperation_t::CUBLAS_OP_N;
    // SAFETY: the product is on that stream and within the matrices, and `main` keeps the handle.
    queue.submit(|cmd| unsafe {
        cmd.name("sgemm").native(Kind::Cuda, matrices, move |stream, (a, b, c)| {
            let mut kept = blas.0.lock().map_err(|_| "an earlier product panicked")?;
            let handle = kept.map_or_else(blas::create_handle, Ok)?;
            *kept = Some(handle);
            let [a, b, c] = [a, b, c].map(|it| it.handle.cast::<f32>());
            blas::set_stream(handle, stream.cast())?;
            Ok(blas::sgemm(
                handle, plain, plain, side, side, side, &1.0, a, side, b, side, &0.0, c, side,
            )?)
        })
    })
}

fn main() -> Result<()> {
    let Options { device, size } = Options::parse();
    let (queue, side) = (Device::open(&device)?.queue()?, usize::from(size));
    queue.device().native(Kind::Cuda)?;
    // SAFETY: loading the library runs only its own initialisers.
    ensure!(unsafe { sys::is_culib_present() }, "cuBLAS is not installed");
    let zeros = || queue.zeroed::<f32>(side * side);
    let (mut a, mut b, mut c, mut sum, blas) =
        (zeros()?, zeros()?, zeros()?, zeros()?, Arc::<Blas>::default());
    let mut round = || {
        queue.launch(generate(&mut a, &mut b))?;
        multiply(&queue, blas.clone(), size.into(), (&a, &b, &mut c))?;
        queue.launch(add_positive(&c, &mut sum))?;
        queue.fill(0.0, &mut c).map(drop)
    };
    round()?;
    let graph = queue.record(round)?;
    queue.replay(&graph).and(queue.replay(&graph))?;

    let sum = queue.download(&sum)?;
    let checked = (0..sum.len()).step_by(sum.len() / 10_000 + 1);
    for index in checked.clone() {
        let (row, column) = (index % side, index / side);
        let product: f32 =
            (0..side).map(|k| entries(k * side + row).0 * entries(column * side + k).1).sum();
        ensure!(sum[index] == 3.0 * product.max(0.0), "row {row} of column {column} is wrong");
    }
    println!("right: {}", checked.len());
    Ok(())
}
