//! What every other layer uses: errors, plain types, the worker pool, panic containment, and the
//! handling of `fork` and exit.

mod contain;
pub mod counts;
mod element;
mod error;
pub(crate) mod exit;
mod fork;
mod info;
mod options;
mod prefetch;
mod stack;
mod workers;

pub(crate) use contain::{
    abandon, contain, forget_panic, has_panicked, is_abandoning, watch_panics,
};
pub(crate) use element::bytes_of;
pub use element::{Element, Scalar};
pub use error::{Error, ErrorKind, Panic, Result};
pub(crate) use error::{Site, bail, complain};
pub(crate) use fork::{is_forked, refuse_if_forked, watch_forks};
pub(crate) use info::Detail;
pub use info::{Capabilities, CpuDetail, CudaDetail, Info, Kind, Limits, OpenClDetail};
pub use options::{Advice, Memory, Order, Place, Priority, Properties};
pub(crate) use prefetch::{will_read, will_write};
pub(crate) use stack::on_kernel_stack;
pub(crate) use workers::{Job, Team, Workers};

/// The supertrait of each public trait that only this crate may implement.
pub trait Sealed {}
