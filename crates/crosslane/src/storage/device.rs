//! An open device: its back end, its workers and its memory pool.

use super::{Pool, Storage};
use crate::base::{Info, Result, Workers};
use crate::hal::{Backend, Caps, Hold, Mode, Opened};
use parking_lot::{Mutex, MutexGuard};
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A CPU or a GPU. An open device stays open until the process ends, and uses no CPU time while
/// idle.
#[derive(Clone)]
pub struct Device {
    core: &'static Core,
}

#[repr(align(128))]
struct Core {
    caps: Caps,
    backend: &'static dyn Backend,
    workers: &'static Workers,
    name: String,
    info: Info,
    pool: Pool,
    /// How many [`DeviceHold`]s exist. Relaxed: the count only steers block sizes and waits.
    holds: AtomicUsize,
    /// This device's copy of each `Global`, by the address of the static.
    globals: Mutex<HashMap<usize, &'static Storage>>,
}

/// A guard that lives as long as a launch that may wait for the program; see [`Backend::hold`].
pub(crate) struct DeviceHold {
    core: &'static Core,
    _in_backend: Hold,
}

impl Drop for DeviceHold {
    fn drop(&mut self) {
        self.core.holds.fetch_sub(1, Relaxed);
    }
}

impl Device {
    pub(crate) fn new(name: String, workers: &'static Workers, opened: Opened) -> Self {
        let Opened { backend, info, caps } = opened;
        let backend = &*Box::leak(backend);
        let (pool, (holds, globals)) = (Pool::new(backend, caps), Default::default());
        let core = Core { caps, backend, workers, name, info, pool, holds, globals };
        Self { core: Box::leak(Box::new(core)) }
    }

    /// The name by which the device is opened, such as `cuda:0`.
    pub fn name(&self) -> &str {
        &self.core.name
    }

    /// The device's kind, limits and capabilities.
    #[inline]
    pub fn info(&self) -> &Info {
        &self.core.info
    }

    /// A number that no other device in the process has.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        std::ptr::from_ref(self.core).addr()
    }

    #[inline]
    pub(crate) fn caps(&self) -> &'static Caps {
        &self.core.caps
    }

    #[inline]
    pub(crate) fn mode(&self) -> Mode {
        self.core.caps.mode
    }

    #[inline]
    pub(crate) fn backend(&self) -> &'static dyn Backend {
        self.core.backend
    }

    #[inline]
    pub(crate) fn workers(&self) -> &'static Workers {
        self.core.workers
    }

    pub(crate) fn pool(&self) -> &'static Pool {
        &self.core.pool
    }

    pub(crate) fn globals(&self) -> MutexGuard<'static, HashMap<usize, &'static Storage>> {
        self.core.globals.lock()
    }

    pub(crate) fn hold(&self) -> Result<DeviceHold> {
        let hold = DeviceHold { core: self.core, _in_backend: self.backend().hold()? };
        self.core.holds.fetch_add(1, Relaxed);
        Ok(hold)
    }

    /// Whether an unfinished launch on this device may wait for the program.
    pub(crate) fn is_held(&self) -> bool {
        self.core.holds.load(Relaxed) > 0
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Device {}

/// The name and the model: `cuda:0 (NVIDIA H100 80GB HBM3)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.info().model)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.name())
    }
}
