//! Works out a launch's range, and checks its buffers against it.

use super::arguments::Binding;
use crate::base::{Error, ErrorKind, Limits, Result, bail};
use crate::hal::Grid;
use crate::program::{Form, Kernel, Parameter, Role};

/// How a window is divided among a launch's items or groups.
#[doc(hidden)]
pub enum Division {
    /// Each item has a patch of this extent.
    Items([usize; 3]),
    Rows,
    Tiles([usize; 2]),
}

pub(crate) enum Range {
    /// The range follows from the lengths of the buffers.
    Implied,
    Extent([usize; 3]),
    Grid {
        blocks: [u32; 3],
        threads: [u32; 3],
        shared_bytes: u32,
    },
    /// Two windows need different ranges.
    Conflict(Error),
}

impl Range {
    #[inline]
    pub fn over<const D: usize>(extent: [usize; D]) -> Self {
        const { assert!(D <= 3, "a range has at most three axes") };
        Self::Extent(std::array::from_fn(|axis| extent.get(axis).copied().unwrap_or(1)))
    }

    /// The range once it also has to cover the window of `parameter`.
    #[inline]
    pub fn covering(
        self,
        kernel: &Kernel,
        parameter: &str,
        window: [usize; 3],
        division: Division,
    ) -> Self {
        let [width, height, _] = window;
        let needed = match division {
            Division::Items(patch) => {
                std::array::from_fn(|axis| window[axis].div_ceil(patch[axis]))
            }
            Division::Rows => [height, 1, 1],
            Division::Tiles([w, h]) => [width.div_ceil(w).saturating_mul(height.div_ceil(h)), 1, 1],
        };
        match self {
            Self::Implied => Self::Extent(needed),
            Self::Extent(known) if known != needed => {
                let (name, needed, known) = (kernel.name, axes(needed), axes(known));
                let message = format!(
                    "cannot launch `{name}`: `{parameter}` needs a range of {needed}, and an earlier window {known}; the windows that a kernel writes must divide alike"
                );
                Self::Conflict(Error::new(ErrorKind::Length, message))
            }
            _ => self,
        }
    }

    /// Returns the number of items, groups or blocks along each axis, and the shape of a block.
    /// Refuses buffers whose lengths do not match that range.
    #[inline(always)]
    pub fn resolve(&self, kernel: &Kernel, bindings: &[Binding<'_>]) -> Result<([usize; 3], Grid)> {
        let (name, limits) = (kernel.name, Limits::PORTABLE);
        let (size, units, most) = match kernel.form {
            Form::Groups { size } => (size, "groups", limits.groups),
            _ => (1, "items", limits.items),
        };
        let needs = |binding: &Binding<'_>| match binding.parameter.role {
            Role::PerItem if size > 1 => Some(binding.len.div_ceil(size)),
            Role::PerItem => Some(binding.len),
            Role::PerGroup(len) => Some(binding.len.div_ceil(len)),
            Role::One | Role::Whole => None,
        };
        if matches!(kernel.form, Form::Task)
            && bindings.iter().all(|it| it.parameter.role != Role::One || it.len == 1)
        {
            return Ok(([1; 3], Grid::default()));
        }
        let first = bindings.iter().find_map(|it| Some((it, needs(it)?)));
        let (extent, grid) = match *self {
            Self::Implied => ([first.map_or(1, |(_, count)| count), 1, 1], Grid::default()),
            Self::Extent(extent) => (extent, Grid::default()),
            Self::Grid { blocks, threads, shared_bytes } => {
                grid(name, blocks, threads, shared_bytes)?
            }
            Self::Conflict(ref error) => return Err(error.clone()),
        };
        let count = extent.iter().fold(1_usize, |count, &axis| count.saturating_mul(axis));
        if count > most {
            bail!(Limit, "cannot launch `{name}` over {extent:?}: the limit is {most} {units}");
        }
        for binding in bindings {
            let (parameter, len) = (binding.parameter.name, binding.len);
            if binding.parameter.role == Role::One && len != 1 {
                bail!(
                    Length,
                    "cannot launch `{name}`: `{parameter}` needs 1 element, and has {len}"
                );
            }
            if needs(binding).is_some_and(|needs| needs != count) {
                let other = match (self, first) {
                    (Self::Implied, Some((it, _))) => {
                        format!("`{}` has {}", it.parameter.name, it.len)
                    }
                    _ => format!("the launch's range is {}", axes(extent)),
                };
                let single = [Some(binding), first.map(|it| it.0)]
                    .into_iter()
                    .flatten()
                    .find(|it| it.len == 1);
                let fix =
                    single.filter(|it| it.parameter.role == Role::PerItem).map(|it| it.parameter);
                let fix = fix.map_or(String::new(), |Parameter { name, writes, .. }| {
                    let kind = if *writes { "&Atomic<T>" } else { "Uniform<T>" };
                    format!("; for one value that all items share, declare `{name}` as `{kind}`")
                });
                bail!(
                    Length,
                    "cannot launch `{name}`: `{parameter}` has a length of {len}, but {other}, \
                     so the number of {units} is {count}{fix}"
                );
            }
        }
        Ok((extent, grid))
    }
}

/// Formats an extent without its trailing axes of 1.
fn axes(extent: [usize; 3]) -> String {
    format!("{:?}", &extent[..=extent.iter().rposition(|it| *it != 1).unwrap_or(0)])
}

fn grid(
    name: &str,
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
) -> Result<([usize; 3], Grid)> {
    let Limits { groups, group_size, group_memory, .. } = Limits::PORTABLE;
    let per_block =
        threads.iter().fold(1_usize, |count, &axis| count.saturating_mul(axis as usize));
    if !(1..=group_size).contains(&per_block) || threads[2] > 64 {
        bail!(
            Limit,
            "cannot launch `{name}` in blocks of {threads:?}: a block has 1 to {group_size} threads, 64 along z"
        );
    }
    if blocks[0] as usize > groups || blocks[1].max(blocks[2]) > 65_535 {
        bail!(
            Limit,
            "cannot launch {blocks:?} blocks of `{name}`: the limit is [{groups}, 65535, 65535]"
        );
    }
    if shared_bytes as usize > group_memory {
        bail!(
            Limit,
            "cannot give `{name}` {shared_bytes} bytes of shared memory: the limit is {group_memory}"
        );
    }
    Ok((
        blocks.map(|axis| axis as usize),
        Grid { threads: threads.map(|axis| axis as u16), shared_bytes },
    ))
}
