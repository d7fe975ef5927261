//! What finished work leaves behind.

use super::{Step, Work};
use crate::base::{Panic, Site, complain};
use crate::program::Kernel;
use std::io::Write;
use std::time::Instant;

#[derive(Default)]
pub(crate) struct Report {
    pub panic: Option<Box<Panic>>,
    /// Which launch panicked, if the work was a plan.
    pub culprit: Option<Box<Culprit>>,
    /// When the work started and ended, if the device has a clock of its own.
    pub times: Option<(Instant, Instant)>,
}

/// What the error of a launch in a plan says about that launch.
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
pub(crate) struct Output {
    pub text: Vec<u8>,
    /// Says why text is missing after this, if any is.
    pub loss: Option<String>,
}

impl Output {
    pub fn write(&self) {
        let mut out = std::io::stdout().lock();
        // A closed output is not the kernel's failure.
        let _ = out.write_all(&self.text).and_then(|()| out.flush());
        self.loss.iter().for_each(|loss| complain(format_args!("{loss}")));
    }
}
