//! Which launches a device can fuse, with the same results.
//!
//! Consecutive element kernels over one range can be fused if, wherever one writes what another uses, both
//! take that range element by element. Then item `i` of a later kernel needs only item `i` of the earlier
//! ones. A group kernel can end such a run if it takes what the run writes only as `Portion`s of that range.
//! Then a group needs only its portion's items. A launch that needs more of the run may end it behind a
//! [barrier](barrier). The uses come from a launch's arguments and its kernel's manifest.

mod barrier;
mod explain;

pub(crate) use barrier::Barriers;
pub(crate) use explain::explain;
#[cfg(feature = "cuda")]
pub(crate) use explain::explain_replay;

use super::Launch;
use crate::base::{Panic, complain};
use crate::program::Form;
use crosslane_abi::manifest::{Kind, Parameter};
use crosslane_abi::{Span, portion_len};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

/// A run ends once it has this many distinct uses, which bounds the comparisons for each launch.
const MAX_USES: usize = 64;

/// One group runs all the items of its portion, so longer ones would leave cores idle, and outgrow the cache.
const MAX_PORTION: usize = 1 << 14;

/// Where groups are too few to fill the device, each of their items may stand for only this many calls of element
/// kernels. More would take longer than a launch.
const MAX_CALLS_OF_FEW_GROUPS: usize = 64;

/// Why a launch does not join a run.
pub(crate) type Obstacle = &'static str;

const NO_RUN: Obstacle =
    "it has groups, and no element kernel that it could join was still waiting to start";
const NO_RUN_TO_END: Obstacle =
    "it can panic, and no element kernel that it could follow was still waiting to start";

/// How fusion differs between devices.
#[derive(Clone, Copy)]
pub(crate) struct FusionRules {
    /// The device also fuses tasks, as element kernels of one item.
    pub takes_tasks: bool,
    /// Fewer groups than this leave cores idle.
    pub enough_groups: usize,
    pub barriers: Barriers,
}

impl FusionRules {
    pub const GPU: Self = Self {
        takes_tasks: false,
        enough_groups: 256,
        barriers: Barriers::SaveLaunches { most_groups: 1024 },
    };

    /// For a CPU with that many `threads`. Their meeting between two launches is a barrier already.
    pub fn cpu(threads: usize) -> Self {
        let enough_groups = Self::GPU.enough_groups.min(4 * threads);
        Self { enough_groups, barriers: Barriers::Never, ..Self::GPU }
    }
}

/// The launches of a run so far.
pub(crate) struct Fusion {
    rules: FusionRules,
    extent: Option<[usize; 3]>,
    /// Once the run has ended, why no element kernel can follow.
    end: Option<Obstacle>,
    launches: usize,
    /// Some kernel is long, or has a loop.
    is_long: bool,
    uses: SmallVec<[Use; 8]>,
}

struct Use {
    addresses: Range<usize>,
    writes: bool,
    is_per_item: bool,
}

impl Use {
    /// Those of a launch that follows a run over that many `items`.
    #[inline]
    fn all(launch: &Launch, args: &[MaybeUninit<u8>], items: usize) -> impl Iterator<Item = Self> {
        launch.spans(args).map(move |(it, Span { address, len })| Self {
            addresses: address.addr()..address.addr() + len * it.size,
            writes: it.writes,
            is_per_item: it.kind == Kind::Element || it.kind == Kind::Portion && len == items,
        })
    }

    /// Whether the two overlap, and one of them writes.
    fn conflicts_with(&self, other: &Self) -> bool {
        let (a, b) = (&self.addresses, &other.addresses);
        a.start < b.end && b.start < a.end && (self.writes || other.writes)
    }
}

/// One launch of a `Work::Fused`.
pub(crate) struct Part<'a> {
    pub launch: &'a Launch,
    pub args: &'a [MaybeUninit<u8>],
    /// A bit for this part, and for each earlier one whose failure it would inherit. The part does not
    /// go on once any of them has panicked.
    pub needs: u64,
    /// Where the stream puts the part's panic.
    pub panic: OnceLock<Box<Panic>>,
}

static SETTING: LazyLock<[bool; 2]> = LazyLock::new(|| {
    let setting = std::env::var_os("CROSSLANE_OPTIMISER").unwrap_or_default();
    if !["", "on", "off", "eager"].iter().any(|it| setting == *it) {
        let setting = setting.display();
        complain(format_args!("CROSSLANE_OPTIMISER is `{setting}`; use `on`, `off` or `eager`"));
    }
    [setting != "off", setting == "eager"]
});

/// Whether fusion is on, which it is unless `CROSSLANE_OPTIMISER` is `off`.
pub(crate) fn is_fusion_on() -> bool {
    SETTING[0]
}

/// Whether `CROSSLANE_OPTIMISER` is `eager`, which lets short tests reach what only long loops otherwise do.
pub(crate) fn is_eager() -> bool {
    SETTING[1]
}

impl Launch {
    /// Each buffer parameter of a Rust kernel that has GPU code, with its span in `args`.
    pub fn spans<'a>(
        &self,
        args: &'a [MaybeUninit<u8>],
    ) -> impl Iterator<Item = (&'static Parameter, Span)> + use<'a> {
        // SAFETY: a launch's arguments have an aligned span at each buffer's offset.
        let span = |it: &Parameter| unsafe {
            args[it.offset..][..size_of::<Span>()].as_ptr().cast::<Span>().read()
        };
        let buffers =
            self.kernel.compiled().ok().into_iter().flat_map(|it| it.manifest.signature.buffers());
        buffers.map(move |it| (it, span(it)))
    }

    /// The number of items or groups.
    #[inline]
    pub fn count(&self) -> usize {
        self.extent.iter().product()
    }

    /// For a group kernel that ends a run over that many `items`: how many of them each group needs.
    #[inline]
    pub fn portion(&self, items: usize) -> Option<usize> {
        let Form::Groups { size } = self.kernel.form else { return None };
        Some(portion_len(items, self.extent[0], size))
    }

    /// Why the launch cannot be part of any run, or of any that it does not start if `is_first` is false.
    fn obstacle(&self, takes_tasks: bool, is_first: bool) -> Option<Obstacle> {
        match self.kernel.form {
            Form::Elements { .. } => {}
            Form::Task if takes_tasks => {}
            Form::Groups { .. } if !is_first => {}
            Form::Groups { .. } => return Some(NO_RUN),
            _ => return Some("it is not an element kernel"),
        }
        let Ok(effects) = self.kernel.compiled().map(|it| it.manifest.effects) else {
            return Some("it is `#[kernel(cpu)]` or has no GPU code, so its effects are not known");
        };
        let all = [
            (self.kernel.is_unsafe, "it is `unsafe`"),
            (self.waits, "it takes a primitive"),
            (effects.prints, "it prints"),
            (effects.asks_target, "it calls `gpu::is_cuda`, so its effects are not known"),
        ];
        all.into_iter().find(|it| it.0).map(|it| it.1)
    }
}

impl Fusion {
    /// An empty run.
    pub fn new(rules: FusionRules) -> Self {
        let (extent, end, launches, is_long, uses) = Default::default();
        Self { rules, extent, end, launches, is_long, uses }
    }

    /// Adds a launch to the run, or leaves the run as it is.
    pub fn add(&mut self, launch: &Launch, args: &[MaybeUninit<u8>]) -> Result<(), Obstacle> {
        launch.obstacle(self.rules.takes_tasks, self.extent.is_none()).map_or(Ok(()), Err)?;
        let items = self.items();
        let portion = launch.portion(items);
        let uses = || Use::all(launch, args, items);
        let clash = |a: &Use, b: &Use| {
            a.conflicts_with(b) && !(a.is_per_item && b.is_per_item && a.addresses == b.addresses)
        };
        if let Some(end) = self.end {
            return Err(if portion.is_some() { NO_RUN } else { end });
        } else if portion.is_some() && !uses().any(|it| it.is_per_item) {
            return Err(
                "it has groups, but neither `joins` nor a `Portion` of the range of the kernel before it",
            );
        } else if let Some(obstacle) = portion.and_then(|it| self.obstacle_to_groups(launch, it)) {
            return Err(obstacle);
        } else if portion.is_none() && self.extent.is_some_and(|it| it != launch.extent) {
            return Err("its range is not that of the kernel before it");
        } else if self.uses.len() >= MAX_USES {
            return Err("the kernels before it have too many buffers");
        } else if uses().any(|mine| self.uses.iter().any(|theirs| clash(&mine, theirs))) {
            return Err(
                "it shares a buffer with a kernel before it, other than element by element, and one of them writes it",
            );
        }
        self.extent.get_or_insert(launch.extent);
        self.end = portion.map(|_| "the kernel before it has groups");
        self.is_long |= !launch.kernel.is_brief();
        self.launches += 1;
        for mine in uses() {
            match self
                .uses
                .iter_mut()
                .find(|it| it.addresses == mine.addresses && it.is_per_item == mine.is_per_item)
            {
                Some(known) => known.writes |= mine.writes,
                None => self.uses.push(mine),
            }
        }
        Ok(())
    }

    /// Like [`add`](Self::add), for an element kernel that can panic. Where a panic ends the item's thread, such a
    /// kernel can only be the last of a run.
    #[cfg(any(feature = "cuda", feature = "opencl"))]
    pub fn end_with(&mut self, launch: &Launch, args: &[MaybeUninit<u8>]) -> Result<(), Obstacle> {
        if self.extent.is_none() {
            return Err(launch.obstacle(self.rules.takes_tasks, true).unwrap_or(NO_RUN_TO_END));
        }
        self.add(launch, args).map(|()| self.end = Some("the kernel before it can panic"))
    }

    /// Counts a launch that is the same as one of the run's.
    #[inline]
    pub fn repeat(&mut self) {
        self.launches += 1;
    }

    /// Why a group kernel with portions of that length would make the run slower.
    fn obstacle_to_groups(&self, launch: &Launch, portion: usize) -> Option<Obstacle> {
        let Form::Groups { size } = launch.kernel.form else { return None };
        let is_heavy =
            self.is_long || self.launches.saturating_mul(portion / size) > MAX_CALLS_OF_FEW_GROUPS;
        if portion > MAX_PORTION {
            Some("its portions have over 16,384 elements")
        } else {
            (is_heavy && launch.count() < self.rules.enough_groups)
                .then_some("it has too few groups to also run the kernels before it")
        }
    }

    /// The number of items in the range of the run's element kernels.
    pub fn items(&self) -> usize {
        self.extent.map_or(1, |it| it.iter().product())
    }

    /// How many items have `bytes` of elements, over all the run's buffers.
    pub fn tile(&self, bytes: usize) -> usize {
        let items = self.items();
        let each: usize =
            self.uses.iter().filter(|it| it.is_per_item).map(|it| it.addresses.len() / items).sum();
        (bytes / each.max(4)).next_multiple_of(64).max(64)
    }
}
