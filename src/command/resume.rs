//! Continuing from a checkpoint.

use std::path::PathBuf;

use clap::Args;

use super::console;
use super::failure::Outcome;
use crate::{Model, Program};

#[derive(Args)]
pub struct Resume {
    /// Continue from a checkpoint: take every variable from it, optimizer state included
    #[arg(id = "resume", long = "resume", value_name = "FILE")]
    pub checkpoint: Option<PathBuf>,
    /// Take the learning rates from the program's `lr=`, and not from the checkpoint
    #[arg(long, requires = "resume")]
    reset_lr: bool,
}

impl Resume {
    pub fn load(&self, program: &Program, model: &mut Model<'_>) -> Outcome {
        let Some(checkpoint) = &self.checkpoint else { return Ok(()) };
        model.resume(checkpoint)?;
        for (name, written) in program.learning_rates() {
            // An optimizer that never steps has no such variable.
            let Ok(saved) = model.get(&*name).map(|rate| rate.scalar::<f64>()) else { continue };
            if self.reset_lr {
                model.set(&*name, written)?;
            } else if saved != written {
                console::warn(format_args!(
                    "the program has lr={written}, but the checkpoint's `{name}`, {saved}, is used; \
                     add --reset-lr to use the program's"
                ));
            }
        }
        Ok(())
    }
}
