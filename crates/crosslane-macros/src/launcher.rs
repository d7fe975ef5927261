//! The launcher, which is the function that replaces a kernel and makes a launch, and the type that
//! names an instance.
//!
//! Both compiles get the same items under the same names, apart from those inside the launcher. A
//! `TypeId` depends on the order of the items around its type, and has to be equal in both.

use crate::call::{body, has_shapes, runtime, scalars_type};
use crate::kernel::{Form, Kernel};
use crate::param::{Buffer, Kind, Param, Primitive, View};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{GenericParam, Ident};

/// What differs between the host's compile and the device's.
pub struct Side {
    /// Items for the inside of the launcher.
    pub items: TokenStream,
    /// The body of `Listed::kernel`.
    pub kernel: TokenStream,
}

/// Whether the kernel's name is also a type. A generic kernel needs one for `Listed` bounds, and a
/// kernel with a primitive for asking how many of its groups fit on a device.
fn has_public_type(kernel: &Kernel) -> bool {
    kernel.is_generic() || kernel.anchored().next().is_some()
}

/// The type whose `TypeId` names an instance, without its generic arguments.
pub fn instance_type(kernel: &Kernel) -> Ident {
    if has_public_type(kernel) {
        kernel.function.sig.ident.clone()
    } else {
        format_ident!("__Kernel")
    }
}

/// `impl TRAIT for` every instance of the kernel, up to the opening brace.
pub fn impl_for_instances(kernel: &Kernel, name: &TokenStream) -> TokenStream {
    let ((generics, _), forwarded) = (kernel.generics(), kernel.forwarded());
    let (declared, instance) = (&kernel.function.sig.generics, instance_type(kernel));
    let bounds = declared.where_clause.iter().flat_map(|it| &it.predicates);
    let types = declared.type_params().map(|param| &param.ident);
    quote!(impl<#generics> #name for #instance<#forwarded> where #(#bounds,)* #(#types: 'static,)*)
}

pub fn expand(kernel: &Kernel, Side { items, kernel: lookup }: Side) -> TokenStream {
    let rt = runtime();
    let function = &kernel.function;
    let (attributes, visibility) = (&function.attrs, &function.vis);
    let (name, unsafety) = (&function.sig.ident, &function.sig.unsafety);
    let ((generics, _), forwarded) = (kernel.generics(), kernel.forwarded());
    let instance = instance_type(kernel);
    let (outer_type, inner_type) = if has_public_type(kernel) {
        let doc = format!("Names the kernel [`{name}()`], or one of its instances, as a type.");
        let declaration = declare(kernel, &quote!(#visibility));
        (quote!(#[doc = #doc] #declaration), quote!())
    } else {
        (quote!(), declare(kernel, &quote!()))
    };
    let bounds = function.sig.generics.where_clause.iter().flat_map(|it| &it.predicates);
    let listed = kernel.is_generic().then(|| quote!(#instance<#forwarded>: ::crosslane::Listed));

    let inputs = kernel.params.iter().filter_map(input);
    let bindings = kernel.buffers().map(|(param, buffer)| binding(kernel, param, buffer));
    let (shapes, demands) = (shapes(kernel), demands(kernel));
    let scalars = kernel.scalars().rev().fold(quote!(__shapes), |rest, param| {
        let (name, ty) = (&param.name, &param.declared);
        let checked = quote_spanned!(ty.span()=> #rt::scalar::<#ty>(#name));
        quote!(#rt::Pair(#checked, #rest))
    });
    let (spans, packed) = (kernel.buffers().count(), scalars_type(kernel));
    let links: Vec<_> = kernel.anchored().map(link).collect();
    let anchors = links.len();
    let (output, dimensions) = output(kernel);
    let (body, listing) = (body(kernel), impl_for_instances(kernel, &quote!(::crosslane::Listed)));
    quote! {
        #outer_type

        #(#attributes)*
        #[inline]
        #[allow(clippy::multiple_bound_locations, clippy::let_unit_value)]
        #visibility #unsafety fn #name<'buffers, #generics>(#(#inputs),*)
            -> ::crosslane::launch::#output<'buffers, #rt::Packed<'buffers, #spans, #anchors, #packed>, #dimensions>
        where #(#bounds,)* #listed
        {
            #inner_type #body #items
            // SAFETY: `kernel` returns the description of this very instance.
            #[allow(non_local_definitions)]
            unsafe #listing {
                #[inline]
                fn kernel() -> &'static #rt::Kernel { #lookup }
            }
            let __links = [#(#links),*];
            let __shapes = #shapes;
            let __packed = #rt::Packed::new([#(#bindings),*], __links, #scalars);
            let __kernel = <#instance<#forwarded> as ::crosslane::Listed>::kernel();
            // SAFETY: the bindings and scalars follow the parameters that the kernel's code unpacks.
            unsafe { ::crosslane::launch::#output::new(__kernel, __packed) #demands }
        }
    }
}

/// The last of the packed scalars.
fn shapes(kernel: &Kernel) -> TokenStream {
    let (rt, names) = (runtime(), kernel.windows().map(|it| &it.name));
    let len = kernel.group_memory().map_or(quote!(0), |(Param { name, .. }, _)| quote!(#name));
    match has_shapes(kernel) {
        true => {
            quote!(#rt::Shapes { layouts: [#(#rt::Windowed::layout(&#names)),*], group_memory: #len })
        }
        false => quote!(()),
    }
}

/// The extent of the part of a window that each item or group writes, if the parameter is such a part.
fn share(param: &Param, layout: &TokenStream) -> Option<TokenStream> {
    let constants = param.constants();
    Some(match param.buffer()?.view {
        View::PerPoint | View::Patch => quote!(Items(#layout.patch)),
        View::PerRow => quote!(Rows),
        View::PerTile => quote!(Tiles(const {
            ::core::assert!(#(#constants != 0)&&*, "a tile has at least one element");
            [#(#constants),*]
        })),
        _ => return None,
    })
}

/// Calls of methods that tell the launch what its parameters ask of its range and its group memory.
fn demands(kernel: &Kernel) -> TokenStream {
    let rt = runtime();
    let ranges = kernel.windows().enumerate().filter_map(|(number, param)| {
        let (layout, name) = (quote!(__shapes.layouts[#number]), param.name.to_string());
        share(param, &layout)
            .map(|share| quote!(.covering(#name, #layout.extent, #rt::Division::#share)))
    });
    let memory = kernel.group_memory().map(|(Param { name, .. }, element)| {
        quote!(.reserving(::core::mem::size_of::<#element>().saturating_mul(#name)))
    });
    quote!(#(#ranges)* #memory)
}

/// An empty struct with the kernel's generic parameters.
fn declare(kernel: &Kernel, visibility: &TokenStream) -> TokenStream {
    let (name, generics) = (instance_type(kernel), &kernel.function.sig.generics);
    let types = generics.type_params().map(|param| &param.ident);
    let params = generics.params.iter().map(|param| match param {
        GenericParam::Type(param) => {
            let name = &param.ident;
            quote!(#name)
        }
        other => quote!(#other),
    });
    quote! {
        #[allow(non_camel_case_types, dead_code)]
        #visibility struct #name<#(#params),*> {
            types: ::core::marker::PhantomData<(#(#types,)*)>,
        }
    }
}

/// The launcher's parameter for a kernel's parameter, if it takes an argument.
fn input(param: &Param) -> Option<TokenStream> {
    let (name, declared) = (&param.name, &param.declared);
    match &param.kind {
        Kind::Scalar => Some(quote!(#name: #declared)),
        Kind::GroupMemory(_) => Some(quote!(#name: usize)),
        Kind::Buffer(buffer) if param.axes().is_some() => {
            let (element, axes) = (&buffer.element, param.axes());
            let window = match buffer.view {
                View::Window => quote!(Window),
                View::Patch => quote!(Patches),
                _ => quote!(WindowMut),
            };
            Some(quote!(#name: ::crosslane::memory::#window<'buffers, #element, #axes>))
        }
        Kind::Primitive(Primitive { owner, arguments }) => {
            let owner = Ident::new(owner, declared.span());
            Some(quote!(#name: &'buffers ::crosslane::sync::#owner<#(#arguments),*>))
        }
        Kind::Buffer(buffer) if buffer.view == View::Turn => {
            let element = &buffer.element;
            Some(quote!(#name: &'buffers mut ::crosslane::sync::Turnstile<#element>))
        }
        Kind::Buffer(buffer) if buffer.global.is_none() => {
            let element = &buffer.element;
            let source = if buffer.writes { quote!(IntoSliceMut) } else { quote!(IntoSlice) };
            Some(quote!(#name: impl ::crosslane::#source<'buffers, Element = #element>))
        }
        _ => None,
    }
}

fn link(param: &Param) -> TokenStream {
    let (rt, name) = (runtime(), &param.name);
    match param.kind {
        Kind::Grid => quote!(#rt::Link::grid()),
        _ => quote!(#rt::Link::to(&*#name)),
    }
}

fn binding(kernel: &Kernel, param: &Param, buffer: &Buffer) -> TokenStream {
    let (rt, name, element) = (runtime(), &param.name, &buffer.element);
    let role = match (buffer.view, &kernel.form) {
        (View::OneAtomic | View::Uniform | View::Total, _) | (View::Element, Form::Task) => {
            quote!(One)
        }
        (View::Element | View::PerItem, _) => quote!(PerItem),
        (View::PerGroup, _) => {
            let len = param.per_group();
            quote!(PerGroup(#len))
        }
        _ => quote!(Whole),
    };
    let (label, writes) = (name.to_string(), buffer.writes);
    let parameter =
        quote!(&#rt::Parameter { name: #label, role: #rt::Role::#role, writes: #writes });
    let (constructor, source) = match (&buffer.global, writes) {
        (Some(global), _) => ("global", quote!(&#global)),
        (None, _) if buffer.view == View::Turn => ("turnstile", quote!(&*#name)),
        (None, _) if param.axes().is_some() => ("window", quote!(#name)),
        (None, true) => ("write", quote!(::crosslane::IntoSliceMut::into_slice_mut(#name))),
        (None, false) => ("read", quote!(::crosslane::IntoSlice::into_slice(#name))),
    };
    let constructor = Ident::new(constructor, element.span());
    quote_spanned!(element.span()=> #rt::Binding::#constructor::<#element>(#parameter, #source))
}

/// The name of the launcher's result type, and its dimensions if it has any: a launch, or a type
/// that becomes one once it is given a range.
fn output(kernel: &Kernel) -> (TokenStream, Option<&TokenStream>) {
    let gives_range =
        [View::PerPoint, View::Patch, View::PerRow, View::PerTile].map(|it| kernel.has(it));
    match &kernel.form {
        _ if gives_range.contains(&true) => (quote!(Launch), None),
        Form::Elements { dimensions: Some(dimensions) }
            if dimensions.to_string() != "1" || !kernel.has(View::Element) =>
        {
            (quote!(NeedsRange), Some(dimensions))
        }
        Form::Groups { .. } if !kernel.has(View::PerGroup) && !kernel.has(View::PerItem) => {
            (quote!(NeedsGroups), None)
        }
        Form::Gpu => (quote!(NeedsGrid), None),
        _ => (quote!(Launch), None),
    }
}
