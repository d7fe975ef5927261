//! The index that `crosslane-build` puts at the start of its PTX.

use super::kernel::{Kernel, Ptx};
use crate::Result;
use crate::error::bail;

/// A line of the index.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Entry {
    pub ptx: &'static str,
    pub symbol: &'static str,
    pub wide: Option<(&'static str, usize)>,
    pub group_memory: usize,
    pub stack: usize,
    /// It can panic or print.
    pub reports: bool,
    pub prints: bool,
    /// It is short and has no loop.
    pub is_brief: bool,
    /// Its number in the module for resident queues, and whether one thread runs it there.
    pub resident: Option<(u16, bool)>,
}

impl Entry {
    pub fn find(kernel: &Kernel) -> Result<Self> {
        let name = kernel.name;
        let modules = match kernel.ptx {
            Ptx::Modules(modules) => modules,
            Ptx::Missing(why) => bail!(Unsupported, "kernel `{name}` has no GPU code: {why}"),
        };
        let mut lines = modules.iter().flat_map(|&ptx| {
            ptx.lines().map_while(move |line| Some((ptx, line.strip_prefix("//crosslane ")?)))
        });
        match lines.find_map(|(ptx, line)| Self::parse(ptx, line, kernel)) {
            Some((entry, layout)) if layout == kernel.layout => Ok(entry),
            Some(_) => bail!(
                Unsupported,
                "the parameters of kernel `{name}` have other sizes on the GPU than on the host; \
                 look for a `cfg` in their types"
            ),
            None => bail!(
                Unsupported,
                "kernel `{name}` has no GPU code: the device compile finds kernels at module \
                 level, and not in function bodies, doc tests or `#[cfg(test)]` modules"
            ),
        }
    }

    fn parse(ptx: &'static str, line: &'static str, kernel: &Kernel) -> Option<(Self, u32)> {
        // The index is in ASCII, and its paths are relative for a crate from a registry.
        let ascii = |text: &str| text.replace(|c: char| !c.is_ascii(), "?");
        let fields: Vec<_> = line.splitn(10, ' ').collect();
        let [key, layout, symbol, wide, width, group_memory, stack, flags, resident, file] =
            fields[..]
        else {
            return None;
        };
        if key != ascii(kernel.key) || !ascii(kernel.file).ends_with(file) {
            return None;
        }
        let flags: u8 = flags.parse().ok()?;
        let entry = Self {
            ptx,
            symbol,
            wide: Some((wide, width.parse().ok()?)).filter(|_| wide != "-"),
            group_memory: group_memory.parse().ok()?,
            stack: stack.parse().ok()?,
            reports: flags & 1 != 0,
            prints: flags & 2 != 0,
            is_brief: flags & 4 != 0,
            resident: resident.parse().ok().map(|number| (number, flags & 8 != 0)),
        };
        Some((entry, layout.parse::<i64>().ok()? as u32))
    }
}
