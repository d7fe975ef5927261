//! Host tasks: closures that run on a host thread, in order with a queue's other commands.

use super::Command;
use super::views::{Accesses, Lend, Views};
use crate::base::{Result, bail};
use crate::command::{Action, HostTask};
use crate::engine::Request;
use crate::hal::{Handle, NativeCall};
use crate::timeline::Event;
use crosslane_abi::Span;
use parking_lot::Mutex;
use std::sync::Arc;

/// What a host task's closure gets for the buffers `V`.
pub(super) type View<'v, 'a, V> = <<V as Views<'a>>::Lent as Lend>::View<'v>;

impl Command<'_> {
    /// Runs a closure on one of the runtime's threads, with views of the given buffers.
    ///
    /// The closure may block: kernels and other host tasks go on without it. A panic in it is an
    /// error like a kernel's.
    ///
    /// ```
    /// # let queue = crosslane::Device::open("cpu")?.queue()?;
    /// let (x, mut total) = (queue.upload(&[1, 2, 3])?, queue.zeroed(1)?);
    /// queue.host_task((&x, &mut total), |(x, total)| total[0] = x.iter().sum::<i32>())?;
    /// assert_eq!(queue.download(&total)?, [6]);
    /// # Ok::<(), crosslane::Error>(())
    /// ```
    pub fn host_task<'a, V: Views<'a>>(
        self,
        buffers: V,
        task: impl for<'v> FnOnce(View<'v, 'a, V>) + Send + 'static,
    ) -> Result<Event> {
        // SAFETY: the task borrows nothing.
        unsafe { self.borrowing_task(buffers, task, |work| work) }
    }

    /// Like [`host_task`](Self::host_task), for a closure that can run more than once. That is the
    /// kind that a graph records.
    pub fn host_fn<'a, V: Views<'a>>(
        self,
        buffers: V,
        mut function: impl for<'v> FnMut(View<'v, 'a, V>) + Send + 'static,
    ) -> Result<Event> {
        let mut accesses = Accesses::default();
        let mut lent = buffers.lend(&mut accesses);
        // SAFETY: the closure runs as a command that has these accesses or, in a replay, equivalent
        // ones at the addresses in `spans`.
        let function = Arc::new(Mutex::new(move |spans: &[Span]| unsafe {
            lent.move_to(&mut spans.iter());
            function(lent.open()?);
            lent.close()
        }));
        self.call_with_spans("host task", &accesses, || Action::Function(function.clone()))
    }

    /// Has `function` put work on the stream of this command's own queue, which has a driver.
    ///
    /// # Safety
    /// As for `native`.
    pub(crate) unsafe fn driver_call(
        self,
        accesses: Accesses<'_>,
        function: impl FnMut(Handle, &[Span]) -> Result<()> + Send + 'static,
    ) -> Result<Event> {
        let function = Arc::new(NativeCall::new(function));
        self.without_fallback()
            .call_with_spans("native command", &accesses, || Action::Native(function.clone()))
    }

    fn call_with_spans(
        self,
        label: &'static str,
        accesses: &Accesses<'_>,
        action: impl Fn() -> Action,
    ) -> Result<Event> {
        let spans: Vec<_> =
            accesses.0.iter().map(|(it, _)| Span { address: it.address(), len: 0 }).collect();
        // SAFETY: any bytes are a `MaybeUninit`.
        let (_, payload, _) = unsafe { spans.align_to() };
        self.route(|queue| {
            let request = Request::new(label, action(), &accesses.0);
            self.send(queue, &mut Request { payload, ..request })
        })
    }

    /// Submits a host task that need not be `'static`. `wrap` can put another closure around it.
    ///
    /// # Safety
    /// What the task borrows lives until the event finishes, or the work given to `wrap` is
    /// dropped.
    pub(super) unsafe fn borrowing_task<'a, V: Views<'a>>(
        self,
        buffers: V,
        task: impl for<'v> FnOnce(View<'v, 'a, V>) + Send,
        wrap: impl FnOnce(HostTask) -> HostTask,
    ) -> Result<Event> {
        let mut accesses = Accesses::default();
        let mut lent = buffers.lend(&mut accesses);
        // SAFETY: the closure runs as the command, which has those accesses.
        let work: Box<dyn FnOnce() -> Result<()> + Send + '_> = Box::new(move || unsafe {
            task(lent.open()?);
            lent.close()
        });
        // SAFETY: only the lifetime changes. The lane runs or drops the work before it finishes
        // the event, and a refusal drops it here.
        let mut work = Some(wrap(unsafe {
            std::mem::transmute::<Box<dyn FnOnce() -> Result<()> + Send + '_>, HostTask>(work)
        }));
        // Only a recording queue refuses a task, and it drops the task, so a fallback cannot get
        // it.
        self.route(|queue| {
            let Some(task) = work.take() else {
                bail!(Usage, "the first queue has dropped the task")
            };
            self.send(queue, &mut Request::new("host task", Action::Task(task), &accesses.0))
        })
    }
}
