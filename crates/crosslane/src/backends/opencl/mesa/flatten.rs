//! Makes a long function one loop over its blocks, for llvmpipe, which crashes on branches that are nested 80 deep.
//!
//! Each block is a branch of its own, which runs if the variable `route` has its number.

use super::label;
use std::collections::HashMap;

/// A function with fewer blocks is left as it is, and compiles faster.
const MIN_BLOCKS: usize = 160;
/// The value of `route` that leaves the loop.
const DONE: &str = "~0u";

/// `None` unless `function` is long, and has no barriers.
pub fn flatten(function: &str) -> Option<String> {
    let text = function.trim_end().strip_suffix('}').filter(|it| !it.contains("BEGIN("))?;
    let text = text.replace("#ifndef SERIAL\n#endif\n", "").replace(";resume", ";\nresume");
    let (mut head, mut blocks) = (String::new(), Vec::<(&str, String)>::new());
    for line in text.split_inclusive('\n') {
        match (label(line), blocks.last_mut()) {
            (Some(name), _) => blocks.push((name, line[name.len() + 1..].into())),
            (None, Some(block)) => block.1 += line,
            (None, None) => head += line,
        }
    }
    if blocks.len() < MIN_BLOCKS {
        return None;
    }
    let numbers: HashMap<_, _> = blocks.iter().map(|it| it.0).zip(0..).collect();
    let mut out = head + &format!("uint route=0;while(route!={DONE}){{\n");
    for (number, (_, block)) in blocks.iter().enumerate() {
        let leave = |route: &str| format!("{{route={route};goto end{number};}}");
        let block = with_routes(block, &numbers, leave)?;
        out += &format!("if(route=={number}){{{block}route={};end{number}:;}}\n", number + 1);
    }
    Some(out + if function.contains(" N(run)(STATE") { "}}\n" } else { "}return r;}\n" })
}

/// Replaces each jump and return of a block with `leave` of its route. A `switch` is followed by a return.
fn with_routes(
    block: &str,
    numbers: &HashMap<&str, usize>,
    leave: impl Fn(&str) -> String,
) -> Option<String> {
    let (plain, switch) =
        block.split_once("switch(").map_or((block, None), |it| (it.0, Some(it.1)));
    let mut parts = plain.split("goto ");
    let mut out = parts.next()?.to_owned();
    for part in parts {
        let (target, rest) = part.split_once(';')?;
        out += &(leave(&numbers.get(target)?.to_string()) + rest);
    }
    if let Some(switch) = switch {
        let (choice, cases) = switch.split_once("){")?;
        let (cases, rest) = cases.split_once('}')?;
        out += &format!("{{ulong choice={choice};uint to={DONE};");
        for case in cases.split_terminator(';') {
            let (value, target) = case.strip_prefix("case ")?.split_once(":goto ")?;
            out += &format!("to=choice=={value}?{}:to;", numbers.get(target)?);
        }
        out += &format!("{}}}{rest}", leave("to"));
    }
    Some(out.replace("return r;", &leave(DONE)).replace("return;", &leave(DONE)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_function_becomes_a_loop() {
        let function = |blocks: usize| {
            let body: String = (0..blocks)
                .map(|it| format!("b{it}:;\nif(v){{goto b0;}}else{{goto back;}}\n"))
                .collect();
            format!(
                "static R N(machine)(STATE){{\n{body}back:if(sp)switch(SAVED(-8)){{case 7:goto b1;}}return r;}}\n"
            )
        };
        assert_eq!(flatten(&function(10)), None);
        let flat = flatten(&function(200)).unwrap();
        assert!(
            flat.contains(
                "if(route==3){;\nif(v){{route=0;goto end3;}}else{{route=200;goto end3;}}\n"
            ),
            "{flat}"
        );
        assert!(flat.contains("if(sp){ulong choice=SAVED(-8);uint to=~0u;to=choice==7?1:to;{route=to;goto end200;}}{route=~0u;"), "{flat}");
    }
}
