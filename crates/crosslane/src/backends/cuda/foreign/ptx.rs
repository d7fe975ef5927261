//! Parses as much of a user's PTX as the prologue needs: its header, its kernels, and its opcodes.

use std::ops::Range;

/// A word (a directive, an opcode, a name or a number), or one other character.
#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    start: usize,
}

/// A value, and where its text is.
pub type Located<T> = (T, Range<usize>);

pub struct Module<'a> {
    pub version: Located<(u32, u32)>,
    /// The compute capability times ten.
    pub target: Located<u32>,
    kernels: Vec<Kernel<'a>>,
    tokens: Vec<Token<'a>>,
}

/// A kernel that has a parameter list and a body.
pub struct Kernel<'a> {
    name: &'a str,
    pub has_parameters: bool,
    /// The offset of the list's `)`.
    pub parameters_end: usize,
    /// The offset just after the body's `{`.
    pub body_start: usize,
}

/// Splits `text` into tokens, leaving out comments and strings. Returns `None` if a comment or a
/// string does not end.
fn tokens(text: &str) -> Option<Vec<Token<'_>>> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_$%.".contains(c);
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        rest = if let Some(comment) = rest.strip_prefix("//") {
            comment.split_once('\n').map_or("", |it| it.1)
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.split_once("*/")?.1
        } else if let Some(string) = rest.strip_prefix('"') {
            string.split_once('"')?.1
        } else {
            let word = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
            let (token, after) = rest.split_at(word.max(first.len_utf8()));
            tokens.push(Token { text: token, start: text.len() - rest.len() });
            after
        }
        .trim_start();
    }
    Some(tokens)
}

impl Token<'_> {
    fn range(self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

impl<'a> Kernel<'a> {
    /// Parses what follows `.entry`: `name ( parameters ) directives {`.
    fn parse(tokens: &[Token<'a>]) -> Option<Self> {
        let [name, Token { text: "(", .. }, rest @ ..] = tokens else { return None };
        let count = rest.iter().position(|it| it.text == ")")?;
        let body =
            rest[count..].iter().find(|it| matches!(it.text, "{" | ";" | ".entry" | ".func"))?;
        (body.text == "{").then_some(Self {
            name: name.text,
            has_parameters: count > 0,
            parameters_end: rest[count].start,
            body_start: body.start + 1,
        })
    }
}

impl<'a> Module<'a> {
    /// `None` unless the text starts with `.version` and `.target`, as PTX has to.
    pub fn parse(text: &'a str) -> Option<Self> {
        let tokens = tokens(text)?;
        let [Token { text: ".version", .. }, version, Token { text: ".target", .. }, target, ..] =
            tokens[..]
        else {
            return None;
        };
        let (major, minor) = version.text.split_once('.')?;
        let architecture = target.text.trim_matches(|c: char| !c.is_ascii_digit());
        let entries = (0..tokens.len()).filter(|&index| tokens[index].text == ".entry");
        Some(Self {
            version: ((major.parse().ok()?, minor.parse().ok()?), version.range()),
            target: (architecture.parse().ok()?, target.range()),
            kernels: entries.filter_map(|index| Kernel::parse(&tokens[index + 1..])).collect(),
            tokens,
        })
    }

    /// The kernel of that name, unless the module also declares it or launches it.
    pub fn kernel_named_once(&self, name: &str) -> Option<&Kernel<'a>> {
        let mentions = self.tokens.iter().filter(|it| it.text == name).count();
        self.kernels.iter().find(|it| it.name == name && mentions == 1)
    }

    pub fn has_name_starting_with(&self, prefix: &str) -> bool {
        self.tokens.iter().any(|it| it.text.trim_start_matches('%').starts_with(prefix))
    }

    /// Whether some instruction loads memory that it takes to be constant while the kernel runs.
    pub fn has_constant_loads(&self) -> bool {
        self.tokens.iter().filter_map(|it| it.text.split_once('.')).any(|(opcode, qualifiers)| {
            matches!(opcode, "ldu" | "tex" | "tld4") || qualifiers.split('.').any(|it| it == "nc")
        })
    }
}
