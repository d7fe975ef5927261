/// Keeps other crates from implementing a public trait.
pub trait Sealed {}
