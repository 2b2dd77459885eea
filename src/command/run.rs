//! `graphc run`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::{DType, Data, ErrorKind, Model, Outputs, Program, View};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::console;
use super::data::{Files, Inputs};
use super::failure::{Failure, Outcome};
use super::options::{Compiling, Input, Loaded};
use super::paths::Kept;
use super::ranks::Ranks;
use super::resume::Resume;
use super::signals::Signals;

const EXAMPLES: &str = "Examples:
  graphc run step.gir --data train.safetensors --steps 1000 --out trained.safetensors
  graphc run step.gir --data x.npy --data y=labels.npy --watch hidden
  graphc run step.gir --steps 1000 --checkpoint run.safetensors --save-every 100
  graphc run step.gir --steps 1000 --resume run.safetensors
  mpirun -n 2 --bind-to none graphc run step.gir --data train.safetensors --steps 1000 --data-parallel";

const REDRAW: Duration = Duration::from_millis(100);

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
    /// Save a checkpoint here at the end, on Ctrl-C, SIGTERM or SIGHUP, and if a step fails [default: the one resumed]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Save the checkpoint every N steps as well
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    save_every: Option<u64>,
    #[command(flatten)]
    resume: Resume,
    /// Make the last value with this name an output too
    #[arg(long, value_name = "NAME")]
    watch: Vec<String>,
    /// Be one rank of an MPI job: the ranks take the batches in turn and average their gradients.
    /// Without `--bind-to none`, `mpirun -n 2` confines each rank to one core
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
        if ranks.is_first() {
            let kept = Kept::input(&self.input).and_data(&self.files);
            let option = if self.checkpoint.is_some() { "--checkpoint" } else { "--resume" };
            kept.allow_writing(option, self.checkpoint_path())?;
            kept.and("the checkpoint", self.checkpoint.as_ref())
                .and("the checkpoint", self.resume.checkpoint.as_ref())
                .allow_writing("--out", self.out.as_ref())?;
        }
        let program = self
            .watch
            .iter()
            .try_fold(self.input.program()?, |program, name| program.watch(name))?;
        let mut loaded = ranks.load(&self.compiling, &program)?;
        let inputs = Inputs::load(&self.files.data, &program, &mut loaded.0)?;
        if ranks.is_first() {
            self.resume.load(&program, &mut loaded.0)?;
        }
        loaded.0.synchronize()?;
        let done = loaded.0.runs(loaded.1);
        if ranks.is_first() && (1..=done).contains(&self.steps) {
            console::warn(format_args!(
                "the checkpoint is already at step {done}, so no step runs and there are no outputs"
            ));
        }
        loaded.0.compile(loaded.1, ())?;
        self.train(&mut loaded, &inputs, ranks)?;
        self.finish(&program, &mut loaded, done < self.steps, ranks)
    }

    fn checkpoint_path(&self) -> Option<&PathBuf> {
        self.checkpoint.as_ref().or(self.resume.checkpoint.as_ref())
    }

    /// Runs the steps that are left. If it stops before the last, it saves those that it ran.
    fn train(&self, loaded: &mut Loaded, inputs: &Inputs, ranks: &Ranks) -> Outcome {
        let (signals, (model, step)) = (Signals::catch(), loaded);
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len}  {eta} left  {wide_msg}")
            .expect("the template is valid");
        let first = model.runs(*step) + 1;
        let bar =
            ProgressBar::new(self.steps as u64).with_style(style).with_position(first as u64 - 1);
        let (mut batch, mut drawn) = (Vec::new(), Instant::now());
        for number in first..=self.steps {
            inputs.batch(ranks.batch(number - 1), &mut batch);
            let outputs = match model.run(*step, &batch) {
                Ok(outputs) => outputs,
                Err(error) => {
                    bar.finish_and_clear();
                    let batch = inputs.describe(ranks.batch(number - 1));
                    return Err(self.fail(
                        error,
                        number,
                        batch,
                        (number > first).then_some(model),
                        ranks,
                    ));
                }
            };
            if number == self.steps {
                break;
            }
            if ranks.is_first() && drawn.elapsed() > REDRAW {
                bar.set_message(scalars(outputs));
                bar.set_position(number as u64);
                drawn = Instant::now();
            }
            if let Some(status) = signals.exit_status() {
                bar.finish_and_clear();
                if ranks.is_first() {
                    let advice = self.rescue(model, ranks)?;
                    console::tell(format_args!("interrupted after step {number}; {advice}"));
                }
                return Err(Failure::Exit(status));
            }
            let is_due = self.save_every.is_some_and(|every| (number as u64).is_multiple_of(every));
            if let Some(path) = self.checkpoint_path().filter(|_| is_due && ranks.is_first()) {
                model.save(path)?;
            }
        }
        bar.finish_and_clear();
        Ok(())
    }

    /// Says where a step failed, and saves the model if it has `progressed` since it was loaded.
    fn fail(
        &self,
        error: crate::Error,
        number: usize,
        batch: Option<String>,
        progressed: Option<&mut Model<'_>>,
        ranks: &Ranks,
    ) -> Failure {
        // After these errors no variable has changed. A rank that fails alone saves for the job,
        // since rank 0 is left waiting in the middle of the step.
        let (saves, batch) = match error.kind() {
            ErrorKind::Run => (true, batch.map(|batch| format!(" on {batch}"))),
            ErrorKind::Job => (ranks.is_first(), None),
            _ => return error.into(),
        };
        let saved = match progressed.filter(|_| saves).map(|model| self.rescue(model, ranks)) {
            Some(Ok(advice)) => format!("\nthe state after step {} is saved; {advice}", number - 1),
            Some(Err(cause)) => format!("\nthe state before it is not saved: {cause}"),
            None => String::new(),
        };
        Failure::Wrong(format!("step {number} failed{}: {error}{saved}", batch.unwrap_or_default()))
    }

    /// Saves a run that stops early, and says how to go on.
    fn rescue(&self, model: &mut Model<'_>, ranks: &Ranks) -> crate::Result<String> {
        let named = self.checkpoint_path().filter(|_| ranks.is_first());
        let path = named.cloned().unwrap_or_else(|| self.spare_path(ranks));
        model.save(&path)?;
        Ok(format!("continue with --resume {}", path.display()))
    }

    fn finish(
        &self,
        program: &Program,
        (model, step): &mut Loaded,
        has_run: bool,
        ranks: &Ranks,
    ) -> Outcome {
        let names = program.outputs().map(|(name, _)| name).filter(|_| has_run);
        let means = names.map(|name| Ok((name, ranks.average(model.watched(name)?)?)));
        let means = means.collect::<Outcome<Vec<_>>>()?;
        if !ranks.is_first() {
            return Ok(());
        }
        // Both are tried, and if neither can be written the run is saved somewhere else.
        let saved = self.checkpoint_path().map(|path| model.save(path));
        let written = self.out.as_ref().map(|path| {
            let declared: HashSet<&str> = program.variables().map(|(name, _)| name).collect();
            declared.iter().try_for_each(|&name| model.get(name).map(drop))?;
            let variables = model.variables().filter(|(name, _)| declared.contains(name));
            let outputs = outputs(model, &means)?;
            crate::data::write_safetensors(path, outputs.into_iter().chain(variables))
        });
        let attempts = Vec::from_iter(saved.into_iter().chain(written));
        let is_lost = has_run && !attempts.is_empty() && attempts.iter().all(Result::is_err);
        let spare = is_lost.then(|| self.spare_path(ranks));
        if let Some(spare) = spare.filter(|spare| model.save(spare).is_ok()) {
            console::warn(format_args!("the run is saved as {} instead", spare.display()));
        }
        attempts.into_iter().collect::<crate::Result<()>>()?;

        let outputs = outputs(model, &means)?;
        if self.json {
            let outputs: Value =
                outputs.iter().map(|&(name, view)| (name, to_json(view))).collect();
            return console::print(json!({ "steps": model.runs(*step), "outputs": outputs }));
        }
        outputs.iter().try_for_each(|(name, view)| console::print(format_args!("{name} = {view}")))
    }

    /// A name in the current folder that no file has.
    fn spare_path(&self, ranks: &Ranks) -> PathBuf {
        let stem = match ranks.rank() {
            0 => self.input.stem(),
            rank => format!("{}.rank{rank}", self.input.stem()),
        };
        let mut paths =
            (1..).map(|number| PathBuf::from(format!("{stem}.checkpoint{number}.safetensors")));
        paths.find(|path| !crate::files::is_taken(path)).expect("the numbers have no end")
    }
}

/// The last step's outputs, or their means over the ranks. They may be large, so none is copied.
fn outputs<'a>(
    model: &'a Model<'_>,
    means: &'a [(&'a str, Option<Data>)],
) -> crate::Result<Vec<(&'a str, View<'a>)>> {
    means
        .iter()
        .map(|(name, mean)| Ok((*name, mean.as_ref().map_or(model.watched(name)?, Data::view))))
        .collect()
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
