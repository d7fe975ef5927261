//! Fails two launches that wait for each other and do not fit on their device together.
//!
//! A GPU starts a launch's groups only where there is room, and a waiting group keeps its room. Two
//! launches that do not fit together are not an error in themselves, because the first may end
//! without the second. So a thread watches them, and fails the first only once its groups have
//! waited for `STANDSTILL`, without progress, in a primitive that both launches use.

use super::{LOOKING, Links, State};
use crate::base::{Error, ErrorKind, Result};
use crate::facade::spawn;
use crate::hal::Launch;
use crate::program::Form;
use crate::storage::Device;
use crate::timeline::Event;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(100);
const STANDSTILL: Duration = Duration::from_secs(2);

/// The unfinished launches that have been handed to a device and may wait for other commands.
static STARTED: Mutex<Vec<(Weak<Links>, Event)>> = Mutex::new(Vec::new());

/// How many groups or blocks a launch has, and how many of them its device can run at once.
pub(crate) fn share_of_device(device: &Device, launch: &Launch) -> Result<(usize, usize)> {
    Ok((launch.count(), device.backend().occupancy(launch.kernel, launch.grid)?))
}

/// The fraction of its device that a launch occupies once it has started. Zero if that is not
/// known.
fn fraction(links: &Links) -> f64 {
    let has_groups = matches!(links.launch.kernel.form, Form::Groups { .. } | Form::Gpu);
    let share = has_groups.then(|| share_of_device(&links.device, &links.launch).ok()).flatten();
    share.map_or(0.0, |(groups, most)| (groups as f64 / most as f64).min(1.0))
}

/// A primitive that both launches use, and in which one launch may wait for something that only the
/// other can do.
fn meeting_point(first: &Links, second: &Links) -> Option<Arc<State>> {
    let (theirs, are_cooperative) =
        (second.states(), first.launch.is_cooperative && second.launch.is_cooperative);
    first.states().into_iter().find(|state| {
        // At system scope the host may end a wait, unless the program has asked for both at once.
        let needs_both = are_cooperative || !state.is_system;
        !state.spec.protocol.is_lock()
            && needs_both
            && theirs.iter().any(|it| Arc::ptr_eq(it, state))
    })
}

/// Lists `second`, whose end is `event`, as started, and has it watched if it does not fit beside the
/// launches with which it shares a primitive.
///
/// If it and the first of those are cooperative, it could not start anyway, and would only block one of
/// the GPU's few hardware queues. Nor can it start without `Caps::launches_can_meet`. Then it is not listed, and the result is that launch's end.
pub(super) fn admit(second: &Arc<Links>, event: Event) -> Option<Event> {
    // `meeting_point` has references to primitives for a moment.
    let (_looking, mut peers) = (LOOKING.read(), Vec::new());
    let mut started = STARTED.lock();
    started.retain(|(_, end)| !end.is_finished() && *end != event);
    // Launches on one lane never run together. The references are dropped after the lock.
    let others = started.iter().filter(|(_, end)| !end.is_on(event.timeline));
    peers.extend(others.filter_map(|(links, end)| Some((links.upgrade()?, *end))));
    let is_rival = |it: &&(Arc<Links>, _)| {
        it.0.device == second.device && meeting_point(&it.0, second).is_some()
    };
    let mut rivals: Vec<_> = peers.iter().filter(is_rival).collect();
    rivals.sort_by_key(|(_, end)| (std::ptr::from_ref(end.timeline), end.value));
    rivals.dedup_by_key(|(_, end)| std::ptr::from_ref(end.timeline));
    let share =
        || rivals.iter().map(|it| &it.0).chain([second]).map(|it| fraction(it)).sum::<f64>();
    let can_meet = second.device.caps().launches_can_meet;
    if let Some((first, end)) = rivals.first()
        && (!can_meet || share() > 1.0 + 1e-9)
    {
        if !second.is_watched.swap(true, Relaxed) {
            let pair = [first, second].map(Arc::downgrade);
            // If the thread cannot be started, the launches go unwatched.
            let _ = spawn(1, move || _ = watch(pair));
        }
        if !can_meet || first.launch.is_cooperative && second.launch.is_cooperative {
            return Some(*end);
        }
    }
    started.push((Arc::downgrade(second), event));
    None
}

/// Watches two launches until one of them is over, or until they are found stuck and the first is
/// failed.
fn watch([first, second]: [Weak<Links>; 2]) -> Option<()> {
    let (mut progress, mut since) = (String::new(), Instant::now());
    loop {
        std::thread::sleep(PERIOD);
        // With this lock held, `reset` does not mistake `state` below for one of the program's
        // clones.
        let _looking = LOOKING.read();
        let (first, second) = (first.upgrade()?, second.upgrade()?);
        let state = meeting_point(&first, &second)?;
        let is_waiting = !State::waiting_groups(std::slice::from_ref(&state))[0].is_empty();
        if std::mem::replace(&mut progress, state.progress()) != progress || !is_waiting {
            since = Instant::now();
        } else if since.elapsed() > STANDSTILL {
            let (device, [one, other]) =
                (first.device.name(), [&first, &second].map(|it| it.launch.kernel.name));
            let reason = match first.device.caps().launches_can_meet {
                true => format!(
                    "do not fit on {device} together; give them fewer groups (see `Device::resident_groups`)"
                ),
                false => format!(
                    "{device} does not run two such launches together; make them one launch"
                ),
            };
            let message = format!(
                "the launches of `{one}` and `{other}` wait for each other at {state}, but {reason}"
            );
            first.fail(&Error::new(ErrorKind::Limit, message));
            return None;
        }
    }
}
