//! The threads that share a stage's tasks.
//!
//! The caller announces a round and does the first share of it. Every other share goes to whichever
//! thread first marks it with the round's number. Thread `i` tries share `i` first, so data stays
//! in one core's cache from stage to stage, but a round never waits for a thread that has not
//! started on it.
//!
//! A thread that wakes late cannot join a round that is over, since all of that round's shares
//! already bear its number or a later one. So a thread that wins a share knows that the caller is
//! still waiting, and that the job it lent is alive.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, hint, io};

use crate::denormals::FlushDenormals;

/// How long a thread polls before it sleeps. It outlasts most stages that run on one thread.
const PATIENCE: Duration = Duration::from_millis(1);
/// How long the caller sleeps at a time once its patience is over.
const NAP: Duration = Duration::from_micros(50);
/// Polls between looks at the clock: some microseconds.
const POLLS: u32 = 256;
/// Beyond this many for each thread, a share holds several tasks.
const SHARES_PER_THREAD: usize = 8;
/// An announcement is the round's number above its count of shares.
const SHARE_BITS: u32 = 12;
const MOST_SHARES: usize = (1 << SHARE_BITS) - 1;
const STOP: u64 = u64::MAX;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// The processors that this process may use, given its affinity and its CPU quota.
pub fn default_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    round: u64,
    /// The process that has the workers. In a child that `fork` made, the caller does every share.
    owner: u32,
}

struct Shared {
    board: Board,
    shares: Box<[Share]>,
    asleep: Box<[AtomicBool]>,
}

/// What idle threads poll. Each polled value has a pair of cache lines to itself.
#[repr(align(128))]
struct Board {
    announcement: AtomicU64,
    job: UnsafeCell<(Job<'static>, usize)>,
}

// SAFETY: `job` is written only between rounds, and read only by the winner of a share.
unsafe impl Sync for Board {}

/// The last rounds in which a share was taken and finished.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    taken: AtomicU64,
    finished: AtomicU64,
}

impl Pool {
    /// `threads` counts the caller.
    pub fn new(threads: usize) -> io::Result<Self> {
        let threads = threads.clamp(1, MOST_SHARES);
        let shares = (threads * SHARES_PER_THREAD).min(MOST_SHARES);
        let shared = Arc::new(Shared {
            board: Board { announcement: AtomicU64::new(0), job: UnsafeCell::new((&|_| {}, 0)) },
            shares: (0..shares).map(|_| Share::default()).collect(),
            asleep: (0..threads).map(|_| AtomicBool::new(false)).collect(),
        });
        let mut pool = Self { shared, workers: Vec::new(), round: 0, owner: std::process::id() };
        // A thread allocates as it starts, and that must be over before the first step.
        let (started, all_started) = std::sync::mpsc::channel::<()>();
        for index in 1..threads {
            let (shared, started) = (Arc::clone(&pool.shared), started.clone());
            let builder = thread::Builder::new().name(format!("graphc-{index}"));
            pool.workers.push(builder.spawn(move || {
                drop(started);
                shared.work(index);
            })?);
        }
        drop(started);
        let _disconnected = all_started.recv();
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `job` once with each number below `tasks`, and task 0 on this thread. It must not panic.
    pub(crate) fn run(&mut self, tasks: usize, job: Job<'_>) {
        if tasks <= 1 || self.workers.is_empty() {
            return (0..tasks).for_each(job);
        }
        let shared = &*self.shared;
        let shares = tasks.min(shared.shares.len());
        self.round += 1;
        let round = self.round;
        let guard = AbortOnPanic;
        // SAFETY: no round is open, so nothing reads the job. It is used only until the last share
        // is finished, and this function neither returns nor unwinds before that.
        unsafe {
            *shared.board.job.get() = (std::mem::transmute::<Job<'_>, Job<'static>>(job), tasks)
        };
        shared.board.announcement.store(round << SHARE_BITS | shares as u64, SeqCst);
        for (worker, asleep) in self.workers.iter().zip(&shared.asleep[1..]).take(shares - 1) {
            if asleep.load(SeqCst) && asleep.swap(false, SeqCst) {
                worker.thread().unpark();
            }
        }

        (0..tasks).step_by(shares).for_each(job);
        shared.help(0, round, shares);
        for share in &shared.shares[1..shares] {
            let finished = || share.finished.load(Acquire) == round;
            // Sleeping frees this core for the thread that is late. Yielding would give it to
            // another process for a whole time slice.
            if !poll(finished, || {}) {
                while !finished() {
                    thread::sleep(NAP);
                }
            }
        }
        std::mem::forget(guard);
    }
}

impl Shared {
    fn work(&self, index: usize) {
        let _mode = FlushDenormals::new();
        let guard = AbortOnPanic;
        let announcement = &self.board.announcement;
        let mut seen = 0;
        loop {
            if !poll(|| announcement.load(Relaxed) != seen, thread::yield_now) {
                // Either the caller sees this flag, or this thread sees the caller's announcement.
                self.asleep[index].store(true, SeqCst);
                while announcement.load(SeqCst) == seen && self.asleep[index].load(SeqCst) {
                    thread::park();
                }
                self.asleep[index].store(false, SeqCst);
            }
            seen = announcement.load(Acquire);
            if seen == STOP {
                return std::mem::forget(guard);
            }
            self.help(index, seen >> SHARE_BITS, seen as usize & MOST_SHARES);
        }
    }

    /// Does the shares that are this thread's by preference, and then any that are left.
    fn help(&self, index: usize, round: u64, shares: usize) {
        let threads = self.asleep.len();
        for share in (index..shares).step_by(threads).filter(|&share| share > 0) {
            self.attempt(share, round, shares);
        }
        // Their owners work upwards, so this goes downwards.
        for share in (1..shares).rev().filter(|share| share % threads != index) {
            if self.shares[share].taken.load(Relaxed) < round {
                self.attempt(share, round, shares);
            }
        }
    }

    fn attempt(&self, share: usize, round: u64, shares: usize) {
        if self.shares[share].taken.fetch_max(round, Relaxed) < round {
            // SAFETY: winning the share shows that the round is open, and its announcement, which
            // this thread acquired, came after the job was written.
            let (job, tasks) = unsafe { *self.board.job.get() };
            (share..tasks).step_by(shares).for_each(job);
            self.shares[share].finished.store(round, Release);
        }
    }
}

/// Whether `ready` came true within the [`PATIENCE`].
fn poll(ready: impl Fn() -> bool, now_and_then: impl Fn()) -> bool {
    let mut start = None;
    loop {
        for _ in 0..POLLS {
            if ready() {
                return true;
            }
            hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return false;
        }
        now_and_then();
    }
}

/// A panic in a round would leave the other threads with a dead job, or waiting for ever.
/// Every normal way out forgets this guard.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        std::process::abort();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.owner != std::process::id() {
            return std::mem::forget(std::mem::take(&mut self.workers));
        }
        self.shared.board.announcement.store(STOP, SeqCst);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        for worker in self.workers.drain(..) {
            worker.join().expect("a worker aborts instead of unwinding");
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} threads)", self.threads())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_before_the_round_ends() {
        for threads in [1, 2, 5] {
            let mut pool = Pool::new(threads).unwrap();
            let counts: Vec<_> = (0..100).map(|_| AtomicU64::new(0)).collect();
            for round in 0..2000 {
                let tasks = [0, 1, 2, 3, 7, 100][round % 6];
                pool.run(tasks, &|task| _ = counts[task].fetch_add(1, Relaxed));
                for (task, count) in counts.iter().enumerate() {
                    assert_eq!(count.swap(0, Relaxed), u64::from(task < tasks));
                }
            }
        }
    }

    #[test]
    fn a_round_can_run_while_its_caller_unwinds() {
        struct RunsWhenDropped<'a>(&'a AtomicU64);
        impl Drop for RunsWhenDropped<'_> {
            fn drop(&mut self) {
                Pool::new(2).unwrap().run(2, &|_| _ = self.0.fetch_add(1, Relaxed));
            }
        }
        let count = AtomicU64::new(0);
        let unwound = std::panic::catch_unwind(|| {
            let _runs = RunsWhenDropped(&count);
            std::panic::resume_unwind(Box::new(()))
        });
        assert!(unwound.is_err());
        assert_eq!(count.into_inner(), 2);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_forked_child_can_use_and_drop_a_pool() {
        let (mut pool, count, mut status) = (Pool::new(3).unwrap(), AtomicU64::new(0), -1);
        // SAFETY: the child runs only this function's code, and ends without returning from it.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                pool.run(7, &|_| _ = count.fetch_add(1, Relaxed));
                let dropped = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(pool)));
                libc::_exit((dropped.is_err() || count.into_inner() != 7).into());
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
    }

    #[test]
    fn idle_workers_sleep_and_wake_for_the_next_round() {
        let mut pool = Pool::new(3).unwrap();
        for _ in 0..3 {
            while !pool.shared.asleep[1..].iter().all(|asleep| asleep.load(SeqCst)) {
                thread::sleep(PATIENCE);
            }
            // The round can only end if three threads are in it at once.
            let meeting = std::sync::Barrier::new(3);
            pool.run(3, &|_| _ = meeting.wait());
        }
    }
}
