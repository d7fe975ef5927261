//! The links between a launch and its primitives. A launch keeps its primitives alive, and breaks
//! them if it fails.
//!
//! A failure spreads from a launch to its primitives (`Links::fail`), and from each primitive to
//! its other launches (`State::fail`, `Links::pass_on`). `is_failing` stops it at a launch that it
//! has already reached.

use super::{Protocol, Spec, State, Waits, crowding};
use crate::base::{Error, Result, bail};
use crate::hal::Launch;
use crate::program::Form;
use crate::program::images::Compiled;
use crate::storage::{Device, DeviceHold};
use crate::timeline::Event;
use crosslane_kernel::atomic::scope;
use crosslane_kernel::sync::anchor::{Anchor, STOPPED};
use crosslane_kernel::sync::protocol::Line;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Unbroken grid barriers that no launch is using. A launch can take one without resetting it.
static SPARE_GRIDS: Mutex<Vec<Arc<State>>> = Mutex::new(Vec::new());

/// One launch's references to its primitives.
pub(crate) struct Links {
    pub(super) device: Device,
    pub(super) launch: Launch,
    pub is_persistent: bool,
    /// A thread is watching for `crowding`. Relaxed: only the holder of the lane's runner sets it.
    pub(super) is_watched: AtomicBool,
    /// The hold on the device, kept until the launch is over if the launch may wait for the
    /// program.
    hold: Mutex<Option<DeviceHold>>,
    /// Set before a failure locks `states`, so that `pass_on` does not lock `states` again when the
    /// failure comes back to this launch. Relaxed: the flag publishes no data.
    is_failing: AtomicBool,
    /// The launch's primitives. Empty once the launch is over.
    states: Mutex<SmallVec<[Arc<State>; 4]>>,
}

impl Links {
    /// Writes the anchor of each primitive to `anchors`, and notes in `launch` what they let it
    /// wait for. `None` stands for the launch's own grid barrier.
    pub fn new<'a>(
        device: &Device,
        primitives: impl Iterator<Item = Option<&'a Arc<State>>>,
        (launch, is_persistent): (&mut Launch, bool),
        anchors: &mut [MaybeUninit<u8>],
    ) -> Result<Arc<Self>> {
        let mut states = SmallVec::new();
        for (state, room) in primitives.zip(anchors.chunks_exact_mut(size_of::<Anchor>())) {
            let state = state.cloned().map_or_else(|| grid(device), Ok)?;
            // SAFETY: `chunks_exact_mut` gives `room` the size of an anchor, and the write is
            // unaligned.
            unsafe { room.as_mut_ptr().cast::<Anchor>().write_unaligned(state.anchor_on(device)?) };
            let groups = launch.count();
            if state.spec.waits == Waits::Everyone && groups > state.spec.size {
                let (name, size) = (launch.kernel.name, state.spec.size);
                bail!(
                    Usage,
                    "cannot launch {groups} groups of `{name}`: {state} has {size} participants"
                );
            }
            let waits = state.spec.waits;
            launch.is_cooperative |= matches!(waits, Waits::Launch | Waits::Everyone);
            launch.is_open |= matches!(waits, Waits::Others | Waits::Everyone);
            states.push(state);
        }
        launch.waits = true;
        let links = Arc::new(Self {
            device: device.clone(),
            launch: *launch,
            is_persistent,
            hold: launch.is_open.then(|| device.hold()).transpose()?.into(),
            is_watched: false.into(),
            is_failing: false.into(),
            states: states.into(),
        });
        // Register first and check second. A concurrent break then either finds this launch among
        // the primitive's users, or is seen by the check.
        links.states.lock().iter().for_each(|state| state.add_user(&links));
        let whole = links.states.lock().iter().try_for_each(|state| state.check());
        whole.map(|()| links)
    }

    pub fn states(&self) -> Vec<Arc<State>> {
        self.states.lock().to_vec()
    }

    pub fn is_over(&self) -> bool {
        self.states.lock().is_empty()
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The number of the launch's groups, if its kernel is a group kernel.
    pub fn groups(&self) -> Option<usize> {
        let has_groups = matches!(self.launch.kernel.form, Form::Groups { .. });
        has_groups.then(|| self.launch.count())
    }

    /// Whether the launch has groups that may wait for groups that have not started.
    pub fn may_wait_for_peers(&self) -> bool {
        let blocks = |it: &Compiled| it.manifest.effects.blocks || it.manifest.effects.asks_target;
        self.groups().is_some()
            && self.launch.kernel.compiled().is_ok_and(blocks)
            && self.states.lock().iter().any(|state| !state.spec.protocol.is_lock())
    }

    /// Whether the launch may wait for other commands or for the program.
    pub fn is_open(&self) -> bool {
        self.launch.is_open
    }

    /// Call just before the device is handed the launch, whose end is `event`. Returns the end of a
    /// launch that has to make room first, if there is one.
    pub fn admit(self: &Arc<Self>, event: Event) -> Option<Event> {
        (self.is_open() && self.device.caps().groups_need_room)
            .then(|| crowding::admit(self, event))?
    }

    /// The primitives that a graph keeps for this launch, which are all but its grid barrier.
    pub fn recorded(&self) -> RecordedLinks {
        let kept = |state: &Arc<State>| (state.spec.waits != Waits::Launch).then(|| state.clone());
        RecordedLinks(self.states.lock().iter().map(kept).collect())
    }

    /// Breaks the launch's primitives, which stops the launch. Does nothing if the launch is over.
    pub fn fail(&self, error: &Error) {
        self.is_failing.store(true, Relaxed);
        self.states.lock().iter().for_each(|state| state.fail(error));
    }

    /// Like `fail`, called when one of the launch's primitives has broken. Does nothing if the
    /// launch is already failing.
    pub(crate) fn pass_on(&self, error: &Error) {
        if !self.is_failing.swap(true, Relaxed) {
            self.fail(error);
        }
    }

    /// If `error` says only that a broken primitive stopped the kernel, returns why that primitive
    /// broke.
    pub fn cause_of(&self, error: &Error) -> Option<Error> {
        error.panic().filter(|panic| panic.message == STOPPED)?;
        self.states.lock().iter().find_map(|state| state.cause())
    }

    /// Releases the primitives and the hold on the device, once the launch cannot use them any
    /// more.
    pub fn release(&self) {
        let mut states = std::mem::take(&mut *self.states.lock());
        drop(self.hold.lock().take());
        // Drop the others before locking: returning their memory can trim the pool, which polls
        // lanes and runs wakers.
        states.retain(|state| state.spec.waits == Waits::Launch && !state.is_broken());
        if !states.is_empty() {
            SPARE_GRIDS.lock().extend(states);
        }
    }
}

/// Releases the primitives of a launch that was refused, and so never finished.
impl Drop for Links {
    fn drop(&mut self) {
        self.release();
    }
}

/// The primitives of a recorded launch. Each replay has a grid barrier of its own.
#[derive(Clone)]
pub(crate) struct RecordedLinks(Vec<Option<Arc<State>>>);

impl RecordedLinks {
    /// Links one replay of the launch to the recorded primitives; see [`Links::new`].
    pub fn link(
        &self,
        device: &Device,
        launch: &mut Launch,
        anchors: &mut [MaybeUninit<u8>],
    ) -> Result<Arc<Links>> {
        Links::new(device, self.0.iter().map(Option::as_ref), (launch, false), anchors)
    }

    pub fn fail(&self, error: &Error) {
        self.0.iter().flatten().for_each(|state| state.fail(error));
    }

    /// Whether any of the primitives is a turnstile. Launches that share a turnstile are ordered
    /// only by their use of its buffer, so that buffer must not be rebound.
    pub fn guards_a_buffer(&self) -> bool {
        self.0.iter().flatten().any(|state| state.spec.waits == Waits::Started)
    }
}

/// Takes a spare grid barrier of `device`, or creates one.
fn grid(device: &Device) -> Result<Arc<State>> {
    let mut all = SPARE_GRIDS.lock();
    let spare = all.iter().rposition(|it| it.device == *device).map(|it| all.swap_remove(it));
    drop(all);
    let spec =
        Spec { waits: Waits::Launch, ..Spec::of::<Line<u64>>("grid barrier", Protocol::Grid, 1) };
    spare.map_or_else(|| State::new::<scope::Device>(device, spec).map(Arc::new), Ok)
}
