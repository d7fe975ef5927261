//! DLPack's structures, and the ownership of one.

use crate::base::{Result, bail};
use std::ffi::c_void;
use std::fmt;
use std::ptr::NonNull;

/// `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct View {
    pub data: *mut c_void,
    pub device: [i32; 2],
    pub axes: i32,
    pub element: Type,
    pub shape: *const i64,
    /// The strides, in elements. Null means contiguous and row-major.
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub(super) code: u8,
    pub(super) bits: u8,
    pub(super) lanes: u16,
}

pub trait Typed {
    const TYPE: Type;
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"];
        write!(f, "{}{}", names.get(usize::from(self.code)).unwrap_or(&"other"), self.bits)?;
        if self.lanes == 1 { Ok(()) } else { write!(f, "x{}", self.lanes) }
    }
}

type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    view: View,
    context: *mut c_void,
    deleter: Deleter,
}

/// `DLManagedTensorVersioned`. Only the fields up to the deleter are the same in every version.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter,
    flags: u64,
    view: View,
}

/// Which of DLPack's two structures a [`Tensor`] points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// `DLManagedTensorVersioned`, which Python has in a capsule called `dltensor_versioned`.
    Versioned,
    /// `DLManagedTensor`, from before DLPack 1.0, in a capsule called `dltensor`.
    Legacy,
}

/// A managed tensor. Dropping it calls its deleter.
#[derive(Debug)]
pub struct Tensor(NonNull<c_void>, Layout);

// SAFETY: DLPack lets any thread call a deleter, and the rest is only read.
unsafe impl Send for Tensor {}

impl Tensor {
    /// Takes over a producer's tensor.
    ///
    /// # Safety
    /// `tensor` points to a valid structure of that layout, which nobody else deletes. Its producer
    /// has kept the stream rule for the queue that will [`import`](super::import) it, and does not
    /// use its memory again before a [`hand_over`](super::hand_over).
    pub unsafe fn from_raw(tensor: NonNull<c_void>, layout: Layout) -> Self {
        Self(tensor, layout)
    }

    /// Gives up ownership of the tensor to a consumer, which must call its deleter.
    pub fn into_raw(self) -> NonNull<c_void> {
        std::mem::ManuallyDrop::new(self).0
    }

    /// The length of each axis.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a version other than 1, and
    /// [`Usage`](crate::ErrorKind::Usage) for a shape that is missing or negative.
    pub fn shape(&self) -> Result<Vec<usize>> {
        let (view, _) = self.view()?;
        let shape = self.per_axis(view.shape).ok_or(()).and_then(|shape| {
            shape.iter().map(|&len| usize::try_from(len).map_err(drop)).collect()
        });
        shape.or_else(|()| bail!(Usage, "the tensor's shape is missing or negative"))
    }

    /// Reads `list`, which is this tensor's shape or strides and has a number for each axis.
    /// Returns `None` if the list is missing.
    pub(super) fn per_axis(&self, list: *const i64) -> Option<&[i64]> {
        match usize::try_from(self.view().ok()?.0.axes).ok()? {
            0 => Some(&[]),
            // SAFETY: `list` belongs to this valid tensor, so it has `axes` numbers.
            axes => (!list.is_null()).then(|| unsafe { std::slice::from_raw_parts(list, axes) }),
        }
    }

    /// The tensor's `DLTensor`, and whether the tensor is read-only.
    pub(super) fn view(&self) -> Result<(View, bool)> {
        let (legacy, versioned) =
            (self.0.cast::<Legacy>().as_ptr(), self.0.cast::<Versioned>().as_ptr());
        // SAFETY: the tensor is valid, and of that layout and version.
        unsafe {
            match self.1 {
                Layout::Legacy => Ok(((*legacy).view, false)),
                Layout::Versioned => match (*versioned).version {
                    [1, _] => Ok(((*versioned).view, (*versioned).flags & 1 != 0)),
                    [major, minor] => {
                        bail!(Unsupported, "the tensor is of DLPack {major}.{minor}, not 1")
                    }
                },
            }
        }
    }

    /// A tensor that keeps `owner`, to which the view's lists belong.
    pub(super) fn new<O: Send>(view: View, layout: Layout, owner: O) -> Self {
        /// The structure comes first, so that its address is the box's.
        #[repr(C)]
        struct Whole<H, O>(H, O);

        unsafe extern "C" fn delete<H, O>(whole: *mut c_void) {
            // SAFETY: `whole` is the box that `leak` made, and a deleter is called once.
            drop(unsafe { Box::from_raw(whole.cast::<Whole<H, O>>()) });
        }

        fn leak<H, O>(head: impl FnOnce(Deleter) -> H, owner: O) -> NonNull<c_void> {
            NonNull::from(Box::leak(Box::new(Whole(head(Some(delete::<H, O>)), owner)))).cast()
        }

        let context = std::ptr::null_mut();
        let tensor = match layout {
            Layout::Legacy => leak(|deleter| Legacy { view, context, deleter }, owner),
            Layout::Versioned => leak(
                |deleter| Versioned { version: [1, 0], context, deleter, flags: 0, view },
                owner,
            ),
        };
        Self(tensor, layout)
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        // SAFETY: the tensor is valid, and `self` owns it, so the deleter is called only once.
        unsafe {
            let deleter = match self.1 {
                Layout::Legacy => (*self.0.cast::<Legacy>().as_ptr()).deleter,
                Layout::Versioned => (*self.0.cast::<Versioned>().as_ptr()).deleter,
            };
            deleter.into_iter().for_each(|delete| delete(self.0.as_ptr()));
        }
    }
}
