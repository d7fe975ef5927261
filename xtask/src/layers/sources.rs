//! Walks a crate's modules from `lib.rs`, without its tests, and collects the paths that they name.

use super::exports::Exports;
use super::paths;
use anyhow::{Context, Error, Result};
use proc_macro2::TokenStream;
use quote::ToTokens;
use std::path::{Path, PathBuf};
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ItemMacro, ItemMod, ItemUse, Lit, Meta, Token};

#[derive(Default)]
pub struct Sources {
    pub modules: Vec<TopLevelModule>,
    pub mentions: Vec<Mention>,
    pub exports: Exports,
}

pub struct TopLevelModule {
    pub name: String,
    pub has_file: bool,
    pub is_test: bool,
}

/// A path in the code of a top-level module.
pub struct Mention {
    pub module: String,
    /// From the crate's root.
    pub path: Vec<String>,
    pub file: PathBuf,
    pub line: usize,
}

impl Sources {
    /// Reads the crate in `base.join(src)`. The names of files are relative to `base`.
    pub fn read(base: &Path, src: &Path) -> Result<Self> {
        let (mut sources, mut errors) = (Self::default(), Vec::new());
        let (file, folder) = (src.join("lib.rs"), src.to_owned());
        let place = Place { module: Vec::new(), file, folder, is_in_root_file: true };
        Walker { base, place, sources: &mut sources, errors: &mut errors }.walk_file()?;
        errors.into_iter().next().map_or(Ok(sources), Err)
    }
}

#[derive(Clone)]
struct Place {
    module: Vec<String>,
    file: PathBuf,
    /// Holds the files of the module's children.
    folder: PathBuf,
    is_in_root_file: bool,
}

struct Walker<'a> {
    base: &'a Path,
    place: Place,
    sources: &'a mut Sources,
    errors: &'a mut Vec<Error>,
}

impl Walker<'_> {
    fn walk_file(&mut self) -> Result<()> {
        let read = || -> Result<_> {
            Ok(syn::parse_file(&std::fs::read_to_string(self.base.join(&self.place.file))?)?)
        };
        let file = read().with_context(|| format!("cannot read {}", self.place.file.display()))?;
        if !is_test(&file.attrs) {
            self.visit_file(&file);
        } else if let ([_], Some(module)) =
            (&self.place.module[..], self.sources.modules.last_mut())
        {
            module.is_test = true;
        }
        Ok(())
    }

    fn place_of(&self, child: &ItemMod) -> Place {
        let (mut place, name) = (self.place.clone(), child.ident.to_string());
        place.folder.push(&name);
        if child.content.is_none() {
            place.is_in_root_file = false;
            place.file = place.folder.with_extension("rs");
            if let Some(path) = path_attribute(&child.attrs) {
                place.file = self.place.file.with_file_name(path);
                place.folder = place.file.with_file_name("");
            } else if !self.base.join(&place.file).exists() {
                place.file = place.folder.join("mod.rs");
            }
        }
        place.module.push(name);
        place
    }

    fn scan(&mut self, tokens: TokenStream) {
        let Place { module, file, .. } = &self.place;
        let Some(top) = module.first() else { return };
        self.sources.mentions.extend(paths::anchored(tokens).into_iter().map(|leaf| Mention {
            module: top.clone(),
            path: paths::absolute(module, &leaf.segments),
            file: file.clone(),
            line: leaf.line,
        }));
    }
}

/// Visits nodes of these types unless they are under `#[cfg(test)]`.
macro_rules! skip_tests {
    ($($method:ident: $node:ident),+) => {$(
        fn $method(&mut self, node: &syn::$node) {
            if !is_test(&outer_attributes(node)) {
                visit::$method(self, node);
            }
        }
    )+};
}

impl Visit<'_> for Walker<'_> {
    skip_tests!(
        visit_impl_item: ImplItem, visit_trait_item: TraitItem, visit_stmt: Stmt, visit_arm: Arm,
        visit_field: Field, visit_field_value: FieldValue, visit_variant: Variant
    );

    fn visit_item(&mut self, item: &syn::Item) {
        if matches!(item, syn::Item::Mod(_)) || !is_test(&outer_attributes(item)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, child: &ItemMod) {
        let (has_file, is_test) = (child.content.is_none(), is_test(&child.attrs));
        if self.place.module.is_empty() {
            let name = child.ident.to_string();
            self.sources.modules.push(TopLevelModule { name, has_file, is_test });
        }
        if is_test {
            return;
        }
        let place = self.place_of(child);
        let parent = std::mem::replace(&mut self.place, place);
        if !has_file {
            visit::visit_item_mod(self, child);
        } else if let Err(error) = self.walk_file() {
            self.errors.push(error);
        }
        self.place = parent;
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.scan(item.tree.to_token_stream());
        if !self.place.is_in_root_file {
            return;
        }
        let (module, mut leaves) = (&self.place.module, Vec::new());
        paths::tree(&Vec::from_iter(item.tree.to_token_stream()), Vec::new(), &mut leaves);
        for leaf in leaves {
            let source = paths::absolute(module, &leaf.segments);
            let name = module.iter().chain(leaf.alias.as_ref().or(source.last())).cloned();
            self.sources.exports.0.push((name.collect(), source));
        }
    }

    fn visit_item_macro(&mut self, item: &ItemMacro) {
        if let Some(name) = &item.ident
            && item.attrs.iter().any(|it| it.path().is_ident("macro_export"))
        {
            self.sources.exports.0.push((vec![name.to_string()], self.place.module.clone()));
        }
        visit::visit_item_macro(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.scan(path.to_token_stream());
    }

    /// The bodies of macros and the arguments of attributes.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.scan(tokens.clone());
    }
}

/// `syn` has no accessor for the attributes of an enum such as `Item`.
fn outer_attributes(node: &impl ToTokens) -> Vec<Attribute> {
    let parser = |input: ParseStream<'_>| {
        let attributes = Attribute::parse_outer(input)?;
        input.parse::<TokenStream>().map(|_| attributes)
    };
    parser.parse2(node.to_token_stream()).unwrap_or_default()
}

fn is_test(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.filter_map(|it| it.parse_args().ok()).any(|it| requires_test(&it))
}

fn requires_test(condition: &Meta) -> bool {
    match condition {
        Meta::List(list) if list.path.is_ident("all") => list
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|parts| parts.iter().any(requires_test)),
        _ => condition.path().is_ident("test"),
    }
}

fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|it| it.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(path), .. }) => Some(path.value()),
        _ => None,
    }
}
