/// A buffer parameter of a kernel.
pub struct Parameter {
    pub name: &'static str,
    pub role: Role,
    pub writes: bool,
}

/// How a buffer's length relates to the launch's range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    PerItem,
    /// This many for each group.
    PerGroup(usize),
    /// Exactly one element.
    One,
    /// Any length.
    Whole,
}
