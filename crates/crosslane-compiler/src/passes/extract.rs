//! Finds the instances of kernels in a crate's bitcode, and gives each a module of its own.

use super::link::open_lazily;
use super::{ARGUMENTS, BODY, descriptor, places};
use crate::llvm::{Context, Linkage, Machine, Module, Place as On};
use crate::rust::Library;
use anyhow::{Context as _, Result};
use crosslane_abi::descriptor::SECTION;
use crosslane_abi::manifest::{Form, Kind, Parameter, Place, Signature};

/// The instances in one crate.
pub struct Instances {
    pub listed: Vec<Listed>,
    /// Only the code that the instances reach, which is quicker to open than the whole crate's.
    bitcode: Vec<u8>,
    with_lines: bool,
}

pub struct Listed {
    pub signature: Signature,
    /// The first scalar parameter that holds an address.
    pub address_parameter: Option<Parameter>,
    symbol: String,
}

/// An instance, with the code that it reaches within its crate.
pub struct Instance<'a> {
    pub(super) module: Module<'a>,
    pub signature: Signature,
    /// The places in that code that can panic. The module has only their ids, so an edit that moves
    /// a kernel down its file does not change it.
    pub places: Vec<(u64, Place)>,
}

impl Instances {
    /// `with_lines` keeps the bitcode's debug information.
    pub fn find(library: &Library, machine: &Machine, with_lines: bool) -> Result<Self> {
        let context = Context::new();
        let (module, source) =
            (context.empty_module(), open_lazily(&context, &library.bitcode, machine, with_lines)?);
        machine.adopt(&module);
        let mut names = Vec::new();
        for function in source.definitions().into_iter().filter(|it| it.section() == SECTION) {
            function.set_linkage(Linkage::LINK_ONCE);
            module.require(&function.name());
            names.push(function.name());
        }
        module.link(source)?;
        let list = |name: &String| {
            let symbols =
                module.function(name)?.instructions().into_iter().flat_map(|it| it.named_symbols());
            let found = symbols
                .filter(|it| it.is_variable())
                .find_map(|it| descriptor::read(it.pointer()))?;
            if !found.body.is_declaration() {
                found.body.set_linkage(Linkage::LINK_ONCE);
            }
            let symbol = found.body.name();
            Some(Listed {
                signature: found.signature,
                address_parameter: found.address_parameter,
                symbol,
            })
        };
        let listed = names
            .iter()
            .map(list)
            .collect::<Option<_>>()
            .context("a kernel's descriptor cannot be read")?;
        Ok(Self { listed, bitcode: module.bitcode(), with_lines })
    }

    pub fn extract<'a>(
        &'a self,
        listed: &Listed,
        context: &'a Context,
        machine: &Machine,
    ) -> Result<Instance<'a>> {
        let (module, signature) = (context.empty_module(), listed.signature.clone());
        machine.adopt(&module);
        module.require(&listed.symbol);
        module.link(open_lazily(context, &self.bitcode, machine, self.with_lines)?)?;
        let body = module.function(&listed.symbol).filter(|it| !it.is_declaration());
        let body = body.context("the kernel's body is not in its crate's bitcode")?;
        body.set_name(BODY);
        body.set_linkage(Linkage::EXTERNAL);
        state_what_is_known(&module, &signature);

        // Remove source positions, and names that hash them, so that moving a kernel keeps its key.
        let places = places::label_own(&module, signature.id);
        for variable in module.variables().into_iter().filter(|it| it.linkage() == Linkage::PRIVATE)
        {
            variable.set_name("");
        }
        module.instructions().into_iter().for_each(|it| it.set_flag("srcloc", false));
        Ok(Instance { module, signature, places })
    }
}

impl Instance<'_> {
    /// Equal for instances that compile to the same code, given the same libraries.
    pub fn key(&self) -> u64 {
        let Signature { id, name, form, options, parameters, argument_bytes, .. } = &self.signature;
        let layouts: Vec<_> = parameters
            .iter()
            .map(|it| (it.kind, it.offset, it.size, it.align, it.writes))
            .collect();
        crate::base::hash((self.module.bitcode(), id, name, form, options, layouts, argument_bytes))
    }
}

/// Tells the optimiser what every launch guarantees about the body's parameters.
fn state_what_is_known(module: &Module<'_>, signature: &Signature) {
    let body = module.function(BODY).expect("the caller has named it");
    let (parameters, word) = (body.parameters(), module.context.integer(64));
    let dimensions = match signature.form {
        Form::Elements { dimensions } => dimensions.unwrap_or(1),
        _ => 1,
    };
    for axis in dimensions..3 {
        parameters[1 + axis].replace_uses(word.constant(0));
        parameters[4 + axis].replace_uses(word.constant(1));
    }
    if dimensions == 1 {
        parameters[1].replace_uses(parameters[0]);
    }
    // A grid has fewer than 2^31 blocks, of 256 threads with 4 items each.
    (0..ARGUMENTS).for_each(|it| body.set_range(On::Parameter(it), 64, (0, 1 << 41)));
    // Other threads write the other buffers, which `noalias` would let the optimiser forget at a barrier.
    for (number, buffer) in signature.buffers().enumerate() {
        if buffer.kind != Kind::Pointer {
            body.add_attribute_at(On::Parameter(ARGUMENTS + 1 + number), "nonnull", 0);
            body.add_attribute_at(
                On::Parameter(ARGUMENTS + 1 + number),
                "align",
                buffer.align as u64,
            );
        }
        if buffer.is_exclusive() {
            body.add_attribute_at(On::Parameter(ARGUMENTS + 1 + number), "noalias", 0);
        }
    }
}
