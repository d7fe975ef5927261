//! The stack that CPU kernels get, whichever thread runs them.

use super::{Result, bail};
use crate::facade::{STACK_BYTES, is_runtime_thread};
use corosensei::stack::DefaultStack;
use std::cell::Cell;

thread_local! {
    /// The stack on which one of the program's own threads runs kernels, because that thread's
    /// stack may be of any size. Empty while the stack is in use.
    static SPARE: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

/// Runs `work` on a stack of `STACK_BYTES`. The runtime's own threads already have one.
#[inline]
pub(crate) fn on_kernel_stack<R>(work: impl FnOnce() -> R) -> Result<R> {
    if is_runtime_thread() {
        return Ok(work());
    }
    let spare = SPARE.try_with(Cell::take).ok().flatten();
    let mut stack = match spare.map_or_else(|| DefaultStack::new(STACK_BYTES), Ok) {
        Ok(stack) => stack,
        Err(error) => bail!(System, "cannot map a stack for CPU kernels: {error}"),
    };
    let result = corosensei::on_stack(&mut stack, work);
    // If the thread is ending, the stack is unmapped here.
    let _ = SPARE.try_with(|spare| spare.set(Some(stack)));
    Ok(result)
}
