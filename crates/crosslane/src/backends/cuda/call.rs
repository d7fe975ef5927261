//! A launch of a Rust kernel with all its parameters, for a stream or for a graph's node.

use super::Gpu;
use super::context::{Context, cuda};
use super::driver::{Handle, KernelNodeParams, LaunchAttribute};
use super::launch::{LaunchShape, parameter};
use super::maps::Maps;
use super::module::Function;
use crate::base::Result;
use crate::base::counts::MAPPED_LAUNCHES;
use crate::hal::Launch;
use crosslane_abi::{Control, Header, LaunchFlags};
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// A function with what it is launched on. For a fused function, `launch` gives only the grid.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub function: &'static Function,
    pub launch: &'a Launch,
    pub args: &'a [MaybeUninit<u8>],
}

pub struct Call<'a> {
    pub shape: LaunchShape,
    pub header: Header,
    args: &'a [MaybeUninit<u8>],
    maps: Option<Box<Maps>>,
}

impl<'a> Call<'a> {
    /// A call that reports no progress, and whose panic goes to the record of `ticket` in `control`.
    #[inline]
    pub fn new(gpu: &Gpu, target: Target<'a>, control: *mut Control, ticket: u64) -> Self {
        let Target { function, launch, args } = target;
        let (mut shape, mut maps) = (LaunchShape::of(function, launch), None);
        // The occupancy that a waiting launch counts on is that of the ordinary entry point.
        if let Some(mapped) = function.mapped.as_ref().filter(|_| !launch.waits) {
            maps = mapped.encode(&gpu.context, args).inspect(|_| MAPPED_LAUNCHES.add_one());
            shape.function = if maps.is_some() { mapped.handle } else { shape.function };
        }
        let (progress, flags) = (std::ptr::null_mut(), LaunchFlags::empty());
        let header = Header {
            control,
            ticket,
            progress,
            flags,
            stack: function.stack,
            extent: launch.extent,
            early: Default::default(),
        };
        Self { shape, header, args, maps }
    }

    /// For a graph's node: lets the GPU prepare the next one, at the moment that `flag` names.
    pub fn overlapping(mut self, flag: LaunchFlags) -> Self {
        self.header.flags |= flag;
        self
    }

    #[inline]
    fn parameters(&self) -> [*const c_void; 3] {
        let maps = self.maps.as_deref().map_or(std::ptr::null(), parameter);
        [parameter(&self.header), parameter(self.args), maps]
    }

    /// # Safety
    /// As for `Stream::submit`.
    #[inline]
    pub unsafe fn start(
        &self,
        stream: (&Context, Handle),
        attribute: Option<&'static LaunchAttribute>,
    ) -> Result<()> {
        // SAFETY: the parameters are the entry point's, by the fingerprint; the rest is the caller's promise.
        unsafe { self.shape.start(stream, attribute, &mut self.parameters()) }
    }

    /// Gives `with` the call as a node's parameters.
    pub fn as_node<R>(&self, with: impl FnOnce(&KernelNodeParams) -> R) -> R {
        let (LaunchShape { function, blocks, threads, shared_bytes }, mut all) =
            (self.shape, self.parameters());
        let parameters = all.as_mut_ptr();
        with(&KernelNodeParams {
            function,
            blocks,
            threads,
            shared_bytes,
            parameters,
            unused: [0; 3],
        })
    }

    /// Makes a node of a graph's instance run this call in later replays.
    ///
    /// # Safety
    /// The node is a kernel's, in the live graph that `instance` was made from.
    pub unsafe fn set(&self, context: &Context, instance: Handle, node: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.as_node(|it| unsafe {
            cuda!(context, graphs.cuGraphExecKernelNodeSetParams_v2(instance, node, it))
        })
    }
}
