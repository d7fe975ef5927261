//! A compiled foreign kernel, and the launches that it can take.

use crate::base::{Result, bail};
use crate::hal::Grid;
use crate::program::{
    Absence, Code, Description, ForeignFunction, Form, Kernel, Language, Parameter,
    ParameterLayout, Role, Source,
};
use crate::storage::Device;
use crosslane_abi::MAX_ARGUMENT_BYTES;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::LazyLock;

/// Identifies a compiled kernel by its device, language, code, options, name and signature.
type Key = (usize, Language, Vec<u8>, Vec<String>, String, Vec<ParameterLayout>);
type Loaded = (&'static Kernel, &'static Code, &'static Device);

/// Compiles a foreign kernel, or returns the result of an earlier call with the same arguments.
///
/// # Safety
/// As for `Device::foreign`, and the device accepts the language.
pub(super) unsafe fn compile(
    device: &Device,
    source: &Source<'_>,
    name: &str,
    layouts: Vec<ParameterLayout>,
) -> Result<Loaded> {
    static LOADED: LazyLock<Mutex<HashMap<Key, Loaded>>> = LazyLock::new(Mutex::default);
    let bytes = layouts.iter().map(ParameterLayout::end).max().unwrap_or(0);
    if source.code.is_empty() {
        bail!(Compile, "the source is empty");
    } else if bytes > MAX_ARGUMENT_BYTES {
        bail!(Limit, "its arguments take {bytes} bytes, and the limit is {MAX_ARGUMENT_BYTES}");
    }
    let (place, options) = (device.id(), source.options.iter());
    let options = options.map(ToString::to_string).collect();
    let key = (place, source.language, source.code.into(), options, name.into(), layouts.clone());
    if let Some(loaded) = LOADED.lock().get(&key) {
        return Ok(*loaded);
    }
    // SAFETY: passed on from the caller.
    let compiled = unsafe { device.backend().compile(source, name, &layouts) }?;
    let parameter = |(number, layout): (usize, &ParameterLayout)| Parameter {
        name: format!("argument {number}").leak(),
        role: Role::Whole,
        writes: layout.writes(),
    };
    let parameters = (1..).zip(&layouts).map(parameter).collect();
    let owner = (device.id(), device.name().into());
    let code: &Code =
        Box::leak(Box::new(Code { device: owner, layouts, parameters, bytes, compiled }));
    let kernel = Kernel::new(Description {
        name: name.to_owned().leak(),
        id: std::any::TypeId::of::<Code>(),
        file: "",
        line: 0,
        form: Form::Foreign(code),
        fingerprint: 0,
        is_unsafe: true,
        joins: false,
        scalar: |_| None,
        cpu: None,
        absence: Absence::NotCompiled("it is foreign"),
    });
    let (kernel, device) = (Box::leak(Box::new(kernel)), Box::leak(Box::new(device.clone())));
    Ok(*LOADED.lock().entry(key).or_insert((kernel, code, device)))
}

impl Code {
    /// Refuses a launch that the driver would refuse. If `grid` has zero threads, the driver
    /// chooses the size of a group.
    #[inline]
    pub(crate) fn check(
        &self,
        name: &str,
        device: &Device,
        extent: [usize; 3],
        grid: Grid,
    ) -> Result<()> {
        let ForeignFunction {
            group_size,
            threads: most,
            required_threads,
            group_memory,
            items,
            ..
        } = self.compiled;
        let (threads, shared) = (grid.threads.map(usize::from), grid.shared_bytes as usize);
        let is_long =
            |axis: usize| items.is_some_and(|most| extent[axis] * threads[axis].max(1) > most);
        if self.device.0 != device.id() {
            let (owner, device) = (&self.device.1, device.name());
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
