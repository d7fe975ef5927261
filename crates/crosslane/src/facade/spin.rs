use std::time::{Duration, Instant};

/// How long a spin keeps its core before it starts to offer it to other threads.
const SELFISH: Duration = Duration::from_micros(4);

/// A wait that costs no system call while it is short.
pub(crate) struct Spin {
    start: Option<Instant>,
    elapsed: Duration,
}

impl Spin {
    pub fn new() -> Self {
        Self { start: None, elapsed: Duration::ZERO }
    }

    /// Waits for a moment. Returns the time since the first call.
    pub fn once(&mut self) -> Duration {
        if self.elapsed > SELFISH {
            std::thread::yield_now();
        } else {
            std::hint::spin_loop();
        }
        let now = Instant::now();
        self.elapsed = now - *self.start.get_or_insert(now);
        self.elapsed
    }

    /// Whether `ready` came true within `limit`.
    pub fn until(&mut self, limit: Duration, mut ready: impl FnMut() -> bool) -> bool {
        while !ready() {
            if self.once() > limit {
                return false;
            }
        }
        true
    }

    /// Waits for a moment for something that has to be polled. After 20 ms it sleeps, for so
    /// small a share of the time waited that the result is hardly later.
    pub fn patiently(&mut self) -> Duration {
        if self.once() > Duration::from_millis(20) {
            std::thread::sleep((self.elapsed / 256).min(Duration::from_millis(1)));
        }
        self.elapsed
    }
}

/// Spins for `time` without touching shared memory.
pub(crate) fn pause(time: Duration) {
    Spin::new().until(time, || false);
}
