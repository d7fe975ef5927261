//! Puts a crate's kernels together, with a dispatcher for those that suit one.

use super::kernel::Compiled;
use crate::base::{files, hash};
use crate::llvm;
use crate::nvptx::dispatcher::{self, Resident};
use crate::rust::Program;
use anyhow::Result;
use crosslane_abi::manifest::{Dispatcher, Image, Manifest};

pub fn assemble(program: &Program, crate_name: String, kernels: Vec<Compiled>) -> Result<Vec<u8>> {
    let (mut manifest, mut all) = (Manifest { crate_name, ..Manifest::default() }, Vec::new());
    let (mut residents, mut group_memory) = (Vec::new(), 0);
    for Compiled { mut kernel, resident, code } in kernels {
        kernel.extents_mut().for_each(|it| *it = it.start + all.len()..it.end + all.len());
        all.extend(code);
        if let Some((resident, number)) = resident.zip(u16::try_from(residents.len()).ok()) {
            (kernel.resident, group_memory) = (Some(number), kernel.group_memory.max(group_memory));
            residents.push(resident);
        }
        manifest.kernels.push(kernel);
    }
    if !residents.is_empty() {
        let start = all.len();
        all.extend(dispatcher_for(program, &residents)?);
        manifest.dispatcher = Some(Dispatcher {
            entry: dispatcher::ENTRY.into(),
            code: start..all.len(),
            group_memory,
        });
    }
    Ok(Image { manifest, code: &all }.encode())
}

fn dispatcher_for(program: &Program, residents: &[Resident]) -> Result<Vec<u8>> {
    let cached = |name: String, key: u64, make: &dyn Fn() -> Result<Vec<u8>>| {
        let file = program.cache.join("dispatchers").join(name);
        match files::load::<u64>(&file) {
            Some((saved, bytes)) if saved == key => Ok(bytes),
            _ => make().and_then(|bytes| files::save(&file, &key, &bytes).map(|()| bytes)),
        }
    };
    llvm::working_on(format!("the dispatcher, with {}", program.toolchain.version));
    let version = hash((program.compiler_version, program.support_version()));
    cached(program.root_name(), hash((version, residents)), &|| {
        let skeleton = cached("skeleton".into(), version, &|| dispatcher::skeleton(program))?;
        dispatcher::compile(&skeleton, &residents.iter().collect::<Vec<_>>())
    })
}
