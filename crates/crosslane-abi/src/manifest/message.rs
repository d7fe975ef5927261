//! The places and messages of a kernel's panics.
//!
//! Source locations and message templates stay on the host. A panicking thread records only their
//! ids and the values to fill in, so a bounds check costs a kernel no text, no stack and no
//! formatting code. An id is a hash of what it names, and so means the same in every module.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sites {
    pub places: Vec<(u64, Place)>,
    pub messages: Vec<(u64, Message)>,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub struct Message(pub Vec<Piece>);

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub enum Piece {
    Text(String),
    /// The next of the fault's values, as `{}` shows it.
    Display(Value),
    /// The next of the fault's values, as `{:?}` shows it.
    Debug(Value),
}

/// The type of a value in a message. Its bits are extended to 64, by its sign if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Value {
    Unsigned,
    Signed,
    F32,
    F64,
    Bool,
    Char,
}

impl Message {
    pub fn render(&self, values: &[u64]) -> String {
        let mut values = values.iter().copied();
        let mut next = |value: Value, is_debug| value.show(values.next().unwrap_or(0), is_debug);
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Display(value) => next(*value, false),
            Piece::Debug(value) => next(*value, true),
        });
        pieces.collect()
    }
}

impl Value {
    fn show(self, bits: u64, is_debug: bool) -> String {
        fn show(value: impl core::fmt::Display + core::fmt::Debug, is_debug: bool) -> String {
            if is_debug { format!("{value:?}") } else { format!("{value}") }
        }
        match self {
            Self::Unsigned => show(bits, is_debug),
            Self::Signed => show(bits as i64, is_debug),
            Self::F32 => show(f32::from_bits(bits as u32), is_debug),
            Self::F64 => show(f64::from_bits(bits), is_debug),
            Self::Bool => show(bits != 0, is_debug),
            Self::Char => show(char::from_u32(bits as u32).unwrap_or_default(), is_debug),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Message, Piece::*, Value::*};

    #[test]
    fn values_read_as_the_host_would_format_them() {
        let pieces = [Display(Signed), Text(" < ".into()), Debug(F32), Display(F64), Debug(Char)];
        let values = [-3_i64 as u64, 2_f32.to_bits().into(), 2_f64.to_bits(), 'é' as u64];
        assert_eq!(Message(pieces.into()).render(&values), "-3 < 2.02'é'");
    }
}
