//! What a GPU kernel reports to the host: its panics, and the text that it prints.

pub mod fault;
mod print;
