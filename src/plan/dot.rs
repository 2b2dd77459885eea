//! A plan's kernels as a Graphviz graph.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use graphc_compiler::form::{BufferId, Home};
use graphc_compiler::memory::Source;
use graphc_compiler::pipeline::Planned;
use graphc_ir::graph::Phase;

pub(super) fn render(Planned { graph, plan, .. }: &Planned) -> String {
    let stages = &plan.stages;
    let mut text = String::from(
        "digraph step {\n  node [shape=box, style=filled, fillcolor=white, fontname=monospace];\n",
    );
    let mut writers: HashMap<BufferId, BTreeSet<usize>> = HashMap::new();
    let (mut edges, mut slots) = (BTreeSet::new(), BTreeSet::new());
    for (index, kernel) in stages.kernels.iter().enumerate() {
        let source = Source::of(graph, kernel.value);
        let colour = match source.phase {
            Phase::Forward => "lightblue",
            Phase::Backward(_) => "peachpuff",
            Phase::Update => "palegreen",
        };
        _ = writeln!(
            text,
            "  k{index} [label={}, fillcolor={colour}];",
            quoted(&format!("{}\n{source}", kernel.summary()))
        );
        for (buffer, is_written) in kernel
            .reads()
            .map(|read| (read, false))
            .chain(kernel.writes().map(|written| (written, true)))
        {
            let held = &stages.buffers[buffer.index()];
            match (&held.home, is_written, writers.get(&buffer)) {
                (_, false, Some(makers)) => edges.extend(makers.iter().map(|maker| {
                    format!(
                        "k{maker} -> k{index} [label={}]",
                        quoted(&graph[held.value].ty.to_string())
                    )
                })),
                (&Home::Slot(slot), ..) => {
                    slots.insert(slot);
                    edges.insert(if is_written {
                        format!("k{index} -> {slot} [style=dashed]")
                    } else {
                        format!("{slot} -> k{index}")
                    });
                }
                _ => {}
            }
            if is_written {
                writers.entry(buffer).or_default().insert(index);
            }
        }
    }
    for slot in slots {
        let declared = &graph.slots[slot.index()];
        _ = writeln!(
            text,
            "  {slot} [label={}, shape=ellipse];",
            quoted(&format!("{}\n{}", declared.name, declared.ty))
        );
    }
    for (index, ((name, _), buffer)) in graph.outputs.iter().zip(&stages.outputs).enumerate() {
        _ = writeln!(text, "  output{index} [label={}, shape=doubleoctagon];", quoted(name));
        edges.extend(
            writers
                .get(buffer)
                .into_iter()
                .flatten()
                .map(|maker| format!("k{maker} -> output{index}")),
        );
    }
    edges.iter().for_each(|edge| _ = writeln!(text, "  {edge};"));
    text + "}\n"
}

/// Graphviz reads escapes and HTML entities inside a string.
fn quoted(text: &str) -> String {
    let escaped =
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n");
    format!("\"{}\"", escaped.replace(char::is_control, " "))
}
