//! What `#[kernel]` records about a kernel.

use super::images;
use super::images::Compiled;
use crate::base::{Error, ErrorKind, Panic, Result};
use crosslane_kernel::cpu::Chunk;
use parking_lot::Mutex;
use std::any::TypeId;
use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

/// The facts about one instance of a kernel, as the generated code states them.
pub struct Description {
    pub name: &'static str,
    /// Identifies the instance in its crate's image.
    pub id: TypeId,
    pub file: &'static str,
    pub line: u32,
    pub form: Form,
    /// The fingerprint of the parameters as the host compiled them, which must equal the image's.
    pub fingerprint: u32,
    /// The kernel is `unsafe`, so its launches may have preconditions that the runtime does not
    /// know.
    pub is_unsafe: bool,
    /// A small launch may end a fused run behind a barrier.
    pub joins: bool,
    /// Looks up a scalar parameter by name, and returns its offset in the arguments and its type.
    pub scalar: fn(&str) -> Option<(usize, TypeId)>,
    /// The CPU entry point, which runs one chunk of a launch given the packed arguments.
    pub cpu: Option<unsafe fn(*const u8, &Chunk)>,
    pub absence: Absence,
}

/// The kind of a kernel, which decides what the extent of a launch counts.
#[derive(Clone, Copy)]
pub enum Form {
    Elements { dimensions: usize },
    Groups { size: usize },
    Task,
    Gpu,
    Foreign(&'static super::Code),
}

/// Why a kernel has no GPU code, if no image has it.
pub enum Absence {
    CpuOnly,
    NotCompiled(&'static str),
    /// The kernel's crate was compiled for the GPU, so the missing code is a generic instance that
    /// only some other crate uses.
    NotInstantiated,
}

/// A kernel's description, and what the runtime has learnt about the kernel since.
pub struct Kernel {
    description: Description,
    /// The time for one item in the latest launch, from which a back end can choose how many
    /// threads to use.
    pub(crate) picoseconds_per_item: AtomicU64,
    compiled: OnceLock<Result<&'static Compiled>>,
}

/// The instances of one generic kernel that the program has used. A `static` cannot be generic.
pub struct Instances {
    /// The first few instances, which are found without a lock. Most kernels have only one.
    first: [OnceLock<Kernel>; 4],
    others: Mutex<Vec<&'static Kernel>>,
}

impl Instances {
    #[allow(clippy::new_without_default, reason = "it is only ever a `static`")]
    pub const fn new() -> Self {
        Self { first: [const { OnceLock::new() }; 4], others: Mutex::new(Vec::new()) }
    }

    /// Returns the instance that the type `K` names. On first use, `describe` gives its
    /// description.
    #[inline]
    pub fn get<K: 'static>(&'static self, describe: fn() -> Description) -> &'static Kernel {
        let name = || &*crosslane_abi::manifest::short_name(std::any::type_name::<K>()).leak();
        let (id, make) =
            (TypeId::of::<K>(), || Kernel::new(Description { name: name(), ..describe() }));
        let early = self.first.iter().map(|slot| slot.get_or_init(make)).find(|it| it.id == id);
        early.unwrap_or_else(|| {
            let mut others = self.others.lock();
            let known = others.iter().copied().find(|it| it.id == id);
            known.unwrap_or_else(|| *others.push_mut(Box::leak(Box::new(make()))))
        })
    }
}

impl Kernel {
    pub const fn new(description: Description) -> Self {
        Self {
            description,
            picoseconds_per_item: AtomicU64::new(u64::MAX),
            compiled: OnceLock::new(),
        }
    }

    /// The kernel's GPU code, or why it has none.
    #[inline]
    pub(crate) fn compiled(&self) -> Result<&'static Compiled, &Error> {
        self.compiled.get_or_init(|| self.find()).as_ref().copied()
    }

    fn find(&self) -> Result<&'static Compiled> {
        let why = match (images::find(crosslane_abi::descriptor::id_bits(self.id)), &self.absence) {
            (_, Absence::CpuOnly) => "it is declared for the CPU alone",
            (Some(found), _) if found.manifest.signature.fingerprint == self.fingerprint => {
                return Ok(found);
            }
            (Some(_), _) => {
                "its parameters had other sizes in the device compile; look for a macro that does not expand the same way twice"
            }
            (None, _) if images::has_foreign_image() => {
                "`crosslane-build` and `crosslane` are of different versions"
            }
            (None, Absence::NotCompiled(reason)) => reason,
            (None, Absence::NotInstantiated) => {
                "no crate has compiled this instance; add `crosslane::instances!();` to the crate that launches it"
            }
        };
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("kernel `{}` has no GPU code: {why}", self.name),
        ))
    }

    /// Whether the kernel's manifest shows that an item takes well under a microsecond.
    pub(crate) fn is_brief(&self) -> bool {
        self.compiled().is_ok_and(|it| it.manifest.effects.is_brief)
    }

    /// Whether the kernel's manifest shows that it calls `print!`, on any back end.
    #[inline]
    pub(crate) fn prints(&self) -> bool {
        let prints = |it: &Compiled| {
            it.manifest.effects.prints
                || it.manifest.portable.as_ref().is_ok_and(|it| it.effects.prints)
        };
        !matches!(self.form, Form::Foreign(_)) && self.compiled().is_ok_and(prints)
    }

    /// Whether the kernel may block on something other than a primitive. The device compiler rules that
    /// out for a safe kernel, and the caller of `Device::foreign` for a foreign one.
    pub(crate) fn is_opaque(&self) -> bool {
        !matches!(self.form, Form::Foreign(_)) && (self.is_unsafe || self.compiled().is_err())
    }

    /// Builds the error for a panic in a launch of this kernel over `extent`.
    #[cold]
    pub(crate) fn error(&self, mut panic: Panic, extent: [usize; 3], device: &str) -> Error {
        panic.kernel = Some(self.name);
        if panic.file.is_empty() {
            (panic.file, panic.line) = (self.file.into(), self.line);
        }
        let (item, [width, height, _]) = (*panic.item.get_or_insert(0), extent);
        let (x, y, z) = (item % width, item / width % height, item / width / height);
        let place = match self.form {
            Form::Elements { dimensions: 2 } => format!(" at [{x}, {y}]"),
            Form::Elements { dimensions: 3 } => format!(" at [{x}, {y}, {z}]"),
            Form::Groups { size } => format!(" in group {}", item / size),
            _ => String::new(),
        };
        // The type arguments of a library's kernel can take up many lines, and bury the cause.
        let name = match self.name.split_once('<') {
            Some((stem, arguments)) if arguments.len() > 60 => &format!("{stem}<…>"),
            _ => self.name,
        };
        let Panic { file, line, message, .. } = &panic;
        let message = format!(
            "kernel `{name}` panicked on {device} at {file}:{line}: {message} (item {item}{place})"
        );
        Error::panicked(message, panic)
    }
}

impl Deref for Kernel {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}
