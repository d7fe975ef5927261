//! Tensors in Python's capsules. Whoever takes one renames the capsule, which then deletes nothing.

use crosslane::dlpack::{Layout, Tensor};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use std::ffi::CStr;
use std::ptr::NonNull;

/// Each tensor layout, with the names of its capsule before and after a consumer takes it.
const NAMES: [(Layout, &CStr, &CStr); 2] = [
    (Layout::Versioned, c"dltensor_versioned", c"used_dltensor_versioned"),
    (Layout::Legacy, c"dltensor", c"used_dltensor"),
];

/// # Safety
/// The object is alive, and this thread is attached to Python. The rest is as for
/// `Tensor::from_raw`.
unsafe fn open(capsule: *mut ffi::PyObject) -> Option<Tensor> {
    // SAFETY: passed on from the caller; a capsule of that name has a tensor of that layout.
    unsafe {
        let (layout, name, used) =
            NAMES.into_iter().find(|it| ffi::PyCapsule_IsValid(capsule, it.1.as_ptr()) != 0)?;
        let tensor = NonNull::new(ffi::PyCapsule_GetPointer(capsule, name.as_ptr()))?;
        (ffi::PyCapsule_SetName(capsule, used.as_ptr()) == 0)
            .then(|| Tensor::from_raw(tensor, layout))
    }
}

/// # Safety
/// As for `Tensor::from_raw`.
pub unsafe fn take(capsule: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    // SAFETY: passed on from the caller.
    unsafe { open(capsule.as_ptr()) }
        .ok_or_else(|| PyBufferError::new_err("that is not an unused DLPack capsule"))
}

pub fn give(python: Python<'_>, tensor: Tensor, layout: Layout) -> PyResult<Bound<'_, PyAny>> {
    unsafe extern "C" fn delete(capsule: *mut ffi::PyObject) {
        // SAFETY: Python calls this on an attached thread, and the tensor is only dropped.
        drop(unsafe { open(capsule) });
    }
    let (name, tensor) = (NAMES[usize::from(layout == Layout::Legacy)].1, tensor.into_raw());
    // SAFETY: the capsule takes the tensor, or else nothing has.
    unsafe {
        Bound::from_owned_ptr_or_err(
            python,
            ffi::PyCapsule_New(tensor.as_ptr(), name.as_ptr(), Some(delete)),
        )
        .inspect_err(|_| drop(Tensor::from_raw(tensor, layout)))
    }
}
