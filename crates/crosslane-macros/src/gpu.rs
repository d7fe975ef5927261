//! The half of a kernel that the device compile sees: its entry points.

use crate::call::{args_type, body, call, key, runtime};
use crate::kernel::{Form, Kernel};
use crate::param::View;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use std::sync::atomic::{AtomicUsize, Ordering};

pub fn expand(kernel: &Kernel) -> TokenStream {
    let (visibility, name) = (&kernel.function.vis, &kernel.function.sig.ident);
    // A crate's dependencies carry their own PTX, so their entry points are left out of its own.
    let is_root = std::env::var_os("CROSSLANE_DEVICE_COMPILE").is_some()
        && std::env::var_os("CARGO_PRIMARY_PACKAGE").is_some();
    let entries = is_root.then(|| entries(kernel));
    quote! {
        #[cfg(target_os = "cuda")]
        #visibility fn #name() { #entries }
    }
}

fn entries(kernel: &Kernel) -> TokenStream {
    let (rt, args) = (runtime(), args_type(kernel));
    let (generics, bounds) = kernel.generics();
    let is_repeated = matches!(kernel.form, Form::Elements { dimensions: None });
    // A wide entry point calls the body five times, which only a small one is worth.
    let body =
        body(kernel, &if is_repeated { quote!(#[inline]) } else { quote!(#[inline(always)]) });
    let (narrow, wide) = (narrow(kernel), wide(kernel));
    let is_linear = !matches!(kernel.form, Form::Gpu);
    let end = is_linear.then(|| quote!(#rt::entry::end(&__header);));

    let entries = kernel.instances.iter().enumerate().map(|(number, instance)| {
        let (key, line, file) = key(kernel, number);
        let entry = |width: TokenStream, run: TokenStream| {
            let symbol = symbol(kernel);
            quote! {
                const _: () = {
                    #[unsafe(export_name = #symbol)]
                    unsafe extern "ptx-kernel" fn __entry(
                        __header: #rt::abi::Header,
                        __args: <() as __Packed<#number>>::Args,
                    ) {
                        unsafe {
                            #rt::announce!(#key, #line, #file, __layout::<#instance>(), __threads::<#instance>(), #width);
                            #rt::entry::begin::<#is_linear>(&__header);
                            #run(&__header, &__args);
                            #end
                        }
                    }
                };
            }
        };
        let narrow = entry(quote!(0), quote!(__narrow::<#instance>));
        let width = quote!(__width::<#instance>());
        let wide = wide.is_some().then(|| entry(width.clone(), quote!(__wide::<{ #width }, #instance>)));
        quote! {
            impl __Packed<#number> for () {
                type Args = <__Instance<#instance> as __Packed<0>>::Args;
            }
            #narrow #wide
        }
    });
    let marker = crate::launcher::marker(kernel, &quote!(), &format_ident!("__Instance"));
    let forwarded = kernel.forwarded();
    let threads = match &kernel.form {
        Form::Elements { .. } => quote!(#rt::abi::BLOCK),
        Form::Groups { size } => quote!(#size),
        Form::Task => quote!(1),
        Form::Gpu => quote!(0),
    };
    quote! {
        #body
        const fn __threads<#generics>() -> usize #bounds { #threads }
        // The argument type of each instantiation, with the generic arguments put in.
        trait __Packed<const N: usize> { type Args; }
        #marker
        impl<#generics> __Packed<0> for __Instance<#forwarded> #bounds { type Args = #args; }

        #[inline(always)]
        unsafe fn __narrow<#generics>(__header: &#rt::abi::Header, __args: &#args) #bounds {
            let __halt = #rt::Halt::new();
            unsafe { #narrow }
        }
        #wide
        #(#entries)*
    }
}

/// A name that PTX allows and that no other entry point of this crate has.
fn symbol(kernel: &Kernel) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let name = kernel.function.sig.ident.to_string();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    // Relaxed: the counter orders nothing.
    format!("{name}_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// One item for each thread.
fn narrow(kernel: &Kernel) -> TokenStream {
    let (rt, call) = (runtime(), call(kernel, |_, _| None));
    match &kernel.form {
        Form::Task | Form::Gpu => quote!(let __index = 0_usize; #call;),
        Form::Elements { dimensions } => {
            let dimensions = dimensions.clone().unwrap_or(quote!(1));
            quote! {
                let (__index, __extent) = (#rt::entry::thread(), __header.extent);
                if __index < __extent[..#dimensions].iter().product() {
                    let __position = #rt::entry::position::<#dimensions>(__index, __extent);
                    #call;
                }
            }
        }
        Form::Groups { size } => {
            let group = group(kernel, size, false);
            quote!(let __index = #rt::entry::block(); #group)
        }
    }
}

/// Runs the group `__index`.
fn group(kernel: &Kernel, size: &TokenStream, follows: bool) -> TokenStream {
    let (rt, call) = (runtime(), call(kernel, |_, _| None));
    quote! {
        let __arena = #rt::Arena::default();
        let mut __group = #rt::Group::<#size>::new(&__arena, __header, __index, #follows);
        #call;
    }
}

/// Defines `__width` and `__wide`, if the kernel's form has a wide entry point.
fn wide(kernel: &Kernel) -> Option<TokenStream> {
    let (rt, args, (generics, bounds)) = (runtime(), args_type(kernel), kernel.generics());
    let (width, work) = match &kernel.form {
        _ if kernel.anchored().next().is_some() => return None,
        Form::Elements { dimensions: None } => wide_elements(kernel),
        // Several groups for each block, which spreads the cost of starting one.
        Form::Groups { size } => {
            let group = group(kernel, size, true);
            let work = quote! {
                let __first = #rt::entry::block() * __W;
                for __index in __first..__header.extent[0].min(__first + __W) { #group }
            };
            (quote!(16), work)
        }
        _ => return None,
    };
    Some(quote! {
        const fn __width<#generics>() -> usize #bounds { #width }

        #[inline(always)]
        unsafe fn __wide<const __W: usize, #generics>(__header: &#rt::abi::Header, __args: &#args)
            #bounds
        {
            unsafe { #work }
        }
    })
}

/// Several consecutive items for each thread, whose elements move 16 bytes at a time.
fn wide_elements(kernel: &Kernel) -> (TokenStream, TokenStream) {
    let rt = runtime();
    let (mut sizes, mut loads, mut stores) = (Vec::new(), Vec::new(), Vec::new());
    for (number, (_, buffer)) in kernel.buffers().enumerate() {
        let (values, element) = (format_ident!("__values_{number}"), &buffer.element);
        let address = quote!(__args.spans[#number].start::<#element>().add(__first));
        if buffer.view == View::Element {
            sizes.push(quote!(::core::mem::size_of::<#element>()));
            loads.push(quote!(let mut #values = #rt::entry::load_wide::<#element, __W>(#address);));
            stores
                .extend(buffer.writes.then(|| quote!(#rt::entry::store_wide(#address, #values);)));
        }
    }
    let calls = (0..4_usize).map(|lane| {
        let call = call(kernel, |number, buffer| {
            let values = format_ident!("__values_{number}");
            let mutable = buffer.writes.then(|| quote!(mut));
            (buffer.view == View::Element).then(|| quote!(&#mutable #values[#lane % __W]))
        });
        quote!(if #lane < __W { #call; })
    });
    let tail = call(kernel, |_, _| None);
    let work = quote! {
        let (__first, __len) = (#rt::entry::thread() * __W, __header.extent[0]);
        if __W == 1 {
        } else if __first + __W <= __len {
            #(#loads)* #(#calls)* #(#stores)*
        } else {
            for __index in __first..__len { #tail; }
        }
    };
    (quote!(#rt::abi::width(&[#(#sizes),*])), work)
}
