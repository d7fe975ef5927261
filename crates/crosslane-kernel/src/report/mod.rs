//! How a kernel fails, and what a GPU kernel reports to the host: its panics and its printed text.

#[cfg(crosslane_device)]
pub mod fault;
#[cfg(crosslane_device)]
mod print;

/// The message of the panic that ends a kernel whose primitive is broken. The runtime recognises
/// this message, and reports what broke the primitive in its place.
pub const STOPPED: &str = "stopped: a primitive that it uses is broken";

/// Ends the calling GPU thread with a [`STOPPED`] panic.
#[cfg(crosslane_device)]
#[inline(always)]
pub fn stop() -> ! {
    fault::panic_with(STOPPED)
}

/// Unwinds the calling CPU kernel with a [`STOPPED`] panic, without running the panic hook.
#[cfg(not(crosslane_device))]
#[cold]
pub fn stop() -> ! {
    // With `panic = "abort"` the process ends here, so let the panic hook print the reason.
    if cfg!(panic = "abort") {
        panic!("a kernel was {STOPPED}");
    }
    std::panic::resume_unwind(std::boxed::Box::new(STOPPED))
}

/// Like [`stop`], but returns if a destructor calls it while a CPU kernel unwinds. That kernel is
/// ending already, and a panic out of the destructor would abort the process.
#[inline(always)]
pub fn stop_unless_unwinding() {
    if cfg!(crosslane_device) || !std::thread::panicking() {
        stop();
    }
}
