//! The names of Rust's symbols.

pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_R") || symbol.starts_with("_ZN")
}

/// The path, without hashes. A symbol that is not mangled is its own path.
pub fn path(symbol: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(symbol))
}

/// The first segment of a path: `std` for `<std::fs::File as core::ops::Drop>::drop`.
pub fn root(path: &str) -> &str {
    let path = path.trim_start_matches(['<', '&', '[', '(']);
    let path = ["mut ", "dyn "].iter().fold(path, |path, word| path.trim_start_matches(word));
    path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_manglings_give_a_path_and_its_root() {
        let legacy = "_ZN3std2io5stdio6_print17h0123456789abcdefE";
        assert_eq!(path(legacy), "std::io::stdio::_print");
        assert_eq!(path("_RNvCs1234_7___rustc17rust_begin_unwind"), "__rustc::rust_begin_unwind");
        assert_eq!(root("<&mut alloc::string::String as core::fmt::Write>::write_str"), "alloc");
        assert!(is_mangled(legacy) && !is_mangled("memcmp"));
    }
}
