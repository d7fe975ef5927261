//! A kernel as written, checked for the mistakes that its signature shows.

use crate::options::Options;
use crate::param::{Buffer, Kind, Param, View, strip_parentheses};
use crosslane_abi::MAX_SHARES;
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Error, FnArg, ItemFn, Result, ReturnType};

pub struct Kernel {
    pub function: ItemFn,
    pub form: Form,
    pub params: Vec<Param>,
    pub options: Options,
}

pub enum Form {
    Elements { dimensions: Option<TokenStream> },
    Groups { size: TokenStream },
    Task,
    Gpu,
}

const NEEDS_GROUP: &str = "this parameter needs a group kernel: add `group: &mut Group<N>`";

fn refuse<T>(at: impl ToTokens, message: &str) -> Result<T> {
    Err(Error::new_spanned(at, message))
}

impl Kernel {
    pub fn parse(options: TokenStream, function: TokenStream) -> Result<Self> {
        let mut function: ItemFn = syn::parse2(function)?;
        let options = Options::parse(options)?;
        InlinePhases.visit_block_mut(&mut function.block);
        name_anonymous_types(&mut function.sig);
        let mut params = Vec::new();
        for (position, input) in function.sig.inputs.iter_mut().enumerate() {
            match input {
                FnArg::Typed(input) => params.push(Param::parse(position, input)?),
                FnArg::Receiver(_) => return refuse(input, "a kernel is a free function"),
            }
        }
        let form = match options {
            Options { is_task: true, .. } => Form::Task,
            Options { is_gpu: true, .. } => Form::Gpu,
            _ => implied_form(&params),
        };
        if matches!(form, Form::Groups { .. }) {
            params.iter_mut().for_each(Param::reclassify_for_group);
        }
        let mut kernel = Self { function, form, params, options };
        kernel.check_signature()?;
        kernel.params.iter().try_for_each(|param| kernel.check_param(param))?;
        if kernel.is_generic() {
            kernel.bound_scalars();
        } else {
            kernel.options.instances.push(TokenStream::new());
        }
        Ok(kernel)
    }

    /// Adds a `Scalar` bound for each scalar's type, so that a generic kernel, such as one that
    /// takes a closure, need not write them.
    fn bound_scalars(&mut self) {
        let types: Vec<_> = self.scalars().map(|param| param.declared.clone()).collect();
        let bounds = &mut self.function.sig.generics.make_where_clause().predicates;
        for ty in types {
            bounds.push(syn::parse_quote_spanned!(ty.span()=> #ty: ::crosslane::Scalar));
        }
    }

    pub fn is_generic(&self) -> bool {
        !self.function.sig.generics.params.is_empty()
    }

    /// The position of the kernel's name in the source, as `FILE:LINE:COLUMN`. Both compiles and
    /// the device compiler identify the kernel by it.
    pub fn origin(&self) -> String {
        let span = self.function.sig.ident.span().unwrap();
        format!("{}:{}:{}", span.file(), span.line(), span.column())
    }

    fn check_signature(&self) -> Result<()> {
        let signature = &self.function.sig;
        let generics = &signature.generics;
        if let ReturnType::Type(_, result) = &signature.output {
            return refuse(result, "a kernel returns nothing; write to a `&mut` parameter");
        }
        if signature.asyncness.is_some() || signature.constness.is_some() || signature.abi.is_some()
        {
            return refuse(signature, "a kernel cannot be `async`, `const` or `extern`");
        }
        if let Some(lifetime) = generics.lifetimes().next() {
            return refuse(lifetime, "a kernel takes no lifetime parameters");
        }
        if generics.params.is_empty() && !self.options.instances.is_empty() {
            return refuse(&signature.ident, "`instances` needs a generic kernel");
        }
        let mut places = self.params.iter();
        let is_item_or_group =
            |param: &&Param| matches!(param.kind, Kind::Item { .. } | Kind::Group { .. });
        if let Some(second) = places.by_ref().filter(is_item_or_group).nth(1) {
            return refuse(&second.declared, "a kernel takes one `Item` or one `Group`");
        }
        let nth = |n, is: fn(&Param) -> bool| self.params.iter().filter(|it| is(it)).nth(n);
        let is_grid = |it: &Param| matches!(it.kind, Kind::Grid);
        if let Some(second) = nth(1, is_grid).or(nth(1, |it| it.is(View::Turn))) {
            return refuse(&second.declared, "a kernel takes at most one `Grid` and one `Turn`");
        } else if let Some(extra) = nth(MAX_SHARES, |it| it.is(View::Shares)) {
            return refuse(
                &extra.declared,
                &format!("a kernel takes at most {MAX_SHARES} `Shares`"),
            );
        } else if let (Some(shares), None) = (nth(0, |it| it.is(View::Shares)), nth(0, is_grid)) {
            let fix = "`Shares` need a group kernel with a `&mut Grid` parameter";
            return refuse(&shares.declared, fix);
        }
        if let Some(second) = nth(1, |it| matches!(it.kind, Kind::GroupMemory(_))) {
            let fix = "a kernel takes one `GroupMemory`; divide it with `split_at`";
            return refuse(&second.declared, fix);
        }
        match self.form {
            Form::Elements { .. } | Form::Task | Form::Gpu
                if self.options.group_memory.is_some() =>
            {
                refuse(&self.options.group_memory, "`group_memory` needs a group kernel")
            }
            Form::Gpu if self.options.is_cpu_only => {
                refuse(&signature.ident, "a kernel cannot be both `gpu` and `cpu`")
            }
            Form::Gpu if signature.unsafety.is_none() => {
                refuse(signature.fn_token, "a `gpu` kernel is an `unsafe fn`")
            }
            Form::Elements { dimensions: None } if !self.has(View::Element) => refuse(
                &signature.ident,
                "nothing gives this kernel a range: take an element (`&T` or `&mut T`), an \
                 `Item` or a `&mut Group<N>`, or use `#[kernel(task)]` to run once",
            ),
            _ => Ok(()),
        }
    }

    fn check_param(&self, param: &Param) -> Result<()> {
        use {Form::*, View::*};
        let buffer = match (&param.kind, &self.form) {
            (Kind::Buffer(buffer), _) => buffer,
            (Kind::Item { .. } | Kind::Group { .. }, Task | Gpu) => {
                return refuse(&param.declared, "a `task` or `gpu` kernel has no item or group");
            }
            (Kind::Primitive(_) | Kind::GroupMemory(_), Groups { .. }) => return Ok(()),
            (Kind::GroupMemory(_), _) => return refuse(&param.declared, NEEDS_GROUP),
            (Kind::Primitive(it), Elements { dimensions: Some(_) }) if it.owner == "Channel" => {
                return Ok(());
            }
            (Kind::Primitive(_), _) => {
                let fix = "waiting belongs to a group: add `group: &mut Group<N>`, where `N` may \
                           be 1; a channel also works with an `Item`";
                return refuse(&param.declared, fix);
            }
            _ => return Ok(()),
        };
        let message = match (buffer.view, &self.form) {
            (Pointer, _) if self.function.sig.unsafety.is_none() => {
                "a kernel that takes a pointer is an `unsafe fn`"
            }
            (Whole, Elements { .. } | Groups { .. } | Gpu) if buffer.writes => {
                "every item would hold this `&mut [T]` at once: take the item's own element \
                 (`&mut T`, or `PerItem<T>` in a group), atomics, or use `#[kernel(task)]`"
            }
            (Element, Groups { .. }) => {
                "a group kernel reads through `&[T]`, and writes through `PerItem<T>` or \
                 `PerGroup<T>`"
            }
            (Element, Gpu) => "a `gpu` kernel has no element of its own; take a pointer or `&[T]`",
            (OneAtomic | AtomicSlice, Groups { .. }) => {
                "a group kernel takes `Atomics<T>`, which only its phases can use"
            }
            (
                PerGroup | PerItem | Portion | GroupAtomics | PerRow | PerTile,
                Elements { .. } | Task | Gpu,
            ) => NEEDS_GROUP,
            (PerPoint | Patch, Groups { .. } | Task | Gpu) => {
                "only an element kernel's items have points and patches; a group writes a grid through \
                 `PerTile<T, W, H>` or `PerRow<T>`"
            }
            (Total | Scatter, Task | Gpu) => {
                "only an `Item`, or a group's phase, can use a `Total` or a `Scatter`"
            }
            _ => return Ok(()),
        };
        refuse(&param.declared, message)
    }

    pub fn buffers(&self) -> impl Iterator<Item = (&Param, &Buffer)> {
        self.params.iter().filter_map(|param| Some((param, param.buffer()?)))
    }

    pub fn scalars(&self) -> impl DoubleEndedIterator<Item = &Param> {
        self.params.iter().filter(|param| matches!(param.kind, Kind::Scalar))
    }

    /// The parameters that have a `Layout` in the packed arguments, in the order of those layouts.
    pub fn windows(&self) -> impl Iterator<Item = &Param> {
        self.params.iter().filter(|param| param.axes().is_some())
    }

    /// The `GroupMemory` parameter, and the type of its elements.
    pub fn group_memory(&self) -> Option<(&Param, &syn::Type)> {
        self.params.iter().find_map(|param| match &param.kind {
            Kind::GroupMemory(element) => Some((param, &**element)),
            _ => None,
        })
    }

    /// The parameters that have an anchor in the packed arguments, in the order of those anchors.
    pub fn anchored(&self) -> impl Iterator<Item = &Param> {
        self.params.iter().filter(|param| param.is_anchored())
    }

    pub fn has(&self, view: View) -> bool {
        self.buffers().any(|(_, buffer)| buffer.view == view)
    }

    /// The generic parameters with their bounds, and the `where` clause.
    pub fn generics(&self) -> (TokenStream, TokenStream) {
        let generics = &self.function.sig.generics;
        let params = generics.params.iter();
        (quote!(#(#params,)*), generics.where_clause.to_token_stream())
    }

    /// The generic parameters, as arguments that pass them on.
    pub fn forwarded(&self) -> TokenStream {
        let names = self.function.sig.generics.params.iter().map(|param| match param {
            syn::GenericParam::Type(param) => &param.ident,
            syn::GenericParam::Const(param) => &param.ident,
            syn::GenericParam::Lifetime(param) => &param.lifetime.ident,
        });
        quote!(#(#names,)*)
    }
}

/// Turns each `impl Trait` parameter into a generic one, since an instance's type has to name it.
fn name_anonymous_types(signature: &mut syn::Signature) {
    for (position, input) in signature.inputs.iter_mut().enumerate() {
        if let FnArg::Typed(input) = input
            && let syn::Type::ImplTrait(anonymous) = strip_parentheses(&input.ty)
        {
            let (name, bounds) = (format_ident!("Argument{position}"), &anonymous.bounds);
            signature.generics.params.push(syn::parse_quote!(#name: #bounds));
            *input.ty = syn::parse_quote_spanned!(anonymous.span()=> #name);
        }
    }
}

/// Marks the closures of phases, pipelines and unrolled loops `#[inline(always)]`. On a CPU, a phase that
/// is not inlined is compiled without the vector instructions of the loop that calls it.
struct InlinePhases;

impl VisitMut for InlinePhases {
    fn visit_expr_method_call_mut(&mut self, call: &mut syn::ExprMethodCall) {
        let phases = [
            "phase",
            "local",
            "private",
            "sweep",
            "array",
            "array_in",
            "store",
            "map_reduce",
            "map_rows",
        ];
        // Unlike a group's, the `map` and `reduce` of an iterator or an array take one argument.
        if phases.iter().any(|name| call.method == name)
            || (call.method == "map" || call.method == "reduce") && call.args.len() > 1
        {
            call.args.iter_mut().for_each(inline_closure);
        }
        syn::visit_mut::visit_expr_method_call_mut(self, call);
    }

    fn visit_expr_call_mut(&mut self, call: &mut syn::ExprCall) {
        if let syn::Expr::Path(function) = &*call.func
            && function
                .path
                .segments
                .iter()
                .any(|it| it.ident == "unroll" || it.ident == "Pipeline")
        {
            call.args.iter_mut().for_each(inline_closure);
        }
        syn::visit_mut::visit_expr_call_mut(self, call);
    }
}

fn inline_closure(argument: &mut syn::Expr) {
    if let syn::Expr::Closure(closure) = argument
        && closure.attrs.is_empty()
    {
        closure.attrs.push(syn::parse_quote!(#[inline(always)]));
    }
}

fn implied_form(params: &[Param]) -> Form {
    let form = params.iter().find_map(|param| match &param.kind {
        Kind::Group { size } => Some(Form::Groups { size: size.clone() }),
        Kind::Item { dimensions } => Some(Form::Elements { dimensions: Some(dimensions.clone()) }),
        _ => None,
    });
    let owned = params.iter().find(|it| it.is(View::PerPoint) || it.is(View::Patch));
    form.unwrap_or(Form::Elements { dimensions: owned.and_then(Param::axes) })
}
