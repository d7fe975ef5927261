//! Host tasks that borrow from the stack.

use super::Views;
use super::host_task::View;
use crate::Queue;
use crate::base::{Result, abandon, bail};
use crate::command::HostTask;
use crate::timeline::{Event, Patience};
use parking_lot::Mutex;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

/// A task's closure, until it starts or its scope takes it back.
type Unstarted = Mutex<Option<HostTask>>;

/// Submits host tasks that borrow from the stack; see [`Queue::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    queue: &'scope Queue,
    tasks: Mutex<Vec<(Event, Weak<Unstarted>)>>,
    /// Makes the scope invariant in both lifetimes, as `std::thread::Scope` is.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Like [`Queue::host_task`], for a closure that may borrow from outside the scope.
    #[track_caller]
    pub fn host_task<'a, V: Views<'a>>(
        &'scope self,
        buffers: V,
        task: impl for<'v> FnOnce(View<'v, 'a, V>) + Send + 'scope,
    ) -> Result<Event> {
        self.host_task_after([], buffers, task)
    }

    /// Like [`host_task`](Self::host_task), with explicit dependencies too.
    #[track_caller]
    pub fn host_task_after<'a, V: Views<'a>>(
        &'scope self,
        events: impl IntoIterator<Item = Event>,
        buffers: V,
        task: impl for<'v> FnOnce(View<'v, 'a, V>) + Send + 'scope,
    ) -> Result<Event> {
        let (command, mut unstarted) = (self.queue.command().after_all(events), Weak::new());
        let revocable = |work| -> HostTask {
            let cell = Arc::new(Mutex::new(Some(work)));
            unstarted = Arc::downgrade(&cell);
            Box::new(move || {
                let Some(work): Option<HostTask> = cell.lock().take() else {
                    bail!(Usage, "its scope has given up this host task, which could never start");
                };
                work()
            })
        };
        // SAFETY: for every listed task the scope waits, or drops the closure. A task that submits
        // another lists it before it ends itself.
        let event = unsafe { command.borrowing_task(buffers, task, revocable) }?;
        self.tasks.lock().push((event, unstarted));
        Ok(event)
    }

    /// Waits for all tasks, and returns the first that failed, or why one was given up.
    #[track_caller]
    fn join(&self) -> Result<Option<Event>> {
        let mut result = Ok(None);
        loop {
            let tasks = std::mem::take(&mut *self.tasks.lock());
            if tasks.is_empty() {
                return result;
            }
            for (task, unstarted) in tasks {
                if let Err(refusal) = task.block(Patience::Forever) {
                    if let Some(work) = unstarted.upgrade().and_then(|it| it.lock().take()) {
                        abandon(work, &refusal);
                        result = result.and(Err(refusal));
                        continue;
                    }
                    // The task has started, so it is waiting in the same cycle, and its wait is
                    // refused too.
                    task.finishes(Patience::Forever);
                }
                result = result.map(|failed| failed.or(task.failure().map(|_| task)));
            }
        }
    }
}

impl Queue {
    /// Runs `body`, which may submit host tasks that borrow from the stack, and waits for them.
    ///
    /// ```
    /// # let queue = crosslane::Device::open("cpu")?.queue()?;
    /// let x = queue.upload(&[1, 2, 3])?;
    /// let mut total = 0;
    /// queue.scope(|scope| scope.host_task(&x, |x| total = x.iter().sum()))?;
    /// assert_eq!(total, 6);
    /// # Ok::<(), crosslane::Error>(())
    /// ```
    ///
    /// # Errors
    /// The error of `body`, or else that of the first task that failed.
    #[track_caller]
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        if self.0.is_behind_caller() {
            let site = std::panic::Location::caller();
            bail!(
                Usage,
                "the scope at {site} can never end: it is in a host task on the same queue"
            );
        }
        let scope = Scope { queue: self, tasks: Mutex::default(), lifetimes: PhantomData };
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body(&scope)));
        let joined = scope.join();
        let value = result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        joined?.map_or(Ok(()), Event::outcome).map(|()| value)
    }
}
