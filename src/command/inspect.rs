//! The commands that show what compiling decided: `plan`, `dump` and `graph`.

use crate::plan::{Buffer, Form, Memory, Tradeoff};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::console;
use super::failure::Outcome;
use super::options::{Compiling, Input};

/// Show the memory that a step needs, and what is alive at its peak
#[derive(Args)]
#[command(
    after_help = "Examples:\n  graphc plan step.gir --budget 64MiB\n  graphc plan step.gir --why hidden"
)]
pub struct Plan {
    #[command(flatten)]
    input: Input,
    /// Tell where the values with this name, or on this line, are born and why they live so long
    #[arg(long, value_name = "NAME|LINE", conflicts_with = "json")]
    why: Option<String>,
    /// Show what smaller budgets would cost in time, also in JSON or for a very large step
    #[arg(long, conflicts_with = "why")]
    curve: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compiling: Compiling,
}

impl Plan {
    pub fn perform(self) -> Outcome {
        let program = self.input.program()?;
        let plan = self.compiling.plan(&program)?;
        let memory = plan.memory();
        let Some(wanted) = self.why else {
            if self.json {
                let mut json = to_json(&memory);
                if self.curve {
                    let point = |point: &Tradeoff| json!({ "arena_bytes": point.arena_bytes, "time": point.time });
                    json["curve"] = plan.curve()?.points.iter().map(point).collect();
                }
                return console::print(json);
            }
            console::print(memory)?;
            return match self.curve || plan.has_quick_curve() {
                true => console::print(format_args!("\n{}", plan.curve()?)),
                false => console::print("\n`--curve` shows what a budget would cost."),
            };
        };
        if wanted.parse::<u32>().is_err() && program.type_of(&wanted).is_err() {
            // It fails, with a suggestion, unless the program binds the name.
            program.watch(&wanted)?;
        }
        let is_wanted = |buffer: &&Buffer| {
            buffer.made_by.result.as_ref() == Some(&wanted)
                || wanted.parse() == Ok(buffer.made_by.location.line())
        };
        let found: Vec<_> =
            memory.buffers.iter().filter(is_wanted).map(Buffer::to_string).collect();
        match found.is_empty() {
            true => console::print(format_args!(
                "Nothing of `{wanted}` is kept in the arena: it is persistent, a view, not needed, or made and used inside one stage."
            )),
            false => console::print(found.join("\n\n")),
        }
    }
}

fn to_json(memory: &Memory) -> Value {
    let peak = memory
        .peak_lines
        .iter()
        .map(|line| json!({ "line": line.location.line(), "bytes": line.bytes }));
    let retention = memory.retention.iter().map(|pass| {
        let kept = pass.kept.iter().map(|kept| json!({ "line": kept.location.line(), "name": kept.name, "bytes": kept.bytes, "for_line": kept.for_pass.line() }));
        json!({ "line": pass.pass.line(), "kept": kept.collect::<Value>() })
    });
    json!({
        "arena_bytes": memory.arena_bytes,
        "lower_bound_bytes": memory.lower_bound_bytes,
        "persistent_bytes": memory.persistent_bytes,
        "kernels": memory.kernels,
        "stages": memory.stages.len(),
        "peak": peak.collect::<Value>(),
        "retention": retention.collect::<Value>(),
    })
}

#[derive(Clone, Copy, ValueEnum)]
enum Pass {
    /// The program as it was read
    Parse,
    /// Primitives, with gradients and optimizers written out
    Lower,
    Simplify,
    /// Kernels
    Fuse,
    Schedule,
    /// Stages, with the offset of each buffer
    Place,
    /// Loops over vector registers
    Vector,
    /// Cranelift's IR; with `--emitter cranelift`, of every kernel
    Clif,
    /// Machine instructions
    Asm,
}

/// Print a step as it stands after one of the compiler's passes
#[derive(Args)]
#[command(
    after_help = "Examples:\n  graphc dump step.gir --after fuse\n  graphc dump step.gir --after asm"
)]
pub struct Dump {
    #[command(flatten)]
    input: Input,
    /// The last pass to run
    #[arg(long, value_name = "PASS", default_value = "place")]
    after: Pass,
    #[command(flatten)]
    compiling: Compiling,
}

impl Dump {
    pub fn perform(self) -> Outcome {
        let program = self.input.program()?;
        let form = match self.after {
            Pass::Parse => return console::print(program.to_string().trim_end()),
            Pass::Lower => Form::Lowered,
            Pass::Simplify => Form::Simplified,
            Pass::Fuse => Form::Fused,
            Pass::Schedule => Form::Scheduled,
            Pass::Place => Form::Placed,
            Pass::Vector => Form::Vector,
            Pass::Clif => Form::Cranelift,
            Pass::Asm => Form::Assembly,
        };
        console::print(self.compiling.plan(&program)?.dump(form)?.trim_end())
    }
}

/// Print a step's kernels as a Graphviz graph
#[derive(Args)]
#[command(after_help = "Example:\n  graphc graph step.gir | dot -Tsvg > step.svg")]
pub struct Graph {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    compiling: Compiling,
}

impl Graph {
    pub fn perform(self) -> Outcome {
        console::print(self.compiling.plan(&self.input.program()?)?.to_dot().trim_end())
    }
}
