//! The GPU code in this program: an image for each crate that has kernels.

use crosslane_abi::manifest::{self, Image};
use std::collections::HashMap;
use std::sync::LazyLock;

#[linkme::distributed_slice]
pub static IMAGES: [&'static [u8]];

/// A kernel whose crate was built without the device compiler.
pub struct Uncompiled {
    pub kernel: &'static str,
    pub reason: &'static str,
    /// The kernel is generic, so its instances are compiled by the crates that use them.
    pub may_be_compiled_elsewhere: bool,
}

#[linkme::distributed_slice]
pub static UNCOMPILED: [Uncompiled];

/// An instance of a kernel that has GPU code.
#[cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code))]
pub(crate) struct Compiled {
    /// The instance's index in [`all`], and in each device's table of functions.
    pub number: usize,
    pub image: &'static Image<'static>,
    pub manifest: &'static manifest::Kernel,
}

struct Index {
    all: Vec<Compiled>,
    by_id: HashMap<u128, usize>,
}

static DECODED: LazyLock<Vec<Image<'static>>> =
    LazyLock::new(|| IMAGES.iter().filter_map(|bytes| Image::decode(bytes)).collect());

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let (mut all, mut by_id) = (Vec::new(), HashMap::new());
    for image in &*DECODED {
        for manifest in &image.manifest.kernels {
            // Two crates may have compiled the same instance of a generic kernel.
            by_id.entry(manifest.signature.id).or_insert_with(|| {
                all.push(Compiled { number: all.len(), image, manifest });
                all.len() - 1
            });
        }
    }
    Index { all, by_id }
});

pub(crate) fn all() -> &'static [Compiled] {
    &INDEX.all
}

pub(crate) fn find(id: u128) -> Option<&'static Compiled> {
    INDEX.by_id.get(&id).map(|number| &all()[*number])
}

/// Whether some image was built by another version of Crosslane than this runtime's.
pub(crate) fn has_foreign_image() -> bool {
    DECODED.len() < IMAGES.len()
}

/// Why some of the program's kernels have no GPU code, or `None` if all have it. Kernels that are
/// declared for the CPU alone do not count.
pub(crate) fn why_incomplete() -> Option<String> {
    if has_foreign_image() {
        return Some("`crosslane-build` and `crosslane` are of different versions".into());
    }
    let is_absent = |it: &&Uncompiled| !it.may_be_compiled_elsewhere || IMAGES.is_empty();
    let Uncompiled { kernel, reason, .. } = UNCOMPILED.iter().find(is_absent)?;
    Some(format!("kernel `{kernel}` has no GPU code: {reason}"))
}
