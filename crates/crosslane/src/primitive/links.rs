//! A launch keeps its primitives alive, and breaks them if it fails.

use super::{Protocol, Spec, State, Waits, crowding};
use crate::base::{Error, Result, bail};
use crate::hal::Launch;
use crate::storage::{Device, DeviceHold};
use crosslane_kernel::atomic::scope;
use crosslane_kernel::sync::anchor::{Anchor, STOPPED};
use crosslane_kernel::sync::protocol::Line;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The grid barriers that no launch has and that are not broken. Each is as good as a new one.
static SPARE_GRIDS: Mutex<Vec<Arc<State>>> = Mutex::new(Vec::new());

/// One launch's references to its primitives.
pub(crate) struct Links {
    pub(super) device: Device,
    pub(super) launch: Launch,
    pub is_persistent: bool,
    /// Set until the launch is over, if the launch may wait for the program.
    hold: Mutex<Option<DeviceHold>>,
    /// Keeps a break from coming back to `states`. Relaxed: it orders nothing.
    is_failing: AtomicBool,
    /// Empty once the launch is over.
    states: Mutex<SmallVec<[Arc<State>; 4]>>,
}

impl Links {
    /// Writes the anchor of each primitive to `anchors`, and notes in `launch` what they let it wait
    /// for. `None` stands for the launch's own grid barrier.
    pub fn new<'a>(
        device: &Device,
        primitives: impl Iterator<Item = Option<&'a Arc<State>>>,
        (launch, is_persistent): (&mut Launch, bool),
        anchors: &mut [MaybeUninit<u8>],
    ) -> Result<Arc<Self>> {
        let mut states = SmallVec::new();
        for (state, room) in primitives.zip(anchors.chunks_exact_mut(size_of::<Anchor>())) {
            let state = state.cloned().map_or_else(|| grid(device), Ok)?;
            // SAFETY: it has an anchor's size.
            unsafe { room.as_mut_ptr().cast::<Anchor>().write_unaligned(state.anchor_on(device)?) };
            let groups: usize = launch.extent.iter().product();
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
            is_failing: false.into(),
            states: states.into(),
        });
        // Checked second, so that a break either refuses the launch or finds it.
        links.states.lock().iter().for_each(|state| state.add_user(&links));
        let whole = links.states.lock().iter().try_for_each(|state| state.check());
        whole.map(|()| links)
    }

    pub fn states(&self) -> Vec<Arc<State>> {
        self.states.lock().to_vec()
    }

    /// Whether the launch may wait for other commands or for the program.
    pub fn is_open(&self) -> bool {
        self.launch.is_open
    }

    /// Call when the device has been handed the launch.
    pub fn handed_over(self: &Arc<Self>) {
        if self.is_open() && self.device.caps().groups_need_room {
            crowding::note_start(self);
        }
    }

    pub fn recorded(&self) -> RecordedLinks {
        let kept = |state: &Arc<State>| (state.spec.waits != Waits::Launch).then(|| state.clone());
        RecordedLinks(self.states.lock().iter().map(kept).collect())
    }

    /// Stops the launch, unless it is over.
    pub fn fail(&self, error: &Error) {
        self.is_failing.store(true, Relaxed);
        self.states.lock().iter().for_each(|state| state.fail(error));
    }

    /// The same, for one of its primitives that has broken.
    pub(crate) fn pass_on(&self, error: &Error) {
        if !self.is_failing.swap(true, Relaxed) {
            self.fail(error);
        }
    }

    /// If `error` says only that a primitive stopped the kernel, what broke that primitive.
    pub fn cause_of(&self, error: &Error) -> Option<Error> {
        error.panic().filter(|panic| panic.message == STOPPED)?;
        self.states.lock().iter().find_map(|state| state.cause())
    }

    /// Lets go of the primitives, once the launch cannot use them any more.
    pub fn release(&self) {
        let states = std::mem::take(&mut *self.states.lock());
        drop(self.hold.lock().take());
        let is_grid = |state: &Arc<State>| state.spec.waits == Waits::Launch && !state.is_broken();
        SPARE_GRIDS.lock().extend(states.into_iter().filter(is_grid));
    }
}

/// For a launch that was refused.
impl Drop for Links {
    fn drop(&mut self) {
        self.release();
    }
}

/// The primitives of a recorded launch. Each replay has a grid barrier of its own.
#[derive(Clone)]
pub(crate) struct RecordedLinks(Vec<Option<Arc<State>>>);

impl RecordedLinks {
    /// As `Links::new`.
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

    /// Whether one is a turnstile, whose launches only its own buffer keeps apart.
    pub fn guards_a_buffer(&self) -> bool {
        self.0.iter().flatten().any(|state| state.spec.waits == Waits::Started)
    }
}

fn grid(device: &Device) -> Result<Arc<State>> {
    let mut all = SPARE_GRIDS.lock();
    let spare = all.iter().rposition(|it| it.device == *device).map(|it| all.swap_remove(it));
    drop(all);
    let spec =
        Spec { waits: Waits::Launch, ..Spec::of::<Line<u64>>("grid barrier", Protocol::Grid, 1) };
    spare.map_or_else(|| State::new::<scope::Device>(device, spec).map(Arc::new), Ok)
}
