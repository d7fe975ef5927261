//! The options in `#[kernel(...)]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{AngleBracketedGenericArguments, Error, Expr, LitInt, Result, Token};

#[derive(Default)]
pub struct Options {
    pub is_task: bool,
    pub is_gpu: bool,
    /// True for `#[kernel(cpu)]`, which gets no GPU code.
    pub is_cpu_only: bool,
    /// The generic arguments of each instance that is compiled whether or not it is used. A kernel
    /// that is not generic has one such instance, with no arguments.
    pub instances: Vec<TokenStream>,
    pub is_fast_math: bool,
    pub joins: bool,
    pub max_registers: Option<usize>,
    /// A constant number of bytes.
    pub group_memory: Option<Expr>,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        let parser = syn::meta::parser(|option| {
            let has_form = options.is_task || options.is_gpu;
            match &*option.path.to_token_stream().to_string() {
                "task" if !has_form => options.is_task = true,
                "gpu" if !has_form => options.is_gpu = true,
                "cpu" => options.is_cpu_only = true,
                "fast_math" => options.is_fast_math = true,
                "joins" => options.joins = true,
                "group_memory" => options.group_memory = Some(option.value()?.parse()?),
                "max_registers" => {
                    let literal: LitInt = option.value()?.parse()?;
                    let count @ 24..=255 = literal.base10_parse()? else {
                        return Err(Error::new_spanned(
                            literal,
                            "`max_registers` is from 24 to 255",
                        ));
                    };
                    options.max_registers = Some(count);
                }
                "instances" => {
                    let list;
                    syn::parenthesized!(list in option.input);
                    type List = Punctuated<AngleBracketedGenericArguments, Token![,]>;
                    let list = List::parse_terminated(&list)?;
                    options.instances.extend(list.iter().map(|it| it.args.to_token_stream()));
                }
                _ => {
                    return Err(option.error(
                        "expected `task` or `gpu`, `cpu`, `instances(...)`, `fast_math`, `joins`, \
                         `max_registers = N` or `group_memory = BYTES`",
                    ));
                }
            }
            Ok(())
        });
        parser.parse2(tokens).map(|()| options)
    }

    /// The most group memory that the kernel's own arrays may take.
    pub fn arena_bytes(&self) -> TokenStream {
        let usual = || quote!(::crosslane::group::MAX_MEMORY);
        self.group_memory.as_ref().map_or_else(usual, ToTokens::to_token_stream)
    }
}
