//! Brings into a module what it calls, and no more.

use super::adapt;
use crate::base::symbol;
use crate::llvm::{Context, Linkage, Machine, Module, Value};
use crate::rust::{Library, Program};
use anyhow::{Context as _, Result};
use std::collections::{BTreeSet, HashSet};

/// The prefix of a stand-in's symbol in `crosslane-kernel`; the rest names the replaced function.
pub const INSTEAD: &str = "crosslane.instead.";

pub struct Linker<'a, 'context> {
    pub module: &'a Module<'context>,
    program: &'a Program,
    machine: &'a Machine,
    /// Symbols that no library defines.
    unknown: HashSet<String>,
    /// Functions that have to stay although nothing calls them yet.
    wanted: Vec<String>,
    libraries: BTreeSet<String>,
}

/// Opens bitcode so that linking it takes only the definitions that the other module names.
pub(super) fn open_lazily<'a>(
    context: &'a Context,
    bitcode: &'a [u8],
    machine: &Machine,
    with_lines: bool,
) -> Result<Module<'a>> {
    let module = context.open(bitcode)?;
    machine.adopt(&module);
    module.strip_assembly();
    if !with_lines {
        module.strip_debug_info();
    }
    // A private static has one address too, so linking its library again must not copy it.
    let is_shared =
        |it: &Value| !it.is_local() || it.is_variable() && symbol::is_mangled(&it.name());
    for symbol in module.symbols().into_iter().filter(|it| !it.is_declaration() && is_shared(it)) {
        match symbol.linkage() {
            // `llvm.used` and the lists of constructors.
            Linkage::APPENDING => symbol.erase(),
            _ => symbol.set_linkage(Linkage::LINK_ONCE),
        }
    }
    Ok(module)
}

impl<'a, 'context> Linker<'a, 'context> {
    pub fn new(module: &'a Module<'context>, program: &'a Program, machine: &'a Machine) -> Self {
        Self {
            module,
            program,
            machine,
            unknown: HashSet::new(),
            wanted: Vec::new(),
            libraries: BTreeSet::new(),
        }
    }

    pub fn has_stand_in(&self, name: &str) -> Result<bool> {
        Ok(self.program.support()?.defines(&format!("{INSTEAD}{name}")))
    }

    /// Makes [`Self::complete`] bring in a function of `crosslane-kernel`'s.
    pub fn want(&mut self, name: &str) {
        // The optimiser may have changed the signature of an earlier copy.
        if let Some(earlier) = self.module.function(name).filter(|it| it.is_local()) {
            earlier.set_name(&format!("{name}.earlier"));
        }
        self.module.require(name);
        self.wanted.push(name.into());
    }

    /// The same, at once.
    pub fn provide(&mut self, name: &str) -> Result<Value> {
        if !self.wanted.iter().any(|it| it == name) {
            self.want(name);
            self.complete()?;
        }
        let function = self.module.function(name).filter(|it| !it.is_declaration());
        function.with_context(|| format!("`crosslane-kernel` does not define `{name}`"))
    }

    /// Links until every symbol that some library defines has its definition.
    pub fn complete(&mut self) -> Result<()> {
        loop {
            self.use_stand_ins()?;
            for function in self.wanted.iter().filter_map(|name| self.module.function(name)) {
                function.set_linkage(Linkage::EXTERNAL);
            }
            adapt::new_code(self.module)?;
            let mut needed: Vec<&Library> = Vec::new();
            for name in self.undefined() {
                match self.program.find(&name)? {
                    Some(library) if needed.iter().any(|it| std::ptr::eq(*it, library)) => {}
                    Some(library) => needed.push(library),
                    None => _ = self.unknown.insert(name),
                }
            }
            if needed.is_empty() {
                return Ok(());
            }
            for library in needed {
                self.module.link(open_lazily(
                    self.module.context,
                    &library.bitcode,
                    self.machine,
                    false,
                )?)?;
                self.libraries.extend(Some(library.name.clone()).filter(|it| !it.is_empty()));
            }
        }
    }

    /// Puts back what [`adapt::new_code`] removes as unused, and leaves out what has a late stand-in.
    fn undefined(&self) -> Vec<String> {
        self.wanted.iter().for_each(|name| self.module.require(name));
        let names =
            self.module.symbols().into_iter().filter(|it| it.is_declaration()).map(Value::name);
        let is_open = |name: &String| !name.starts_with("llvm.") && !self.unknown.contains(name);
        names.filter(is_open).filter(|name| !self.has_stand_in(name).unwrap_or(false)).collect()
    }

    /// Replaces the functions through which Rust panics and prints. Arithmetic is replaced later,
    /// once the optimiser has made use of knowing it.
    fn use_stand_ins(&self) -> Result<()> {
        for function in self.module.functions().into_iter().filter(|it| !adapt::is_done(*it)) {
            let name = function.name();
            let path = symbol::path(&name);
            let path = path.trim_end_matches("::<&str>");
            if (symbol::is_mangled(&name) || name == "llvm.trap") && self.has_stand_in(path)? {
                let name = format!("{INSTEAD}{path}");
                function.replace_uses(self.module.declare(&name, function.value_type()));
            }
        }
        Ok(())
    }

    /// Leaves only `visible` for other modules to call, and checks the result.
    pub fn seal(&mut self, visible: &[String]) -> Result<()> {
        self.wanted.clear();
        let symbols =
            self.module.symbols().into_iter().filter(|it| !it.is_declaration() && !it.is_local());
        symbols
            .filter(|it| !visible.contains(&it.name()))
            .for_each(|it| it.set_linkage(Linkage::INTERNAL));
        self.module.verify()
    }

    pub fn libraries(self) -> Vec<String> {
        self.libraries.into_iter().collect()
    }
}
