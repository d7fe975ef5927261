//! A compiled foreign kernel, and the launches that it can take.

use super::{Language, Slot, Source};
use crate::backend::Grid;
use crate::error::bail;
use crate::launch::arguments::{Parameter, Role};
use crate::launch::kernel::{Absence, Description, Form, Kernel};
use crate::{Device, Result};
use crosslane_abi::MAX_ARGUMENT_BYTES;
use parking_lot::Mutex;
use std::any::Any;
use std::collections::HashMap;
use std::sync::LazyLock;

/// What a back end makes of a source.
pub(crate) struct Compiled {
    pub kernel: Box<dyn Any + Send + Sync>,
    /// The most threads in a block, in all and along each axis; and the one shape that it allows.
    pub group_size: usize,
    pub threads: [usize; 3],
    pub required_threads: Option<[usize; 3]>,
    /// The most that a launch can give it.
    pub group_memory: usize,
    /// The most items along an axis, if its driver can choose its blocks.
    pub items: Option<usize>,
}

#[allow(missing_docs, reason = "public only for generated code")]
pub struct Code {
    pub(crate) device: Device,
    pub(crate) slots: Vec<Slot>,
    /// One for each slot.
    pub(super) parameters: Vec<Parameter>,
    /// Of its packed arguments.
    pub(super) bytes: usize,
    compiled: Compiled,
}

/// By device, language, code, options, name and signature.
type Key = (usize, Language, Vec<u8>, Vec<String>, String, Vec<Slot>);
type Loaded = (&'static Kernel, &'static Code);

/// # Safety
/// As for `Device::foreign`, and the device accepts the language.
pub(super) unsafe fn compile(
    device: &Device,
    source: &Source<'_>,
    name: &str,
    slots: Vec<Slot>,
) -> Result<Loaded> {
    static LOADED: LazyLock<Mutex<HashMap<Key, Loaded>>> = LazyLock::new(Mutex::default);
    let bytes = slots.iter().map(Slot::end).max().unwrap_or(0);
    if source.code.is_empty() {
        bail!(Compile, "the source is empty");
    } else if bytes > MAX_ARGUMENT_BYTES {
        bail!(Limit, "its arguments take {bytes} bytes, and the limit is {MAX_ARGUMENT_BYTES}");
    }
    let (place, options) = (std::ptr::from_ref(device.info()).addr(), source.options.iter());
    let options = options.map(ToString::to_string).collect();
    let key = (place, source.language, source.code.into(), options, name.into(), slots.clone());
    if let Some(loaded) = LOADED.lock().get(&key) {
        return Ok(*loaded);
    }
    // SAFETY: passed on from the caller.
    let compiled = unsafe { device.backend().compile(source, name, &slots) }?;
    let parameter = |(number, slot): (usize, &Slot)| Parameter {
        name: format!("argument {number}").leak(),
        role: Role::Whole,
        writes: slot.writes(),
    };
    let parameters = (1..).zip(&slots).map(parameter).collect();
    let code: &Code =
        Box::leak(Box::new(Code { device: device.clone(), slots, parameters, bytes, compiled }));
    let kernel = Kernel::new(Description {
        name: name.to_owned().leak(),
        id: std::any::TypeId::of::<Code>(),
        file: "",
        line: 0,
        form: Form::Foreign(code),
        fingerprint: 0,
        is_unsafe: true,
        scalar: |_| None,
        cpu: None,
        absence: Absence::NotCompiled("it is foreign"),
    });
    Ok(*LOADED.lock().entry(key).or_insert((Box::leak(Box::new(kernel)), code)))
}

impl Code {
    /// What its back end made.
    #[cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code))]
    #[inline]
    pub(crate) fn kernel<K: Any>(&self) -> &K {
        self.compiled.kernel.downcast_ref().expect("a kernel runs on its own device")
    }

    /// Refuses a launch that the driver would. A grid without threads leaves them to the driver.
    #[inline]
    pub(crate) fn check(
        &self,
        name: &str,
        device: &Device,
        extent: [usize; 3],
        grid: Grid,
    ) -> Result<()> {
        let Compiled { group_size, threads: most, required_threads, group_memory, items, .. } =
            self.compiled;
        let (threads, shared) = (grid.threads.map(usize::from), grid.shared_bytes as usize);
        let is_long =
            |axis: usize| items.is_some_and(|most| extent[axis] * threads[axis].max(1) > most);
        if self.device != *device {
            let (owner, device) = (self.device.name(), device.name());
            bail!(
                Mismatch,
                "kernel `{name}` was compiled for {owner}, but the queue is on {device}"
            );
        } else if let Some(required) = required_threads.filter(|it| *it != threads) {
            bail!(Usage, "kernel `{name}` runs only in a `grid` with blocks of {required:?}");
        } else if threads[0] == 0 && items.is_none() {
            bail!(Usage, "kernel `{name}` is a CUDA kernel, so give it a `grid`, not `over`");
        } else if threads.iter().product::<usize>() > group_size
            || (0..3).any(|it| threads[it] > most[it])
        {
            bail!(
                Limit,
                "cannot launch `{name}` in blocks of {threads:?}: its limit is {group_size} threads, \
                 within {most:?}"
            );
        } else if shared > group_memory {
            bail!(
                Limit,
                "cannot give `{name}` {shared} bytes of shared memory: its limit is {group_memory}"
            );
        } else if (0..3).any(is_long) {
            bail!(
                Limit,
                "cannot launch `{name}`: an axis has at most {} items",
                items.unwrap_or(0)
            );
        }
        Ok(())
    }
}
