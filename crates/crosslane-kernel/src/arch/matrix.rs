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
    /// pairs of descriptors. With `has_fragments`, `a` is in `fragments` and not at its descriptors. All
    /// the threads of a warp group have to make the call, and the first five operands are constants.
    ///
    /// Within a pipeline that has tensor maps, the call only starts the work. Elsewhere it waits for it.
    #[link_name = "crosslane.matrix.warp_group_product"]
    pub fn warp_group_product(
        format: u32,
        width: u32,
        steps: u32,
        is_transposed: u32,
        has_fragments: u32,
        sum: *mut f32,
        descriptors: *const [u64; 2],
        fragments: *const u32,
    );
    /// Waits for all but the warp's latest `pending` products, which is a constant.
    #[link_name = "crosslane.matrix.finish_products"]
    pub fn finish_products(pending: u32);
    /// Waits for all the warp's products, after which the `count` values at `sum` can be used. `count` is
    /// a constant.
    #[link_name = "crosslane.matrix.settle"]
    pub fn settle(count: u32, sum: *mut f32);

    // The compiler gives a kernel tensor maps only if nothing between these two marks can panic.
    #[link_name = "crosslane.matrix.start_pipeline"]
    pub safe fn start_pipeline();
    #[link_name = "crosslane.matrix.end_pipeline"]
    pub safe fn end_pipeline();

    /// The launch's tensor map for a grid, whose copies have `rows` rows. The first two are constants.
    /// A copy has to start at a multiple of 16 bytes, so `misalignment` has to be zero at compile time.
    #[link_name = "crosslane.matrix.map"]
    pub safe fn map(
        element_bytes: u32,
        rows: u32,
        misalignment: u32,
        start: *const u8,
        width: u32,
        height: u32,
        stride: usize,
    ) -> *const u8;
    /// Starts to copy the panel at `[x, y]` to `at`, with zeros outside the grid. `signal` counts its bytes.
    #[link_name = "crosslane.matrix.copy_panel"]
    pub fn copy_panel(at: u32, map: *const u8, x: u32, y: u32, signal: u32);

    // A signal is 16 bytes of group memory: an `mbarrier` for one thread and its copies, and a counter.
    #[link_name = "crosslane.matrix.open_signal"]
    pub fn open_signal(signal: u32);
    #[link_name = "crosslane.matrix.close_signal"]
    pub fn close_signal(signal: u32);
    /// Makes the signal's phase end once `bytes` have been copied.
    #[link_name = "crosslane.matrix.expect"]
    pub fn expect(signal: u32, bytes: u32);
    /// Waits for the end of the signal's phase of that parity.
    #[link_name = "crosslane.matrix.await_signal"]
    pub fn await_signal(signal: u32, parity: u32);
    /// Advances the signal's counter, which wraps after `last`, and returns its old value.
    #[link_name = "crosslane.matrix.count"]
    pub fn count(signal: u32, last: u32) -> u32;
}

/// Whether the target has these instructions. The compiler makes it a constant for each target.
#[inline(always)]
pub fn has(wanted: Tensors) -> bool {
    tensors() >= wanted as u32
}
