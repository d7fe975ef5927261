//! What the host's and the device's expansion share: the user's body, and its arguments.

use crate::kernel::{Form, Kernel};
use crate::param::{Buffer, Kind, Param, Primitive, View};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

/// The path through which generated code reaches the runtime and the kernel crate.
pub fn runtime() -> TokenStream {
    quote!(::crosslane::__private)
}

/// The user's function as `__body`, and `__layout`, the fingerprint of its parameters.
pub fn body(kernel: &Kernel) -> TokenStream {
    let rt = runtime();
    let mut signature = kernel.function.sig.clone();
    signature.ident = syn::Ident::new("__body", signature.ident.span());
    let (block, (generics, bounds)) = (&kernel.function.block, kernel.generics());
    // The host's compile never calls the body of a kernel that is for the GPU alone.
    let lints = matches!(kernel.form, Form::Gpu).then(|| quote!(#[allow(dead_code)]));
    let types = kernel.params.iter().filter_map(|param| match &param.kind {
        Kind::Scalar => Some(&param.declared),
        Kind::Buffer(buffer) => Some(&buffer.element),
        Kind::Primitive(primitive) => primitive.contents(),
        Kind::GroupMemory(element) => Some(element),
        _ => None,
    });
    let group = match &kernel.form {
        Form::Groups { size } => quote!(#rt::Group::<#size>::SIZE),
        _ => quote!(),
    };
    let facts =
        types.map(|ty| quote!(::core::mem::size_of::<#ty>(), ::core::mem::align_of::<#ty>()));
    let constants = kernel.windows().flat_map(Param::constants);
    // A point or a patch is found from the item's position, which has to have the same axes.
    let owned = kernel.params.iter().filter(|it| it.is(View::PerPoint) || it.is(View::Patch));
    let checks = owned.map(|param| {
        let (axes, Form::Elements { dimensions }) = (param.axes(), &kernel.form) else { return None };
        let message = "a kernel's `Item`, points and patches have the same number of dimensions";
        Some(quote_spanned!(param.declared.span()=> const { ::core::assert!(#axes == #dimensions, #message) };))
    });
    quote! {
        #[inline(always)] #lints #signature #block

        #[allow(unused_braces, clippy::all)]
        const fn __layout<#generics>() -> u32 #bounds {
            #(#checks)*
            #rt::abi::fingerprint(&[#(#facts,)* #(#constants,)* #group])
        }
    }
}

/// Whether the packed scalars end in a `Shapes`.
pub fn has_shapes(kernel: &Kernel) -> bool {
    kernel.windows().next().is_some() || kernel.group_memory().is_some()
}

/// The `Shapes` in `__args`.
fn shapes(kernel: &Kernel) -> TokenStream {
    kernel.scalars().fold(quote!(__args.scalars), |path, _| quote!(#path.1))
}

pub fn scalars_type(kernel: &Kernel) -> TokenStream {
    let rt = runtime();
    let windows = kernel.windows().count();
    let last = if has_shapes(kernel) { quote!(#rt::Shapes<#windows>) } else { quote!(()) };
    kernel.scalars().rev().fold(last, |rest, param| {
        let ty = &param.declared;
        quote!(#rt::Pair<#ty, #rest>)
    })
}

/// The type of the packed arguments.
pub fn args_type(kernel: &Kernel) -> TokenStream {
    let (rt, spans, scalars) = (runtime(), kernel.buffers().count(), scalars_type(kernel));
    let anchors = kernel.anchored().count();
    quote!(#rt::Args<#spans, #anchors, #scalars>)
}

/// The offset in the packed arguments of the kernel's scalar number `depth`, counted from 0.
pub fn scalar_offset(kernel: &Kernel, depth: usize) -> TokenStream {
    let args = args_type(kernel);
    let path = std::iter::repeat_n(1, depth).chain([0]).map(syn::Index::from);
    quote!(::core::mem::offset_of!(#args, scalars #(.#path)*))
}

/// For a group kernel, statements that define `__group` as the group `__index` of `__count`. `launch` is what
/// `Group::new` takes on this side: on a CPU the chunk and the shortest input's length, and on a GPU
/// the number of groups.
pub fn group_prologue(kernel: &Kernel, launch: &TokenStream) -> Option<TokenStream> {
    let (rt, Form::Groups { size }) = (runtime(), &kernel.form) else { return None };
    let limit = kernel.options.arena_bytes();
    let reserve =
        kernel.group_memory().map(|_| quote!(let mut __reserve = #rt::Reserve::default();));
    Some(quote! {
        #reserve
        let __arena = #rt::Arena::new::<{ #limit }>();
        let mut __group = #rt::Group::<#size>::new(&__arena, #launch, __index);
        let __count = __group.count();
    })
}

/// An expression that calls `__body`, with a kernel's `Turn` and `Grid` set up before it and
/// finished after it. The body gets those by `&mut`, so it cannot forget them; if it unwinds they
/// are never finished.
///
/// The expression needs `__args`, `__spans` and `__halt` in scope and, as the form requires,
/// `__index`, `__position` and `__extent`, or `__group`. `special` may supply the argument for a
/// buffer, given the buffer's number.
pub fn call(
    kernel: &Kernel,
    special: impl Fn(usize, &Buffer) -> Option<TokenStream>,
) -> TokenStream {
    let rt = runtime();
    let (mut spans, mut scalars) = (0.., quote!(__args.scalars));
    let (mut anchors, mut shares) = (0_usize.., 0_u32..);
    let mut anchor = || anchors.next().map(|number| quote!(&__args.anchors[#number]));
    let (mut grid, mut turn) = (None, None);
    let arguments = kernel.params.iter().map(|param| match &param.kind {
        Kind::Primitive(Primitive { owner, arguments }) => {
            let (name, anchor) = (format_ident!("{owner}Ref"), anchor());
            quote!(<::crosslane::sync::#name<'_, #(#arguments),*>>::new(#anchor, __halt))
        }
        Kind::Grid => {
            grid = anchor();
            quote!(&mut __grid)
        }
        Kind::Buffer(buffer) if matches!(buffer.view, View::Turn | View::Shares) => {
            let (number, element) = (spans.next().unwrap_or_default(), &buffer.element);
            let span = quote!(&__spans[#number]);
            if buffer.view == View::Shares {
                let number = shares.next();
                return quote!(::crosslane::sync::Shares::<#element, _>::new(#span, #number, &__state));
            }
            turn = anchor().map(|anchor| (quote!((#anchor, #span)), element));
            quote!(&mut __turn)
        }
        Kind::Scalar => {
            let value = quote!(#scalars.0);
            scalars = quote!(#scalars.1);
            value
        }
        Kind::Item { dimensions } => {
            quote!(#rt::Item::<#dimensions>::new(__index, __position, __extent))
        }
        Kind::Group { .. } => quote!(&mut __group),
        Kind::GroupMemory(element) => {
            let shapes = shapes(kernel);
            quote!(#rt::GroupMemory::<#element>::new(&mut __reserve, #shapes.group_memory))
        }
        Kind::Buffer(buffer) => {
            let number = spans.next().unwrap_or_default();
            special(number, buffer).unwrap_or_else(|| view(kernel, number, param, buffer))
        }
    });
    let (arguments, forwarded): (Vec<_>, _) = (arguments.collect(), kernel.forwarded());
    let mut call = quote!(__body::<#forwarded>(#(#arguments),*));
    if let Some((place, element)) = turn {
        call = quote!({
            let mut __turn = ::crosslane::sync::Turn::<#element>::new(&mut __group, #place, __halt);
            #call;
            __turn.finish(&mut __group);
        });
    }
    if let Some(anchor) = grid {
        call = quote!({
            let __state = #rt::GridState::default();
            let mut __grid = ::crosslane::sync::Grid::new(&__group, (#anchor, &__state), __halt);
            #call;
            __grid.finish(&mut __group);
        });
    }
    call
}

/// The argument for the buffer `number`. Each view borrows from the span, so that a kernel cannot
/// keep it.
pub fn view(kernel: &Kernel, number: usize, param: &Param, buffer: &Buffer) -> TokenStream {
    let (rt, element, len) = (runtime(), &buffer.element, param.per_group());
    let span = quote!(&__spans[#number]);
    let size = match &kernel.form {
        Form::Groups { size } => quote!(#size),
        _ => quote!(),
    };
    let atomics = quote_spanned!(element.span()=> #rt::view::atomics::<#element, _>(#span));
    let (shapes, constants) = (shapes(kernel), param.constants());
    let grid = kernel.windows().position(|it| std::ptr::eq(it, param));
    let (grid, generics) =
        (quote!(#span, &#shapes.layouts[#grid]), quote!(<#element #(, #constants)*>));
    let (views, group) = (quote!(::crosslane::view), quote!(::crosslane::group));
    match (buffer.view, buffer.writes) {
        (View::Window, _) => quote!(#views::View::#generics::new(#grid)),
        (View::PerPoint, _) => quote!(#views::PerPoint::#generics::new(#grid, __position)),
        (View::Patch, _) => quote!(#views::Patch::#generics::new(#grid, __position)),
        (View::PerRow, _) => quote!(#group::PerRow::#generics::new(#grid, __index)),
        (View::PerTile, _) => {
            let is_alone = kernel.buffers().filter(|it| it.1.view == View::PerTile).count() == 1;
            quote!(#group::PerTile::#generics::new(#grid, __index, #is_alone))
        }
        (View::Scatter, _) => quote!(#views::Scatter::#generics::new(#span)),
        (View::Uniform, _) => {
            quote!(#views::Uniform::new(#rt::view::element::<#element>(#span, 0)))
        }
        (View::Total, _) => quote!(::crosslane::total::Total::#generics::new(#span)),
        (View::Element, false) => quote!(#rt::view::element::<#element>(#span, __index)),
        (View::Element, true) => quote!(#rt::view::element_mut::<#element>(#span, __index)),
        (View::Whole, false) => quote!(#rt::view::whole::<#element>(#span)),
        (View::Whole, true) => quote!(#rt::view::whole_mut::<#element>(#span)),
        (View::OneAtomic, _) => quote!(#atomics.get_unchecked(0)),
        (View::AtomicSlice, _) => atomics,
        (View::GroupAtomics, _) => quote!(#rt::Atomics::new(#atomics)),
        (View::PerGroup, _) => quote!(#rt::PerGroup::<#element, #len>::new(#span, __index)),
        (View::PerItem, _) => quote!(#rt::PerItem::<#element>::new(#span, __index, #size)),
        (View::Portion, _) => {
            quote!(#group::Portion::#generics::new(#span, __index, __count, #size))
        }
        (View::Pointer, _) => quote!(__spans[#number].start::<#element>()),
        (View::Shares | View::Turn, _) => unreachable!("`call` makes these"),
    }
}
