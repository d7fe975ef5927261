//! The operations for matrix tiles: asynchronous copies to group memory, and the tensor cores.
//!
//! Each may be reached only where [`tensors`] says that the target has it. A `format` is a constant
//! `Format`. An `at` is an address from [`address`].

use crosslane_abi::operation::Tensors;

unsafe extern "C" {
    #[link_name = "crosslane.matrix.tensors"]
    safe fn tensors() -> u32;
    /// The 32-bit form of an address in group memory.
    #[link_name = "crosslane.matrix.address"]
    pub safe fn address(pointer: *const u8) -> u32;
    /// Returns `value`, which the optimiser then does not know. A loop up to it is not unrolled.
    #[link_name = "crosslane.matrix.unknown"]
    pub safe fn unknown(value: u32) -> u32;

    /// Starts to copy `bytes`, at most 16, and to zero the rest of the 16 at `at`. Both addresses are
    /// multiples of 16, and `from` is in global memory unless `bytes` is zero.
    #[link_name = "crosslane.matrix.copy"]
    pub fn copy(at: u32, from: *const u8, bytes: u32);
    /// Makes a batch of the thread's copies since the last call.
    #[link_name = "crosslane.matrix.commit"]
    pub safe fn commit();
    /// Waits for all but the thread's latest `pending` batches, which is a constant. After the next
    /// barrier, the tensor cores see those copies and the thread's other writes to group memory.
    #[link_name = "crosslane.matrix.wait"]
    pub safe fn wait(pending: u32);

    /// Rounds two values to a 16-bit format, with `low` in the low half.
    #[link_name = "crosslane.matrix.pack"]
    pub fn pack(format: u32, low: f32, high: f32) -> u32;

    // All the threads of a warp have to make each of these calls.
    /// `ldmatrix.x4`, with `.trans` if the constant `transposes` is not zero.
    #[link_name = "crosslane.matrix.load"]
    pub fn load(transposes: u32, at: u32, registers: &mut [u32; 4]);
    /// `mma.sync`, for 16 rows and 8 columns of the sum, and 32 bytes of each row of `a`.
    #[link_name = "crosslane.matrix.warp_product"]
    pub fn warp_product(format: u32, sum: &mut [f32; 4], a: &[u32; 4], b: &[u32; 2]);

    /// Runs `wgmma` for 64 rows and `width` columns of the sum, once for each of the first `steps`
    /// pairs of descriptors, and waits for it. All the threads of a warp group have to make the call,
    /// and the first four operands are constants.
    #[link_name = "crosslane.matrix.warp_group_product"]
    pub fn warp_group_product(
        format: u32,
        width: u32,
        steps: u32,
        is_transposed: u32,
        sum: *mut f32,
        descriptors: *const [u64; 2],
    );
}

/// Whether the target has these instructions. The compiler makes it a constant for each target.
#[inline(always)]
pub fn has(wanted: Tensors) -> bool {
    tensors() >= wanted as u32
}
