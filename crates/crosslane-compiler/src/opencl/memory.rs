//! Loads, stores, copies and fills. C requires aligned accesses, so each is cut into pieces that are.

use super::Printer;
use super::expressions::reinterpret;
use super::lane::{Lane, Scalar};
use super::spaces::Space;
use super::values::flatten;
use crate::llvm::Value;
use anyhow::{Result, ensure};

/// A longer copy or fill is a loop.
const MAX_UNROLLED_PIECES: u64 = 16;

/// An address, and what is known about the memory there.
#[derive(Clone)]
pub struct Place {
    pub address: Lane,
    pub space: Space,
    alignment: u64,
    is_volatile: bool,
}

impl Place {
    /// The place that many bytes on, of which `alignment` is a divisor.
    fn plus(&self, bytes: &str, alignment: u64) -> Self {
        let address = Lane::new(self.address.of, format!("({}+{bytes})", self.address));
        Self { address, alignment: self.alignment.min(alignment), ..*self }
    }

    fn at(&self, offset: u64) -> Self {
        if offset == 0 {
            self.clone()
        } else {
            self.plus(&offset.to_string(), 1 << offset.trailing_zeros())
        }
    }

    /// An lvalue of one of the prelude's types for memory, unless the space is only known at run time.
    pub fn cell(&self, of: &str) -> Option<String> {
        let access = match self.space {
            Space::Global => "GL",
            Space::Local => "LO",
            Space::Private => "PR",
            Space::Constant => "CO",
            Space::Report => "RE",
            Space::Any | Space::Nowhere => return None,
        };
        Some(format!(
            "{access}({}{of},{})",
            if self.is_volatile { "volatile " } else { "" },
            self.address
        ))
    }

    /// The offsets and sizes of the accesses for `bytes`, none larger than `most`.
    fn pieces(&self, bytes: u64, most: u64) -> Vec<(u64, u64)> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        while done < bytes {
            let size = self.alignment.min(most).min(1 << (bytes - done).ilog2());
            pieces.push((done, size));
            done += size;
        }
        pieces
    }

    fn get(&self, bytes: u64) -> Lane {
        let bits = 8 * bytes as u32;
        let text = self
            .cell(&format!("m{bits}"))
            .unwrap_or_else(|| format!("get{bits}(BASES,{})", self.address));
        Lane::int(bits, if bits < 32 { format!("(uint){text}") } else { text })
    }

    fn put(&self, value: &Lane) -> String {
        match self.cell(&format!("m{}", value.bits())) {
            Some(cell) => format!("{cell}={value};"),
            None => format!("put{}(BASES,{},{value});", value.bits(), self.address),
        }
    }

    /// The lvalue of a C vector that holds all of `scalars`, and its lanes, if one access can move them.
    fn vector(&self, scalars: &[(u64, Scalar)]) -> Option<(String, Vec<Scalar>)> {
        let (bits, count) = (scalars.first()?.1.bits(), scalars.len() as u32);
        let is_dense = scalars
            .iter()
            .zip(0..)
            .all(|(it, lane)| it.1.bits() == bits && it.0 == lane * u64::from(bits) / 8);
        let (all, lane) = (count * bits, bits.max(32));
        let fits = matches!((bits, all), (8 | 16 | 32, 64 | 128) | (64, 128))
            && is_dense
            && self.alignment >= u64::from(all / 8)
            && self.space != Space::Private;
        let cell = self.cell(&format!("m{lane}x{}", all / lane)).filter(|_| fits)?;
        Some((cell, vec![Scalar::Int(lane); (all / lane) as usize]))
    }
}

impl Printer<'_> {
    pub(super) fn place(&self, address: Value, alignment: u64, is_volatile: bool) -> Result<Place> {
        Ok(Place {
            address: self.lane(address)?,
            space: self.spaces.of(address),
            alignment: alignment.max(1),
            is_volatile,
        })
    }

    /// Where a load or a store goes, and the scalars of its value.
    fn access(&self, access: Value, value: Value) -> Result<(Place, Vec<(u64, Scalar)>)> {
        let scalars = flatten(self.module, value.ty())?;
        let is_packed =
            value.ty().is_vector() && scalars.iter().any(|it| !it.1.bits().is_multiple_of(8));
        ensure!(!is_packed, "keeps a vector of bits in memory, which OpenCL C cannot");
        Ok((
            self.place(access.accessed(), access.alignment().into(), access.is_volatile())?,
            scalars,
        ))
    }

    pub(super) fn load(&mut self, load: Value) -> Result<()> {
        let (place, scalars) = self.access(load, load)?;
        if let Some((vector, words)) = place.vector(&scalars) {
            self.line(format!("{{m{}x{} t={vector};", words[0].bits(), words.len()));
            let words = words.iter().zip(0..).map(|(of, it)| Lane::new(*of, format!("t.s{it}")));
            let lanes: Vec<_> = scalars.iter().map(|it| it.1).collect();
            self.assign(load, &reinterpret(&words.collect::<Vec<_>>(), &lanes))?;
            self.line("}");
            return Ok(());
        }
        let one = |&(offset, of): &(u64, Scalar)| {
            let (place, bytes) = (place.at(offset), of.bits().div_ceil(8).into());
            let pieces: Vec<_> = place
                .pieces(bytes, 8)
                .into_iter()
                .map(|(at, size)| place.at(at).get(size))
                .collect();
            Lane::join(&pieces).resize(of.bits())
        };
        self.assign(load, &scalars.iter().map(one).collect::<Vec<_>>())
    }

    pub(super) fn store(&mut self, store: Value) -> Result<()> {
        let ((place, scalars), lanes) =
            (self.access(store, store.operand(0))?, self.lanes(store.operand(0))?);
        if let Some((vector, words)) = place.vector(&scalars) {
            let parts: Vec<_> = reinterpret(&lanes, &words).into_iter().map(|it| it.text).collect();
            self.line(format!(
                "{vector}=(m{}x{})({});",
                words[0].bits(),
                words.len(),
                parts.join(",")
            ));
            return Ok(());
        }
        for ((offset, _), lane) in scalars.into_iter().zip(lanes) {
            let (place, bytes) = (place.at(offset), lane.bits().div_ceil(8));
            let whole = lane.to_bits().resize(8 * bytes);
            for (at, size) in place.pieces(bytes.into(), 8) {
                self.line(place.at(at).put(&whole.field(8 * at as u32, 8 * size as u32)));
            }
        }
        Ok(())
    }

    /// `name` is `memcpy`, `memmove` or `memset`.
    pub(super) fn move_bytes(&mut self, call: Value, name: &str) -> Result<()> {
        let place = |index| self.place(call.operand(index), call.argument_alignment(index), false);
        let (mut to, from, len) =
            (place(0)?, (name != "memset").then(|| place(1)).transpose()?, call.operand(2));
        to.alignment = to.alignment.min(from.as_ref().map_or(u64::MAX, |it| it.alignment));
        let filler = self
            .lane(call.operand(1))?
            .to_bits()
            .resize(64)
            .apply("*", &Lane::number(64, 0x0101_0101_0101_0101));
        let step = |offset: &str, size: u64| {
            let (to, from) = (to.plus(offset, size), from.as_ref().map(|it| it.plus(offset, size)));
            match (&from, size) {
                (Some(from), 16) => format!(
                    "{}={};",
                    to.cell("m32x4").unwrap_or_default(),
                    from.cell("m32x4").unwrap_or_default()
                ),
                (Some(from), _) => to.put(&from.get(size)),
                (None, _) => to.put(&filler.resize(8 * size as u32)),
            }
        };
        let is_plain = |it: &Place| matches!(it.space, Space::Global | Space::Local);
        let most = if is_plain(&to) && from.as_ref().is_some_and(is_plain) { 16 } else { 8 };
        let (size, count) = (to.alignment.min(most), self.lane(len)?.resize(64));
        let text = match (len.integer(), &from) {
            (_, Some(from)) if name == "memmove" => format!(
                "for(ulong i=0;i<{count};i++){{ulong j={}<{}?i:{count}-1-i;{}}}",
                to.address.to_bits(),
                from.address.to_bits(),
                step("j", 1)
            ),
            (Some(len), _) if len <= MAX_UNROLLED_PIECES * size => to
                .pieces(len, most)
                .into_iter()
                .map(|(at, size)| step(&at.to_string(), size))
                .collect(),
            _ => format!(
                "{{ulong i=0;for(;i+{size}<={count};i+={size}){{{}}}for(;i<{count};i++){{{}}}}}",
                step("i", size),
                step("i", 1)
            ),
        };
        self.line(text);
        Ok(())
    }
}
