//! Fuzzes the parser of device names. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` change the run.

#[path = "../src/api/device/name.rs"]
mod name;

use name::Name;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, contextualize_config};

/// The back ends whose devices are just numbered.
const NUMBERED: [&str; 2] = ["cuda", "opencl"];
const MAX: u128 = 1024;

fn config() -> ProptestConfig {
    let (cases, rng_seed, failure_persistence) = (5000, RngSeed::Fixed(1), None);
    contextualize_config(ProptestConfig {
        cases,
        rng_seed,
        failure_persistence,
        ..Default::default()
    })
}

/// The one spelling of a name, field by field.
fn reference(text: &str) -> Option<String> {
    let number = |digits: &str, least: u128| {
        let value = digits.chars().try_fold(0_u128, |value, digit| {
            Some(value.saturating_mul(10).saturating_add(digit.to_digit(10)?.into()))
        })?;
        (!digits.is_empty() && (least..=MAX).contains(&value)).then_some(value)
    };
    let cpu = |digits| number(digits, 0).map(|it| format!("cpu:{it}").replace(":0", ""));
    let threads = |field: &str| number(field.strip_prefix("threads=")?, 1);
    match text.split(':').collect::<Vec<_>>()[..] {
        ["cpu"] | ["cpu", "inline"] => Some(text.into()),
        ["cpu", field] => cpu(field).or_else(|| Some(format!("cpu:threads={}", threads(field)?))),
        ["cpu", digits, field] => Some(format!("{}:threads={}", cpu(digits)?, threads(field)?)),
        [backend] if NUMBERED.contains(&backend) => Some(format!("{backend}:0")),
        [backend, digits] if NUMBERED.contains(&backend) => {
            Some(format!("{backend}:{}", number(digits, 0)?))
        }
        _ => None,
    }
}

fn agrees(text: &str) -> Result<(), TestCaseError> {
    let parsed = Name::parse(text);
    prop_assert_eq!(parsed.as_ref().ok().map(Name::to_string), reference(text));
    match parsed {
        Ok(name) => prop_assert_eq!(Name::parse(&name.to_string()), Ok(name)),
        Err(why) => prop_assert!(why.contains('`') && why.len() < text.len() + 100, "{why}"),
    }
    Ok(())
}

fn digits() -> impl Strategy<Value = String> {
    let value = prop_oneof![3 => 0..4_u128, 3 => 0..MAX, 2 => MAX - 1..MAX + 2, 1 => any::<u128>()];
    (value, 0..6_usize).prop_map(|(value, width)| format!("{value:0width$}"))
}

/// Well formed, though a number may be out of range.
fn names() -> impl Strategy<Value = String> {
    (0..7, select(&NUMBERED[..]), digits(), digits()).prop_map(|(form, backend, a, b)| match form {
        0 => "cpu".into(),
        1 => "cpu:inline".into(),
        2 => format!("cpu:{a}"),
        3 => format!("cpu:threads={a}"),
        4 => format!("cpu:{a}:threads={b}"),
        5 => backend.into(),
        _ => format!("{backend}:{a}"),
    })
}

fn tokens() -> impl Strategy<Value = String> {
    let words = [":", ":", "=", "cpu", "inline", "threads=", ":threads=", "+", "-", " ", "٣", ""];
    prop_oneof![
        4 => select([&words[..], &NUMBERED].concat()).prop_map(String::from),
        2 => digits(),
        1 => any::<char>().prop_map(String::from),
    ]
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn names_have_their_meaning(text in names()) {
        agrees(&text)?;
    }

    #[test]
    fn so_has_any_string_of_their_parts(start in names(), tokens in vec(tokens(), 0..6)) {
        agrees(&tokens.concat())?;
        agrees(&(start + &tokens.concat()))?;
    }

    #[test]
    fn so_have_damaged_ones(text in names(), edits in vec((any::<Index>(), 0..4_usize, tokens()), 1..4)) {
        let mut bytes = text.into_bytes();
        for (place, cut, token) in edits {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + cut), token.bytes());
        }
        agrees(&String::from_utf8_lossy(&bytes))?;
    }
}
