//! The memory of a primitive, and why it broke.

use super::{Links, Protocol};
use crate::base::{Error, ErrorKind, Memory, Result, Site, bail};
use crate::storage::{Device, Storage};
use crosslane_kernel::atomic::Ordering::Relaxed;
use crosslane_kernel::atomic::scope::{Reach, Scope};
use crosslane_kernel::sync::anchor::{Anchor, Near, Signals};
use crosslane_kernel::sync::backoff_cpu as backoff;
use parking_lot::Mutex;
use std::fmt;
use std::mem::offset_of;
use std::panic::Location;
use std::sync::{Arc, Weak};

/// What a new primitive needs.
pub(crate) struct Spec {
    /// The primitive's name in messages.
    pub what: &'static str,
    pub protocol: Protocol,
    /// See [`Anchor::size`].
    pub size: usize,
    /// The size of the body, in bytes.
    pub bytes: usize,
    /// How many bytes at the start of the body are zero in a new primitive.
    pub zeroed: usize,
    /// The anchor's flags: at index 0 for kernels on the primitive's device, and at index 1 for all
    /// other users.
    pub flags: [usize; 2],
    pub waits: Waits,
}

/// What a kernel that takes a primitive may come to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waits {
    /// The groups of the same launch that have already started.
    Started,
    /// All groups of the same launch.
    Launch,
    /// Other commands, or host threads.
    Others,
    /// Other commands, host threads, and all groups of the same launch.
    Everyone,
}

impl Spec {
    /// The specification of a primitive whose body is one zeroed `B`.
    pub fn of<B>(what: &'static str, protocol: Protocol, size: usize) -> Self {
        let bytes = size_of::<B>();
        Self { what, protocol, size, bytes, zeroed: bytes, flags: [0; 2], waits: Waits::Others }
    }
}

/// The state that all the handles and launches of one primitive share.
pub struct State {
    pub(crate) device: Device,
    pub(crate) spec: Spec,
    made: Site,
    pub(crate) is_system: bool,
    /// The signals and the lock word that host threads and CPU kernels use.
    near: Box<Near>,
    /// A second [`Near`] for a GPU's kernels, in that GPU's memory.
    pub(crate) gpu_near: Option<Arc<Storage>>,
    /// The memory that the primitive's protocol works on.
    pub(super) body: Arc<Storage>,
    /// Why the primitive broke, if it has.
    cause: Mutex<Option<Error>>,
    /// The launches that have the primitive as an argument.
    users: Mutex<Vec<Weak<Links>>>,
}

impl State {
    #[track_caller]
    pub(crate) fn new<S: Scope>(device: &Device, spec: Spec) -> Result<Self> {
        let (is_system, is_gpu) = (S::REACH == Reach::System, device.caps().has_own_memory);
        let (has, name, what) = (device.info().capabilities, device.name(), spec.what);
        if !has.device_primitives {
            bail!(
                Unsupported,
                "{name} cannot have a {what}: it needs groups that are sure to run at the same time; \
                 order the commands by events"
            );
        } else if is_system && !has.primitives {
            bail!(
                Unsupported,
                "{name} cannot have a {what} of system scope: it needs memory that the host shares with \
                 running kernels; use `scope::Device` if only kernels take part"
            );
        }
        let own = device.caps().primitive_memory;
        let storage = |memory, bytes| Storage::new::<u8>(device, memory, bytes, None);
        let state = Self {
            device: device.clone(),
            made: Location::caller(),
            is_system,
            // SAFETY: `Near` consists of atomic words, for which zero is valid.
            near: Box::new(unsafe { std::mem::zeroed() }),
            gpu_near: is_gpu.then(|| storage(own, size_of::<Near>())).transpose()?,
            body: storage(if is_system { Memory::Pinned } else { own }, spec.bytes)?,
            spec,
            cause: Mutex::new(None),
            users: Mutex::default(),
        };
        // SAFETY: the state is new, so no thread or kernel is using it.
        unsafe { state.clear() }.map(|()| state)
    }

    /// Resets the primitive to its initial state.
    ///
    /// # Safety
    /// No thread or kernel is using the primitive.
    pub(crate) unsafe fn clear(&self) -> Result<()> {
        static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
        let parts = self.gpu_near.iter().map(|near| (near, size_of::<Near>()));
        for (storage, bytes) in parts.chain([(&self.body, self.spec.zeroed)]) {
            for offset in (0..bytes).step_by(ZEROS.len()) {
                let zeros = &ZEROS[..ZEROS.len().min(bytes - offset)];
                // SAFETY: the range is within the storage, and the caller promises that nothing
                // uses it.
                unsafe { storage.write_now(offset, zeros) }?;
            }
        }
        // Relaxed: the next user gets the primitive from this thread, and that hand-over orders
        // these stores.
        let Near { signals, lock, .. } = &*self.near;
        [&signals.broken, &signals.closing, lock].iter().for_each(|word| word.store(0, Relaxed));
        *self.cause.lock() = None;
        Ok(())
    }

    /// # Safety
    /// The range is within the body, and unused.
    pub(crate) unsafe fn write_body(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise about the range is what the storage requires.
        unsafe { self.body.write_now(offset, bytes) }
    }

    /// # Safety
    /// The range is within the body, and nothing writes it meanwhile.
    pub(crate) unsafe fn read_body(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise about the range is what the storage requires.
        unsafe { self.body.read_now(offset, bytes) }
    }

    /// Sets a flag word in the GPU's [`Near`] to 1, even while kernels run. It must be a word that
    /// kernels only read.
    pub(crate) fn signal_gpu(&self, offset: usize) -> Result<()> {
        assert!(offset + 8 <= size_of::<Near>());
        // SAFETY: the word is in bounds. Only one of its bytes changes, so a kernel sees it whole.
        self.gpu_near.iter().try_for_each(|near| unsafe { near.store_words(offset, &[1]) })
    }

    /// A word of the GPU's [`Near`], or zero if there is no GPU.
    pub(crate) fn gpu_word(&self, offset: usize) -> Result<u64> {
        assert!(offset + 8 <= size_of::<Near>());
        let mut word = [0];
        // SAFETY: the word is in bounds, and is an atomic.
        self.gpu_near.iter().try_for_each(|near| unsafe { near.load_words(offset, &mut word) })?;
        Ok(word[0])
    }

    #[inline]
    pub(crate) fn signals(&self) -> &Signals {
        &self.near.signals
    }

    /// The anchor through which host threads use the primitive. At device scope, they may be unable
    /// to access its body.
    #[inline]
    pub(crate) fn anchor(&self) -> Anchor {
        let crosses = if self.is_system && self.gpu_near.is_some() { Anchor::CROSSES } else { 0 };
        Anchor {
            near: std::ptr::from_ref(&*self.near).cast_mut(),
            body: self.body.region::<u8>(0).address(),
            size: self.spec.size,
            flags: self.spec.flags[1] | crosses,
        }
    }

    /// The anchor through which the kernels of `device` use the primitive, or an error if they
    /// cannot.
    pub(crate) fn anchor_on(&self, device: &Device) -> Result<Anchor> {
        let (mut anchor, owner, name) = (self.anchor(), self.device.name(), device.name());
        if *device == self.device {
            anchor.flags = self.spec.flags[0] | anchor.flags & Anchor::CROSSES;
            if let Some(near) = &self.gpu_near {
                anchor.near = near.region::<u8>(0).address().cast();
            }
        } else if !self.is_system {
            bail!(Mismatch, "{self} has device scope on {owner}, but the queue is on {name}");
        } else if device.caps().has_own_memory {
            bail!(Mismatch, "{self} is for {owner} and the host, but the queue is on {name}");
        }
        Ok(anchor)
    }

    /// Whether the primitive is broken. Relaxed: the flag publishes nothing, because the cause is
    /// read under its own lock.
    #[inline]
    pub(crate) fn is_broken(&self) -> bool {
        self.signals().broken.load(Relaxed) != 0
    }

    pub(crate) fn cause(&self) -> Option<Error> {
        self.cause.lock().clone()
    }

    /// Returns the cause as an error if the primitive is broken.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_broken() { self.cause().map_or(Ok(()), Err) } else { Ok(()) }
    }

    pub(crate) fn add_user(&self, links: &Arc<Links>) {
        let mut users = self.users.lock();
        if users.len() == users.capacity() {
            users.retain(|user| user.strong_count() > 0);
        }
        users.push(Arc::downgrade(links));
    }

    pub(crate) fn has_users(&self) -> bool {
        self.users.lock().iter().any(|user| user.strong_count() > 0)
    }

    /// The unfinished launches that have the primitive, once for each argument that names it.
    pub(crate) fn launches(&self) -> Vec<Arc<Links>> {
        let mut users: Vec<_> = self.users.lock().iter().filter_map(Weak::upgrade).collect();
        users.retain(|links| !links.is_over());
        users
    }

    /// The lock word that the host uses. Relaxed: the value is only for diagnosis.
    pub(crate) fn host_lock(&self) -> u64 {
        self.near.lock.load(Relaxed)
    }

    /// Breaks the primitive, and keeps the first cause if it is already broken. The launches that
    /// use it may be waiting in their other primitives, so those break too.
    #[cold]
    pub(crate) fn fail(&self, error: &Error) {
        let mut cause = self.cause.lock();
        if cause.is_none() {
            *cause = Some(error.clone());
            self.signals().broken.store(1, Relaxed);
            backoff::wake(self.signals());
            // The copy fails only if the context is lost, and with it the kernels.
            let _ = self.signal_gpu(offset_of!(Near, signals) + offset_of!(Signals, broken));
        }
        drop(cause);
        let users = std::mem::take(&mut *self.users.lock());
        users.iter().filter_map(Weak::upgrade).for_each(|links| links.pass_on(error));
    }

    #[cold]
    pub(crate) fn fail_because(&self, kind: ErrorKind, reason: fmt::Arguments<'_>) -> Error {
        let error = Error::new(kind, format!("{self} {reason}"));
        self.fail(&error);
        error
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.spec.protocol == Protocol::Grid {
            return write!(f, "a grid barrier on {}", self.device.name());
        }
        write!(f, "the {} made at {}:{}", self.spec.what, self.made.file(), self.made.line())
    }
}
