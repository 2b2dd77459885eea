//! `graphc run`.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::{DType, Data, Outputs, Program, View};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::console;
use super::data::{Files, Inputs};
use super::failure::{Failure, Outcome};
use super::options::{Compiling, Input, Loaded};
use super::ranks::Ranks;

const EXAMPLES: &str = "Examples:
  graphc run step.gir --data train.safetensors --steps 1000 --out trained.safetensors
  graphc run step.gir --data x.npy --data y=labels.npy --watch hidden
  graphc run step.gir --steps 1000 --checkpoint run.safetensors --save-every 100
  graphc run step.gir --steps 1000 --resume run.safetensors
  mpirun -n 2 graphc run step.gir --data train.safetensors --steps 1000 --data-parallel";

const REDRAW: Duration = Duration::from_millis(100);
/// As a shell reports a process that SIGINT ended.
const INTERRUPTED_STATUS: u8 = 130;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Compile a step and run it
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    files: Files,
    /// How many steps to run, counting those before --resume
    #[arg(long, value_name = "N", default_value_t = 1)]
    steps: usize,
    /// Write the last step's outputs and every parameter and state, as safetensors
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Save a checkpoint here at the end and on Ctrl-C [default: the one resumed]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Save the checkpoint every N steps as well
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    save_every: Option<u64>,
    /// Continue from a checkpoint
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    /// Make the last value with this name an output too
    #[arg(long, value_name = "NAME")]
    watch: Vec<String>,
    /// Be one rank of an MPI job: the ranks take the batches in turn and average their gradients
    #[arg(long, conflicts_with = "interpret")]
    data_parallel: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compiling: Compiling,
}

impl Run {
    pub fn perform(self) -> Outcome {
        Ranks::with(self.data_parallel, self.json, |ranks| self.perform_among(ranks))
    }

    fn perform_among(&self, ranks: &Ranks) -> Outcome {
        if self.save_every.is_some() && self.checkpoint_path().is_none() {
            return Err(Failure::Usage("--save-every needs --checkpoint".into()));
        }
        if self.out.as_ref().zip(self.checkpoint_path()).is_some_and(|(a, b)| is_same_file(a, b)) {
            return Err(Failure::Usage("--out would overwrite the checkpoint".into()));
        }
        if ranks.is_first() {
            self.out.iter().chain(&self.checkpoint).try_for_each(|path| require_place(path))?;
        }
        let program = self
            .watch
            .iter()
            .try_fold(self.input.program()?, |program, name| program.watch(name))?;
        let mut loaded = ranks.load(&self.compiling, &program)?;
        let inputs = Inputs::load(&self.files.data, &program, &mut loaded.0)?;
        if let Some(checkpoint) = self.resume.as_ref().filter(|_| ranks.is_first()) {
            loaded.0.resume(checkpoint)?;
        }
        loaded.0.synchronize()?;
        let done = loaded.0.runs(loaded.1);
        if ranks.is_first() && (1..=done).contains(&self.steps) {
            console::warn(format_args!(
                "the checkpoint is already at step {done}, so no step runs and there are no outputs"
            ));
        }
        loaded.0.compile(loaded.1, ())?;
        let mut outputs = self.train(&mut loaded, &inputs, ranks)?;
        ranks.average_scalars(&mut outputs)?;
        if ranks.is_first() { self.finish(&program, &mut loaded, &outputs) } else { Ok(()) }
    }

    fn checkpoint_path(&self) -> Option<&PathBuf> {
        self.checkpoint.as_ref().or(self.resume.as_ref())
    }

    /// Runs the steps that are left, and gives the last one's outputs.
    fn train(
        &self,
        (model, step): &mut Loaded,
        inputs: &Inputs,
        ranks: &Ranks,
    ) -> Outcome<Vec<(String, Data)>> {
        // A second Ctrl-C does not wait for the step to end.
        _ = ctrlc::set_handler(|| {
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::exit(INTERRUPTED_STATUS.into());
            }
        });
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len}  {eta} left  {wide_msg}")
            .expect("the template is valid");
        let bar = ProgressBar::new(self.steps as u64)
            .with_style(style)
            .with_position(model.runs(*step) as u64);
        let (mut batch, mut drawn, mut last) = (Vec::new(), Instant::now(), Vec::new());
        for done in model.runs(*step) + 1..=self.steps {
            inputs.batch(ranks.batch(done - 1), &mut batch);
            let outputs = model
                .run(*step, &batch)
                .inspect_err(|_| bar.abandon_with_message(format!("stopped in step {done}")))?;
            if done == self.steps {
                last =
                    outputs.iter().map(|(name, view)| (name.to_owned(), view.to_data())).collect();
                break;
            }
            if !ranks.is_first() {
                match INTERRUPTED.load(Ordering::Relaxed) {
                    true => return Err(Failure::Exit(INTERRUPTED_STATUS)),
                    false => continue,
                }
            }
            if drawn.elapsed() > REDRAW {
                bar.set_message(scalars(outputs));
                bar.set_position(done as u64);
                drawn = Instant::now();
            }
            if INTERRUPTED.load(Ordering::Relaxed) {
                bar.finish_and_clear();
                let path = self.checkpoint_path().cloned().unwrap_or_else(|| self.spare_path());
                model.save(&path)?;
                console::tell(format_args!(
                    "interrupted after step {done}; continue with --resume {}",
                    path.display()
                ));
                return Err(Failure::Exit(INTERRUPTED_STATUS));
            }
            let is_due = self.save_every.is_some_and(|every| (done as u64).is_multiple_of(every));
            if let Some(path) = self.checkpoint_path().filter(|_| is_due) {
                model.save(path)?;
            }
        }
        bar.finish_and_clear();
        Ok(last)
    }

    fn finish(
        &self,
        program: &Program,
        (model, step): &mut Loaded,
        outputs: &[(String, Data)],
    ) -> Outcome {
        if let Some(path) = self.checkpoint_path() {
            model.save(path)?;
        }
        let outputs = || outputs.iter().map(|(name, data)| (name.as_str(), data.view()));
        if let Some(path) = &self.out {
            let declared: std::collections::HashSet<&str> =
                program.variables().map(|(name, _)| name).collect();
            declared.iter().try_for_each(|&name| model.get(name).map(drop))?;
            crate::data::write_safetensors(
                path,
                outputs().chain(model.variables().filter(|(name, _)| declared.contains(name))),
            )?;
        }
        if self.json {
            let outputs: Value = outputs().map(|(name, view)| (name, to_json(view))).collect();
            return console::print(json!({ "steps": model.runs(*step), "outputs": outputs }));
        }
        outputs().try_for_each(|(name, view)| console::print(format_args!("{name} = {view}")))
    }

    /// A name in the current folder that no file has.
    fn spare_path(&self) -> PathBuf {
        let stem = self.input.stem();
        let mut paths =
            (1..).map(|number| PathBuf::from(format!("{stem}.checkpoint{number}.safetensors")));
        paths.find(|path| !path.exists()).expect("the numbers have no end")
    }
}

/// Finds out before a long run that its result has nowhere to go.
fn require_place(path: &Path) -> Outcome {
    match path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        Some(folder) => Err(Failure::Usage(format!(
            "cannot write {}: there is no folder {}",
            path.display(),
            folder.display()
        ))),
        None if path.is_dir() => {
            Err(Failure::Usage(format!("cannot write {}: it is a folder", path.display())))
        }
        None => Ok(()),
    }
}

/// Neither need exist yet.
fn is_same_file(a: &Path, b: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    real(a).is_some_and(|a| Some(a) == real(b))
}

fn scalars(outputs: Outputs<'_>) -> String {
    let single = outputs.iter().filter(|(_, view)| view.numel() == 1);
    single
        .map(|(name, view)| format!("{name} {:.5}", view.scalar::<f64>()))
        .collect::<Vec<_>>()
        .join("  ")
}

/// A single number as itself, or as text if JSON has no such number; anything else as its type.
fn to_json(view: View<'_>) -> Value {
    match view.dtype() {
        _ if !view.shape().is_empty() => {
            json!({ "dtype": view.dtype().to_string(), "shape": view.shape() })
        }
        DType::Bool => view.scalar::<bool>().into(),
        DType::I64 => view.scalar::<i64>().into(),
        _ if view.scalar::<f64>().is_finite() => view.scalar::<f64>().into(),
        _ => view.to_string().into(),
    }
}
