//! Runs consecutive element kernels as one, in which their values pass in registers.
//!
//! A run's *pattern* has, for each launch, its kernel's number and then the *slot* of each of its per-item
//! buffers. A slot is a distinct range of memory, which the fused kernel loads once and stores once. Its
//! first argument has a bit for each slot that it need not store, because the program has dropped its buffer.
//! Then come, for each launch, the addresses of the slots that are new, and the words of the launch's own
//! arguments that are no per-item span. If a group kernel ends the run, the fused kernel has that one's grid, and
//! the last four words are the range of the element kernels and the length of a portion. A run that ends behind a
//! [barrier] has the same four, and its pattern ends in [`BEHIND_BARRIER`].
//!
//! A panic ends its thread, so only the last kernel of a run may be able to panic.

mod barrier;
pub mod ptx;
mod run_entry;

use super::Gpu;
use super::call::Target;
use super::module::{Function, newest_target};
use crate::backends::patterns::Compiled;
use crate::base::counts::DROPPED_STORES;
use crate::hal::{Barriers, Fusion, FusionRules, Launch, Obstacle};
use crate::program::Form;
use crosslane_abi::manifest::{Body, Kernel, Kind, TensorMap};
use crosslane_abi::{MAX_ARGUMENT_BYTES, MAX_GROUP_MEMORY, Span};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most launches in a run. One of more than `ANY_LENGTH` is cut to a power of two, so that a loop has few
/// patterns wherever its windows end.
pub const MAX_LAUNCHES: usize = 128;
const ANY_LENGTH: usize = 16;
/// Each launch has its own copy of its body. This much PTX, of about 8,000 instructions, is quick to compile, and takes
/// far longer to run than to launch.
const MAX_CODE_BYTES: usize = 256 << 10;

/// The rules for the nodes of a graph or a replay.
pub const RULES: FusionRules = FusionRules { barriers: Barriers::SaveNodes, ..RULES_FOR_LAUNCHES };
/// The rules for kernels that are launched one by one on a stream.
pub const RULES_FOR_LAUNCHES: FusionRules = FusionRules { takes_tasks: true, ..FusionRules::GPU };

const BEHIND_BARRIER: u32 = u32::MAX;
/// Ends the pattern if a portion has more than `SHORT_PORTION` elements for each of its group's items.
const LONG_PORTIONS: u32 = u32::MAX - 1;
const SHORT_PORTION: usize = 32;
const TOO_LARGE: Obstacle =
    "with the kernels before it, it has too many bytes of elements, arguments or code";

/// Eight bytes of arguments, which may be padding.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct Word([MaybeUninit<u8>; 8]);

impl Word {
    pub const ZERO: Self = Self([MaybeUninit::new(0); 8]);

    pub fn of(number: u64) -> Self {
        Self(number.to_ne_bytes().map(MaybeUninit::new))
    }

    #[inline]
    pub fn bytes(words: &[Self]) -> &[MaybeUninit<u8>] {
        // SAFETY: a word is eight such bytes.
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
    }

    #[inline]
    pub fn bytes_mut(words: &mut [Self]) -> &mut [MaybeUninit<u8>] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
    }
}

/// Finds runs, and keeps its vectors from one to the next.
#[derive(Default)]
pub struct Fuser {
    pattern: Vec<u32>,
    /// Each slot's address and the size of its elements.
    slots: Vec<(usize, usize)>,
    pieces: usize,
    code_bytes: usize,
    words: Vec<Word>,
    /// After each launch, the lengths of `pattern` and `words`, and the slots that are dropped.
    ends: Vec<(usize, usize, u64)>,
}

/// The first `len` of some launches, and the kernel that fuses them if that is compiled yet.
pub struct Run<'a> {
    pub len: usize,
    pub fused: Option<Target<'a>>,
    /// A kernel that would fuse more of the launches is not compiled yet.
    pub awaits_kernel: bool,
    /// The launch that could not join, and why.
    pub stop: Option<(&'a Launch, Obstacle)>,
}

/// A launch of the run whose buffers are all per item. The same launch can join again without any check.
struct Known<'a> {
    launch: &'a Launch,
    spans: &'a [MaybeUninit<u8>],
    /// The launch's part of the pattern.
    pattern: Range<usize>,
    code_bytes: usize,
}

impl Known<'_> {
    #[inline]
    fn is(&self, launch: &Launch, args: &[MaybeUninit<u8>]) -> bool {
        std::ptr::eq(self.launch.kernel, launch.kernel)
            && self.launch.extent == launch.extent
            // SAFETY: one kernel's arguments start with as many spans, which have no padding.
            && unsafe { self.spans.assume_init_ref() == args[..self.spans.len()].assume_init_ref() }
    }
}

fn can_panic(launch: &Launch) -> bool {
    launch.kernel.compiled().is_ok_and(|it| it.manifest.effects.panics)
}

/// The alignment with which a fused kernel loads and stores elements of that size.
fn alignment(size: usize) -> usize {
    1 << size.trailing_zeros().min(4)
}

/// The slots that are dropped after a launch whose per-item buffers have `slots`. A slot that was dropped
/// before comes back to life if a new buffer has got its memory.
fn dropped_after((launch, args): (&Launch, &[MaybeUninit<u8>]), slots: &[u32], before: u64) -> u64 {
    let numbers = (0..).zip(launch.spans(args)).filter(|it| it.1.0.kind == Kind::Element);
    numbers.zip(slots).fold(before, |all, ((number, _), &slot)| {
        let bit = 1_u64.unbounded_shl(slot);
        if launch.dropped.unbounded_shr(number) & 1 == 1 { all | bit } else { all & !bit }
    })
}

impl Fuser {
    fn clear(&mut self) {
        self.pattern.clear();
        self.slots.clear();
        self.words.clear();
        self.words.push(Word::ZERO);
        self.ends.clear();
        (self.pieces, self.code_bytes) = (0, 0);
    }

    /// The pattern and the arguments of a run of one launch, if that could start a longer run.
    #[inline]
    pub fn alone(
        &mut self,
        launch: &Launch,
        args: &[MaybeUninit<u8>],
    ) -> Option<(&[u32], &[Word])> {
        self.clear();
        Fusion::new(RULES).add(launch, args).and_then(|()| self.add(launch, args)).ok()?;
        (!can_panic(launch)).then_some((&self.pattern, &self.words))
    }

    /// The run at the start of `launches`, which is at least one launch. It counts as that many `sightings`
    /// of its pattern.
    pub fn first_run<'a, 'launch: 'a>(
        &'a mut self,
        (gpu, rules): (&'static Gpu, FusionRules),
        launches: impl Iterator<Item = (&'launch Launch, &'launch [MaybeUninit<u8>])>,
        sightings: u32,
    ) -> Run<'a> {
        let (mut fusion, mut known) = (Fusion::new(rules), SmallVec::<[Known<'_>; 16]>::new());
        self.clear();
        let (mut dropped, mut first, mut closer, mut stop) = (0, None, None, None);
        for (launch, args) in launches.take(MAX_LAUNCHES) {
            let (share, run) = (fusion.share_for(launch, args), *first.get_or_insert(launch));
            let (start, code_before, mut is_last) = (self.pattern.len(), self.code_bytes, false);
            let has_groups = matches!(launch.kernel.form, Form::Groups { .. });
            let added = match known.iter().find(|it| it.is(launch, args)) {
                _ if has_groups => {
                    fusion.add(launch, args).and_then(|()| self.close(run, (launch, args)))
                }
                Some(same) => {
                    fusion.repeat();
                    self.code_bytes += same.code_bytes;
                    self.pattern.extend_from_within(same.pattern.clone());
                    self.add_scalars(&args[same.spans.len()..])
                }
                None if can_panic(launch) => {
                    is_last = true;
                    fusion.end_with(launch, args).and_then(|()| self.add(launch, args))
                }
                None => fusion.add(launch, args).and_then(|()| self.add(launch, args)).map(|()| {
                    let pattern = start..self.pattern.len();
                    let is_plain = launch.spans(args).all(|it| it.0.kind == Kind::Element);
                    if is_plain && known.len() < known.inline_size() {
                        let spans = &args[..(pattern.len() - 1) * size_of::<Span>()];
                        known.push(Known {
                            launch,
                            spans,
                            pattern,
                            code_bytes: self.code_bytes - code_before,
                        });
                    }
                }),
            };
            let is_closer = has_groups || added.is_err();
            let added = added.or_else(|why| {
                share
                    .unwrap_or(Err(why))
                    .and_then(|it| self.close_behind_barrier((run, it), (launch, args)))
            });
            if let Err(obstacle) = added {
                stop = Some((launch, obstacle));
                break;
            }
            if is_closer {
                closer = Some(launch);
            } else if dropped != 0 || launch.dropped != 0 {
                dropped = dropped_after((launch, args), &self.pattern[start + 1..], dropped);
            }
            self.ends.push((self.pattern.len(), self.words.len(), dropped));
            if is_last || is_closer {
                break;
            }
        }
        let mut len = match self.ends.len() {
            0 | 1 => return Run { len: 1, fused: None, awaits_kernel: false, stop },
            len @ ..=ANY_LENGTH => len,
            len => 1 << len.ilog2(),
        };
        let mut function = self.function(gpu, len, sightings);
        let awaits_kernel = function.is_none();
        // The element kernels are fused by themselves until the kernel with the barrier is ready, which may be never.
        if awaits_kernel && len > 2 && self.has_barrier(len) {
            function = self.function(gpu, len - 1, sightings).inspect(|_| len -= 1);
        }
        let (_, words, dropped) = self.ends[len - 1];
        self.words[0] = Word::of(dropped);
        if let Some(last) = closer.filter(|_| self.has_barrier(len)) {
            let own = last.kernel.compiled().map_or(0, |it| it.manifest.signature.argument_bytes);
            self.words.rotate_right(own.div_ceil(8));
        }
        if function.is_some() && dropped != 0 {
            DROPPED_STORES.add_one();
        }
        let (shape, args) = (
            closer.filter(|_| len == self.ends.len()).or(first),
            Word::bytes(&self.words[..words]),
        );
        let fused = function.zip(shape).map(|(function, launch)| Target { function, launch, args });
        Run { len, fused, awaits_kernel, stop }
    }

    /// The kernel that fuses the run's first `len` launches, if it is ready.
    fn function(&self, gpu: &'static Gpu, len: usize, sightings: u32) -> Option<&'static Function> {
        let compile = |it: &[u32]| {
            gpu.holds
                .try_unasked(|| gpu.compile_pattern(it))
                .map_or(Compiled::Postponed, Into::into)
        };
        let pattern = &self.pattern[..self.ends[len - 1].0];
        gpu.fused.find(pattern, [len as u32, sightings], &gpu.background, compile)
    }

    /// Whether the last of the run's first `len` launches is behind a barrier.
    fn has_barrier(&self, len: usize) -> bool {
        self.pattern[self.ends[len - 1].0 - 1] == BEHIND_BARRIER
    }

    /// Adds the group kernel that ends the run that `first` has started.
    fn close(
        &mut self,
        first: &Launch,
        (launch, args): (&Launch, &[MaybeUninit<u8>]),
    ) -> Result<(), Obstacle> {
        let compiled = launch.kernel.compiled().map_err(|_| "it has no GPU code")?;
        let Kernel { body, signature, group_memory, .. } = compiled.manifest;
        let portion = launch.portion(first.count()).expect("it has groups");
        if body.is_none() || signature.options.max_registers.is_some() {
            return Err("it has matrix tiles, inline PTX, a stack or a limit on its registers");
        } else if signature.options.takes_group_memory || *group_memory > MAX_GROUP_MEMORY {
            return Err("it asks for more group memory");
        }
        self.pattern.push(compiled.number as u32);
        let is_long = signature.block_size().is_some_and(|size| portion > SHORT_PORTION * size);
        self.pattern.extend(is_long.then_some(LONG_PORTIONS));
        self.add_scalars(args)?;
        self.add_range(first, portion);
        self.add_scalars(&[])
    }

    /// Adds the kernel that ends the run behind a barrier. Its arguments come last here, and have to be moved to the front.
    fn close_behind_barrier(
        &mut self,
        (first, share): (&Launch, usize),
        (launch, args): (&Launch, &[MaybeUninit<u8>]),
    ) -> Result<(), Obstacle> {
        let compiled = launch.kernel.compiled().map_err(|_| "it has no GPU code")?;
        let &(pattern, words, _) = self.ends.last().expect("the run has a launch");
        // An attempt to add the launch in another way may have left a part of it.
        self.pattern.truncate(pattern);
        self.words.truncate(words);
        self.pattern.extend([compiled.number as u32, BEHIND_BARRIER]);
        self.add_range(first, share);
        self.add_scalars(args)?;
        let maps = (TensorMap::MOST + 1) * TensorMap::BYTES;
        match () {
            // Inline PTX may have read-only loads in other words than the compiler's.
            () if compiled.manifest.stack > 0 || compiled.manifest.effects.has_assembly => {
                Err("it would need a barrier, and has a stack or inline PTX")
            }
            () if 8 * self.words.len() + maps > MAX_ARGUMENT_BYTES => Err(TOO_LARGE),
            () => Ok(()),
        }
    }

    /// Adds the range of the element kernels, and the length of a portion or a share of it.
    fn add_range(&mut self, first: &Launch, part: usize) {
        self.words.extend(first.extent.into_iter().chain([part]).map(|it| Word::of(it as u64)));
    }

    #[inline]
    fn add(&mut self, launch: &Launch, args: &[MaybeUninit<u8>]) -> Result<(), Obstacle> {
        let compiled = launch.kernel.compiled().map_err(|_| "it has no GPU code")?;
        let Kernel { body, signature, .. } = compiled.manifest;
        let body =
            body.as_ref().ok_or("it is long, or has a loop, inline PTX or large elements")?;
        self.code_bytes += body.block.len();
        debug_assert_eq!(
            args.len(),
            signature.argument_bytes,
            "the entry point counts on that many words"
        );
        self.pattern.push(compiled.number as u32);
        let mut spans = 0;
        for (parameter, Span { address, .. }) in launch.spans(args) {
            let (slot, own) = ((address.addr(), parameter.size), &args[parameter.offset..]);
            let [address_word, len_word] = own.as_chunks().0.first_chunk().expect("it is a span");
            spans += size_of::<Span>();
            if parameter.kind != Kind::Element {
                self.words.extend([Word(*address_word), Word(*len_word)]);
                continue;
            }
            let number = self.slots.iter().position(|it| *it == slot).unwrap_or(self.slots.len());
            if number == self.slots.len() {
                if !slot.0.is_multiple_of(alignment(slot.1)) {
                    return Err("one of its buffers is not aligned to the size of its elements");
                }
                self.pieces += parameter.pieces().1;
                self.slots.push(slot);
                self.words.push(Word(*address_word));
            }
            self.pattern.push(number as u32);
        }
        self.add_scalars(&args[spans..])
    }

    #[inline]
    fn add_scalars(&mut self, scalars: &[MaybeUninit<u8>]) -> Result<(), Obstacle> {
        for bytes in scalars.chunks(8) {
            let mut word = Word::ZERO;
            word.0[..bytes.len()].copy_from_slice(bytes);
            self.words.push(word);
        }
        let fits = self.pieces <= Body::MAX_PIECES
            && 8 * self.words.len() <= MAX_ARGUMENT_BYTES
            && self.code_bytes <= MAX_CODE_BYTES;
        fits.then_some(()).ok_or(TOO_LARGE)
    }
}

impl Gpu {
    fn compile_pattern(&self, pattern: &[u32]) -> Option<Function> {
        if let [run @ .., last, BEHIND_BARRIER] = pattern {
            return self.compile_behind_barrier(run, *last);
        }
        let overlaps = self.overlaps && newest_target().ok()? >= 90;
        let mut module = ptx::Module::new(overlaps);
        let long = pattern.strip_suffix(&[LONG_PORTIONS]);
        let mut calls = module.calls(long.unwrap_or(pattern))?;
        calls.has_long_portions = long.is_some();
        let entry = run_entry::text(&module, &calls, overlaps);
        let plain = self.load_generated(module, &entry)?;
        let group_memory = calls.closer.map_or(0, |it| it.kernel.group_memory);
        Some(Function { group_memory, reports: calls.can_panic, overlaps, ..plain })
    }

    /// Loads a module with that `entry` point. The driver keeps what it has compiled in its cache on disk.
    pub(super) fn load_generated(&self, module: ptx::Module, entry: &str) -> Option<Function> {
        let loaded = self.context.load_ptx(&module.finish(entry), None).ok()?;
        let handle = self.context.find(loaded, ptx::ENTRY).ok()?;
        let stack = self.reserve_stack(handle, 0).ok()?;
        let (wide, mapped, has_whole_blocks, group_memory, reports, prints, overlaps) =
            Default::default();
        Some(Function {
            handle,
            wide,
            mapped,
            has_whole_blocks,
            group_memory,
            stack,
            reports,
            prints,
            overlaps,
        })
    }
}
