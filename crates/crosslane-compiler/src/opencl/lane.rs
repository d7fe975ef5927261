//! Scalar C expressions, and arithmetic on them.
//!
//! Any value of the IR is a list of lanes. An integer is held in the narrowest of `bool`, `uint`, `ulong`
//! and `wide` that has room for it, and the bits above its own are zero.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    /// An integer of this many bits. An address with a tag is one of 64.
    Int(u32),
    Float(u32),
    /// A C pointer to global memory, whose provenance the driver's compiler can follow.
    Global,
}

impl Scalar {
    pub fn bits(self) -> u32 {
        match self {
            Self::Int(bits) | Self::Float(bits) => bits,
            Self::Global => 64,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Int(1) => "bool",
            Self::Int(..=32) => "uint",
            Self::Int(..=64) => "ulong",
            Self::Int(_) => "wide",
            Self::Float(32) => "float",
            Self::Float(_) => "double",
            Self::Global => "bytes",
        }
    }

    /// How many `ulong`s hold it in a call or on the stack.
    pub fn words(self) -> usize {
        self.bits().div_ceil(64) as usize
    }
}

/// An expression that has no side effects, and that needs no parentheses as an operand.
#[derive(Clone)]
pub struct Lane {
    pub text: String,
    pub of: Scalar,
}

impl std::fmt::Display for Lane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

/// The width of the C type in which arithmetic on an integer is done.
pub fn container(bits: u32) -> u32 {
    bits.next_power_of_two().max(32)
}

impl Lane {
    pub fn new(of: Scalar, text: impl Into<String>) -> Self {
        Self { text: text.into(), of }
    }

    pub fn int(bits: u32, text: impl Into<String>) -> Self {
        Self::new(Scalar::Int(bits), text)
    }

    pub fn number(bits: u32, value: u128) -> Self {
        let value = value & u128::MAX >> (128 - bits);
        Self::int(
            bits,
            match container(bits) {
                32 => format!("{value}u"),
                64 => format!("{value}ul"),
                _ => format!("((wide)({}ul,{}ul))", value as u64, value >> 64),
            },
        )
    }

    pub fn bits(&self) -> u32 {
        self.of.bits()
    }

    /// A number of this integer's width.
    pub fn like(&self, value: u128) -> Self {
        Self::number(self.bits(), value)
    }

    /// The least signed number of this integer's width.
    pub fn sign_bit(&self) -> Self {
        self.like(1 << (self.bits() - 1))
    }

    /// An integer from an expression of its container's type, whose higher bits may be set.
    fn masked(bits: u32, text: String) -> Self {
        let mask = Self::number(bits, u128::MAX);
        Self::int(bits, if bits == container(bits) { text } else { format!("({text}&{mask})") })
    }

    /// The same bits, as an integer.
    pub fn to_bits(&self) -> Self {
        Self::int(
            self.bits(),
            match self.of {
                Scalar::Int(_) => self.text.clone(),
                Scalar::Float(32) => format!("as_uint({self})"),
                Scalar::Float(_) => format!("as_ulong({self})"),
                Scalar::Global => format!("(ulong){self}"),
            },
        )
    }

    /// The same bits, as another scalar of the same width.
    pub fn cast(&self, to: Scalar) -> Self {
        let bits = self.to_bits();
        Self::new(
            to,
            match to {
                _ if to == self.of => self.text.clone(),
                Scalar::Int(_) => bits.text,
                Scalar::Float(32) => format!("as_float((uint){bits})"),
                Scalar::Float(_) => format!("as_double((ulong){bits})"),
                Scalar::Global => format!("(bytes){bits}"),
            },
        )
    }

    /// Truncates an integer, or extends it with zeros.
    pub fn resize(&self, bits: u32) -> Self {
        let text = match (container(self.bits()), container(bits)) {
            (from, to) if from == to => self.text.clone(),
            (128, 64) => format!("{self}.x"),
            (128, _) => format!("(uint){self}.x"),
            (_, 32) => format!("(uint){self}"),
            (_, 64) => format!("(ulong){self}"),
            _ => format!("((wide)((ulong){self},0ul))"),
        };
        if bits < self.bits() { Self::masked(bits, text) } else { Self::int(bits, text) }
    }

    /// The integer, extended by its sign to fill its container, as an `int`, a `long` or a `wide`.
    pub fn signed(&self) -> String {
        let spare = container(self.bits()) - self.bits();
        let (name, by) = (if self.bits() <= 32 { "int" } else { "long" }, self.like(spare.into()));
        match (self.bits() > 64, spare) {
            (true, 0) => self.text.clone(),
            (true, _) => format!("wide_sar(wide_shl({self},{by}),{by})"),
            (false, 0) => format!("({name}){self}"),
            (false, _) => format!("(({name})((u{name}){self}<<{spare})>>{spare})"),
        }
    }

    /// Truncates an integer, or extends it by its sign.
    pub fn resize_signed(&self, bits: u32) -> Self {
        let signed = self.signed();
        Self::masked(
            bits,
            match container(bits) {
                _ if bits <= self.bits() => return self.resize(bits),
                32 => format!("(uint){signed}"),
                64 => format!("(ulong){signed}"),
                _ if self.bits() > 64 => signed,
                _ => format!("wide_from({signed})"),
            },
        )
    }

    /// One of C's arithmetic, shift and bitwise operators, on unsigned integers. It wraps.
    pub fn apply(&self, operator: &str, other: &Self) -> Self {
        let text = match (self.bits() > 64, operator) {
            (true, "+") => format!("wide_add({self},{other})"),
            (true, "-") => format!("wide_sub({self},{other})"),
            (true, "*") => format!("wide_mul({self},{other})"),
            (true, "/") => format!("wide_div({self},{other})"),
            (true, "%") => format!("wide_rem({self},{other})"),
            (true, "<<") => format!("wide_shl({self},{other})"),
            (true, ">>") => format!("wide_shr({self},{other})"),
            _ => format!("({self}{operator}{other})"),
        };
        match operator {
            "+" | "-" | "*" | "<<" => Self::masked(self.bits(), text),
            _ => Self::new(self.of, text),
        }
    }

    /// `/`, `%` or `>>`, on signed integers.
    pub fn apply_signed(&self, operator: &str, other: &Self) -> Self {
        let (a, b) =
            (self.signed(), if operator == ">>" { other.text.clone() } else { other.signed() });
        Self::masked(
            self.bits(),
            match (container(self.bits()), operator) {
                (32, _) => format!("(uint)({a}{operator}{b})"),
                (64, _) => format!("(ulong)({a}{operator}{b})"),
                (_, "/") => format!("wide_signed_div({a},{b})"),
                (_, "%") => format!("wide_signed_rem({a},{b})"),
                _ => format!("wide_sar({a},{b})"),
            },
        )
    }

    /// The same integer, of which NVIDIA's optimiser knows nothing.
    pub fn hidden(&self) -> Self {
        match container(self.bits()) {
            width @ ..=64 => Self::new(self.of, format!("H{width}({self})")),
            _ => self.clone(),
        }
    }

    /// `0 - self`, which no driver takes for a part of an `abs`.
    pub fn negated(&self) -> Self {
        self.like(0).apply("-", self).hidden()
    }

    pub fn not(&self) -> Self {
        self.apply("^", &self.like(u128::MAX))
    }

    pub fn equals(&self, other: &Self) -> Self {
        Self::int(
            1,
            if self.bits() > 64 {
                format!("wide_equal({self},{other})")
            } else {
                format!("({self}=={other})")
            },
        )
    }

    pub fn less(&self, other: &Self, is_signed: bool) -> Self {
        let flipped = |it: &Self| it.apply("^", &it.sign_bit());
        Self::int(
            1,
            match (self.bits() > 64, is_signed) {
                (false, false) => format!("({self}<{other})"),
                (false, true) => format!("({}<{})", self.signed(), other.signed()),
                (true, false) => format!("wide_less({self},{other})"),
                (true, true) => return flipped(self).less(&flipped(other), false),
            },
        )
    }

    pub fn is_negative(&self) -> Self {
        self.less(&self.like(0), true)
    }

    /// `then` if this is true, and else `otherwise`.
    pub fn select(&self, then: &Self, otherwise: &Self) -> Self {
        Self::new(then.of, format!("({self}?{then}:{otherwise})"))
    }

    /// The `bits` bits of an integer from bit `start` on.
    pub fn field(&self, start: u32, bits: u32) -> Self {
        if start == 0 {
            self.resize(bits)
        } else {
            self.apply(">>", &self.like(start.into())).resize(bits)
        }
    }

    /// The integer whose bits are those of `parts`, from the lowest.
    pub fn join(parts: &[Self]) -> Self {
        let bits = parts.iter().map(Self::bits).sum();
        let (mut whole, mut start) = (parts[0].resize(bits), parts[0].bits());
        for part in &parts[1..] {
            whole = whole.apply("|", &part.resize(bits).apply("<<", &whole.like(start.into())));
            start += part.bits();
        }
        whole
    }

    pub fn to_words(&self) -> Vec<String> {
        match self.to_bits() {
            wide if wide.bits() > 64 => vec![format!("{wide}.x"), format!("{wide}.y")],
            narrow => vec![narrow.resize(64).text],
        }
    }

    /// The inverse of [`to_words`](Self::to_words). Takes as many words as the scalar has.
    pub fn from_words(of: Scalar, mut word: impl FnMut() -> String) -> Self {
        match of.bits() {
            65.. => Self::new(of, format!("((wide)({},{}))", word(), word())),
            bits => Self::int(64, word()).resize(bits).cast(of),
        }
    }
}
