//! The function that runs a chunk of a launch on the CPU.

use crate::call::{args_type, call, group_prologue, runtime, view};
use crate::kernel::{Form, Kernel};
use crate::param::{Buffer, View};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

/// Defines `__run`, unless the kernel is for the GPU alone.
pub fn run(kernel: &Kernel) -> Option<TokenStream> {
    let (rt, args) = (runtime(), args_type(kernel));
    let ((generics, bounds), forwarded) = (kernel.generics(), kernel.forwarded());

    // Element buffers and read-only slices become slice parameters of the loop's function, which
    // tells the vectoriser that they do not overlap.
    let by_element = matches!(kernel.form, Form::Elements { .. });
    let is_slice = |buffer: &Buffer| {
        buffer.view == View::Whole && !buffer.writes || buffer.view == View::Element && by_element
    };
    let slices = || kernel.buffers().enumerate().filter(|(_, (_, buffer))| is_slice(buffer));
    let lengths = slices().map(|(number, _)| format_ident!("__slice_{number}"));
    let shortest = lengths.map(|name| quote!(#name.len())).reduce(|a, b| quote!(#a.min(#b)));
    let shortest = shortest.unwrap_or(quote!(0));
    let slices = slices().map(|(number, (param, buffer))| {
        let (name, element) = (format_ident!("__slice_{number}"), &buffer.element);
        let part = quote!(&__spans[#number], &__chunk.range);
        match (buffer.view, buffer.writes) {
            (View::Element, true) => quote!(#name: &mut [#element] = #rt::view::part_mut(#part)),
            (View::Element, false) => quote!(#name: &[#element] = #rt::view::part(#part)),
            _ => {
                let whole = view(kernel, number, param, buffer);
                quote!(#name: &[#element] = #whole)
            }
        }
    });
    let call = call(kernel, |number, buffer| {
        let name = format_ident!("__slice_{number}");
        is_slice(buffer).then(|| match (buffer.view, buffer.writes) {
            (View::Element, true) => quote!(#name.get_unchecked_mut(__offset)),
            (View::Element, false) => quote!(#name.get_unchecked(__offset)),
            _ => quote!(#name),
        })
    });

    let group = group_prologue(kernel, &quote!((__chunk, #shortest)));
    let work = match &kernel.form {
        Form::Gpu => return None,
        Form::Task => quote!(let __index = 0_usize; #call;),
        Form::Elements { dimensions } => {
            let dimensions = dimensions.clone().unwrap_or(quote!(1));
            quote! {
                let __extent = __chunk.extent;
                __chunk.items::<#dimensions>(#[inline(always)] |__offset, __index, __position| #call);
            }
        }
        Form::Groups { size } => quote! {
            for __index in __chunk.range.clone() {
                #group
                __chunk.blame.run(__index * #size, #[inline(always)] || #call);
            }
        },
    };
    Some(quote! {
        // SAFETY: the runtime passes the arguments that the launcher packed, checked against the
        // range, and gives each item to one thread while no other command uses the buffers.
        #[allow(unused_unsafe, unused_braces, clippy::all, clippy::restriction)]
        unsafe fn __run<#generics>(__args: *const u8, __chunk: &#rt::Chunk) #bounds {
            unsafe {
                let __args = &*__args.cast::<#args>();
                let __spans = &__args.spans;
                #rt::cpu_variants!(
                    __chunk.isa, [#generics] [#bounds] [#forwarded]
                    (__args: &#args = __args, __chunk: &#rt::Chunk = __chunk #(, #slices)*)
                    {
                        let (__spans, __halt) = (&__args.spans, #rt::Halt::new(__chunk));
                        unsafe { #work }
                    }
                )
            }
        }
    })
}
