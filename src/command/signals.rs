//! Requests from outside to stop a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// The exit status that a signal has asked for, or 0.
pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    /// From now on Ctrl-C, SIGTERM and SIGHUP are noted, and do not end the process.
    pub fn catch() -> Self {
        let (status, is_interrupted) = (Arc::default(), Arc::<AtomicBool>::default());
        // A second Ctrl-C does not wait. The others often come twice or together, so they do.
        _ = flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, is_interrupted.clone());
        _ = flag::register(SIGINT, is_interrupted);
        for signal in [SIGINT, SIGTERM].into_iter().chain(hangup()) {
            // As a shell reports a process that the signal ended.
            _ = flag::register_usize(signal, Arc::clone(&status), 128 + signal as usize);
        }
        Self(status)
    }

    pub fn exit_status(&self) -> Option<u8> {
        Some(self.0.load(Ordering::Relaxed) as u8).filter(|&status| status != 0)
    }
}

/// SIGHUP, unless `nohup` has asked for the run to outlive its terminal.
#[cfg(unix)]
fn hangup() -> Option<i32> {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    let handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    (handler != libc::SIG_IGN).then_some(libc::SIGHUP)
}

#[cfg(not(unix))]
fn hangup() -> Option<i32> {
    None
}
