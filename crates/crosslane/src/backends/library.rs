//! Loads a driver's shared library at run time, and builds a table of its functions.

use std::ffi::OsString;

/// Loads, for the life of the process, the library that `variable` names, or else the first of
/// `names` that there is. Returns its name too.
pub fn load(
    variable: &str,
    names: &[&str],
) -> Result<(&'static libloading::Library, String), libloading::Error> {
    // SAFETY: loading a driver runs only its own initialisers.
    let load = |name: OsString| unsafe { libloading::Library::new(&name) }.map(|it| (it, name));
    let (library, name) = match std::env::var_os(variable) {
        Some(name) => load(name)?,
        None => load(names[0].into()).or_else(|error| {
            names[1..].iter().find_map(|name| load(name.into()).ok()).ok_or(error)
        })?,
    };
    Ok((Box::leak(Box::new(library)), name.to_string_lossy().into()))
}

/// Declares a table of a library's functions. The brackets list optional tables, of functions that
/// older versions lack. A function returns a `Status` unless it names another type.
macro_rules! functions {
    (
        $table:ident [$($field:ident: $kind:ty),*]
        $($name:ident($($type:ty),*) $(-> $result:ty)?;)*
    ) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $field: Option<$kind>,)*
            $(pub $name: unsafe extern "system" fn($($type),*) -> functions!(@ $($result)?),)*
        }

        impl $table {
            /// Looks up every function. The error is the name of one that is missing.
            ///
            /// # Safety
            /// The library is the one whose header has these signatures.
            unsafe fn find(
                library: &'static libloading::Library,
            ) -> std::result::Result<Self, &'static str> {
                // SAFETY: passed on from the caller.
                unsafe {
                    Ok(Self {
                        $($field: <$kind>::find(library).ok(),)*
                        $($name: *library.get(stringify!($name).as_bytes()).map_err(|_| stringify!($name))?,)*
                    })
                }
            }
        }
    };
    (@) => { Status };
    (@ $result:ty) => { $result };
}
pub(super) use functions;
