//! Data-parallel training, with the ranks on this machine.

#[cfg(feature = "mpi")]
mod command;
#[cfg(feature = "mpi")]
mod library;

/// `mpirun` for ranks that talk only over the loopback interface, however few processors there are.
#[cfg(feature = "mpi")]
fn mpirun() -> std::process::Command {
    let mut mpirun = std::process::Command::new("mpirun");
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
    // A job that hangs fails instead.
    mpirun.args(["--host", "localhost", "--timeout", "120"]);
    for setting in [
        ["plm", "isolated"],
        ["pml", "ob1"],
        ["btl", "self,tcp"],
        ["btl_tcp_if_include", "lo"],
        ["oob_tcp_if_include", "lo"],
        ["mpi_yield_when_idle", "1"],
    ] {
        mpirun.arg("--mca").args(setting);
    }
    // Jobs that start at the same moment would race to make one folder for their sessions.
    static STARTED: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let number = STARTED.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    let sessions = std::env::temp_dir().join(format!("graphc-mpi-{}-{number}", std::process::id()));
    mpirun.args(["--mca", "orte_top_session_dir"]).arg(sessions);
    mpirun.stdin(std::process::Stdio::null());
    mpirun
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_says_how_to_get_it() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_graphc"))
        .args(["run", "step.gir", "--data-parallel"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--features mpi"));
}
