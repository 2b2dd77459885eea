//! How much memory the machine lets this process have.

use std::sync::OnceLock;

/// The most memory that this process can have: the machine's, or its control group's if less.
pub fn machine_memory() -> usize {
    static LIMIT: OnceLock<usize> = OnceLock::new();
    *LIMIT.get_or_init(|| {
        let limits = physical_memory().into_iter().chain(control_group_limit());
        limits.fold(isize::MAX as usize, usize::min)
    })
}

fn physical_memory() -> Option<usize> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        // SAFETY: `sysconf` only reads a setting.
        let read = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok();
        read(libc::_SC_PHYS_PAGES)?.checked_mul(read(libc::_SC_PAGESIZE)?)
    }
    #[cfg(not(any(target_os = "linux", target_os = "macos")))]
    None
}

/// The tightest limit on this process's control group or on one that holds it.
fn control_group_limit() -> Option<usize> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &std::path::Path| {
            let text = std::fs::read_to_string(format!("{root}{}/{file}", group.display())).ok()?;
            text.trim().parse::<usize>().ok()
        };
        std::path::Path::new(group).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit).min()
}
