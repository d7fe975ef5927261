//! The host compile's side of a kernel: its description for the runtime.

use crate::call::{runtime, scalar_offset};
use crate::compiler::{self, Outcome};
use crate::kernel::{Form, Kernel};
use crate::launcher::{Side, instance_type};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;

pub fn side(kernel: &Kernel) -> Side {
    let (rt, ident) = (runtime(), &kernel.function.sig.ident);
    let (outcome, carried) = compiler::run_once();
    let is_cpu_only = kernel.options.is_cpu_only || outcome.cpu_only.contains(&kernel.origin());
    let errors = outcome.take_errors(kernel);
    let (run, instance) = (crate::cpu::run(kernel), instance_type(kernel));

    let (name, is_generic) = (ident.unraw().to_string(), kernel.is_generic());
    let uncompiled = outcome.missing.as_ref().filter(|_| !is_cpu_only).map(|reason| {
        let has_no_listed_instances = kernel.options.instances.is_empty();
        quote! {
            #[#rt::linkme::distributed_slice(#rt::UNCOMPILED)]
            #[linkme(crate = #rt::linkme)]
            static __UNCOMPILED: #rt::Uncompiled =
                #rt::Uncompiled { kernel: #name, reason: #reason, may_be_compiled_elsewhere: #has_no_listed_instances };
        }
    });
    // Only the device compile uses the listed instances, but a mistake in one should show in
    // `cargo check`.
    let instances = kernel.options.instances.iter().filter(|_| is_generic).map(|arguments| {
        quote!(const _: fn() -> &'static #rt::Kernel = <#instance<#arguments> as ::crosslane::Listed>::kernel;)
    });
    let (generics, bounds) = kernel.generics();
    let scalars = kernel.scalars().enumerate().map(|(depth, param)| {
        let (name, ty, offset) =
            (param.name.unraw().to_string(), &param.declared, scalar_offset(kernel, depth));
        quote!(#name => (#offset, ::core::any::TypeId::of::<#ty>()),)
    });
    let items = quote! {
        #carried #errors #uncompiled #run #(#instances)*
        #[allow(unreachable_code, clippy::all)]
        fn __scalar<#generics>(__name: &str) -> ::core::option::Option<(usize, ::core::any::TypeId)> #bounds {
            ::core::option::Option::Some(match __name {
                #(#scalars)*
                _ => return ::core::option::Option::None,
            })
        }
    };

    let description = description(kernel, outcome, is_cpu_only, &name);
    let kernel = if is_generic {
        quote! {
            static __INSTANCES: #rt::Instances = #rt::Instances::new();
            __INSTANCES.get::<Self>(|| #description)
        }
    } else {
        quote! {
            static __KERNEL: #rt::Kernel = #rt::Kernel::new(#description);
            &__KERNEL
        }
    };
    Side { items, kernel }
}

fn description(kernel: &Kernel, outcome: &Outcome, is_cpu_only: bool, name: &str) -> TokenStream {
    let (rt, signature) = (runtime(), &kernel.function.sig);
    let (instance, forwarded) = (instance_type(kernel), kernel.forwarded());
    let form = match &kernel.form {
        Form::Elements { dimensions } => {
            let dimensions = dimensions.clone().unwrap_or(quote!(1));
            quote!(Elements { dimensions: #dimensions })
        }
        Form::Groups { size } => quote!(Groups { size: #size }),
        Form::Task => quote!(Task),
        Form::Gpu => quote!(Gpu),
    };
    let cpu = match kernel.form {
        Form::Gpu => quote!(None),
        _ => quote!(Some(__run::<#forwarded>)),
    };
    let absence = match &outcome.missing {
        _ if is_cpu_only => quote!(CpuOnly),
        Some(reason) => quote!(NotCompiled(#reason)),
        None => quote!(NotInstantiated),
    };
    let (is_unsafe, joins) = (signature.unsafety.is_some(), kernel.options.joins);
    let place =
        quote_spanned!(signature.ident.span()=> file: ::core::file!(), line: ::core::line!());
    quote! {
        #rt::Description {
            id: ::core::any::TypeId::of::<#instance<#forwarded>>(),
            name: #name,
            #place,
            form: #rt::Form::#form,
            fingerprint: __layout::<#forwarded>(),
            is_unsafe: #is_unsafe,
            joins: #joins,
            scalar: __scalar::<#forwarded>,
            cpu: ::core::option::Option::#cpu,
            absence: #rt::Absence::#absence,
        }
    }
}
