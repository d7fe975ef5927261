//! Puts a crate's kernels together.

use super::kernel::Compiled;
use crosslane_abi::manifest::{Image, Manifest};

pub fn assemble(crate_name: String, kernels: Vec<Compiled>) -> Vec<u8> {
    let (mut manifest, mut all) = (Manifest { crate_name, kernels: Vec::new() }, Vec::new());
    for Compiled { mut kernel, code, .. } in kernels {
        kernel.extents_mut().for_each(|it| *it = it.start + all.len()..it.end + all.len());
        all.extend(code);
        manifest.kernels.push(kernel);
    }
    Image { manifest, code: &all }.encode()
}
