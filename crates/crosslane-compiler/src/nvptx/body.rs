//! A kernel's body in the form that `manifest::Body` describes.
//!
//! LLVM compiles a function without parameters, in which inline PTX reads and writes the registers of that form. The
//! block is then cut out of that function's text.

use super::entry::{addresses, call, elements};
use anyhow::{Context, Result};
use crosslane_abi::manifest::{Body, Extent, Frame, Parameter, Signature};

/// The last of the directives that start a module.
const PREAMBLE_END: &str = ".address_size 64\n";

/// The function, as LLVM IR.
pub fn function(name: &str, signature: &Signature) -> String {
    let read = |to: &str, of: &str, register: String| {
        let (bits, class) = if of == "i32" { (32, 'r') } else { (64, 'l') };
        format!(
            "{to} = call {of} asm \"mov.b{bits} $0, {register};\", \"={class}\"() memory(none) willreturn nounwind\n"
        )
    };
    let words = signature.argument_bytes.div_ceil(8);
    let mut slots = format!("%arguments = alloca [{words} x i64], align 16\n");
    let (mut copies, mut results) = (read("%control", "ptr", "word0".into()), String::new());
    for (number, name) in (1..).zip(["%ticket", "%width", "%height", "%depth", "%index"]) {
        copies += &read(name, "i64", format!("word{number}"));
    }
    for word in 0..words {
        copies +=
            &read(&format!("%word.{word}"), "i64", format!("word{}", Body::HEADER_WORDS + word));
        copies += &format!(
            "%word.{word}.at = getelementptr inbounds i64, ptr %arguments, i64 {word}
             store i64 %word.{word}, ptr %word.{word}.at\n"
        );
    }
    let (mut taken, mut given) = (0, 0);
    for (number, element @ &Parameter { size, align, writes, .. }) in elements(signature) {
        let (bytes, count) = element.pieces();
        let (of, align) = (format!("i{}", 8 * bytes), align.max(bytes));
        let [narrow, widen] = if bytes == 4 { ["bitcast"; 2] } else { ["trunc", "zext"] };
        slots += &format!("%copy.{number} = alloca [{size} x i8], align {align}\n");
        for index in 0..count {
            let piece = format!("%piece.{number}.{index}");
            copies += &read(&piece, "i32", format!("piece{taken}"));
            copies += &format!(
                "{piece}.at = getelementptr inbounds {of}, ptr %copy.{number}, i64 {index}
                 {piece}.old = {narrow} i32 {piece} to {of}
                 store {of} {piece}.old, ptr {piece}.at\n"
            );
            taken += 1;
            if writes {
                results += &format!(
                    "{piece}.new = load {of}, ptr {piece}.at
                     {piece}.word = {widen} {of} {piece}.new to i32
                     call void asm sideeffect \"mov.b32 result{given}, $0;\", \"r\"(i32 {piece}.word)\n"
                );
                given += 1;
            }
        }
    }
    format!(
        "define void @{name}() convergent nounwind {{
           {slots}{copies}call void @crosslane.enter(ptr %control, i64 %ticket)
           {}{}{results}ret void
         }}\n",
        addresses(signature),
        call(signature, "index", |number| Some(format!("%copy.{number}"))),
    )
}

/// Appends the parts of `ptx`, which is the module of the [`function`] `name`, to `code`.
pub fn cut(ptx: &str, name: &str, code: &mut Vec<u8>) -> Result<Body> {
    let parts = || {
        let (before, rest) =
            ptx.split_once(PREAMBLE_END)?.1.split_once(&format!(".visible .func {name}()"))?;
        let (statements, after) = rest.split_once("\n{\n")?.1.split_once("\n}\n")?;
        Some((before, statements, after))
    };
    let (before, statements, after) = parts().context("LLVM's PTX lacks the body's function")?;
    let lines =
        statements.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with("//"));
    let (frames, lines): (Vec<_>, Vec<_>) = lines.partition(|it| it.starts_with(".local"));
    let leave = |line| if line == "ret;" { "bra RETURN;" } else { line };
    let mut block = Vec::from_iter(lines.into_iter().map(leave)).join("\n");
    let mut frame = Frame::NONE;
    if let Some(line) = frames.first() {
        let parsed = parse_frame(line).filter(|_| frames.len() == 1);
        let (name, own) =
            parsed.with_context(|| format!("LLVM's PTX has the frames {frames:?}"))?;
        (block, frame) = (block.replace(name, "frame"), own);
    }
    let mut append = |parts: &[&str]| -> Extent {
        let start = code.len();
        code.extend(parts.concat().bytes());
        start..code.len()
    };
    Ok(Body {
        declarations: append(&[before, after]),
        block: append(&["{\n", &block, "\nRETURN: }\n"]),
        frame,
    })
}

/// The name and the layout in a line such as `.local .align 4 .b8 __local_depot0[32];`.
fn parse_frame(line: &str) -> Option<(&str, Frame)> {
    let [_, ".align", align, ".b8", array] = Vec::from_iter(line.split_whitespace())[..] else {
        return None;
    };
    let (name, bytes) = array.strip_suffix("];")?.split_once('[')?;
    Some((name, Frame { bytes: bytes.parse().ok()?, align: align.parse().ok()? }))
}
