//! Walks the tables and makes the calls.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::denormals::FlushDenormals;
use crate::library::{Kernel, library};
use crate::pool::Pool;
use crate::routine::{self, Exchange, Failure};
use crate::table::{Call, Callee, MOST_OPERANDS, Operand, Scan, Tables};

/// Where the time of one run went.
#[derive(Clone, Debug, Default)]
pub struct Timings {
    /// From the start of each stage to its end.
    pub stages: Vec<Duration>,
    /// The time in the calls with each label, summed over the threads.
    pub labels: Vec<Duration>,
}

/// Is given each call, and a function that makes it.
trait AroundCall: Fn(&Call, Make) -> Result<(), Failure> + Sync {}
impl<F: Fn(&Call, Make) -> Result<(), Failure> + Sync> AroundCall for F {}
type Make<'a> = &'a dyn Fn() -> Result<(), Failure>;

/// A step with all of its addresses known.
pub(crate) struct Step<'a> {
    pub tables: &'a Tables,
    pub kernels: &'a [Kernel],
    /// Indexed by [`Operand::base`](crate::table::Operand::base).
    pub bases: &'a [usize],
    pub exchange: Option<&'a dyn Exchange>,
}

impl Step<'_> {
    /// # Safety
    /// Each base is the address of as many bytes as the tables expect, which nothing else uses, and
    /// the kernels are those that the tables were made for.
    pub(crate) unsafe fn run(&self, pool: &mut Pool) -> Result<(), Failure> {
        let _mode = FlushDenormals::new();
        // SAFETY: passed on from the caller.
        unsafe { self.observe(pool, &|_: &Call, make: Make| make(), || {}) }
    }

    /// # Safety
    /// As for [`Self::run`].
    pub(crate) unsafe fn time(&self, pool: &mut Pool) -> Result<Timings, Failure> {
        let nanoseconds: Vec<_> = (0..self.tables.labels()).map(|_| AtomicU64::new(0)).collect();
        let around_call = |call: &Call, make: Make| {
            let start = Instant::now();
            let result = make();
            nanoseconds[call.label].fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
            result
        };
        let mut stages = Vec::with_capacity(self.tables.stages.len());
        let mut start = Instant::now();
        let after_stage = || {
            let end = Instant::now();
            stages.push(end - std::mem::replace(&mut start, end));
        };
        let _mode = FlushDenormals::new();
        // SAFETY: passed on from the caller.
        unsafe { self.observe(pool, &around_call, after_stage)? };
        let labels = nanoseconds.into_iter().map(|sum| Duration::from_nanos(sum.into_inner()));
        Ok(Timings { stages, labels: labels.collect() })
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn observe(
        &self,
        pool: &mut Pool,
        around_call: &impl AroundCall,
        mut after_stage: impl FnMut(),
    ) -> Result<(), Failure> {
        // The earliest task's failure is the one reported, whichever thread gets there first.
        let (failed, first_failure) = (AtomicBool::new(false), Mutex::new(None));
        let mut scans = self.tables.scans.iter().peekable();
        for (stage, tasks) in self.tables.stages.iter().enumerate() {
            let first = tasks.start;
            pool.run(tasks.len(), &|task| {
                // SAFETY: the tasks of a stage write disjoint bytes, and the stage before is over.
                if let Err(failure) = unsafe { self.task(first + task, around_call) } {
                    let mut first = first_failure.lock().unwrap_or_else(PoisonError::into_inner);
                    if first.is_none_or(|(earlier, _)| task < earlier) {
                        *first = Some((task, failure));
                    }
                    failed.store(true, Relaxed);
                }
            });
            if failed.load(Relaxed) {
                break;
            }
            if let Some(scan) = scans.next_if(|scan| scan.stage == stage) {
                // SAFETY: it is the rest of its stage.
                unsafe { self.scan(scan, pool, around_call)? };
            }
            after_stage();
        }
        let first = first_failure.into_inner().unwrap_or_else(PoisonError::into_inner);
        first.map_or(Ok(()), |(_, failure)| Err(failure))
    }

    fn resolve(&self, operand: &Operand, repetition: i64) -> usize {
        let offset = operand.offset.wrapping_add(repetition.wrapping_mul(operand.stride));
        self.bases[operand.base].wrapping_add(offset as usize)
    }

    /// # Safety
    /// As for [`Self::run`]. The calls of the scan's stage are over, and no later stage has begun.
    unsafe fn scan(
        &self,
        scan: &Scan,
        pool: &mut Pool,
        around_call: &impl AroundCall,
    ) -> Result<(), Failure> {
        let length = scan.length as i64;
        // SAFETY: the tables give the address of an `i64`, which an earlier stage has written.
        let read = |count| unsafe { *(self.resolve(count, 0) as *const i64) };
        let count = scan.count.first().map_or(length, read).clamp(0, length);
        let mut bases = [0; MOST_OPERANDS];
        let bases = &mut bases[..scan.bases.len()];
        for round in 0..count {
            let position = if scan.reverse { count - 1 - round } else { round };
            for (base, operand) in bases.iter_mut().zip(&scan.bases) {
                *base = self.resolve(operand, position);
            }
            let body = Step { tables: &scan.body, bases, ..*self };
            // SAFETY: below `length`, each base lies in a buffer that the verifier gave this scan.
            unsafe { body.observe(pool, around_call, || {})? };
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::run`]. The stages before this task's are over, and no later one has begun.
    unsafe fn task(&self, task: usize, around_call: &impl AroundCall) -> Result<(), Failure> {
        let tables = self.tables;
        let mut words = [const { MaybeUninit::<usize>::uninit() }; MOST_OPERANDS];
        for run in &tables.runs[tables.tasks[task].clone()] {
            for repetition in 0..run.repeat as i64 {
                for call in &tables.calls[run.calls.clone()] {
                    let operands = &tables.operands[call.operands.clone()];
                    let words = &mut words[..operands.len()];
                    for (word, operand) in words.iter_mut().zip(operands) {
                        word.write(self.resolve(operand, repetition));
                    }
                    // SAFETY: the loop above wrote every word.
                    let args = unsafe { words.assume_init_ref() };
                    // SAFETY: these are the arguments that the callee was compiled or planned for.
                    around_call(call, &|| unsafe { self.call(call.callee, args) })?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// `args` are those of a call in the tables, whose task is running.
    unsafe fn call(&self, callee: Callee, args: &[usize]) -> Result<(), Failure> {
        // SAFETY: passed on from the caller.
        unsafe {
            match callee {
                Callee::Kernel(kernel) => self.kernels[kernel](args.as_ptr(), library),
                Callee::Routine(routine) => routine::call(routine, args, self.exchange)?,
            }
        }
        Ok(())
    }
}
