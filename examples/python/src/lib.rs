//! The Python module `lanes`: Rust kernels on other libraries' arrays, with no copy.

mod capsule;

use crosslane::dlpack::{self, Layout};
use crosslane::prelude::*;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

#[kernel]
fn scale_and_shift(scale: f32, shift: f32, x: &mut f32) {
    *x = scale * *x + shift;
}

#[kernel]
fn count_up(item: Item, x: &mut f32) {
    *x = item.index() as f32;
}

fn raise(error: crosslane::Error) -> PyErr {
    PyBufferError::new_err(error.to_string())
}

/// The device's queue, which is made at first use and never dropped.
fn queue_of(device: Device) -> crosslane::Result<Queue> {
    static QUEUES: LazyLock<Mutex<HashMap<String, Queue>>> = LazyLock::new(Mutex::default);
    let mut queues = QUEUES.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let queue = queues.get(device.name()).cloned().map_or_else(|| device.queue(), Ok)?;
    Ok(queues.entry(device.name().into()).or_insert(queue).clone())
}

/// Sets `array` to `scale * array + shift`, in place. `array` is contiguous, of `float32`.
///
/// On a GPU, `stream` is the DLPack stream that uses the array next, and the call does not wait.
#[pyfunction]
#[pyo3(signature = (array, scale, shift, stream=None))]
fn affine(array: &Bound<'_, PyAny>, scale: f32, shift: f32, stream: Option<isize>) -> PyResult<()> {
    let (python, place) = (array.py(), array.call_method0("__dlpack_device__")?.extract()?);
    let (queue, options) =
        (dlpack::open(place).and_then(queue_of).map_err(raise)?, PyDict::new(python));
    options.set_item("stream", dlpack::stream(&queue).map_err(raise)?)?;
    options.set_item("max_version", (1, 0))?;
    // SAFETY: the producer was given the queue's stream, and the array is handed back below.
    let tensor = unsafe { capsule::take(&array.call_method("__dlpack__", (), Some(&options))?) }?;
    let mut x = dlpack::import(tensor, &queue).map_err(raise)?;
    queue.launch(scale_and_shift(scale, shift, &mut x)).map_err(raise)?;
    // SAFETY: by DLPack's protocol the caller names a live stream.
    python.detach(|| unsafe { dlpack::hand_over(&x, stream) }).map_err(raise)
}

/// `Ramp(len, device)`: 0, 1, 2 and so on, for one `from_dlpack` to take.
#[pyclass]
struct Ramp {
    place: (i32, i32),
    values: Option<Buffer<f32>>,
}

#[pymethods]
impl Ramp {
    #[new]
    fn new(len: usize, device: &str) -> PyResult<Self> {
        let make = || {
            let queue = queue_of(Device::open(device)?)?;
            let mut values = queue.zeroed(len)?;
            queue.launch(count_up(&mut values))?;
            Ok(Self { place: dlpack::place(&values)?, values: Some(values) })
        };
        make().map_err(raise)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.place
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &mut self,
        python: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(true) || dl_device.is_some_and(|it| it != self.place) {
            return Err(PyBufferError::new_err("a ramp is not copied"));
        }
        let values =
            self.values.take().ok_or_else(|| PyBufferError::new_err("the ramp has been taken"))?;
        let layout = if max_version >= Some((1, 0)) { Layout::Versioned } else { Layout::Legacy };
        let shape = [values.len()];
        // SAFETY: by DLPack's protocol the consumer names a stream that outlives its tensor.
        let tensor = python.detach(|| unsafe { dlpack::export(values, &shape, layout, stream) });
        capsule::give(python, tensor.map_err(raise)?, layout)
    }
}

/// Dropping another library's tensor takes Python's lock. A thread that asks for that lock while
/// Python shuts down is ended on the spot, which aborts the process.
#[pyfunction]
fn finish(python: Python<'_>) {
    python.detach(crosslane::runtime::finish);
}

#[pymodule]
fn lanes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.py().import("atexit")?.call_method1("register", (wrap_pyfunction!(finish, module)?,))?;
    module.add_class::<Ramp>()?;
    module.add_function(wrap_pyfunction!(affine, module)?)
}
