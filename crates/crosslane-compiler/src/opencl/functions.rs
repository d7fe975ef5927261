//! Prints whole functions: their heads, their variables, and the jumps between their blocks.

use super::lane::{Lane, Scalar};
use super::values::count_words;
use super::{Printer, RUN};
use crate::llvm::{Block, Opcode, Value};
use crate::passes::signs::must_keep_bits;
use anyhow::{Result, bail};
use std::collections::{BTreeMap, HashMap};

/// A driver may inline shorter functions than this. Longer ones would multiply its compile time.
const MAX_INLINED: usize = 100;

/// The most instructions of a block that come between two of the prelude's `CUT`s.
const MAX_UNCUT: usize = 512;

impl Printer<'_> {
    /// Returns what `start_items` does.
    pub(super) fn all_functions(&mut self) -> Result<Option<usize>> {
        let (run, functions) =
            (self.module.function(RUN).expect("it is visible"), self.module.definitions());
        let (members, mut others): (Vec<Value>, Vec<_>) =
            functions.iter().partition(|it| self.frames.of(**it).is_in_machine);
        others.retain(|it| *it != run);
        let mut most = 1;
        for function in functions {
            most = most.max(count_words(self.module, [function.value_type().parts()[0]])?);
        }
        self.line(format!("typedef struct{{ulong w[{most}];uint failed;}}N(result);"));
        let parameters = |count| (0..count).map(|it| format!(",ulong a{it}")).collect::<String>();
        let machine = format!(
            "static NOINLINE N(result) N(machine)(STATE,ulong entry{})",
            parameters(self.machine_words()?)
        );
        let mut heads = Vec::new();
        for &function in &others {
            let inlining =
                if function.instructions().len() > MAX_INLINED { "NOINLINE " } else { "" };
            let words = count_words(self.module, function.parameters().iter().map(|it| it.ty()))?;
            let head = format!(
                "static {inlining}N(result) N(f{})(STATE{})",
                self.frames.of(function).number,
                parameters(words)
            );
            self.line(format!("{head};"));
            heads.push(head);
        }
        if !members.is_empty() {
            self.machine(&machine, &members)?;
        }
        for (function, head) in others.into_iter().zip(heads) {
            self.line(format!("{head}{{N(result) r;r.failed=0;"));
            self.declare([function.parameters(), function.instructions()].concat())?;
            self.assign_words(&function.parameters(), |it| format!("a{it}"))?;
            self.blocks(function)?;
            self.line("}");
        }
        let mut head = "static RUN_INLINING void N(run)(STATE".to_owned();
        for parameter in run.parameters() {
            let lane = self.lane(parameter)?;
            head += &format!(",{} {lane}", lane.of.name());
        }
        self.line(head + "){");
        self.declare(run.instructions())?;
        let kept = self.start_items()?;
        self.blocks(run)?;
        self.end_meetings();
        self.line("}");
        Ok(kept)
    }

    /// The most words of parameters that a function of the machine has.
    pub(super) fn machine_words(&self) -> Result<usize> {
        let members =
            self.module.definitions().into_iter().filter(|it| self.frames.of(*it).is_in_machine);
        let words =
            members.map(|it| count_words(self.module, it.parameters().iter().map(|it| it.ty())));
        Ok(words.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(0))
    }

    fn machine(&mut self, head: &str, members: &[Value]) -> Result<()> {
        self.line(format!("{head}{{N(result) r;r.failed=0;uint bottom=sp;"));
        self.declare(
            members.iter().flat_map(|it| [it.parameters(), it.instructions()].concat()).collect(),
        )?;
        let case = |label, number| format!("case {number}:goto {label}{number};");
        let entries: String =
            members.iter().map(|it| case("f", self.frames.of(*it).number)).collect();
        self.line(format!("dispatch:switch(entry){{{entries}}}return r;"));
        for &function in members {
            self.line(format!("f{}:;", self.frames.of(function).number));
            self.assign_words(&function.parameters(), |it| format!("a{it}"))?;
            self.save(&function.parameters())?;
            self.blocks(function)?;
        }
        let mut calls: Vec<_> = self.frames.jumps.iter().map(|it| self.numbers[it]).collect();
        calls.sort_unstable();
        let resumes: String = calls.into_iter().map(|it| case("resume", it)).collect();
        self.line(format!("back:if(sp!=bottom)switch(SAVED(-8)){{{resumes}}}return r;}}"));
        Ok(())
    }

    fn declare(&mut self, values: Vec<Value>) -> Result<()> {
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        for value in values.into_iter().filter(|it| !it.is(Opcode::ALLOCA)) {
            for lane in self.lanes(value)? {
                by_type.entry(lane.of.name()).or_default().push(lane.text);
            }
        }
        by_type
            .into_iter()
            .for_each(|(name, variables)| self.line(format!("{name} {};", variables.join(","))));
        Ok(())
    }

    /// Notes what an instruction's floats need from the device.
    fn note_floats(&mut self, instruction: Value) -> Result<()> {
        let is_move = [Opcode::LOAD, Opcode::STORE, Opcode::PHI, Opcode::SELECT, Opcode::BITCAST]
            .map(Some)
            .contains(&instruction.opcode());
        for value in instruction.operands().into_iter().chain([instruction]) {
            let scalars = self.scalars(value).unwrap_or_default();
            self.needs.doubles |= scalars.contains(&Scalar::Float(64));
            self.needs.subnormals |= scalars.contains(&Scalar::Float(32))
                && !is_move
                && !self.signature.options.is_fast_math;
        }
        let is_root =
            instruction.called_function().is_some_and(|it| it.name().starts_with("llvm.sqrt"));
        self.needs.exact_division |= (is_root || instruction.is(Opcode::FDIV))
            && self.scalars(instruction)?.contains(&Scalar::Float(32));
        Ok(())
    }

    fn blocks(&mut self, function: Value) -> Result<()> {
        let labels: HashMap<_, _> =
            function.blocks().into_iter().map(|it| (it, self.numbers[&it.terminator()])).collect();
        for block in function.blocks() {
            self.line(format!("b{}:;", labels[&block]));
            self.fresh.clear();
            for (instruction, number) in block.instructions().into_iter().zip(1..) {
                if number % MAX_UNCUT == 0 {
                    self.line("CUT");
                }
                self.note_floats(instruction)?;
                self.restore(instruction)?;
                match instruction.opcode() {
                    Some(Opcode::PHI | Opcode::ALLOCA) => {}
                    Some(Opcode::BRANCH) => self.branch(block, &labels)?,
                    Some(Opcode::RETURN) => self.finish(instruction)?,
                    Some(Opcode::UNREACHABLE) => self.line(self.fail(instruction)),
                    Some(Opcode::LOAD) => self.load(instruction)?,
                    Some(Opcode::STORE) => self.store(instruction)?,
                    _ if must_keep_bits(instruction) => self.change_sign(instruction)?,
                    Some(Opcode::CALL) => self.call(instruction)?,
                    _ => self.assign(instruction, &self.expression(instruction)?)?,
                }
                self.save(&[instruction])?;
            }
        }
        Ok(())
    }

    fn change_sign(&mut self, instruction: Value) -> Result<()> {
        let (name, x) = (
            if instruction.is(Opcode::FNEG) { "negate" } else { "magnitude" },
            self.lane(instruction.operand(0))?,
        );
        self.assign(instruction, &[Lane::new(x.of, format!("{name}{}({x})", x.bits()))])
    }

    fn branch(&mut self, from: Block, labels: &HashMap<Block, usize>) -> Result<()> {
        let jump = |to: Block| {
            Ok::<_, anyhow::Error>(format!("{{{}goto b{};}}", self.copies(from, to)?, labels[&to]))
        };
        let text = match from.successors()[..] {
            [to] => jump(to)?,
            [yes, no] => format!(
                "if({}){}else{}",
                self.lane(from.terminator().operand(0))?,
                jump(yes)?,
                jump(no)?
            ),
            _ => bail!("has a jump that has no form in OpenCL C"),
        };
        self.line(text);
        Ok(())
    }

    /// Sets the `phi`s of `to`, all at once.
    fn copies(&self, from: Block, to: Block) -> Result<String> {
        let (mut reads, mut writes) = (String::new(), String::new());
        for phi in to.phis() {
            let Some((_, source)) = phi.incoming().into_iter().find(|it| it.0 == from) else {
                continue;
            };
            for (variable, lane) in self.lanes(phi)?.into_iter().zip(self.lanes(source)?) {
                let mut value = lane.cast(variable.of).text;
                if source.is(Opcode::PHI) && source.block() == to {
                    reads += &format!("CARRIED {} new_{variable}={value};", variable.of.name());
                    value = format!("new_{variable}");
                }
                writes += &format!("{variable}={value};");
            }
        }
        Ok(reads + &writes)
    }

    fn finish(&mut self, instruction: Value) -> Result<()> {
        let (function, words) = (instruction.function(), self.words(&instruction.operands())?);
        let results: String =
            words.iter().enumerate().map(|(at, it)| format!("r.w[{at}]={it};")).collect();
        self.line(match self.frames.of(function).is_in_machine {
            _ if function.name() == RUN => self.leave(instruction),
            true => results + "goto back;",
            false => results + "return r;",
        });
        Ok(())
    }

    /// The statements that end an item, which has panicked at `instruction`.
    pub(super) fn fail(&self, instruction: Value) -> String {
        if instruction.function().name() == RUN {
            self.leave(instruction)
        } else {
            "r.failed=1;return r;".into()
        }
    }
}
