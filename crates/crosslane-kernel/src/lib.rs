//! The types and functions that kernels use. Programs get them through the `crosslane` crate, which
//! re-exports them.
//!
//! The crate is compiled twice, both times for the host's target. In the second compile the device
//! compiler sets `cfg(crosslane_device)` for this crate alone, and allows the unstable features
//! below. The bitcode of that compile becomes GPU code; it is never linked into a program.
//!
//! A module imports only from modules of lower layers.
//!
//! | Layer | Modules | Job |
//! |---|---|---|
//! | 1 | `arch`, `sealed` | every device operation, and the trait that seals public traits |
//! | 2 | `atomic`, `item`, `cpu`, `gpu`, `math`, `prefetch`, `unroll`, `vector` | scoped atomics, an item's position, the CPU's loop over items, CUDA's built-ins, and arithmetic |
//! | 3 | `report`, `view` | panics, printing and stopping a kernel; grids and other views of buffers |
//! | 4 | `group` | phases, group memory and collective operations |
//! | 5 | `matrix`, `sync`, `total` | matrix tiles; barriers, locks, semaphores and channels; sums over a launch |
//! | 6 | `entry`, `stand_in` | what generated code calls, and replacements for what a GPU lacks |

#![cfg_attr(
    crosslane_device,
    allow(incomplete_features),
    feature(auto_traits, const_type_name, negative_impls, specialization)
)]

#[cfg(crosslane_device)]
mod arch;
pub mod atomic;
#[doc(hidden)]
pub mod cpu;
#[doc(hidden)]
pub mod entry;
pub mod gpu;
pub mod group;
mod item;
pub mod math;
pub mod matrix;
mod prefetch;
mod report;
mod sealed;
#[cfg(any(crosslane_device, test))]
mod stand_in;
pub mod sync;
pub mod total;
mod unroll;
mod vector;
pub mod view;

pub use item::Item;
pub use prefetch::prefetch;
pub use unroll::unroll;
pub use vector::Vector;
