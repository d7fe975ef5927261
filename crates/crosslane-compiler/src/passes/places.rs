//! Gives each `core::panic::Location` an id, in a word behind it, which a panic reports.

use crate::base::hash;
use crate::llvm::{Module, Pointer, Value};
use crosslane_abi::manifest::{Place, Sites};
use std::collections::HashSet;

/// The address of the variable with this name and a place's id stands for its line and column.
const POSITION: &str = "crosslane.position.";

/// A `Location` is a file's name, whose constant has a zero byte more, then a line and a column.
/// Labelling another constant of that shape changes nothing that a kernel can read from it.
fn read(module: &Module<'_>, variable: Value) -> Option<Place> {
    let is_like = module.size_of(variable.value_type()) == 24
        && variable.alignment() == 8
        && variable.is_local();
    let start = is_like.then_some(Pointer { base: variable, offset: 0 })?;
    let (name, len, position) = (start.follow()?, start.plus(8).word()?, start.plus(16).word()?);
    let bytes =
        name.bytes().filter(|_| start.plus(8).follow().or(start.plus(16).follow()).is_none())?;
    let file = name.text(len).filter(|_| bytes.get(len as usize..) == Some(&[0]))?;
    let (line, column) = (position as u32, (position >> 32) as u32);
    (line > 0 && column > 0).then_some(Place { file, line, column })
}

/// `name` gives a place its id, and the word for its line and column.
fn label(module: &Module<'_>, mut name: impl FnMut(&Place) -> (u64, Value)) -> Vec<(u64, Place)> {
    let (word, mut places) = (module.context.integer(64), Vec::new());
    for variable in module.variables() {
        let Some(place) = read(module, variable) else { continue };
        let (id, position) = name(&place);
        let file = variable.pieces().into_iter().find(|it| it.0 == 0).expect("it was read").1;
        let fields = [file, word.constant(place.file.len() as u64), position, word.constant(id)];
        variable.replace(module.add_constant(module.context.packed(&fields), 8));
        places.push((id, place));
    }
    places
}

fn position(place: &Place) -> u64 {
    u64::from(place.line) | u64::from(place.column) << 32
}

/// Labels the places in a kernel's own crate, and takes their lines out of the module.
pub fn label_own(module: &Module<'_>, kernel: u128) -> Vec<(u64, Place)> {
    let mut count = 0;
    label(module, |_| {
        count += 1;
        let id = hash((kernel, count));
        (id, module.declare_unknown(&format!("{POSITION}{id}")))
    })
}

pub fn label_others(module: &Module<'_>) -> Vec<(u64, Place)> {
    label(module, |place| (hash(place), module.context.integer(64).constant(position(place))))
}

/// Puts back the lines that the optimised code still refers to, and says whether there were any.
pub fn fill_in_lines(module: &Module<'_>, own: &[(u64, Place)]) -> bool {
    let left = own
        .iter()
        .filter_map(|(id, place)| Some((module.variable(&format!("{POSITION}{id}"))?, place)));
    left.map(|(variable, place)| variable.replace(variable.ty().constant(position(place)))).count()
        > 0
}

/// Drops the places and messages whose panics the optimiser has removed.
pub fn keep_used(module: &Module<'_>, sites: &mut Sites) {
    let mut used = HashSet::new();
    used.extend(
        module.instructions().into_iter().flat_map(Value::operands).filter_map(Value::integer),
    );
    for variable in module.variables() {
        let bytes = variable.pointer().bytes().unwrap_or_default();
        used.extend(bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
    }
    sites.places.retain(|(id, _)| used.remove(id));
    sites.messages.retain(|(id, _)| used.remove(id));
}
