//! The thread that polls a device for the lanes that no waiter is polling.
//!
//! The monitor polls once a millisecond, which is enough to deliver errors and printed text and to
//! free memory. While a held command or a future is waiting for the device, it spins, unless the
//! device needs the cores and can wake it.

use super::Lane;
use crate::facade::{Spin, spawn};
use crate::storage::Device;
use crate::timeline::Producer;
use parking_lot::{Condvar, Mutex};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(1);
/// How long the monitor keeps spinning after a subscriber's wait, since another often follows.
const STAY_EAGER: Duration = Duration::from_micros(200);
/// How long an idle lane stays on the list, so that its submitter need not add it again.
const STAY_WATCHED: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Monitor {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    /// The lanes that are to be added to the monitor's list.
    arrivals: Vec<Arc<Lane>>,
    /// Whether the monitor has been asked to poll without waiting for its next period.
    expedited: bool,
}

struct Watched {
    lane: Arc<Lane>,
    finished: u64,
    moved: Instant,
}

impl Wake for Monitor {
    fn wake(self: Arc<Self>) {
        self.expedite();
    }
}

impl Monitor {
    /// The device's monitor, whose thread starts at the first call.
    pub fn of(device: &Device) -> std::io::Result<Arc<Self>> {
        static ALL: Mutex<BTreeMap<usize, Arc<Monitor>>> = Mutex::new(BTreeMap::new());
        let mut all = ALL.lock();
        if let Some(monitor) = all.get(&device.id()) {
            return Ok(monitor.clone());
        }
        let monitor = all.entry(device.id()).or_default().clone();
        let theirs = monitor.clone();
        spawn(1, || theirs.run()).inspect_err(|_| _ = all.remove(&device.id())).map(|()| monitor)
    }

    pub(super) fn watch(&self, lane: Arc<Lane>) {
        self.state.lock().arrivals.push(lane);
        self.wake.notify_one();
    }

    /// Lets go of a lane that its queue no longer has, if it is idle and the monitor has yet to take it. So
    /// the streams of dropped queues do not pile up while the monitor gets no core.
    pub fn forget(&self, lane: &Arc<Lane>) {
        // After a `fork` the lock may be held for ever.
        let Some(mut state) = self.state.try_lock() else { return };
        let place = state.arrivals.iter().rposition(|it| Arc::ptr_eq(it, lane));
        let arrival = place.map(|it| state.arrivals.swap_remove(it));
        drop(state);
        arrival.filter(|it| !it.try_unwatch()).into_iter().for_each(|it| self.watch(it));
    }

    /// Takes the lanes that have got a flight while they were off the monitor's list.
    pub fn take_arrivals(&self) -> Vec<Arc<Lane>> {
        std::mem::take(&mut self.state.lock().arrivals)
    }

    /// Makes the monitor poll at once, because a lane has a new subscriber or the driver has
    /// signalled.
    pub fn expedite(&self) {
        self.state.lock().expedited = true;
        self.wake.notify_one();
    }

    fn run(self: Arc<Self>) {
        let waker = Waker::from(self.clone());
        let (mut lanes, mut spin, mut eager_until) = (Vec::new(), Spin::new(), Instant::now());
        loop {
            let mut state = self.state.lock();
            if state.arrivals.is_empty() && !state.expedited {
                if lanes.is_empty() {
                    self.wake.wait(&mut state);
                } else if Instant::now() > eager_until {
                    self.wake.wait_for(&mut state, PERIOD);
                }
            }
            let now = Instant::now();
            let is_tick = now > eager_until;
            if std::mem::take(&mut state.expedited) {
                spin = Spin::new();
            }
            drop(state);
            let arrivals = self.take_arrivals().into_iter();
            lanes.extend(arrivals.map(|lane| Watched { lane, finished: 0, moved: now }));

            lanes.retain_mut(|watched| {
                let lane = &watched.lane;
                let wanted = lane.timeline.wanted();
                if wanted != u64::MAX && lane.poll(wanted) {
                    if !lane.notifies(wanted, &waker) {
                        eager_until = now + STAY_EAGER;
                    }
                } else if is_tick || now > watched.moved + PERIOD {
                    // Asking about a ticket may cost a driver call, so that is done only for a lane
                    // that shows no progress without one.
                    lane.retire(None);
                    if lane.timeline.finished() == watched.finished {
                        for next in
                            (watched.finished + 1..).take(lane.queue.device.caps().batch_depth)
                        {
                            lane.poll(next);
                            if lane.timeline.finished() < next {
                                break;
                            }
                        }
                    }
                }
                let finished = lane.timeline.finished();
                if std::mem::replace(&mut watched.finished, finished) != finished {
                    (watched.moved, spin) = (now, Spin::new());
                }
                let is_stale = now > watched.moved + STAY_WATCHED || Arc::strong_count(lane) == 1;
                !(is_stale && lane.try_unwatch())
            });
            if now < eager_until {
                spin.patiently();
            }
        }
    }
}
