//! `graphc build`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::console;
use super::data::Inputs;
use super::failure::Outcome;
use super::options::{Compiling, Input};
use super::resume::Resume;

const EXAMPLES: &str = "Examples:
  graphc build step.gir --out step
  graphc build predict.gir --data trained.safetensors --isa avx2 --threads 4 --out dist";

/// Compile a step ahead of time, to an object file and a C header
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Build {
    #[command(flatten)]
    input: Input,
    /// The folder to write in
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// What the files and the C identifiers start with [default: the file's name]
    #[arg(long)]
    name: Option<String>,
    /// The variables' first values, by declared name: a safetensors or .npz file, NAME.npy or NAME=FILE.npy
    #[arg(long, value_name = "FILE")]
    data: Vec<PathBuf>,
    #[command(flatten)]
    resume: Resume,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compiling: Compiling,
}

impl Build {
    pub fn perform(self) -> Outcome {
        let program = self.input.program()?;
        let (mut model, step) = self.compiling.load(&program)?;
        Inputs::load(&self.data, &program, &mut model)?;
        self.resume.load(&program, &mut model)?;
        let name = self.name.clone().unwrap_or_else(|| self.default_name());
        let exported = model.export(&name).step("run", step, ()).write(&self.out)?;
        let [object, header, variables, example, library] = [
            &exported.object,
            &exported.header,
            &exported.variables,
            &exported.example,
            &exported.library,
        ]
        .map(|path| path.to_string_lossy());
        if self.json {
            return console::print(json!({
                "object": object,
                "header": header,
                "variables": variables,
                "example": example,
                "library": library,
                "commands": exported.commands(),
            }));
        }
        console::tell(format_args!("wrote {object}, {header} and {variables}"));
        console::tell("to build the runtime, link the example and run it:");
        console::print(exported.commands().join("\n"))
    }

    /// The file's name, as near as C allows.
    fn default_name(&self) -> String {
        let name = self.input.stem().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let can_start = name.starts_with(|first: char| first.is_ascii_alphabetic());
        if can_start && !name.eq_ignore_ascii_case("graphc") {
            name
        } else {
            format!("step_{name}")
        }
    }
}
