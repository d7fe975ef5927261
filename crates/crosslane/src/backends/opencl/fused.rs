//! Runs consecutive element kernels as one, in which the driver keeps their values in registers.
//!
//! A run's *pattern* is its kernels, and which of their buffers are the same. Once a pattern has come often
//! enough, a thread of its own compiles a program for it. Until that is ready the kernels are launched one
//! by one. A run whose end is not in sight is cut to one of a few lengths, so that a loop has few patterns wherever
//! its batches begin.

use super::describe::Traits;
use super::driver::cl;
use super::launch::{Argument, Before};
use super::memory::locate;
use super::{Cl, cache};
use crate::base::Result;
use crate::base::counts::FUSED_RUNS;
use crate::hal::{Barriers, Fusion, FusionRules, Handle, Launch, Obstacle, explain, is_fusion_on};
use crate::program::Form;
use crate::program::images::{self, Compiled};
use crosslane_abi::manifest;
use crosslane_abi::opencl::{Flavour, Fusee, HEADER_WORDS, MAX_DIRECT_BYTES, Portable, Run};
use crosslane_abi::{BLOCK, Span};
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use std::mem::MaybeUninit;
use std::ptr::null;

/// The longest is only for GPUs, whose drivers take longer over a launch than the device over such a run.
const LENGTHS: [usize; 4] = [128, 32, 8, 2];
const MAX_SLOTS: usize = 32;
/// Ends the pattern of a run whose last kernel is behind a barrier.
const BEHIND_BARRIER: u32 = u32::MAX;

pub type Arguments<'a> = (&'a Launch, &'a [MaybeUninit<u8>]);

/// Launches that `joins` has accepted as one run.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub launches: &'a [Arguments<'a>],
    /// The run would be no longer if the queue had more launches.
    pub is_whole: bool,
    /// It is part of a graph, which is recorded to be replayed, so its pattern is compiled at first sight.
    pub is_recorded: bool,
    /// If the last launch is behind a barrier: the items in a share of the others, and the barrier's counters.
    pub barrier: Option<(usize, Handle)>,
}

/// What has become of an [`Offer`].
pub enum Taken {
    /// That many launches are enqueued as one, which ends in the event.
    Fused(usize, Handle),
    /// That many are to be launched one by one. Offering the later ones again would have each tail of their run
    /// compiled too.
    Singly(usize),
}

/// For each launch, its kernel's number and then, unless it [ends the run](ends_run), the slot of each of its buffers.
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

/// Whether a kernel can only be the last of a run, whose program then has that kernel's entry point.
fn ends_run(Compiled { manifest, .. }: &Compiled) -> bool {
    matches!(manifest.signature.form, manifest::Form::Groups { .. })
        || manifest.portable.as_ref().is_ok_and(|it| it.effects.reports())
}

fn add_without_barrier(
    fusion: &mut Fusion,
    (launch, args): Arguments<'_>,
    (compiled, portable): (&Compiled, &Portable),
) -> Result<(), Obstacle> {
    if let Form::Groups { .. } = launch.kernel.form {
        return match launch.is_cooperative {
            true => Err("it is cooperative"),
            false => fusion.add(launch, args),
        };
    }
    let is_last = ends_run(compiled);
    let has_array = portable.stack > 0 || !portable.constants.is_empty();
    let all = [
        (portable.effects.prints, "it prints"),
        (
            !portable.effects.is_brief || has_array && !is_last,
            "it is long, or has a loop or an array",
        ),
        (compiled.manifest.signature.has_axes(), "its range has several axes"),
    ];
    match all.into_iter().find(|it| it.0) {
        Some((_, obstacle)) => Err(obstacle),
        None if is_last => fusion.end_with(launch, args),
        None => fusion.add(launch, args),
    }
}

/// Enqueues the launch that ends a run after the others, and stores the event of its end.
pub type Close<'a> = &'a mut dyn FnMut(Arguments<'_>, &Before<'_>, *mut Handle) -> Result<()>;

impl Layout {
    fn of(run: &[Arguments<'_>]) -> Option<Self> {
        let mut this = Self::default();
        run.iter().try_for_each(|it| this.add(*it)).map(|()| this)
    }

    /// The words and the buffers for the program, over that many items.
    fn arguments(
        &self,
        items: usize,
    ) -> (SmallVec<[MaybeUninit<u64>; 64]>, SmallVec<[Argument; 8]>) {
        let (mut words, mut buffers) = (smallvec![MaybeUninit::new(items as u64)], SmallVec::new());
        for &(address, bytes, _) in &self.slots {
            let (buffer, offset) = locate(address).expect("`add` has found it");
            buffers.push(Argument::Buffer(buffer));
            SmallVec::extend(&mut words, [offset, bytes].map(|it| MaybeUninit::new(it as u64)));
        }
        words.extend_from_slice(&self.scalars);
        (words, buffers)
    }

    /// Each slot's address, and whether it is written.
    fn uses(&self) -> impl Iterator<Item = (*const u8, bool)> {
        self.slots.iter().map(|it| (it.0, it.2))
    }

    fn add(&mut self, (launch, args): Arguments<'_>) -> Option<()> {
        self.pattern.push(launch.kernel.compiled().ok()?.number as u32);
        let mut scalars = args;
        for (parameter, Span { address, len }) in launch.spans(args) {
            let range = (address.cast_const(), len * parameter.size);
            let slot =
                self.slots.iter().position(|it| (it.0, it.1) == range).unwrap_or(self.slots.len());
            if slot == self.slots.len() {
                locate(address).filter(|_| range.1 > 0)?;
                self.slots.push((range.0, range.1, false));
            }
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

impl Traits {
    pub fn fusion(&self) -> FusionRules {
        let rules = if self.is_cpu { FusionRules::cpu(self.units) } else { FusionRules::GPU };
        // Only such a driver is known to keep a group running while others wait for it.
        let keeps_running = self.features.groups_at_once && self.features.device_ordering;
        let barriers = match (keeps_running, self.is_cpu) {
            (true, false) => rules.barriers,
            // A CPU's driver needs the serial form for it, which is slower unless it has that form anyway. Its threads
            // take turns at the counters.
            (true, true) if self.most_barriers == 0 => Barriers::SaveLaunches { most_groups: 32 },
            _ => Barriers::Never,
        };
        FusionRules { barriers, ..rules }
    }

    /// The most launches in a run.
    pub fn longest_run(&self) -> usize {
        LENGTHS[usize::from(self.is_cpu)]
    }
}

impl Cl {
    /// Adds a launch to a run, if it can be fused here. If that takes a barrier, also gives the items in a `share`.
    pub(super) fn joins(
        &self,
        fusion: &mut Fusion,
        (launch, args): Arguments<'_>,
        share: &mut Option<usize>,
    ) -> bool {
        let mut add = || -> Result<(), Obstacle> {
            let compiled = launch.kernel.compiled().map_err(|_| "it has no GPU code")?;
            let portable =
                compiled.manifest.portable.as_ref().map_err(|_| "it has no OpenCL code")?;
            let Err(why) = add_without_barrier(fusion, (launch, args), (compiled, portable)) else {
                return Ok(());
            };
            let items = fusion.share_for(launch, args).unwrap_or(Err(why))?;
            if self.traits.flavour_of(portable, true) == Flavour::Cpu {
                return Err(
                    "it would need a barrier, which this driver has only for group kernels",
                );
            }
            *share = Some(items);
            fusion.end_behind_barrier();
            Ok(())
        };
        is_fusion_on() && add().map_err(|why| explain(launch, why)).is_ok()
    }

    /// Enqueues the first launches of a run as one, if their program is ready.
    ///
    /// # Safety
    /// As for `Stream::submit`, for each launch. `joins` has accepted them all.
    pub(super) unsafe fn launch_fused(
        &'static self,
        queue: Handle,
        Offer { launches: run, is_whole, is_recorded, barrier }: Offer<'_>,
        close: Close<'_>,
    ) -> Result<Taken> {
        let sightings = if is_recorded { u32::MAX } else { 1 };
        let mut elements = run;
        if let [first @ .., last] = run
            && (barrier.is_some() || last.0.kernel.compiled().is_ok_and(ends_run))
        {
            // SAFETY: passed on from the caller.
            let closed =
                unsafe { self.launch_closed(queue, (first, *last), (sightings, barrier), close) }?;
            if let Some(event) = closed {
                return Ok(Taken::Fused(run.len(), event));
            }
            elements = first;
        }
        let run = &elements[..lead_in(elements).filter(|_| !is_recorded).unwrap_or(elements.len())];
        let whole = (is_recorded || is_whole && run.len() < LENGTHS[2]).then_some(run.len());
        let mut lengths =
            whole.into_iter().chain(LENGTHS).filter(|it| (2..=run.len()).contains(it));
        let found = lengths.find_map(|len| {
            let layout = Layout::of(&run[..len])?;
            let program = self.program_of(&layout, [len as u32, sightings]);
            (program.is_some() || whole.is_some()).then_some((len, program, layout))
        });
        let (len, (handle, group_size), layout) = match found {
            Some((len, Some(program), layout)) => (len, program, layout),
            Some((len, None, _)) => return Ok(Taken::Singly(len)),
            None => return Ok(Taken::Singly(1)),
        };
        let (width, group) = (run[0].0.extent[0], BLOCK.min(*group_size));
        let (words, buffers) = layout.arguments(width);
        // SAFETY: passed on from the caller; each value has the size of its parameter.
        let launch = |event| unsafe {
            let handle = handle.lock();
            self.set_arguments((*handle, 0), &words, &buffers)?;
            let (items, group) = ([width.next_multiple_of(group), 1, 1], [group, 1, 1]);
            cl!(self.driver, enqueue clEnqueueNDRangeKernel(queue, *handle, 1, null(), &items, &group) => event)
        };
        // The first launch would otherwise also wait for what only a later one has to.
        let event = self.if_in_turn((queue, handle), layout.uses(), launch)?;
        Ok(event
            .inspect(|_| FUSED_RUNS.add_one())
            .map_or(Taken::Singly(1), |it| Taken::Fused(len, it)))
    }

    /// Enqueues element kernels and the kernel that ends their run as one, if their program is ready.
    ///
    /// # Safety
    /// As for [`launch_fused`](Self::launch_fused).
    unsafe fn launch_closed(
        &'static self,
        queue: Handle,
        (elements, last @ (launch, args)): (&[Arguments<'_>], Arguments<'_>),
        (sightings, barrier): (u32, Option<(usize, Handle)>),
        close: Close<'_>,
    ) -> Result<Option<Handle>> {
        let (items, Some(mut layout)) = (elements[0].0.count(), Layout::of(elements)) else {
            return Ok(None);
        };
        let (compiled, (mut words, mut buffers)) =
            (launch.kernel.compiled().map_err(Clone::clone)?, layout.arguments(items));
        let part = barrier.map(|it| it.0).or(launch.portion(items));
        words.extend(part.map(|it| MaybeUninit::new(it as u64)));
        layout.pattern.push(compiled.number as u32);
        if let Some((_, counters)) = barrier {
            layout.pattern.push(BEHIND_BARRIER);
            buffers.push(Argument::Buffer(counters));
        }
        // The last kernel also takes its constants, its report and any local memory.
        let others = HEADER_WORDS + 3 + launch.spans(args).count() + words.len() + buffers.len();
        let fits =
            args.len() <= MAX_DIRECT_BYTES && args.len() + 8 * others < self.traits.parameter_bytes;
        let program = fits
            .then(|| self.program_of(&layout, [elements.len() as u32 + 1, sightings]))
            .flatten();
        let Some((handle, _)) = program else { return Ok(None) };
        let before = Before { handle, words: &words, buffers: &buffers, has_started: false.into() };
        let uses = layout.uses().chain(launch.addresses(args));
        match self.if_in_turn((queue, handle), uses, |event| close(last, &before, event)) {
            // The launches go one by one, so that the error is the last kernel's alone.
            Err(_) if !before.has_started.get() => Ok(None),
            event => Ok(event?.inspect(|_| FUSED_RUNS.add_one())),
        }
    }

    /// The program for a pattern, if it is ready. `counts` are its launches and its sightings.
    fn program_of(&'static self, layout: &Layout, counts: [u32; 2]) -> Option<&'static Program> {
        let slots = layout.slots.len();
        let compile = move |pattern: &[u32]| self.compile_pattern(pattern, slots).into();
        self.patterns.find(&layout.pattern, counts, &self.background, compile)
    }

    fn compile_pattern(&self, pattern: &[u32], slots: usize) -> Option<Program> {
        let kernels = pattern.strip_suffix(&[BEHIND_BARRIER]);
        let has_barrier = kernels.is_some();
        let pattern = Vec::from_iter(kernels.unwrap_or(pattern).iter().map(|it| *it as usize));
        let mut pattern = &pattern[..];
        let (mut launches, mut last) = (Vec::new(), None);
        while let Some(compiled) = pattern.split_off_first().map(|it| &images::all()[*it]) {
            let (signature, portable) =
                (&compiled.manifest.signature, compiled.manifest.portable.as_ref().ok()?);
            if ends_run(compiled) || has_barrier && pattern.is_empty() {
                let size = signature.block_size()?;
                if self.traits.excess_private_bytes(portable, size, true).is_some() {
                    return None;
                }
                last = Some((compiled, portable, size));
            } else {
                let slots = pattern.split_off(..signature.buffers().count())?;
                launches.push(Fusee { signature, portable, code: compiled.image.code, slots });
            }
        }
        let run = Run::new(&launches, slots, has_barrier);
        let flavour = last.map_or(self.traits.flavour, |it| self.traits.flavour_of(it.1, true));
        let handle = match last {
            None => cache::kernel(self, &run.program(flavour), "fused", None),
            Some((compiled @ Compiled { manifest, image, .. }, portable, _)) => {
                let kernel = (&*manifest.entry, &manifest.signature, image.code);
                self.compile(
                    compiled,
                    portable,
                    portable.program_after(Some(&run), kernel, flavour),
                )
            }
        };
        let handle = handle.ok()?;
        // SAFETY: the kernel is alive.
        let group_size = unsafe { self.group_size_of(handle) }.ok()?;
        // The further kernels may have taken the registers that a whole group needs.
        let fits = flavour == Flavour::Serial || last.is_none_or(|it| it.2 <= group_size);
        fits.then(|| (handle.into(), group_size))
    }
}
