//! Rewrites a kernel's OpenCL C so that each loop has one entry.
//!
//! Mesa turns jumps into structured loops, and loses whole loops if they have several entries. The device
//! compiler prints such loops in two functions: in `machine`, where a call returns into the middle of one,
//! and in `run`, where barriers are merged. Each gets a new head here, which jumps on by the variable `route`.

use super::label;
use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

/// The statements from one label to the next.
#[derive(Default)]
struct Block {
    label: String,
    jumps: Vec<Jump>,
    /// What follows the last jump.
    rest: String,
}

struct Jump {
    /// What comes between the jump before and this one.
    before: String,
    to: usize,
    /// If `to` is a new head, the block to which that passes this jump on.
    route: Option<usize>,
}

pub fn untangle(source: &str) -> String {
    let (mut out, mut lines) = (String::new(), source.lines());
    while let Some(line) = lines.next() {
        out += line;
        out.push('\n');
        if line.contains(" N(machine)(STATE,") || line.contains(" N(run)(STATE,") {
            let mut body = String::new();
            // The driver is given no form that uses the hardware's subgroups.
            for line in lines.by_ref().filter(|it| !it.ends_with("NATIVE")) {
                body += &with_labels(line);
                if line == "#endif" || line.starts_with("back:") {
                    break;
                }
            }
            // The brace that ends `machine` is on its last line, and that of `run` on the next.
            let brace = if line.contains("(machine)") { "}\n" } else { "" };
            let mut blocks = parse(body.strip_suffix(brace).unwrap_or(&body));
            let all = (0..blocks.len()).collect();
            add_heads(&mut blocks, all);
            out += &format!("uint route=0;\n{}{brace}", print(&blocks));
        }
    }
    out
}

/// The line with each label at the start of a line, and a jump to a label `past…` after each barrier.
fn with_labels(line: &str) -> String {
    if let Some((number, rest)) = line.strip_prefix("SYNC(").and_then(|it| it.split_once(',')) {
        return match rest.split_once(',').map_or("", |it| it.1).trim_end_matches(')') {
            "BARRIER;" => format!("BARRIER;goto past{number};\npast{number}:turn^=1;\n"),
            meeting => format!("{meeting}\nafter{number}:turn^=1;\n"),
        };
    }
    match label(line) {
        Some("dispatch") => format!("goto dispatch;\n{line}\n"),
        Some(name) if name.starts_with("meet") => format!("{line}goto past{name};\npast{name}:;\n"),
        _ if line == "#ifndef SERIAL" || line == "#endif" => String::new(),
        _ => line.replace(";resume", ";\nresume") + "\n",
    }
}

fn parse(body: &str) -> Vec<Block> {
    let targets: BTreeSet<_> =
        body.split("goto ").skip(1).filter_map(|it| it.split(';').next()).collect();
    let mut blocks = vec![Block::default()];
    for line in body.split_inclusive('\n') {
        if let Some(label) = label(line).filter(|it| targets.contains(it)) {
            blocks.push(Block { label: label.into(), ..Block::default() });
        }
        blocks.last_mut().expect("there is a first").rest += line;
    }
    let numbers: HashMap<_, _> = blocks.iter().map(|it| it.label.clone()).zip(0..).collect();
    for block in &mut blocks {
        let text = std::mem::take(&mut block.rest);
        let mut parts = text.split("goto ");
        block.rest.extend(parts.next());
        for part in parts {
            // The labels of the serial form are in macros, and their jumps stay as they are.
            match part.split_once(';').and_then(|(label, rest)| Some((*numbers.get(label)?, rest)))
            {
                Some((to, rest)) => {
                    let before = std::mem::replace(&mut block.rest, rest.into());
                    block.jumps.push(Jump { before, to, route: None });
                }
                None => block.rest += &format!("goto {part}"),
            }
        }
    }
    blocks
}

fn print(blocks: &[Block]) -> String {
    let mut out = String::new();
    for block in blocks {
        for Jump { before, to, route } in &block.jumps {
            let route = route.map(|it| format!("route={it};")).unwrap_or_default();
            write!(out, "{before}{{{route}goto {};}}", blocks[*to].label).expect("it is a string");
        }
        out += &block.rest;
    }
    out
}

/// Gives one entry to each loop among `region`, and to the loops within those.
fn add_heads(blocks: &mut Vec<Block>, region: BTreeSet<usize>) {
    for mut members in loops(blocks, region) {
        let outside = blocks.iter().enumerate().filter(|it| !members.contains(&it.0));
        let mut entries: BTreeSet<_> = outside
            .flat_map(|it| &it.1.jumps)
            .map(|it| it.to)
            .filter(|it| members.contains(it))
            .collect();
        // A turn that ends at a barrier is the same turn for all items, however they came to it.
        let past = members.iter().copied().find(|it| blocks[*it].label.starts_with("past"));
        let Some(first) = past.or(entries.first().copied()) else { continue };
        entries.insert(first);
        if entries.len() > 1 {
            let head = blocks.len();
            for (from, block) in blocks.iter_mut().enumerate() {
                for jump in &mut block.jumps {
                    if jump.to == first || entries.contains(&jump.to) && !members.contains(&from) {
                        (jump.route, jump.to) = (Some(jump.to), head);
                    }
                }
            }
            let test = |&to: &usize| Jump { before: format!("if(route=={to})"), to, route: None };
            let mut jumps: Vec<_> = entries.iter().filter(|it| **it != first).map(test).collect();
            jumps[0].before.insert_str(0, &format!("head{head}:"));
            jumps.push(Jump { before: String::new(), to: first, route: None });
            blocks.push(Block { label: format!("head{head}"), jumps, rest: "\n".into() });
        }
        members.remove(&first);
        add_heads(blocks, members);
    }
}

/// The strongly connected parts of `region` that have more than one block.
fn loops(blocks: &[Block], mut region: BTreeSet<usize>) -> Vec<BTreeSet<usize>> {
    let (mut onward, mut backward) =
        (vec![Vec::new(); blocks.len()], vec![Vec::new(); blocks.len()]);
    for &from in &region {
        for jump in &blocks[from].jumps {
            onward[from].push(jump.to);
            backward[jump.to].push(from);
        }
    }
    let reach = |start: usize, edges: &[Vec<usize>], within: &BTreeSet<usize>| {
        let (mut seen, mut pending) = (BTreeSet::from([start]), vec![start]);
        while let Some(block) = pending.pop() {
            pending
                .extend(edges[block].iter().filter(|it| within.contains(it) && seen.insert(**it)));
        }
        seen
    };
    let mut found = Vec::new();
    // Blocks are printed mostly in the order in which they run, so few that are left lead to the first.
    while let Some(start) = region.pop_first() {
        let members = reach(start, &onward, &reach(start, &backward, &region));
        members.iter().for_each(|it| _ = region.remove(it));
        found.extend(Some(members).filter(|it| it.len() > 1));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(body: &str) -> String {
        untangle(&format!("void N(run)(STATE,int v){{\n{body}\n#ifndef SERIAL\n#endif\n}}"))
            .replace('\n', "")
    }

    #[test]
    fn only_a_loop_with_two_entries_gets_a_head() {
        let cycle = "b1:;\ngoto b2;\nb2:;\nif(v--)goto b1;\nreturn;";
        assert!(!run(&format!("goto b1;\n{cycle}")).contains("head"));
        assert_eq!(
            run(&format!("if(v)goto b1;\ngoto b2;\n{cycle}")),
            "void N(run)(STATE,int v){uint route=0;if(v){route=1;goto head3;}{route=2;goto head3;}\
             b1:;{goto b2;}b2:;if(v--){route=1;goto head3;}return;head3:if(route==2){goto b2;}{goto b1;}}"
        );
    }

    #[test]
    fn a_turn_of_a_loop_ends_at_its_barrier() {
        let out = run("goto b1;\nb1:;\nSYNC(7,goto again0;,BARRIER;)\nif(v--)goto b1;\nreturn;");
        assert!(
            out.contains("BARRIER;{route=2;goto head3;}past7:turn^=1;if(v--){goto b1;}"),
            "{out}"
        );
    }
}
