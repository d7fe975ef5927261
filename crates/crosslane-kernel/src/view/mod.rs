//! Kernel parameters that see a buffer as more than a list: as a grid, as one value, or as places to
//! scatter to.
//!
//! Positions and extents are `[x]`, `[x, y]` or `[x, y, z]`, and `x` varies fastest, as for an
//! [`Item`](crate::Item). The host describes a grid with a `Window` of a buffer.

mod layout;
mod owned;
mod scatter;
mod shared;
mod uniform;

#[doc(hidden)]
pub use layout::Layout;
pub(crate) use layout::Strided;
pub use owned::{Patch, PerPoint};
pub use scatter::Scatter;
pub use shared::{Around, View};
pub use uniform::Uniform;
