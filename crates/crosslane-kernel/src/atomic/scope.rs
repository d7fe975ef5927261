//! How far an atomic operation or a fence reaches.

use crate::sealed::Sealed;

/// [`Group`], [`Device`] or [`System`].
pub trait Scope: Sealed + Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const REACH: Reach;
    /// The word is known to be in a GPU's global memory, which has faster instructions.
    #[doc(hidden)]
    const IS_GLOBAL: bool = false;
}

/// The scope `S`, for a word that is in global memory unless that scope is a group.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Placed<S>(S);

impl<S> Sealed for Placed<S> {}

impl<S: Scope> Scope for Placed<S> {
    const REACH: Reach = S::REACH;
    const IS_GLOBAL: bool = !matches!(S::REACH, Reach::Group);
}

/// A scope that covers every item of a launch, as an atomic in a buffer needs.
#[diagnostic::on_unimplemented(
    message = "an atomic in a buffer needs the scope `Device` or `System`",
    note = "every group can reach a buffer; for group scope use `Group::atomics`"
)]
pub trait Wide: Scope {}

#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Group,
    Device,
    System,
}

macro_rules! scopes {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub enum $name {}

        impl Sealed for $name {}

        impl Scope for $name {
            const REACH: Reach = Reach::$name;
        }
    )*};
}

scopes! {
    /// The items of one group.
    Group
    /// Everything that runs on one device.
    Device
    /// A device and the host.
    System
}

impl Wide for Device {}
impl Wide for System {}
