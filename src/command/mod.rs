//! The `graphc` command. It is part of the library so that the binary and the Python package can
//! both run it, but it uses only the public API, and `crate::files` for paths.

mod bench;
mod build;
mod check;
mod console;
mod data;
mod failure;
mod import;
mod inspect;
mod options;
mod pack;
mod paths;
mod python;
mod ranks;
mod report;
mod resume;
mod run;
mod signals;

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

use self::failure::Outcome;
pub use self::options::parse_bytes;

const EXAMPLES: &str = "Examples:
  graphc check train.py --epochs 1       Run a PyTorch script, and find its mistakes
  graphc check step.gir                  Find broken gradients, with no data
  graphc plan step.gir --budget 64MiB    See the memory that a step needs
  graphc run step.gir --data train.safetensors --steps 1000 --out trained.safetensors
  graphc explain carried-history         Read about a diagnostic

Exit status: 0 done, 1 the program or its data is wrong, 2 usage or I/O error.";

/// Checks, plans, compiles and runs whole neural-network training steps.
#[derive(Parser)]
#[command(name = "graphc", bin_name = "graphc", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Check),
    Run(run::Run),
    Plan(inspect::Plan),
    Bench(bench::Bench),
    Profile(bench::Profile),
    Report(report::Report),
    Build(build::Build),
    Dump(inspect::Dump),
    Graph(inspect::Graph),
    Import(import::Import),
    Fmt(check::Format),
    Explain(check::Explain),
    /// Print a shell's completions
    #[command(
        after_help = "Example:\n  graphc completions bash > ~/.local/share/bash-completion/completions/graphc"
    )]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Pack(pack::Pack),
}

/// Runs the command and gives its exit status. The first argument is the program's name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    let args: Vec<OsString> = args.into_iter().collect();
    let wants_json = args.iter().any(|argument| argument == "--json");
    if python::names_script(&args) {
        return python::hand_over(&args).unwrap_or_else(|failure| failure.tell(wants_json));
    }
    match Cli::try_parse_from(args) {
        Ok(cli) => perform(cli.command).map_or_else(|failure| failure.tell(wants_json), |()| 0),
        // `--help` and `--version` come here too.
        Err(message) => {
            _ = message.print();
            if message.use_stderr() { failure::USAGE } else { 0 }
        }
    }
}

fn perform(command: Command) -> Outcome {
    match command {
        Command::Check(check) => check.perform(),
        Command::Run(run) => run.perform(),
        Command::Plan(plan) => plan.perform(),
        Command::Bench(bench) => bench.perform(),
        Command::Profile(profile) => profile.perform(),
        Command::Report(report) => report.perform(),
        Command::Build(build) => build.perform(),
        Command::Dump(dump) => dump.perform(),
        Command::Graph(graph) => graph.perform(),
        Command::Import(import) => import.perform(),
        Command::Fmt(format) => format.perform(),
        Command::Explain(explain) => explain.perform(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "graphc", &mut script);
            console::print(String::from_utf8_lossy(&script).trim_end())
        }
        Command::Pack(pack) => pack.perform(),
    }
}
