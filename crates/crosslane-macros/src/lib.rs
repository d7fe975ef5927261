//! Crosslane's macros. Programs use them through the `crosslane` crate.
//!
//! Each macro is expanded twice: in the host's compile, and in the one that the device compiler
//! starts.

mod call;
mod compiler;
mod cpu;
mod device;
mod host;
mod kernel;
mod launcher;
mod options;
mod param;
mod ptx;

use proc_macro::TokenStream;

#[allow(missing_docs, reason = "documented where `crosslane` exports it")]
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, function: TokenStream) -> TokenStream {
    let expand = |kernel: kernel::Kernel| {
        let side = if device::is_compiling() { device::side(&kernel) } else { host::side(&kernel) };
        launcher::expand(&kernel, side)
    };
    let kernel = kernel::Kernel::parse(options.into(), function.into());
    kernel.map_or_else(syn::Error::into_compile_error, expand).into()
}

#[allow(missing_docs, reason = "documented where `crosslane` exports it")]
#[proc_macro]
pub fn instances(tokens: TokenStream) -> TokenStream {
    syn::parse_macro_input!(tokens as syn::parse::Nothing);
    let items = if device::is_compiling() { device::carrier() } else { compiler::run_once().1 };
    quote::quote!(const _: () = { #items };).into()
}

#[allow(missing_docs, reason = "documented where `crosslane` exports it")]
#[proc_macro]
pub fn ptx(tokens: TokenStream) -> TokenStream {
    let expansion = ptx::expand(tokens.into(), device::is_compiling());
    expansion.unwrap_or_else(syn::Error::into_compile_error).into()
}
