//! The device compile's side of a kernel: its body for one thread, and its descriptor.

use crate::call::{args_type, call, group_prologue, runtime, scalar_offset};
use crate::kernel::{Form, Kernel};
use crate::launcher::{Side, impl_for_instances, instance_type};
use crate::param::{Kind, Param, View};
use crosslane_abi::descriptor::CARRIER_SECTION;
use crosslane_abi::descriptor::DEVICE_COMPILE;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use std::io::Write;
use syn::ext::IdentExt;

pub fn is_compiling() -> bool {
    std::env::var_os(DEVICE_COMPILE).is_some()
}

/// A marker that tells a dependent crate's device compile that this crate has the GPU code of its
/// own instances.
pub fn carrier() -> TokenStream {
    quote! {
        #[used]
        #[unsafe(link_section = #CARRIER_SECTION)]
        static __CARRIER: u8 = 0;
    }
}

fn list(kernel: &Kernel) -> std::io::Result<()> {
    let path = std::env::var_os(DEVICE_COMPILE).unwrap_or_default();
    writeln!(std::fs::File::options().append(true).create(true).open(path)?, "{}", kernel.origin())
}

pub fn side(kernel: &Kernel) -> Side {
    let (rt, instance, carrier) = (runtime(), instance_type(kernel), carrier());
    if let Err(error) = list(kernel) {
        let message = format!("cannot list the kernel for the device compiler: {error}");
        return Side { items: quote!(), kernel: quote!(::core::compile_error!(#message)) };
    }
    // Nothing ever runs the device compile's `Listed::kernel`, but it must not look as if it
    // diverged: rustc would then leave out the launches that follow its call.
    if kernel.options.is_cpu_only {
        return Side {
            items: carrier,
            kernel: quote!(unsafe { &*::core::hint::black_box(::core::ptr::dangling()) }),
        };
    }
    let lookup = quote!(unsafe { ::core::mem::transmute(#rt::describe::describe::<Self>()) });
    let (function, descriptor) = (function(kernel), descriptor(kernel));
    let (described, instances) =
        (impl_for_instances(kernel, &quote!(#rt::describe::Described)), &kernel.options.instances);
    let items = quote! {
        #carrier #function
        #described {
            const DESCRIPTOR: &'static #rt::abi::descriptor::Descriptor = &#descriptor;
        }
        #[used]
        static __LISTED: &[fn() -> &'static #rt::abi::descriptor::Descriptor] =
            &[#(#rt::describe::describe::<#instance<#instances>>),*];
    };
    Side { items, kernel: lookup }
}

/// Defines `__device`, with the parameters that `Descriptor::body` lists.
fn function(kernel: &Kernel) -> TokenStream {
    let (rt, args, (generics, bounds)) = (runtime(), args_type(kernel), kernel.generics());
    let numbers = 0..kernel.buffers().count();
    let addresses: Vec<_> = numbers.clone().map(|it| format_ident!("__address_{it}")).collect();
    let count = addresses.len();
    // The entry point has already advanced each element's address to this item's, hence index 0.
    let call = call(kernel, |number, buffer| {
        let (element, span) = (&buffer.element, quote!(&__spans[#number]));
        let view = if buffer.writes { quote!(element_mut) } else { quote!(element) };
        (buffer.view == View::Element).then(|| quote!(#rt::view::#view::<#element>(#span, 0)))
    });
    let group = group_prologue(kernel, &quote!(__width));
    quote! {
        unsafe extern "C-unwind" fn __device<#generics>(
            __index: usize,
            __x: usize, __y: usize, __z: usize,
            __width: usize, __height: usize, __depth: usize,
            __args: &#args,
            #(#addresses: *mut u8,)*
        ) #bounds {
            let (__position, __extent) = ([__x, __y, __z], [__width, __height, __depth]);
            let __halt = #rt::Halt::default();
            let __spans: [#rt::abi::Span; #count] =
                [#(#rt::abi::Span { address: #addresses, len: __args.spans[#numbers].len }),*];
            unsafe { #group #call; }
        }
    }
}

fn descriptor(kernel: &Kernel) -> TokenStream {
    let (rt, args, forwarded) = (runtime(), args_type(kernel), kernel.forwarded());
    let (abi, signature) = (quote!(#rt::abi::descriptor), &kernel.function.sig);
    let name = signature.ident.unraw().to_string();
    let name = match kernel.is_generic() {
        true => quote!(#rt::describe::type_name::<Self>()),
        false => quote!(#abi::Text::new(#name)),
    };
    let (form, size) = match &kernel.form {
        Form::Elements { dimensions } => {
            (quote!(ELEMENTS), dimensions.clone().unwrap_or(quote!(0)))
        }
        Form::Groups { size } => (quote!(GROUPS), size.clone()),
        Form::Task => (quote!(TASK), quote!(0)),
        Form::Gpu => (quote!(GPU), quote!(0)),
    };
    let (origin, is_unsafe) = (kernel.origin(), signature.unsafety.is_some());
    let parameters = parameters(kernel);
    let count = parameters.len();
    let (is_fast_math, arena_bytes) = (kernel.options.is_fast_math, kernel.options.arena_bytes());
    let max_registers = kernel.options.max_registers.unwrap_or(0);
    let takes_group_memory = kernel.group_memory().is_some();
    quote! {
        #abi::Descriptor {
            id: ::core::any::TypeId::of::<Self>(),
            body: __device::<#forwarded> as *const (),
            name: #name,
            origin: #abi::Text::new(#origin),
            form: #abi::Descriptor::#form,
            size: #size,
            is_unsafe: #is_unsafe as usize,
            is_fast_math: #is_fast_math as usize,
            max_registers: #max_registers,
            arena_bytes: #arena_bytes,
            takes_group_memory: #takes_group_memory as usize,
            fingerprint: __layout::<#forwarded>() as usize,
            argument_bytes: ::core::mem::size_of::<#args>(),
            parameters: <[#abi::Parameter]>::as_ptr(&[#(#parameters),*]),
            parameter_count: #count,
        }
    }
}

/// The descriptors of the parameters, in the order of the packed arguments: buffers, primitives,
/// scalars.
fn parameters(kernel: &Kernel) -> Vec<TokenStream> {
    let (rt, args) = (runtime(), args_type(kernel));
    let describe = |param: &Param, ty: TokenStream, kind: TokenStream, offset: TokenStream| {
        let (name, writes) =
            (param.name.unraw().to_string(), param.buffer().is_some_and(|it| it.writes));
        let kind = quote!(#rt::abi::descriptor::Parameter::#kind);
        quote!(const { #rt::describe::parameter::<#ty>(#name, #kind, #offset, #writes) })
    };
    let buffers = kernel.buffers().enumerate().map(|(number, (param, buffer))| {
        let kind = match (buffer.view, &kernel.form) {
            (View::Element, Form::Elements { .. } | Form::Task) => quote!(ELEMENT),
            (View::Pointer, _) => quote!(POINTER),
            (View::Portion, _) => quote!(PORTION),
            _ => quote!(BUFFER),
        };
        let element = &buffer.element;
        describe(
            param,
            quote!(#element),
            kind,
            quote!(#number * ::core::mem::size_of::<#rt::abi::Span>()),
        )
    });
    let primitives = kernel.anchored().enumerate().map(|(number, param)| {
        let ty = match &param.kind {
            Kind::Primitive(_) => &param.declared,
            _ => match &param.declared {
                syn::Type::Reference(reference) => &reference.elem,
                other => other,
            },
        };
        let first = quote!(::core::mem::offset_of!(#args, anchors));
        describe(
            param,
            quote!(#ty),
            quote!(PRIMITIVE),
            quote!(#first + #number * ::core::mem::size_of::<#rt::Anchor>()),
        )
    });
    let scalars = kernel.scalars().enumerate().map(|(depth, param)| {
        let ty = &param.declared;
        describe(param, quote!(#ty), quote!(SCALAR), scalar_offset(kernel, depth))
    });
    buffers.chain(primitives).chain(scalars).collect()
}
