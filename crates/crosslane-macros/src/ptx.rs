//! `ptx!`: inline PTX, with the syntax of `asm!`.
//!
//! The device compile is for the host's target, so there the macro becomes an `asm!` on that
//! target's registers. The template's first line tells the device compiler that the rest is PTX,
//! and gives the width of each register operand.

use crosslane_abi::operation::PTX_MARK;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Ident, Result, Token};

/// One of the comma-separated arguments.
#[allow(clippy::large_enum_variant, reason = "there are only a few")]
enum Argument {
    /// A line of the template, or `options(...)`.
    Other(TokenStream),
    Constant {
        name: Option<Ident>,
        value: Expr,
    },
    Register {
        name: Option<Ident>,
        direction: Ident,
        bits: u32,
        value: Expr,
        result: Option<Expr>,
    },
}

fn parse_argument(input: ParseStream<'_>) -> Result<Argument> {
    let is_named = input.peek(Ident) && input.peek2(Token![=]);
    let name = is_named.then(|| input.parse::<Ident>()).transpose()?;
    input.parse::<Option<Token![=]>>()?;
    if input.parse::<Option<Token![const]>>()?.is_some() {
        return Ok(Argument::Constant { name, value: input.parse()? });
    }
    let directions = ["in", "out", "lateout", "inout", "inlateout"];
    if !input.fork().call(Ident::parse_any).is_ok_and(|it| directions.iter().any(|word| it == word))
    {
        return Ok(Argument::Other(input.parse::<Expr>()?.into_token_stream()));
    }
    let (direction, class);
    direction = input.call(Ident::parse_any)?;
    syn::parenthesized!(class in input);
    let bits = match class.parse::<Ident>()? {
        class if class == "reg16" => 16,
        class if class == "reg32" => 32,
        class if class == "reg64" => 64,
        class => return Err(Error::new(class.span(), "expected `reg16`, `reg32` or `reg64`")),
    };
    let value = input.parse()?;
    let result = input.parse::<Option<Token![=>]>>()?.map(|_| input.parse()).transpose()?;
    Ok(Argument::Register { name, direction, bits, value, result })
}

pub fn expand(tokens: TokenStream, is_device: bool) -> Result<TokenStream> {
    let list = |input: ParseStream<'_>| input.parse_terminated(parse_argument, Token![,]);
    let arguments: Vec<_> = list.parse2(tokens)?.into_iter().collect();
    Ok(if is_device { for_device(&arguments) } else { for_host(&arguments) })
}

fn for_device(arguments: &[Argument]) -> TokenStream {
    let (mut mark, mut position) = (String::from(PTX_MARK), 0);
    let mut rewrite = |argument: &Argument| {
        let (name, operand) = match argument {
            Argument::Other(tokens) => return tokens.clone(),
            Argument::Constant { name, value } => (name, quote!(const #value)),
            Argument::Register { name, direction, bits, value, result } => {
                let key = name.as_ref().map_or(position.to_string(), ToString::to_string);
                mark += &format!(" {{{key}}} {bits}");
                let result = result.iter();
                (name, quote!(#direction(reg) #value #(=> #result)*))
            }
        };
        position += 1;
        let name = name.iter();
        quote!(#(#name =)* #operand)
    };
    let arguments: Vec<_> = arguments.iter().map(&mut rewrite).collect();
    quote!(::core::arch::asm!(#mark, #(#arguments),*))
}

/// Uses and assigns the operands as the instruction would, so that the host's compile checks them.
fn for_host(arguments: &[Argument]) -> TokenStream {
    let panic = quote!(::crosslane::gpu::not_on_cpu);
    let steps = arguments.iter().map(|argument| match argument {
        Argument::Other(tokens) if tokens.to_string().contains("noreturn") => {
            quote!(match #panic::<::core::convert::Infallible>() {};)
        }
        Argument::Other(_) => quote!(),
        Argument::Constant { value, .. } => quote!(let _ = #value;),
        Argument::Register { direction, value, result, .. } => {
            let direction = direction.to_string();
            let read = direction.starts_with("in").then(|| quote!(let _ = &(#value);));
            let target = result.as_ref().unwrap_or(value);
            let is_written = direction.ends_with("out") && !matches!(target, Expr::Infer(_));
            let write = is_written.then(|| quote!(#target = #panic();));
            quote!(#read #write)
        }
    });
    quote!({ #panic::<()>(); #(#steps)* })
}
