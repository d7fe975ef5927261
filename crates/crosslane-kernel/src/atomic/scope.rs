//! Scopes: the sets of threads among which an atomic operation or a fence synchronises.

use crate::sealed::Sealed;
#[doc(hidden)]
pub use crosslane_abi::operation::Reach;

/// [`Group`], [`Device`] or [`System`].
pub trait Scope: Sealed + Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const REACH: Reach;
}

/// A scope that covers every item of a launch, as an atomic in a buffer needs.
#[diagnostic::on_unimplemented(
    message = "an atomic in a buffer needs the scope `Device` or `System`",
    note = "every group can reach a buffer; for group scope use `Group::atomics`"
)]
pub trait Wide: Scope {}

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
