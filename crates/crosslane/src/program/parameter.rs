//! A kernel's buffer parameters, and the lengths that a launch requires of them.

/// A buffer parameter of a kernel.
pub struct Parameter {
    pub name: &'static str,
    pub role: Role,
    pub writes: bool,
}

/// How a buffer's length relates to the launch's range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// One element for each item.
    PerItem,
    /// This many elements for each group.
    PerGroup(usize),
    /// Exactly one element.
    One,
    /// Any length.
    Whole,
}
