//! What each parameter of a kernel means.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use std::ops::RangeInclusive;
use syn::{Error, GenericArgument, Ident, Pat, PatType, Path, PathArguments, Result, Type};

pub struct Param {
    /// The name in the launcher's signature.
    pub name: Ident,
    pub declared: Type,
    pub kind: Kind,
}

pub enum Kind {
    Scalar,
    /// `Item<D>`.
    Item {
        dimensions: TokenStream,
    },
    /// `&mut Group<N>`.
    Group {
        size: TokenStream,
    },
    Buffer(Box<Buffer>),
    /// `BarrierRef<S>` and the like.
    Primitive(Primitive),
    /// `&mut Grid`.
    Grid,
    /// `GroupMemory<T>`.
    GroupMemory(Box<Type>),
}

pub struct Primitive {
    /// The name of the host's type for the primitive, in `crosslane::sync`.
    pub owner: &'static str,
    pub arguments: Vec<GenericArgument>,
}

const PRIMITIVES: [&str; 7] = [
    "Barrier",
    "Channel",
    "CountingSemaphore",
    "Mutex",
    "Semaphore",
    "SemaphoreArray",
    "WaitGroup",
];

impl Primitive {
    /// The type of a channel's items or of a mutex's value.
    pub fn contents(&self) -> Option<&Type> {
        match self.arguments.first().filter(|_| matches!(self.owner, "Channel" | "Mutex"))? {
            GenericArgument::Type(contents) => Some(contents),
            _ => None,
        }
    }
}

pub struct Buffer {
    pub element: Type,
    pub view: View,
    pub writes: bool,
    /// The static named by `#[global(...)]`, which takes the place of an argument.
    pub global: Option<Path>,
}

/// How a kernel sees a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// `&T` or `&mut T`.
    Element,
    /// `&[T]` or `&mut [T]`.
    Whole,
    /// `&Atomic<T>`.
    OneAtomic,
    /// `&[Atomic<T>]`.
    AtomicSlice,
    /// `Atomics<T>`.
    GroupAtomics,
    PerGroup,
    PerItem,
    Portion,
    /// `*const T` or `*mut T`.
    Pointer,
    /// `Shares<T, LEN>`.
    Shares,
    /// `&mut Turn<T>`.
    Turn,
    /// `View<T, D>`.
    Window,
    PerPoint,
    Patch,
    PerRow,
    PerTile,
    Scatter,
    Uniform,
    Total,
}

/// The parameters that are known by name: each with its numbers of generic arguments, of which the
/// first is the element's type, and whether it writes.
const NAMED: [(&str, View, RangeInclusive<usize>, bool); 13] = [
    ("PerGroup", View::PerGroup, 1..=2, true),
    ("PerItem", View::PerItem, 1..=1, true),
    ("Portion", View::Portion, 1..=1, false),
    ("Atomics", View::GroupAtomics, 1..=2, true),
    ("Shares", View::Shares, 1..=2, true),
    ("View", View::Window, 2..=2, false),
    ("PerPoint", View::PerPoint, 2..=2, true),
    ("Patch", View::Patch, 2..=2, true),
    ("PerRow", View::PerRow, 1..=1, true),
    ("PerTile", View::PerTile, 3..=3, true),
    ("Scatter", View::Scatter, 1..=1, true),
    ("Uniform", View::Uniform, 1..=1, false),
    ("Total", View::Total, 1..=1, true),
];

impl View {
    fn is_window(self) -> bool {
        matches!(self, Self::Window | Self::PerPoint | Self::Patch | Self::PerRow | Self::PerTile)
    }
}

impl Param {
    /// Classifies a parameter, and removes any `#[global]` attribute from it.
    pub fn parse(position: usize, input: &mut PatType) -> Result<Self> {
        let name = match &*input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument_{position}"),
        };
        let declared = strip_parentheses(&input.ty).clone();
        let mut kind = classify(&declared)?;
        for attribute in std::mem::take(&mut input.attrs) {
            match &mut kind {
                _ if attribute.path().is_ident("cfg") => {
                    let message = "a kernel's parameters cannot be conditional";
                    return Err(Error::new_spanned(attribute, message));
                }
                _ if !attribute.path().is_ident("global") => input.attrs.push(attribute),
                Kind::Buffer(buffer) if buffer.view.is_window() => {
                    let message = "a global has no shape; take it as `&[T]`";
                    return Err(Error::new_spanned(attribute, message));
                }
                Kind::Buffer(buffer) => buffer.global = Some(attribute.parse_args()?),
                _ => {
                    let message = "`#[global]` belongs on a buffer parameter, such as `&[T]`";
                    return Err(Error::new_spanned(attribute, message));
                }
            }
        }
        Ok(Self { name, declared, kind })
    }

    /// Recognises `&mut Turn<T>` and `&mut Grid`. Only a group kernel calls this: it has no element
    /// parameters, whereas elsewhere these could be elements of the user's own types.
    pub fn reclassify_for_group(&mut self) {
        let Kind::Buffer(buffer) = &mut self.kind else { return };
        if buffer.view == View::Element && buffer.writes && buffer.global.is_none() {
            if let Some(element) = first_type(&buffer.element, "Turn") {
                (buffer.element, buffer.view) = (element.clone(), View::Turn);
            } else if arguments(&buffer.element, "Grid").is_some_and(|it| it.is_empty()) {
                self.kind = Kind::Grid;
            }
        }
    }

    /// Whether the parameter has an anchor in the packed arguments.
    pub fn is_anchored(&self) -> bool {
        matches!(self.kind, Kind::Primitive(_) | Kind::Grid) || self.is(View::Turn)
    }

    /// The generic arguments after the element's type, of a parameter that is known by name.
    pub fn constants(&self) -> Vec<TokenStream> {
        let all = NAMED.iter().find_map(|(name, ..)| arguments(&self.declared, name));
        all.into_iter().flatten().skip(1).map(ToTokens::to_token_stream).collect()
    }

    /// The `LEN` of a `PerGroup<T, LEN>`.
    pub fn per_group(&self) -> TokenStream {
        self.constants().pop().unwrap_or(quote!(1))
    }

    /// The dimensions of the window that the parameter takes, if it takes one.
    pub fn axes(&self) -> Option<TokenStream> {
        match self.buffer()?.view {
            View::Window | View::PerPoint | View::Patch => self.constants().pop(),
            View::PerRow | View::PerTile => Some(quote!(2)),
            _ => None,
        }
    }

    pub fn is(&self, view: View) -> bool {
        self.buffer().is_some_and(|buffer| buffer.view == view)
    }

    pub fn buffer(&self) -> Option<&Buffer> {
        match &self.kind {
            Kind::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }
}

fn classify(declared: &Type) -> Result<Kind> {
    let buffer = |element: &Type, view, writes| {
        let element = element.clone();
        Kind::Buffer(Box::new(Buffer { element, view, writes, global: None }))
    };
    if let Type::Reference(reference) = declared {
        if let Some(lifetime) = reference.lifetime.as_ref().filter(|it| it.ident != "_") {
            let message = "a kernel borrows its arguments only while it runs; remove the lifetime";
            return Err(Error::new_spanned(lifetime, message));
        }
        let (target, writes) = (strip_parentheses(&reference.elem), reference.mutability.is_some());
        if let Some([size]) = arguments(target, "Group").as_deref() {
            return Ok(Kind::Group { size: size.to_token_stream() });
        }
        if let Some(owner) =
            PRIMITIVES.iter().find(|it| arguments(target, &format!("{it}Ref")).is_some())
        {
            return Err(Error::new_spanned(declared, format!("take `{owner}Ref` by value")));
        }
        let (element, plain, atomic) = match target {
            Type::Slice(slice) => (strip_parentheses(&slice.elem), View::Whole, View::AtomicSlice),
            _ => (target, View::Element, View::OneAtomic),
        };
        return Ok(match first_type(element, "Atomic") {
            Some(number) => buffer(number, atomic, true),
            None => buffer(element, plain, writes),
        });
    }
    if let Type::Ptr(pointer) = declared {
        return Ok(buffer(&pointer.elem, View::Pointer, pointer.mutability.is_some()));
    }
    for owner in PRIMITIVES {
        if let Some(arguments) = arguments(declared, &format!("{owner}Ref")) {
            let arguments = arguments.into_iter().cloned().collect();
            return Ok(Kind::Primitive(Primitive { owner, arguments }));
        }
    }
    for (name, view, counts, writes) in NAMED {
        let has_count = arguments(declared, name).is_some_and(|it| counts.contains(&it.len()));
        if let Some(element) = first_type(declared, name).filter(|_| has_count) {
            return Ok(buffer(element, view, writes));
        }
    }
    if let Some(element) = first_type(declared, "GroupMemory") {
        return Ok(Kind::GroupMemory(Box::new(element.clone())));
    }
    if arguments(declared, "Group").is_some_and(|arguments| arguments.len() == 1) {
        return Err(Error::new_spanned(declared, "take the group as `&mut Group<N>`"));
    }
    Ok(match arguments(declared, "Item").as_deref() {
        Some([]) => Kind::Item { dimensions: quote!(1) },
        Some([dimensions]) => Kind::Item { dimensions: dimensions.to_token_stream() },
        _ => Kind::Scalar,
    })
}

/// Strips the parentheses and invisible groups that macros leave.
pub fn strip_parentheses(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => strip_parentheses(&group.elem),
        Type::Paren(paren) => strip_parentheses(&paren.elem),
        _ => ty,
    }
}

/// The generic arguments of `ty`, lifetimes aside, if its path ends in `name`.
fn arguments<'a>(ty: &'a Type, name: &str) -> Option<Vec<&'a GenericArgument>> {
    let Type::Path(path) = ty else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == name)?;
    let PathArguments::AngleBracketed(list) = &last.arguments else {
        return Some(Vec::new());
    };
    let others = list.args.iter().filter(|it| !matches!(it, GenericArgument::Lifetime(_)));
    Some(others.collect())
}

fn first_type<'a>(ty: &'a Type, name: &str) -> Option<&'a Type> {
    match arguments(ty, name)?.first()? {
        GenericArgument::Type(first) => Some(first),
        _ => None,
    }
}
