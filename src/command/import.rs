//! `graphc import`.

use std::path::PathBuf;

use crate::ErrorKind;
use crate::onnx::Importer;
use clap::Args;

use super::console;
use super::failure::{Failure, Outcome};

const EXAMPLES: &str = "Examples:
  graphc import bert.onnx --dim batch_size=8 --dim sequence_length=128 --out bert.gir
  graphc run bert.gir --data bert.safetensors --data tokens.safetensors";

/// Turn an ONNX model into a program and its weights
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Import {
    /// An .onnx file
    model: PathBuf,
    /// The program. Its weights go beside it, with the extension .safetensors
    #[arg(long, value_name = "NAME.gir")]
    out: PathBuf,
    /// Where the weights go instead
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Fix a symbolic dimension. One without a name is called INPUT:AXIS
    #[arg(long, value_name = "NAME=SIZE", value_parser = parse_dim)]
    dim: Vec<(String, usize)>,
    /// Compute the value with this ONNX name, in place of the model's own outputs
    #[arg(long, value_name = "NAME")]
    output: Vec<String>,
}

impl Import {
    pub fn perform(self) -> Outcome {
        if self.out.extension().is_none_or(|extension| extension != "gir") {
            return Err(Failure::Usage("--out needs a name that ends in .gir".into()));
        }
        let importer = self.dim.into_iter().fold(Importer::new(), |i, (name, n)| i.dim(name, n));
        let imported =
            self.output.into_iter().fold(importer, Importer::output).read(&self.model)?;
        let weights = match self.weights {
            Some(weights) => imported.save(&self.out, &weights).map(|()| weights)?,
            None => imported.save_beside(&self.out).map_err(|error| match error.kind() {
                ErrorKind::Usage => Failure::Usage(format!("{error} (see --weights)")),
                _ => error.into(),
            })?,
        };

        let program = imported.program();
        for (name, ty) in program.inputs() {
            console::print(format_args!("input {name}: {ty}"))?;
        }
        for (name, ty) in program.outputs() {
            console::print(format_args!("output {name}: {ty}"))?;
        }
        let sizes = program.variables().map(|(_, ty)| ty.shape().iter().product::<usize>());
        console::print(format_args!(
            "wrote {}, and {} with {} numbers in {} tensors",
            self.out.display(),
            weights.display(),
            sizes.sum::<usize>(),
            program.variables().count()
        ))
    }
}

fn parse_dim(text: &str) -> Result<(String, usize), &'static str> {
    let parts = text.rsplit_once('=');
    let parsed = parts.and_then(|(name, size)| Some((name.to_owned(), size.parse().ok()?)));
    parsed.ok_or("expected a name and a size, such as batch=8")
}
