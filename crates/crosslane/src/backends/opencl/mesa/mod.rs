//! Rewrites the control flow of a kernel's OpenCL C for Mesa, which turns all jumps into nested loops and branches.
//!
//! The rewrites depend on how the device compiler prints a function: its head and its labels each start a line,
//! and no statement runs on into a label that is also jumped to.

mod flatten;
mod untangle;

/// `is_llvmpipe` says that the device is Mesa's CPU.
pub fn rewrite(source: &str, is_llvmpipe: bool) -> String {
    let mut items = Vec::<String>::new();
    for line in source.split_inclusive('\n') {
        match items
            .last_mut()
            .filter(|_| !line.starts_with("static ") && !line.starts_with("typedef "))
        {
            Some(item) => *item += line,
            None => items.push(line.into()),
        }
    }
    let one = |item: &String| {
        is_llvmpipe
            .then(|| flatten::flatten(item))
            .flatten()
            .unwrap_or_else(|| untangle::untangle(item))
    };
    items.iter().map(one).collect()
}

/// The label that starts a line.
fn label(line: &str) -> Option<&str> {
    line.split_once(':').map(|it| it.0).filter(|it| it.bytes().all(|it| it.is_ascii_alphanumeric()))
}
