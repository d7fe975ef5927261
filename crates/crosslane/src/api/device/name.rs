//! Parses and prints device names, such as `cpu:threads=4` and `cuda:0`.

use std::fmt;

/// The most CPU devices, and the most threads in one.
const MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Name {
    Cpu { number: usize, threads: Option<usize> },
    Inline,
    Cuda(usize),
    OpenCl(usize),
}

impl Name {
    /// Parses a device name. The error says what is wrong with `text`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (backend, rest) = text.split_once(':').unwrap_or((text, "0"));
        let number = |text: &str, least: usize| {
            let number = text.bytes().all(|it| it.is_ascii_digit()).then(|| text.parse().ok());
            let number = number.flatten().filter(|it| (least..=MAX).contains(it));
            number.ok_or_else(|| format!("`{text}` is not a number from {least} to {MAX}"))
        };
        match (backend, rest.split_once("threads=")) {
            ("cuda", _) if rest.ends_with(":resident") => {
                Err("queues now start a dispatcher by themselves; remove `:resident`".into())
            }
            ("cuda", _) => Ok(Self::Cuda(number(rest, 0)?)),
            ("opencl", _) => Ok(Self::OpenCl(number(rest, 0)?)),
            ("cpu", _) if rest == "inline" => Ok(Self::Inline),
            ("cpu", None) => Ok(Self::Cpu { number: number(rest, 0)?, threads: None }),
            ("cpu", Some((before, threads))) => {
                let before =
                    if before.is_empty() { "0" } else { before.strip_suffix(':').unwrap_or(rest) };
                Ok(Self::Cpu { number: number(before, 0)?, threads: Some(number(threads, 1)?) })
            }
            _ => Err(format!("there is no back end called `{backend}`")),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Cuda(number) => write!(f, "cuda:{number}"),
            Self::OpenCl(number) => write!(f, "opencl:{number}"),
            Self::Inline => write!(f, "cpu:inline"),
            Self::Cpu { number, threads } => {
                write!(f, "cpu")?;
                if number > 0 {
                    write!(f, ":{number}")?;
                }
                threads.map_or(Ok(()), |threads| write!(f, ":threads={threads}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn names_have_one_spelling() {
        let names = [
            ("cpu:0", "cpu"),
            ("cpu:007", "cpu:7"),
            ("cpu:0:threads=4", "cpu:threads=4"),
            ("cpu:2:threads=4", "cpu:2:threads=4"),
            ("cpu:inline", "cpu:inline"),
            ("cuda", "cuda:0"),
        ];
        for (text, name) in names {
            assert_eq!(Name::parse(text).unwrap().to_string(), name);
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        let texts =
            ["", "gpu", "cpu:", "cpu:-1", "cpu:+1", "cpu:threads=0", "cpu:1threads=2", "cuda:x"];
        for text in texts.into_iter().chain(["cpu:threads=99999999999999999999", "cuda:inline"]) {
            assert!(Name::parse(text).is_err(), "{text}");
        }
    }
}
