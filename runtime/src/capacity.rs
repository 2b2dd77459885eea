//! How much memory the machine lets this process have.

use std::sync::OnceLock;

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// The most memory that this process can have: the machine's, or its control group's if less.
pub fn machine_memory() -> usize {
    static LIMIT: OnceLock<usize> = OnceLock::new();
    *LIMIT.get_or_init(|| ask().unwrap_or(u64::MAX).min(isize::MAX as u64) as usize)
}

fn ask() -> Option<u64> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let (mut system, this) =
        (System::new_with_specifics(memory).ok()?, sysinfo::get_current_pid().ok()?);
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    _ = system.refresh_processes_specifics(ProcessesToUpdate::Some(&[this]), false, nothing);
    let group = system.process(this).and_then(|process| process.cgroup_limits());
    let limits = group.map(|group| group.total_memory).into_iter().chain([system.total_memory()]);
    limits.filter(|&bytes| bytes > 0).min()
}
