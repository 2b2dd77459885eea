//! This process's place in `graphc run --data-parallel`. Without that option it is the only rank.

use crate::{DType, Data, Job, Program, View};

use super::console;
use super::failure::{Failure, Outcome};
use super::options::{Compiling, Loaded};

pub struct Ranks(Option<Job>);

impl Ranks {
    pub fn with(joins: bool, wants_json: bool, work: impl FnOnce(&Self) -> Outcome) -> Outcome {
        let ranks = Self(joins.then(Job::join).transpose()?);
        // Once one rank has ended, `mpirun` kills the rest, so each speaks before it leaves the job.
        work(&ranks).map_err(|failure| {
            if let Some(job) = ranks.0.as_ref().filter(|_| !matches!(failure, Failure::Exit(_))) {
                console::tell(format_args!("rank {} of {} stops:", job.rank(), job.size()));
            }
            Failure::Exit(failure.tell(wants_json && ranks.is_first()))
        })
    }

    /// Whether this is the rank that reads checkpoints and writes results.
    pub fn is_first(&self) -> bool {
        self.rank() == 0
    }

    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, Job::rank)
    }

    pub fn load(&self, compiling: &Compiling, program: &Program) -> Outcome<Loaded> {
        match &self.0 {
            Some(job) => compiling.load_in(program, job),
            None => compiling.load(program),
        }
    }

    /// The number of this rank's batch in the step with this number.
    pub fn batch(&self, step: usize) -> usize {
        self.0.as_ref().map_or(step, |job| step * job.size() + job.rank())
    }

    /// The mean over the ranks of an output that is a single float, such as a loss.
    pub fn average(&self, output: View<'_>) -> Outcome<Option<Data>> {
        let Some(job) = self.0.as_ref().filter(|_| output.shape().is_empty()) else {
            return Ok(None);
        };
        Ok(match output.dtype() {
            DType::F32 => Some(View::new(&[job.mean(output.scalar())? as f32], &[]).to_data()),
            DType::F64 => Some(View::new(&[job.mean(output.scalar())?], &[]).to_data()),
            _ => None,
        })
    }
}
