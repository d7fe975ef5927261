//! Shows a lane's unfinished commands to another thread, to explain a hang.

use super::Lane;
use crate::base::Site;
use crate::command::{Action, Command, Rest};
use crate::facade::QuickLock;
use crate::primitive::Links;
use crate::program::Kernel;
use crate::timeline::Dependency;
use parking_lot::Mutex;
use std::fmt;
use std::panic::Location;
use std::ptr::from_ref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Weak};

/// Every lane of the process, oldest first.
static LANES: Mutex<Vec<Weak<Lane>>> = Mutex::new(Vec::new());

/// Where an unfinished command is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A driver has the command.
    WithDevice,
    /// A host thread is running or starting the command.
    Running,
    /// The command has not started.
    Held,
}

/// What a command is, and where it was submitted.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    kernel: Option<&'static Kernel>,
    /// What to call a command that is not a launch.
    otherwise: &'static str,
    /// See `Action::calls_out`.
    calls_out: bool,
    site: Site,
}

impl Label {
    /// The label of a started command, whose action is no longer available.
    pub(super) fn started(kernel: Option<&'static Kernel>, calls_out: bool, site: Site) -> Self {
        Self { kernel, otherwise: "a command", calls_out, site }
    }

    /// Whether the command may block on something other than a primitive or a dependency.
    pub fn is_opaque(&self) -> bool {
        self.calls_out || self.kernel.is_some_and(Kernel::is_opaque)
    }

    fn of(Command { action, receipt, .. }: &Command) -> Self {
        let otherwise = match action {
            Action::Marker => "a barrier or marker",
            Action::Native(_) => "a native command",
            Action::Copy(_) | Action::Transfer(_) => "a copy",
            Action::Fill { .. } | Action::HostFill { .. } => "a fill",
            Action::Replay(_) => "a replay",
            Action::Task(_) | Action::Function(_) => "a host task",
            _ => "a command",
        };
        Self {
            kernel: action.launched().map(|it| it.0),
            otherwise,
            calls_out: action.calls_out(),
            site: receipt.site,
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kernel {
            Some(kernel) => write!(f, "kernel `{}`", kernel.name),
            None => f.write_str(self.otherwise),
        }?;
        write!(f, " submitted at {}:{}", self.site.file(), self.site.line())
    }
}

/// What [`Lane::inspect`] shows of one command.
pub(crate) struct Unfinished<'a> {
    pub value: u64,
    pub stage: Stage,
    pub label: Label,
    pub needs: &'a [Dependency],
    pub links: Option<&'a Arc<Links>>,
}

/// What the runner's holder publishes about its batch, which other threads cannot otherwise see.
#[derive(Default)]
pub(super) struct Window {
    /// The value of the latest command started; the next three describe the same command. All
    /// four are Relaxed and pair with nothing: a read between two of the stores only misnames a
    /// command that is about to end.
    value: AtomicU64,
    site: AtomicPtr<Location<'static>>,
    kernel: AtomicPtr<Kernel>,
    calls_out: AtomicBool,
    /// Set while the runner's holder runs a command that may block.
    blocking: QuickLock<Option<Blocking>>,
}

struct Blocking {
    value: u64,
    label: Label,
    links: Option<Arc<Links>>,
    /// The later commands of the batch. They are borrowed only for as long as this value is in
    /// `Window::blocking`, whatever the lifetime says.
    rest: Rest<'static>,
}

// SAFETY: other threads read only the kinds, receipts and dependencies of the commands in `rest`,
// and nothing changes those while this value is in the window.
unsafe impl Send for Blocking {}

impl Window {
    /// Publishes `command` as the latest one started.
    #[inline]
    pub fn note(&self, value: u64, command: &Command) {
        let kernel = command.action.launched().map_or(std::ptr::null(), |it| from_ref(it.0));
        self.site.store(from_ref(command.receipt.site).cast_mut(), Relaxed);
        self.kernel.store(kernel.cast_mut(), Relaxed);
        self.calls_out.store(command.action.calls_out(), Relaxed);
        self.value.store(value, Relaxed);
    }

    /// Runs the command `value`, and meanwhile lets other threads inspect the `rest` of its batch.
    pub fn showing<R>(
        &self,
        value: u64,
        (command, rest): (&mut Command, Rest<'_>),
        run: impl FnOnce(&mut Command) -> R,
    ) -> R {
        struct Shut<'a>(&'a Window);

        impl Drop for Shut<'_> {
            fn drop(&mut self) {
                let shown = self.0.blocking.lock().take();
                drop(shown);
            }
        }

        // SAFETY: only the lifetime changes, and `Shut` removes the reference from the window
        // before this returns.
        let rest = unsafe { std::mem::transmute::<Rest<'_>, Rest<'static>>(rest) };
        let (label, links, _shut) = (Label::of(command), command.receipt.links.clone(), Shut(self));
        *self.blocking.lock() = Some(Blocking { value, label, links, rest });
        run(command)
    }

    fn latest(&self) -> Option<(u64, Label)> {
        // SAFETY: each pointer is null, or `note` made it from a `'static` reference.
        let (site, kernel) =
            unsafe { (self.site.load(Relaxed).as_ref()?, self.kernel.load(Relaxed).as_ref()) };
        Some((self.value.load(Relaxed), Label::started(kernel, self.calls_out.load(Relaxed), site)))
    }
}

impl Lane {
    pub(super) fn register(self: &Arc<Self>) {
        let mut lanes = LANES.lock();
        if lanes.len() == lanes.capacity() {
            lanes.retain(|lane| lane.strong_count() > 0);
            let len = lanes.len();
            lanes.reserve(len);
        }
        lanes.push(Arc::downgrade(self));
    }

    /// Every lane that still exists, oldest first.
    pub fn all() -> Vec<Arc<Self>> {
        LANES.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The lanes with unfinished commands, oldest first, and how many each has.
    pub fn busy() -> Vec<(Arc<Self>, u64)> {
        let count = |lane: Arc<Self>| {
            let submitted = lane.inbox.lock().submitted;
            let count = submitted.saturating_sub(lane.timeline.finished());
            (count > 0).then_some((lane, count))
        };
        Self::all().into_iter().filter_map(count).collect()
    }

    /// Visits the lane's unfinished commands in order until `visit` returns false. `visit` must
    /// take no lock. While a kernel that cannot block is running, the rest of its batch is left
    /// out.
    pub fn inspect(&self, mut visit: impl FnMut(Unfinished<'_>) -> bool) {
        let (mut seen, mut goes_on) = (self.timeline.finished(), true);
        let mut visit = |it: Unfinished<'_>| {
            if goes_on && it.value > seen {
                seen = it.value;
                goes_on = visit(it);
            }
            goes_on
        };
        self.inspect_flights(&mut visit);
        if let Some(Blocking { value, label, links, rest }) = &*self.window.blocking.lock() {
            let (value, label, links) = (*value, *label, links.as_ref());
            visit(Unfinished { value, stage: Stage::Running, label, needs: &[], links });
            held(*rest, value + 1, &mut visit);
        }
        let inbox = self.inbox.lock();
        if let Some(runner) = &inbox.runner {
            held(runner.rest(), runner.next_value(), &mut visit);
        } else if let Some((value, label)) = self.window.latest() {
            visit(Unfinished { value, stage: Stage::Running, label, needs: &[], links: None });
        }
        held(inbox.batch.rest(0), inbox.submitted + 1 - inbox.batch.len() as u64, &mut visit);
    }
}

/// Visits unstarted commands, of which the first has the value `first`.
fn held(rest: Rest<'_>, first: u64, visit: &mut impl FnMut(Unfinished<'_>) -> bool) {
    (first..).zip(rest.iter()).all(|(value, (command, needs, _))| {
        let (label, links) = (Label::of(command), command.receipt.links.as_ref());
        visit(Unfinished { value, stage: Stage::Held, label, needs, links })
    });
}
