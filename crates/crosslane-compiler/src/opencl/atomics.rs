//! Atomic operations and fences. OpenCL C 1.2 has relaxed atomics, so an ordering is a fence on each side.

use super::Printer;
use super::lane::Lane;
use super::spaces::Space;
use crate::llvm::Value;
use anyhow::{Context, Result};
use crosslane_abi::operation::{Access, Order, Reach};

impl Printer<'_> {
    /// The fence for a call whose scope and ordering are the operands from `first` on.
    fn fence_for(&mut self, call: Value, first: usize) -> &'static str {
        let order = call.operand(first + 1).integer().and_then(Order::from_operand);
        match call.operand(first).integer().and_then(Reach::from_operand) {
            _ if order == Some(Order::Relaxed) => "",
            Some(Reach::Group) => "GROUP_FENCE;",
            _ => {
                self.needs.device_ordering = true;
                "DEVICE_FENCE;"
            }
        }
    }

    pub(super) fn fence(&mut self, call: Value) {
        // The host reads a panic's record only after the launch, so the fence behind it is not needed.
        if call
            .next()
            .and_then(Value::called_function)
            .is_none_or(|it| it.name() != "crosslane.exit")
        {
            let fence = self.fence_for(call, 0);
            self.line(fence);
        }
    }

    pub(super) fn atomic(&mut self, call: Value, bits: u32) -> Result<()> {
        let access = call.operand(0).integer().and_then(Access::from_operand);
        let access = access.context("has an atomic operation whose kind is not a constant")?;
        let place = self.place(call.operand(3), (bits / 8).into(), true)?;
        let (result, value, new) =
            (self.lane(call)?, self.lane(call.operand(4))?, self.lane(call.operand(5))?);
        // The host reads the report after the launch, unless the kernel waits and prints.
        let effects = self.facts.effects;
        let is_report = place.space == Space::Report && !(effects.waits && effects.prints);
        let fence = if is_report { "" } else { self.fence_for(call, 1) };
        // The counters in such a report stay below 2^32, so a kernel that can panic needs no 64-bit atomics.
        let width = if is_report { 32 } else { bits };
        // Without those, even a Relaxed load could see half of a store.
        self.needs.wide_atomics |= width == 64 && access == Access::Load;
        let is_increment = access == Access::Add
            && call.operand(4).integer() == Some(1)
            && place.space == Space::Local;
        let code = if is_increment { "Increment".into() } else { (access as u32).to_string() };
        let operands = format!("{code},{},{}", value.resize(width), new.resize(width));
        let statement =
            match (access, place.cell(&format!("m{bits}")), place.cell(&format!("m{width}"))) {
                (Access::Load, Some(cell), _) if fence.is_empty() => format!("{result}={cell};"),
                (Access::Store, Some(cell), _) if fence.is_empty() => format!("{cell}={value};"),
                (_, _, cell) => {
                    self.needs.wide_atomics |= width == 64;
                    self.needs.doubles |= width == 64 && access == Access::AddFloat;
                    let update = match (place.space, cell) {
                        (Space::Global | Space::Report, Some(cell)) => {
                            format!("global_update{width}(&{cell},{operands})")
                        }
                        (Space::Local, Some(cell)) => {
                            format!("local_update{width}(&{cell},{operands})")
                        }
                        _ => format!("update{width}(BASES,{},{operands})", place.address),
                    };
                    format!("{result}={};", Lane::int(width, update).resize(bits))
                }
            };
        self.line([fence, &statement, fence].concat());
        Ok(())
    }
}
