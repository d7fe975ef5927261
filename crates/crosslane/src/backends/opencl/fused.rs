//! Runs consecutive element kernels as one, in which the driver keeps their values in registers.
//!
//! A run's *pattern* is its kernels, and which of their buffers are the same. Once a pattern has come often
//! enough, a thread of its own compiles a program for it. Until that is ready the kernels are launched one
//! by one. Runs are cut to a few lengths, so that a loop has few patterns wherever its batches begin.

use super::driver::cl;
use super::launch::Argument;
use super::memory::locate;
use super::{Cl, cache};
use crate::base::Result;
use crate::base::counts::FUSED_RUNS;
use crate::hal::{Fusion, Handle, Launch, Obstacle, explain, is_fusion_on};
use crate::program::{Form, images};
use crosslane_abi::opencl::{Fusee, MAX_DIRECT_BYTES, fused_program};
use crosslane_abi::{BLOCK, Span};
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use std::mem::MaybeUninit;
use std::ptr::null;

pub const LENGTHS: [usize; 3] = [32, 8, 2];
const MAX_SLOTS: usize = 32;

pub type Arguments<'a> = (&'a Launch, &'a [MaybeUninit<u8>]);

/// For each launch, its kernel's number and then the slot of each of its buffers.
type Pattern = SmallVec<[u32; 128]>;

/// A fused kernel, with its most items in a group.
pub type Program = (Mutex<Handle>, usize);

/// The pattern of a run, and the arguments of its program.
#[derive(Default)]
struct Layout {
    pattern: Pattern,
    /// Each slot's address and bytes, and whether it is written.
    slots: SmallVec<[(*const u8, usize, bool); 8]>,
    scalars: SmallVec<[MaybeUninit<u64>; 32]>,
}

impl Layout {
    fn add(&mut self, (launch, args): Arguments<'_>) -> Option<()> {
        self.pattern.push(launch.kernel.compiled().ok()?.number as u32);
        let mut scalars = args;
        for (parameter, Span { address, len }) in launch.spans(args) {
            let range = (address.cast_const(), len * parameter.size);
            locate(address).filter(|_| range.1 > 0)?;
            let slot =
                self.slots.iter().position(|it| (it.0, it.1) == range).unwrap_or(self.slots.len());
            self.slots.extend((slot == self.slots.len()).then_some((range.0, range.1, false)));
            self.slots[slot].2 |= parameter.writes;
            self.pattern.push(slot as u32);
            scalars = &scalars[size_of::<Span>()..];
        }
        let first = self.scalars.len();
        self.scalars.resize(
            first + scalars.len().div_ceil(8) + usize::from(args.is_empty()),
            MaybeUninit::new(0),
        );
        // SAFETY: the new words have room for the bytes.
        unsafe {
            self.scalars[first..]
                .as_mut_ptr()
                .cast::<MaybeUninit<u8>>()
                .copy_from(scalars.as_ptr(), scalars.len())
        };
        (self.slots.len() <= MAX_SLOTS
            && 8 * self.scalars.len() + 16 * self.slots.len() < MAX_DIRECT_BYTES)
            .then_some(())
    }
}

/// If the run is the middle of a loop, the number of its launches before the loop's next turn. A turn starts at
/// the kernel with the least number, so a loop has the same long patterns wherever its batches begin.
fn lead_in(run: &[Arguments<'_>]) -> Option<usize> {
    let numbers = || run.iter().map(|it| it.0.kernel.compiled().map_or(0, |it| it.number));
    let least = numbers().min()?;
    let mut starts = numbers().enumerate().filter(|it| it.1 == least).map(|it| it.0);
    starts.next().filter(|first| *first > 0 && starts.next().is_some())
}

impl Cl {
    /// Adds a launch to a run, if it can be fused here.
    pub(super) fn joins(&self, fusion: &mut Fusion, (launch, args): Arguments<'_>) -> bool {
        let add = |fusion: &mut Fusion| -> Result<(), Obstacle> {
            let compiled = launch.kernel.compiled().map_err(|_| "it has no GPU code")?;
            let portable =
                compiled.manifest.portable.as_ref().map_err(|_| "it has no OpenCL code")?;
            let all = [
                (matches!(launch.kernel.form, Form::Groups { .. }), "it is not an element kernel"),
                (portable.effects.reports(), "it can panic or print"),
                (
                    !portable.effects.is_brief
                        || portable.stack > 0
                        || !portable.constants.is_empty(),
                    "it is long, or has a loop or an array",
                ),
                (compiled.manifest.signature.has_axes(), "its range has several axes"),
            ];
            all.into_iter().find(|it| it.0).map_or_else(|| fusion.add(launch, args), |it| Err(it.1))
        };
        is_fusion_on() && add(fusion).map_err(|why| explain(launch, why)).is_ok()
    }

    /// Enqueues the first launches of a run as one, if their program is ready. Returns how many, and the
    /// event of their end.
    ///
    /// # Safety
    /// As for `Stream::submit`, for each launch. `joins` has accepted them all.
    pub(super) unsafe fn launch_fused(
        &'static self,
        queue: Handle,
        run: &[Arguments<'_>],
    ) -> Result<Option<(usize, Handle)>> {
        let run = &run[..lead_in(run).unwrap_or(run.len())];
        let ready = LENGTHS.into_iter().filter(|it| *it <= run.len()).find_map(|len| {
            let mut layout = Layout::default();
            run[..len].iter().try_for_each(|it| layout.add(*it))?;
            let slots = layout.slots.len();
            let compile = move |pattern: &[u32]| self.compile_pattern(pattern, slots).into();
            let program =
                self.patterns.find(&layout.pattern, [len as u32, 1], &self.background, compile);
            Some((len, program?, layout))
        });
        let Some((len, (handle, group_size), Layout { slots, scalars, .. })) = ready else {
            return Ok(None);
        };
        let (width, group) = (run[0].0.extent[0], BLOCK.min(*group_size));
        let places: SmallVec<[_; 8]> = slots.iter().filter_map(|it| locate(it.0)).collect();
        let mut words: SmallVec<[_; 64]> = smallvec![MaybeUninit::new(width as u64)];
        words.extend(
            places
                .iter()
                .zip(&slots)
                .flat_map(|(place, slot)| [place.1, slot.1])
                .map(|it| MaybeUninit::new(it as u64)),
        );
        words.extend(scalars);
        // SAFETY: passed on from the caller; each value has the size of its parameter.
        let launch = |event| unsafe {
            let handle = handle.lock();
            self.set_arguments(*handle, &words, places.iter().map(|it| Argument::Buffer(it.0)))?;
            let (items, group) = ([width.next_multiple_of(group), 1, 1], [group, 1, 1]);
            cl!(self.driver, enqueue clEnqueueNDRangeKernel(queue, *handle, 1, null(), &items, &group) => event)
        };
        // The first launch would otherwise also wait for what only a later one has to.
        let event = self.if_in_turn(queue, slots.iter().map(|it| (it.0, it.2)), launch)?;
        Ok(event.inspect(|_| FUSED_RUNS.add_one()).map(|event| (len, event)))
    }

    fn compile_pattern(&self, pattern: &[u32], slots: usize) -> Option<Program> {
        let pattern = Vec::from_iter(pattern.iter().map(|it| *it as usize));
        let mut pattern = &pattern[..];
        let mut launches = Vec::new();
        while let Some(compiled) = pattern.split_off_first().map(|it| &images::all()[*it]) {
            let (signature, portable) =
                (&compiled.manifest.signature, compiled.manifest.portable.as_ref().ok()?);
            let slots = pattern.split_off(..signature.buffers().count())?;
            launches.push(Fusee { signature, source: portable.text(compiled.image.code), slots });
        }
        let handle = cache::kernel(
            self,
            &fused_program(&launches, slots, self.traits.flavour),
            "fused",
            None,
        )
        .ok()?;
        // SAFETY: the kernel is alive.
        let group_size = unsafe { self.group_size_of(handle) };
        Some((handle.into(), group_size.ok()?))
    }
}
