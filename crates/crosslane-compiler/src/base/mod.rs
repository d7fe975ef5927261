//! Files, hashes and symbol names.

pub mod files;
pub mod symbol;

use std::hash::{DefaultHasher, Hash, Hasher};

/// Hashes are compared only between runs of one executable, so the algorithm may change.
pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
