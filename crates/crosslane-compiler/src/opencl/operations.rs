//! The device operations of `crosslane-kernel`'s `arch` module, in OpenCL C.

use super::barriers::is_barrier;
use super::expressions::is_local_id;
use super::lane::Lane;
use super::{Printer, RUN};
use crate::llvm::Value;
use anyhow::{Result, bail};

impl Printer<'_> {
    pub(super) fn operation(&mut self, call: Value, name: &str) -> Result<()> {
        let operands =
            call.arguments().into_iter().map(|it| self.lane(it)).collect::<Result<Vec<_>>>()?;
        let scratch = self.barriers.scratch_bytes;
        let text = match (name, &operands[..]) {
            ("atomic32", _) => return self.atomic(call, 32),
            ("atomic64", _) => return self.atomic(call, 64),
            ("fence", _) => {
                self.fence(call);
                return Ok(());
            }
            _ if is_barrier(call) => return self.synchronise(call, name, &operands),
            // An `unreachable` follows, which ends the item.
            ("exit", _) => return Ok(()),
            ("thread", _)
                if is_local_id(call)
                    && call.function().name() == RUN
                    && self.barriers.scratch_bytes > 0 =>
            {
                "(uint)lid".into()
            }
            // These five are for the waits in primitives.
            ("block", _) if self.facts.effects.waits && call.operand(0).integer() == Some(0) => {
                format!("(uint)(item/{})", self.signature.block_size().unwrap_or(1))
            }
            ("clock", _) if self.facts.effects.waits => "now(R)".into(),
            ("host_is_reading", _) => "HOST_IS_READING".into(),
            ("may_block_host", _) => "MAY_BLOCK_HOST".into(),
            ("sleep", [time]) if self.facts.effects.waits => {
                self.line(format!("rest({time});"));
                return Ok(());
            }
            ("shaped_item", _) => "item".into(),
            ("ticket", _) => "(ulong)ticket".into(),
            ("control", _) => "REPORT".into(),
            ("global", [address]) => address.to_bits().text,
            ("group_memory", _) => format!("(LOCAL+{scratch})"),
            ("launch_memory", _) => format!("(LOCAL+{})", scratch + self.facts.group_memory),
            ("matrix.address", [address]) => address.to_bits().resize(32).text,
            ("stack_is_low", _) => format!(
                "({}+{}>{})",
                self.frames.top(call.function()),
                self.frames.margin,
                self.frames.stack
            ),
            // The `native_` functions have no stated accuracy, and `fast_math` has one.
            ("approximate.ex2", [x]) => format!("exp2({x})"),
            ("approximate.lg2", [x]) => format!("log2({x})"),
            ("approximate.rcp", [x]) => format!("(1.0f/{x})"),
            ("approximate.rsqrt", [x]) => format!("rsqrt({x})"),
            ("approximate.sqrt", [x]) => format!("sqrt({x})"),
            ("approximate.sin", [x]) => format!("sin({x})"),
            ("approximate.cos", [x]) => format!("cos({x})"),
            _ => bail!("uses `crosslane::gpu` where `gpu::is_cuda()` is false (`{name}`)"),
        };
        self.assign(call, &[Lane::new(self.lane(call)?.of, text)])
    }

    /// A barrier, or a shuffle or a vote, by the hardware's subgroups where the device has them.
    fn synchronise(&mut self, call: Value, name: &str, operands: &[Lane]) -> Result<()> {
        let native = match operands {
            _ if !self.barriers.can_be_native(call) => return self.emulate(call, name, operands),
            [mask, word, rest @ ..] => {
                format!("{}=own_{name}({word},{});", self.lane(call)?, rest.first().unwrap_or(mask))
            }
            _ => "SUBGROUP_BARRIER;".into(),
        };
        self.line(format!("#ifdef NATIVE\n{native}//NATIVE\n#else//NATIVE"));
        self.emulate(call, name, operands)?;
        self.line("#endif//NATIVE");
        Ok(())
    }

    /// A barrier of the whole group, with which a shuffle or a vote goes through local memory.
    fn emulate(&mut self, call: Value, name: &str, operands: &[Lane]) -> Result<()> {
        let [mask, word, rest @ ..] = operands else {
            self.barrier(call);
            return Ok(());
        };
        let count = self.barriers.exchanged;
        self.line(format!("WORDS(turn,{count})[lid]={word};"));
        self.barrier(call);
        self.line(format!(
            "{}=take_{name}(WORDS(!turn,{count}),{});",
            self.lane(call)?,
            rest.first().unwrap_or(mask)
        ));
        Ok(())
    }
}
