//! Runs the device compiler, once for the crate that rustc is compiling.
//!
//! The first expansion of one of Crosslane's macros starts the compiler with rustc's own command
//! line, waits, and embeds the image. A build script could not do this: cargo does not run one
//! again when a dependency or its features change.
//!
//! `crosslane_build::kernels()` adds the compiler's folder to the library search path, which cargo
//! passes to the package's own targets and to every crate that depends on it.

use crate::call::runtime;
use crate::kernel::Kernel;
use proc_macro2::{Literal, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock};

const NO_COMPILER: &str = "its crate has no device compile; add `crosslane-build` to \
    `[build-dependencies]` and a `build.rs` with `fn main() { crosslane_build::kernels(); }`";

/// What the device compiler reported about the crate.
#[derive(Default)]
pub struct Outcome {
    /// Why the crate has no image.
    pub missing: Option<String>,
    /// The origins of the kernels that a `cfg` keeps off the GPU.
    pub cpu_only: Vec<String>,
    errors: Mutex<Vec<Error>>,
}

/// Why a kernel cannot be compiled.
struct Error {
    /// Empty if the kernel is another crate's, or the error is not about one kernel.
    origin: String,
    /// The `LINE:COLUMN` in the kernel's own body that leads to the trouble, if that is known.
    position: String,
    message: String,
}

/// Runs the device compiler on the first call. Returns its outcome and, to the first caller only,
/// the items that the crate needs once, such as its image.
pub fn run_once() -> (&'static Outcome, TokenStream) {
    static OUTCOME: OnceLock<Outcome> = OnceLock::new();
    let mut items = TokenStream::new();
    let outcome = OUTCOME.get_or_init(|| match find() {
        Some((compiler, arguments)) => run(&compiler, &arguments, &mut items),
        None => Outcome { missing: Some(NO_COMPILER.into()), ..Outcome::default() },
    });
    (outcome, items)
}

/// The device compiler's path, and rustc's command line. `None` if the crate has no device
/// compiler, or if this process is rustdoc, clippy or rust-analyzer and not rustc.
fn find() -> Option<(PathBuf, Vec<String>)> {
    let rustc =
        std::env::current_exe().ok().filter(|it| it.file_stem() == Some("rustc".as_ref()))?;
    let mut arguments = vec![rustc.to_str()?.to_owned()];
    for argument in std::env::args().skip(1) {
        match argument.strip_prefix('@') {
            Some(file) => {
                arguments.extend(std::fs::read_to_string(file).ok()?.lines().map(Into::into))
            }
            None => arguments.push(argument),
        }
    }
    let folders =
        arguments.iter().filter_map(|it| it.trim_start_matches("-L").strip_prefix("crate="));
    let compiler =
        folders.map(|it| Path::new(it).join("crosslane-compiler")).find(|it| it.exists())?;
    Some((compiler, arguments))
}

/// Runs the compiler, and adds to `items` what its answer calls for.
///
/// The compiler reads the arguments on standard input, since they may be too long for a command
/// line. Its answer is a series of records: a keyword and its fields, each ending in a zero byte.
/// An `image` record comes last, and takes up the rest.
fn run(compiler: &Path, arguments: &[String], items: &mut TokenStream) -> Outcome {
    let mut outcome = Outcome::default();
    let output = match communicate(compiler, &arguments.join("\0")) {
        Ok(output) => output,
        Err(message) => {
            items.extend(quote!(::core::compile_error!(#message);));
            return outcome;
        }
    };
    let mut rest = &output[..];
    loop {
        let mut field = || {
            let (field, after) = rest.split_at(rest.iter().position(|it| *it == 0).unwrap_or(0));
            rest = after.get(1..).unwrap_or_default();
            String::from_utf8_lossy(field).into_owned()
        };
        match &*field() {
            "missing" => outcome.missing = Some(field()),
            "source" => {
                let file = field();
                items.extend(quote!(
                    const _: &[u8] = ::core::include_bytes!(#file);
                ));
            }
            "cpu" => outcome.cpu_only.push(field()),
            "rustc" => items.extend(deferred_error(&field())),
            "error" => match (Error { origin: field(), position: field(), message: field() }) {
                Error { origin, message, .. } if origin.is_empty() => {
                    items.extend(quote!(::core::compile_error!(#message);));
                }
                error => outcome.errors.lock().expect("it is not shared yet").push(error),
            },
            "image" => {
                let (rt, image) = (runtime(), Literal::byte_string(rest));
                items.extend(quote! {
                    #[#rt::linkme::distributed_slice(#rt::IMAGES)]
                    #[linkme(crate = #rt::linkme)]
                    static __IMAGE: &[u8] = #image;
                });
                return outcome;
            }
            _ => return outcome,
        }
    }
}

fn communicate(compiler: &Path, input: &str) -> Result<Vec<u8>, String> {
    use std::io::Write;
    use std::process::Stdio;
    let attempt = || {
        let mut command = Command::new(compiler);
        command.arg("compile").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(input.as_bytes()))?;
        child.wait_with_output()
    };
    let output =
        attempt().map_err(|error| format!("cannot run Crosslane's device compiler: {error}"))?;
    let (status, log) = (output.status, String::from_utf8_lossy(&output.stderr));
    match status.success() {
        true => Ok(output.stdout),
        false => Err(format!("Crosslane's device compiler failed ({status}): {}", log.trim_end())),
    }
}

/// Items that fail the build with `message` during code generation, and so only if the crate has no
/// other error. When the device compile's rustc fails, the cause is nearly always a mistake that
/// the host's rustc is about to report better.
fn deferred_error(message: &str) -> TokenStream {
    // A failed constant, such as a size that breaks a rule, is reported at the same stage as the items
    // below. The assembler runs later still, but shows only one line.
    if let Some(line) = message.lines().find(|it| it.starts_with("error[E0080]")) {
        let line = line.replace(['"', '\\'], "'");
        let directive = format!(".error \"rustc cannot compile this crate for the GPU: {line}\"");
        return quote!(
            mod __fail {
                ::core::arch::global_asm!(#directive, options(raw));
            }
        );
    }
    quote! {
        fn __fail<const LATE: bool>() {
            const { ::core::assert!(!LATE, "{}", #message) }
        }
        #[used]
        static __FAIL: fn() = __fail::<true>;
    }
}

impl Outcome {
    /// A `compile_error!` for each of the kernel's errors that no expansion has shown yet.
    pub fn take_errors(&self, kernel: &Kernel) -> TokenStream {
        let (origin, mut errors) = (kernel.origin(), self.errors.lock().expect("no holder panics"));
        let show = |Error { position, message, .. }| {
            let body = kernel.function.block.to_token_stream();
            let span = token_at(body, &position).unwrap_or(kernel.function.sig.ident.span());
            quote_spanned!(span=> ::core::compile_error!(#message);)
        };
        errors.extract_if(.., |error| error.origin == origin).map(show).collect()
    }
}

/// The span of the token that starts at `position`, which is `LINE:COLUMN`.
fn token_at(tokens: TokenStream, position: &str) -> Option<Span> {
    tokens.into_iter().find_map(|token| {
        let span = token.span().unwrap();
        match token {
            _ if format!("{}:{}", span.line(), span.column()) == position => Some(token.span()),
            TokenTree::Group(group) => token_at(group.stream(), position),
            _ => None,
        }
    })
}
