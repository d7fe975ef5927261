//! What a back end reports about finished work: panics, times and printed text.

use super::{Step, Work};
use crate::base::{Error, Panic, Site, complain};
use crate::program::{Kernel, images};
use crosslane_abi::Fault;
use std::borrow::Borrow;
use std::io::Write;
use std::panic::Location;
use std::time::Instant;

/// The outcome of one piece of work. The default is an untimed success.
#[derive(Default)]
pub(crate) struct Report {
    /// A kernel's panic, if there was one.
    pub panic: Option<Box<Panic>>,
    /// Which launch panicked, if the work was a plan.
    pub culprit: Option<Box<Culprit>>,
    /// When the work started and ended, if the device has a clock of its own.
    pub times: Option<(Instant, Instant)>,
    /// Why a launch that a [`Window`](super::Window) held could not be started.
    pub refusal: Option<Error>,
    /// Set for timed work.
    pub joined: Joined,
}

/// How many launches ran as one with a piece of work. Zero if it ran by itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct Joined {
    pub fused: u16,
    pub replayed: u16,
}

/// Consecutive launches of a graph that a replay has run as one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FusedRun {
    /// The number of launches.
    pub launches: usize,
    /// The name of the first kernel.
    pub first: &'static str,
    /// The name of the last kernel.
    pub last: &'static str,
    /// Where the first launch was recorded.
    pub site: &'static Location<'static>,
}

impl FusedRun {
    /// `None` unless the steps are several launches.
    pub(crate) fn of<'a>(steps: &[impl Borrow<Step<'a>>]) -> Option<Self> {
        let [first, .., last] = steps else { return None };
        let (first, last) = (Culprit::of(first.borrow())?, Culprit::of(last.borrow())?);
        Some(Self {
            launches: steps.len(),
            first: first.kernel.name,
            last: last.kernel.name,
            site: first.site,
        })
    }
}

/// The launch that panicked within a plan, as the error message describes it.
#[derive(Clone, Copy)]
pub(crate) struct Culprit {
    pub kernel: &'static Kernel,
    pub extent: [usize; 3],
    pub site: Site,
}

impl Culprit {
    pub fn of(step: &Step<'_>) -> Option<Self> {
        let Work::Launch(launch, _) = step.work else { return None };
        Some(Self { kernel: launch.kernel, extent: launch.extent, site: step.site })
    }
}

/// What kernels have printed.
#[derive(Default)]
pub(crate) struct Output {
    pub text: Vec<u8>,
    /// If some output was lost after `text`, a message that says why.
    pub loss: Option<String>,
}

impl Output {
    /// Writes the text to standard output, and any notice of a loss to standard error.
    pub fn write(&self) {
        let mut out = std::io::stdout().lock();
        // A closed output is not the kernel's failure.
        let _ = out.write_all(&self.text).and_then(|()| out.flush());
        self.loss.iter().for_each(|loss| complain(format_args!("{loss}")));
    }
}

/// Turns a fault record into a panic. The ids of places and messages mean the same in every kernel,
/// so they are looked up in any manifest that lists them.
pub(crate) fn describe_fault(fault: &Fault) -> Box<Panic> {
    let sites = || images::all().iter().map(|kernel| &kernel.manifest.sites);
    let place = sites().flat_map(|it| &it.places).find(|(id, _)| *id == fault.place);
    let listed = sites().flat_map(|it| &it.messages).find(|(id, _)| *id == fault.message);
    let message = match (listed, fault.text.get(..fault.len as usize)) {
        (Some((_, message)), _) => message.render(&fault.values),
        (None, Some(whole)) => String::from_utf8_lossy(whole).into(),
        (None, None) => String::from_utf8_lossy(&fault.text).into_owned() + "...",
    };
    let (file, line) = place.map(|(_, place)| (place.file.clone(), place.line)).unwrap_or_default();
    Box::new(Panic { kernel: None, message, file, line, item: Some(fault.item as usize) })
}
