//! Prints a graph in Graphviz's DOT language.

use super::Graph;

/// Keeps text from being read as DOT's syntax, its escapes, or HTML entities.
fn escape(text: &str) -> String {
    let escape = |c| match c {
        '"' | '\\' => format!("\\{c}"),
        '&' => "&amp;".into(),
        '\n' => "\\n".into(),
        c if c.is_control() => char::REPLACEMENT_CHARACTER.into(),
        c => c.into(),
    };
    text.chars().map(escape).collect()
}

impl Graph {
    /// The graph in Graphviz's DOT language: a box for each command, with its device and where it
    /// was recorded.
    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph {\n  node [shape=box];\n");
        for (index, (node, after)) in self.0.nodes.iter().enumerate() {
            let (name, device, site) = (&node.name, node.device.name(), node.site);
            let mut label = format!("{name}\n{device}, {}:{}", site.file(), site.line());
            if let Some(repeat) = node.body().and_then(|body| body.repeat()) {
                label += &format!("\nup to {} times", repeat.limit);
            }
            let shape = if node.body().is_some() { ", shape=box3d" } else { "" };
            dot += &format!("  n{index} [label=\"{}\"{shape}];\n", escape(&label));
            after.iter().for_each(|earlier| dot += &format!("  n{earlier} -> n{index};\n"));
        }
        dot + "}\n"
    }
}
