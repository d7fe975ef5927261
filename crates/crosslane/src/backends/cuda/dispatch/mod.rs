//! Shortens round trips: a *dispatcher* kernel stays on the GPU for a moment, and takes launches from a mailbox.
//!
//! A *trip* is a launch of one block on an idle stream, soon after the one before. After a streak of trips, the
//! background thread compiles a dispatcher for their kernels. From then on the stream *posts* each trip to a
//! mailbox in pinned memory, which an *instance* of the dispatcher polls, and saves the driver's launch.
//!
//! Each post has a *serial* number. The host writes the mailbox, and only while the stream is idle. An instance
//! serves consecutive serials, reports each in the progress word, and leaves when it is told to stop or has polled
//! in vain for some tens of microseconds. Then it stores the serial that it was waiting for in `Mailbox::left`.
//!
//! | State | Meaning | Ends when |
//! |---|---|---|
//! | closed | no instance will take a further post | a post opens the mailbox, and launches an instance |
//! | open | the stream's last work is an instance, which may have left | anything else is put on the stream, or after [`MAX_POSTS`] |
//!
//! No post is lost. An instance may leave just as the host posts, so the host launches another if a poll finds the
//! post's serial in `left`, and if it closes the mailbox before the post has been served. No post runs twice, since
//! instances run one after another, and each first checks the progress word. Closing skips a serial, so an old
//! instance cannot take a post that belongs behind other work.

mod ptx;

use super::Gpu;
use super::driver::Handle;
use super::fused::{Fuser, Word};
use super::launch::{LaunchShape, parameter};
use super::module::Function;
use super::reports::Reports;
use crate::backends::patterns::Compiled;
use crate::base::Result;
use crate::base::counts::DISPATCHED;
use crate::hal::{Launch, is_eager};
use crosslane_abi::{BLOCK, WARP};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, fence};
use std::time::{Duration, Instant};

/// The trips in a row after which a stream posts, and the longest time from one to the next.
const STREAK: u32 = 16;
const MAX_GAP: Duration = Duration::from_micros(25);
/// Other libraries' calls that wait for the whole GPU wait for an instance, so it serves at most this many posts.
const MAX_POSTS: u32 = 128;
/// The most patterns that one dispatcher knows.
const MAX_PATTERNS: usize = 8;

/// The lanes of a post are the number of its pattern, its range, and the halves of its words.
const LANES: usize = WARP - 1;
const MAX_WORDS: usize = (LANES - 2) / 2;
/// The bits for each axis of a post's range.
const AXIS_BITS: usize = 10;

/// The GPU reads a lane whole, so data that comes with the expected serial is that post's. One warp can then
/// read a whole post in one trip across the bus.
#[repr(C, align(8))]
struct Lane {
    data: MaybeUninit<u32>,
    serial: AtomicU32,
}

#[repr(C)]
struct Mailbox {
    post: [Lane; LANES],
    /// An instance that waits for this lane's serial leaves.
    stop: Lane,
    left: AtomicU32,
}

/// A stream's mailbox, and what it knows of its trips.
#[derive(Default)]
pub struct Dispatcher {
    /// Allocated at the first post, and never freed.
    mailbox: Option<Handle>,
    /// The serial of the latest post or stop.
    serial: u32,
    open: Option<Open>,
    /// The patterns of the trips so far, sorted.
    patterns: Vec<Box<[u32]>>,
    streak: u32,
    last_trip: Option<Instant>,
    fuser: Fuser,
}

struct Open {
    function: &'static Function,
    posts: u32,
    /// Whether an instance has been launched since the latest post, which is then sure to be served.
    is_certain: bool,
}

/// A stream, and the ticket of its latest post or of the one that is being made.
#[derive(Clone, Copy)]
pub struct Place {
    pub gpu: &'static Gpu,
    pub stream: Handle,
    pub reports: Reports,
    pub ticket: u64,
}

impl Dispatcher {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    #[inline]
    pub fn end_streak(&mut self) {
        self.streak = 0;
    }

    /// Counts a launch of one block on an idle stream, and posts it if it can. Returns whether it has.
    ///
    /// # Safety
    /// As for `Stream::submit`. All the stream's earlier tickets are retired.
    #[inline]
    pub unsafe fn post(&mut self, place: Place, launch: &Launch, args: &[MaybeUninit<u8>]) -> bool {
        if self.open.is_none() {
            let now = Instant::now();
            let is_soon = self.last_trip.replace(now).is_some_and(|it| now - it < MAX_GAP);
            self.streak = if is_soon { self.streak.saturating_add(1) } else { 0 };
            if self.streak < STREAK && !is_eager() {
                return false;
            }
        }
        // SAFETY: passed on from the caller.
        let is_posted = unsafe { self.try_post(place, launch, args) }.is_some();
        if is_posted {
            DISPATCHED.add_one();
        } else {
            self.stop();
        }
        is_posted
    }

    /// # Safety
    /// As for [`post`](Self::post).
    unsafe fn try_post(
        &mut self,
        place: Place,
        launch: &Launch,
        args: &[MaybeUninit<u8>],
    ) -> Option<()> {
        let suits = self.fuser.alone(launch, args).filter(|it| it.1.len() <= MAX_WORDS);
        let Some((pattern, words)) = suits else {
            self.streak = 0;
            return None;
        };
        let choice = match self.patterns.binary_search_by(|it| (**it).cmp(pattern)) {
            Ok(choice) => choice,
            Err(at) if self.patterns.len() < MAX_PATTERNS => {
                self.patterns.insert(at, pattern.into());
                return None;
            }
            Err(_) => {
                (self.patterns, self.streak) = (Vec::new(), 0);
                return None;
            }
        };
        let mut data = [MaybeUninit::new(0); LANES];
        data[0].write(choice as u32);
        data[1].write(launch.extent.iter().rfold(0, |all, it| all << AXIS_BITS | *it as u32));
        // SAFETY: the rest of `data` has room for `MAX_WORDS`.
        unsafe {
            data[2..]
                .as_mut_ptr()
                .cast::<MaybeUninit<u8>>()
                .copy_from(Word::bytes(words).as_ptr(), size_of_val(words))
        };

        let function = match self.open.as_ref().map(|it| (it.function, it.posts)) {
            Some(_) if self.has_left(self.serial.wrapping_add(1)) => return None,
            Some((function, MAX_POSTS)) => {
                self.stop();
                Some(function).filter(|_| !place.gpu.holds.any())?
            }
            Some((function, _)) => function,
            None => self.prepare(place.gpu)?,
        };
        self.serial = self.serial.wrapping_add(1);
        let mailbox = self.mailbox?.0.cast::<Mailbox>();
        // SAFETY: the mailbox is alive, and only the stream's holder writes these lanes. The stream is idle, so
        // the post before has been served.
        unsafe {
            (0..LANES).for_each(|it| (&raw mut (*mailbox).post[it].data).write_volatile(data[it]));
            // Release pairs with the instance's loads, which acquire at system scope. It also passes on what
            // this thread knows of the launch's buffers.
            fence(Release);
            (*mailbox).post.iter().for_each(|it| it.serial.store(self.serial, Relaxed));
        }
        let is_new = self.open.is_none();
        let open = self.open.get_or_insert(Open { function, posts: 0, is_certain: false });
        (open.posts, open.is_certain) = (open.posts + 1, false);
        if is_new { self.make_certain(place).ok() } else { Some(()) }
    }

    /// The dispatcher for the patterns so far, if it has been compiled and may be started now.
    fn prepare(&mut self, gpu: &'static Gpu) -> Option<&'static Function> {
        let key = self.patterns.join(&u32::MAX);
        let compile = |key: &[u32]| {
            let load = || {
                ptx::module(key.split(|it| *it == u32::MAX))
                    .and_then(|it| gpu.load_generated(it.0, &it.1))
            };
            gpu.holds.try_unasked(load).map_or(Compiled::Postponed, Into::into)
        };
        let function = gpu.dispatchers.find(&key, [1, 1], &gpu.background, compile)?;
        if self.mailbox.is_none() {
            let memory = gpu.context.pinned(size_of::<Mailbox>()).ok()?;
            // SAFETY: the memory is new and has that size, and all zeros is a valid `Mailbox`.
            unsafe { memory.write_bytes(0, size_of::<Mailbox>()) };
            self.mailbox = Some(Handle(memory.cast()));
        }
        // A kernel that may never end counts on all the GPU's room.
        Some(function).filter(|_| !gpu.holds.any())
    }

    fn mailbox(&self) -> Option<&Mailbox> {
        // SAFETY: the memory is never freed, and its plain fields are written only through `&mut self`.
        self.mailbox.map(|it| unsafe { &*it.0.cast() })
    }

    /// Whether an instance has left while it waited for `serial`. Relaxed: the word guards no data.
    fn has_left(&self, serial: u32) -> bool {
        self.mailbox().is_some_and(|it| it.left.load(Relaxed) == serial)
    }

    /// Launches an instance that serves the latest post, unless that is sure to be served anyway.
    fn make_certain(&mut self, Place { gpu, stream, reports, ticket }: Place) -> Result<()> {
        let Some(open) = self.open.as_mut().filter(|it| !it.is_certain) else { return Ok(()) };
        open.is_certain = true;
        let shape = LaunchShape {
            threads: [BLOCK as u32, 1, 1],
            ..LaunchShape::one_thread(open.function.handle)
        };
        let (mailbox, progress) = (self.mailbox.unwrap_or(Handle::NULL), reports.progress_word());
        let parameters = &mut [
            parameter(&mailbox),
            parameter(&progress),
            parameter(&ticket),
            parameter(&self.serial),
        ];
        // SAFETY: these are the entry point's parameters, and whoever has posted has vouched for the launch.
        unsafe { shape.start((&gpu.context, stream), None, parameters) }
    }

    /// For a poll of the unfinished latest post: launches another instance if the last has left without it.
    #[inline]
    pub fn revive(&mut self, place: Place) -> Result<()> {
        if self.is_open() && self.has_left(self.serial) { self.make_certain(place) } else { Ok(()) }
    }

    /// Closes the mailbox, so that other work can follow on the stream. After an error, the latest post may not run.
    pub fn close(&mut self, place: Place) -> Result<()> {
        let is_served = place.reports.progress() >= place.ticket;
        let certain = if is_served { Ok(()) } else { self.make_certain(place) };
        self.stop();
        certain
    }

    /// Tells the instance to leave once it has served the latest post. Relaxed: the word guards no data.
    fn stop(&mut self) {
        if self.open.take().is_some() {
            self.serial = self.serial.wrapping_add(1);
            self.mailbox().iter().for_each(|it| it.stop.serial.store(self.serial, Relaxed));
        }
    }
}
