//! Draws the tables of the performance page as a chart, so that the two cannot differ.

use crate::root;
use crate::timeline::{escaped, picture};
use anyhow::{Context, Result, ensure};
use std::fmt::Write;
use std::fs;

const CHART: &str = "docs/performance.svg";
/// Where a bar starts, at the peer's speed, and how far each tenfold takes it.
const LEVEL: f64 = 340.0;
const DECADE: f64 = 260.0;
const ROW: f64 = 15.0;
/// How the tables that compare with a peer begin. The page's other tables are not drawn.
const HEADER: &str = "| Workload | Crosslane | Peer | Ratio";

pub fn write() -> Result<()> {
    Ok(fs::write(root().join(CHART), draw()?)?)
}

pub fn check() -> Result<()> {
    let is_current = fs::read_to_string(root().join(CHART))? == draw()?;
    ensure!(is_current, "{CHART} is out of date; run `cargo xtask chart`");
    Ok(())
}

/// A workload and how many times as fast as its peer it is, if `line` is a row with a ratio.
fn speed(line: &str) -> Option<(&str, f64)> {
    let ["", name, ours, _, ratio, ..] = line.split('|').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let ratio: f64 = ratio.split(' ').next()?.parse().ok()?;
    let is_time = matches!(ours.split(' ').nth(1)?, "ns" | "µs" | "ms");
    Some((name, if is_time { 1.0 / ratio } else { ratio }))
}

fn draw() -> Result<String> {
    let page = fs::read_to_string(root().join("docs/performance.md"))?;
    let (mut body, mut y) = (String::new(), ROW);
    for section in page.split("\n## ").skip(1) {
        let title = section.lines().next().context("a section has no title")?;
        let tables = section.split("\n\n").filter(|it| it.starts_with(HEADER));
        let mut rows: Vec<_> = tables.flat_map(str::lines).filter_map(speed).collect();
        if rows.is_empty() {
            continue;
        }
        rows.sort_by(|a, b| b.1.total_cmp(&a.1));
        y += 2.0 * ROW;
        writeln!(body, r#"<text x="8" y="{y}" font-weight="bold">{}</text>"#, escaped(title))?;
        for (name, speed) in rows {
            y += ROW;
            let (length, top) = (DECADE * speed.log10(), y - 10.0);
            let (left, width) = (LEVEL + length.min(0.0), length.abs().max(1.0));
            let colour = if speed < 1.0 { "#ee6677" } else { "#4477aa" };
            let (end, digits) = (left + width + 4.0, 2 - speed.log10().clamp(0.0, 2.0) as usize);
            writeln!(body, r#"<text x="16" y="{y}">{}</text>"#, escaped(&name.replace('`', "")))?;
            writeln!(
                body,
                r#"<rect x="{left:.1}" y="{top}" width="{width:.1}" height="12" fill="{colour}"/>"#
            )?;
            writeln!(body, r#"<text x="{end:.1}" y="{y}">{speed:.digits$}×</text>"#)?;
        }
    }
    let caption = "Speed relative to the peer, on a logarithmic scale";
    writeln!(body, r#"<text x="{LEVEL}" y="{ROW}">{caption}</text>"#)?;
    writeln!(body, r#"<path d="M{LEVEL} {} V{}" stroke="black"/>"#, 2.0 * ROW, y + 5.0)?;
    Ok(picture((LEVEL + 1.5 * DECADE, y + ROW), &body))
}
