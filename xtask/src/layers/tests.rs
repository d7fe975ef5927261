use std::fs;

const LIB: &str = "//! | Layer | Modules | Job |
//! |---|---|---|
//! | 1 | `low`, `peer` | the base |
//! | 2 | `high` | the `rest` |
mod high;
mod low;
mod peer;
pub use high::{Device, Queue as Stream};
pub use low::Base;
pub use other_crate::Foreign;
pub mod prelude { pub use crate::{Base, Device}; }
";

/// The violations in a crate of `LIB` and empty modules, after `files` have been written over it.
fn check(files: &[(&str, &str)]) -> Vec<String> {
    let base = tempfile::tempdir().unwrap();
    let usual = [("lib.rs", LIB), ("low/mod.rs", ""), ("peer.rs", ""), ("high.rs", "")];
    for (name, text) in usual.iter().chain(files) {
        let path = base.path().join("src").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    super::violations(base.path(), "src".as_ref(), "lib.rs")
        .unwrap_or_else(|error| vec![format!("{error:#}")])
}

fn assert_one(files: &[(&str, &str)], expected: &str) {
    let errors = check(files);
    assert!(errors.len() == 1 && errors[0].contains(expected), "{files:?}: {errors:?}");
}

#[test]
fn a_module_may_name_itself_and_lower_layers() {
    let high = "use crate::{Base, Device, high::A, low::B, prelude::*}; use super::peer;";
    assert_eq!(check(&[("high.rs", high), ("low/mod.rs", "use crate::{Base, Foreign};")]), [""; 0]);
}

#[test]
fn an_error_gives_the_file_the_line_and_both_layers() {
    assert_eq!(
        check(&[("low/mod.rs", "use crate::{\n    Base,\n    high::Device,\n};")]),
        ["src/low/mod.rs:3: `low` (layer 1) names `high` (layer 2) by `crate::high::Device`"]
    );
}

#[test]
fn modules_of_one_layer_may_not_name_each_other() {
    assert_one(&[("peer.rs", "use crate::low;")], "`peer` (layer 1) names `low` (layer 1)");
}

#[test]
fn every_spelling_of_an_upward_path_is_found() {
    for code in [
        "use super::high::*;",
        "use crate::Device;",
        "use crate::Stream as Renamed;",
        "use crate::prelude::*;",
        "use crate::prelude::Device;",
        "use {std::fs, crate::high::{self}};",
        "fn f() -> Vec<crate::high::A> {}",
        "fn f() { <u8 as crate::Device>::g::<u8>(); }",
        "fn f() { println!(\"{}\", crate::high::g::<u8>()); }",
        "macro_rules! m { () => { $crate::high::g() }; }",
        "#[derive(crate::high::Derive)] struct A;",
        "mod inner { use super::super::high; }",
        "#[cfg(any(unix, test))] use crate::high;",
        "#[cfg(not(test))] use crate::high;",
    ] {
        assert_one(&[("low/mod.rs", code)], "names `high`");
    }
    assert_eq!(check(&[("low/mod.rs", "use super::*;")]).len(), 2);
}

#[test]
fn child_files_are_read() {
    let child = ("low/child.rs", "use super::high; use super::super::high;");
    assert_one(&[("low/mod.rs", "mod child;"), child], "src/low/child.rs:1");
    assert_one(&[("low/mod.rs", "#[path = \"child.rs\"] mod moved;"), child], "src/low/child.rs:1");
    assert_one(&[("low/mod.rs", "mod absent;")], "cannot read src/low/absent/mod.rs");
}

#[test]
fn glob_re_exports_and_exported_macros_count_as_their_modules() {
    let lib = format!("{LIB}pub use high::*;");
    assert_one(&[("lib.rs", &lib), ("low/mod.rs", "use crate::{Base, Other};")], "crate::Other");
    let high = ("high.rs", "#[macro_export] macro_rules! m { () => {}; }");
    assert_one(&[high, ("low/mod.rs", "crate::m!();")], "names `high`");
}

#[test]
fn comments_strings_and_tests_are_exempt() {
    let low = "/// See [`crate::high`].
        pub(crate) const A: &str = \"crate::high\"; // crate::high
        #[cfg(test)] use crate::high;
        #[cfg(all(unix, test))] mod inline { use crate::high; }
        #[cfg(test)] mod tests;
        mod checks;
        impl B { #[cfg(test)] fn f(_: crate::Device) {} }
        fn g() { #[cfg(test)] crate::high::g(); }";
    let tests = ("low/tests.rs", "use crate::high;");
    let checks = ("low/checks.rs", "#![cfg(test)] use crate::high;");
    assert_eq!(check(&[("low/mod.rs", low), tests, checks]), [""; 0]);
}

#[test]
fn the_table_has_to_match_the_modules() {
    let check = |lib: String, expected| assert_one(&[("lib.rs", &lib), ("new.rs", "")], expected);
    check(format!("{LIB}mod new;"), "add the module `new`");
    check(LIB.replace("mod peer;", ""), "`peer` is not a top-level module");
    check(LIB.replace("| `high`", "| `high`, `low`"), "`low` is listed twice");
    check(LIB.replace("| 1 |", "| 3 |"), "put the lowest first");
    check(LIB.replace("Modules", "Parts"), "no table");
}
