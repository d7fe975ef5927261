//! Compiles one instance of a kernel, unless the cache has it.

use crate::base::{files, hash};
use crate::llvm::{self, Context};
use crate::nvptx;
use crate::opencl;
use crate::passes::{self, Instance, Instances, Listed, Refusal};
use crate::rust::Program;
use anyhow::{Result, bail};
use crosslane_abi::manifest::{Kernel, Target};
use crosslane_abi::opencl::Flavour;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A kernel whose extents are within its own code.
pub struct Compiled {
    pub kernel: Kernel,
    pub code: Vec<u8>,
    /// If the kernel was not in the cache: its file there, and its entry.
    unsaved: Option<(PathBuf, Entry)>,
}

impl Compiled {
    pub fn is_new(&self) -> bool {
        self.unsaved.is_some()
    }

    /// Puts a new kernel into the cache.
    pub fn save(&self) -> Result<()> {
        self.unsaved.iter().try_for_each(|(file, entry)| files::save(file, entry, &self.code))
    }
}

/// An instance's cache entry, stored beside its code. A recompile overwrites the entry.
#[derive(Serialize, Deserialize)]
struct Entry {
    key: u64,
    libraries: Vec<(String, Option<u64>)>,
    /// Hashes the places in its crate, if the code depends on them.
    places: Option<u64>,
    kernel: Kernel,
}

pub fn compile(program: &Program, instances: &Instances, listed: &Listed) -> Result<Compiled> {
    let signature = &listed.signature;
    if let Some(parameter) = listed.address_parameter.as_ref().filter(|_| !signature.is_unsafe) {
        let (name, type_name) = (&parameter.name, &parameter.type_name);
        let reason = format!(
            "takes `{name}: {type_name}`, which holds an address on the host; pass or capture the \
             value itself, use a buffer, or name a `static` inside the kernel or the closure"
        );
        bail!(Refusal { reason, chain: Vec::new() });
    }
    llvm::working_on(format!(
        "kernel `{}` ({}), with {}",
        signature.name, signature.origin, program.toolchain.version
    ));
    let (context, machine) = (Context::new(), nvptx::machine(Target::PORTABLE)?);
    let instance = instances.extract(listed, &context, &machine)?;
    let (key, places) = (hash((instance.key(), program.compiler_version)), instance.places.clone());
    let file = program.cache.join("kernels").join(format!("{:x}", signature.id));
    let is_current = |(entry, _): &(Entry, _)| {
        let has_libraries =
            entry.libraries.iter().all(|(name, version)| program.version(name) == *version);
        entry.key == key
            && has_libraries
            && entry.places.is_none_or(|it| it == hash(&places))
            && dump_folder().is_none()
    };
    let (mut kernel, code, unsaved) = match files::load(&file).filter(is_current) {
        Some((entry, code)) => (entry.kernel, code, None),
        None => {
            // Sampled this early, the macros seldom have to wait for their second sample.
            program.sample_macros();
            let (entry, code) =
                build(program, instance, key, || instances.extract(listed, &context, &machine))?;
            (entry.kernel.clone(), code, Some((file, entry)))
        }
    };
    // The kernel may have moved within its file.
    kernel.signature = signature.clone();
    for (id, place) in &mut kernel.sites.places {
        places.iter().filter(|it| it.0 == *id).for_each(|it| *place = it.1.clone());
    }
    Ok(Compiled { kernel, code, unsaved })
}

fn dump_folder() -> Option<PathBuf> {
    std::env::var_os("CROSSLANE_DUMP").map(Into::into)
}

/// `again` gives another copy of the instance.
fn build<'a>(
    program: &Program,
    instance: Instance<'a>,
    key: u64,
    again: impl FnOnce() -> Result<Instance<'a>>,
) -> Result<(Entry, Vec<u8>)> {
    let (signature, places) = (instance.signature.clone(), hash(&instance.places));
    let machine = nvptx::machine(Target::PORTABLE)?;
    let mut lowered = passes::lower(instance, program, &machine, true)?;
    let dump = |extension: &str, contents: &dyn Fn() -> Vec<u8>| {
        let name = format!(
            "{}-{:04x}.{extension}",
            nvptx::identifier(&signature.name),
            signature.id as u16
        );
        dump_folder().map_or(Ok(()), |folder| files::write(&folder.join(name), &contents()))
    };
    dump("ll", &|| lowered.module.text().into())?;
    let nvptx::Compiled { mut code, modules, entry, wide, body } =
        nvptx::compile(&lowered.module, &signature, &lowered.facts)?;
    for module in &modules {
        let variant = if module.maps.is_empty() { "" } else { ".tma" };
        dump(&format!("{}{variant}.ptx", module.target), &|| {
            code[module.code.start..module.code.end - 1].into()
        })?;
    }
    let other = lowered
        .facts
        .effects
        .asks_target
        .then(|| passes::lower(again()?, program, &machine, false));
    if let Some(Ok(other)) = &other {
        lowered.absorb(other);
    }
    let portable = match other.as_ref().map_or(Ok(&lowered), Result::as_ref) {
        Ok(it) => opencl::compile(&it.module, (&signature, &it.facts), &machine, &mut code)
            .map_err(|why| format!("it {why:#}")),
        Err(refusal) => Err(format!("where `gpu::is_cuda()` is false, {refusal:#}")),
    };
    if let Ok(portable) = &portable {
        dump("cl", &|| portable.program(&entry, &signature, &code, Flavour::Gpu).into())?;
    }
    let passes::Facts { effects, group_memory, stack, .. } = lowered.facts;
    let kernel = Kernel {
        signature,
        effects,
        group_memory,
        stack,
        modules,
        entry,
        wide,
        body,
        portable,
        sites: lowered.sites,
    };
    let libraries = lowered.libraries.into_iter().map(|name| (program.version(&name), name));
    let libraries = libraries.map(|(version, name)| (name, version)).collect();
    Ok((Entry { key, libraries, places: lowered.holds_lines.then_some(places), kernel }, code))
}
