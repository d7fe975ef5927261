//! The runtime's error type, and the helpers that create and print errors.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::panic::Location;
use std::sync::Arc;

/// Where the user's code made a call.
pub(crate) type Site = &'static Location<'static>;

/// The result of a call to the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and where the command was submitted.
///
/// A command that fails because a dependency failed returns a clone of the dependency's error.
///
/// ```
/// # let queue = crosslane::Device::open("cpu")?.queue()?;
/// let error = queue.write(&[1, 2], &mut queue.zeroed(3)?).unwrap_err();
/// assert_eq!(error.kind(), crosslane::ErrorKind::Length);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    site: Option<Site>,
    panic: Option<Panic>,
    /// By queue id, how many commands that queue had been given when the user saw this error.
    seen: Mutex<BTreeMap<u64, u64>>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The name is not that of a device on this machine.
    NoDevice,
    /// A buffer or a query is for another device or back end.
    Mismatch,
    /// Lengths or ranges do not fit each other.
    Length,
    /// A size is past a stated limit, or overflows.
    Limit,
    /// The device has too little free memory.
    OutOfMemory,
    /// The device does not support the operation, or the kernel was not compiled for the device.
    Unsupported,
    /// A foreign kernel does not compile. The error has the compiler's log.
    Compile,
    /// The call is not allowed here or with this argument.
    Usage,
    /// A kernel or a host task panicked (see [`Error::panic`]), or a thread panicked while it was
    /// using a synchronisation primitive.
    Panic,
    /// The program cancelled a primitive or a persistent kernel, failed a user event, or dropped
    /// one unset.
    Cancelled,
    /// A channel is closed.
    Closed,
    /// A wait timed out. The command is not cancelled.
    Timeout,
    /// The driver or the operating system reported a failure.
    System,
}

/// A panic in a kernel or a host task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Panic {
    /// The kernel's name, or `None` for a host task.
    pub kernel: Option<&'static str>,
    /// The panic's message.
    pub message: String,
    /// The source file that panicked.
    pub file: String,
    /// The line in that file.
    pub line: u32,
    /// The index of one item that panicked, or `None` for a host task.
    pub item: Option<usize>,
}

impl Error {
    fn build(kind: ErrorKind, message: String, site: Option<Site>, panic: Option<Panic>) -> Self {
        Self(Arc::new(Inner { kind, message, site, panic, seen: Mutex::default() }))
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::build(kind, message.into(), None, None)
    }

    /// An error with which a library refuses a call, before it submits anything. The error's
    /// [`site`](Self::site) is the first caller that is not `#[track_caller]`.
    #[cold]
    #[track_caller]
    pub fn refusal(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::build(kind, message.into(), Some(Location::caller()), None)
    }

    #[cold]
    pub(crate) fn panicked(message: String, panic: Panic) -> Self {
        Self::build(ErrorKind::Panic, message, None, Some(panic))
    }

    /// Adds the place of the call, if the error has none.
    #[cold]
    pub(crate) fn at(self, site: Site) -> Self {
        match self.0.site {
            Some(_) => self,
            None => {
                Self::build(self.0.kind, self.0.message.clone(), Some(site), self.0.panic.clone())
            }
        }
    }

    /// Adds where the failing command of a graph was recorded.
    #[cold]
    pub(crate) fn recorded_at(self, site: Site) -> Self {
        let message = format!("{}\n  recorded at {}:{}", self.0.message, site.file(), site.line());
        Self::build(self.0.kind, message, self.0.site, self.0.panic.clone())
    }

    /// Returns a process-wide shared error of that kind with a generic message. It replaces the
    /// cause of an old failure, so that the cause's memory can be freed.
    pub(crate) fn abridged(kind: ErrorKind) -> Self {
        static SHARED: Mutex<Vec<Error>> = Mutex::new(Vec::new());
        let mut shared = SHARED.lock();
        let known = shared.iter().find(|it| it.kind() == kind).cloned();
        let message =
            "the command failed, but so many have failed since that its cause is no longer kept";
        known.unwrap_or_else(|| shared.push_mut(Self::new(kind, message)).clone())
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Where the failing command was submitted.
    pub fn site(&self) -> Option<&'static Location<'static>> {
        self.0.site
    }

    /// The details of a panic.
    pub fn panic(&self) -> Option<&Panic> {
        self.0.panic.as_ref()
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether `self` and `other` are clones of one error.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Notes that the user has seen this error, which accounts for every failure that it caused
    /// among the first `commands` commands of `queue`.
    pub(crate) fn mark_seen(&self, queue: u64, commands: u64) {
        let mut seen = self.0.seen.lock();
        let known = seen.entry(queue).or_default();
        *known = commands.max(*known);
    }

    /// Whether the user has seen this error through any queue.
    pub(crate) fn has_been_seen(&self) -> bool {
        !self.0.seen.lock().is_empty()
    }

    /// Whether the user saw this error after the command numbered `command` was submitted to
    /// `queue`.
    pub(crate) fn was_seen(&self, queue: u64, command: u64) -> bool {
        self.0.seen.lock().get(&queue).is_some_and(|known| command <= *known)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        match self.0.site {
            Some(site) => write!(f, "\n  submitted at {}:{}", site.file(), site.line()),
            None => Ok(()),
        }
    }
}

/// Prints the same text as `Display`, because `main` and `unwrap` print errors with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

// The only mutable field is `seen`, which a panic cannot leave half updated.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

/// Returns an error of the given kind, with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::base::Error::new($crate::base::ErrorKind::$kind, format!($($message)+)))
    };
}
pub(crate) use bail;

/// Writes a line on standard error.
pub(crate) fn complain(message: fmt::Arguments<'_>) {
    // A failed write is ignored: there is nowhere left to report it.
    let _ = writeln!(std::io::stderr(), "crosslane: {message}");
}
