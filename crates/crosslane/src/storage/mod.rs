//! An open device, its memory, and the record of which commands use which bytes.

mod access;
mod allocation;
mod device;
mod direct;
mod keeper;
mod pool;
mod range_map;
mod tracker;

pub(crate) use access::{Access, Trackers};
pub(crate) use allocation::{Region, Storage, byte_size};
pub use device::Device;
pub(crate) use device::DeviceHold;
pub(crate) use keeper::Keeper;
pub(crate) use pool::Pool;
pub(crate) use range_map::RangeMap;
pub(crate) use tracker::{Tracker, Use};
