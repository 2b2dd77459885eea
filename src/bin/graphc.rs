//! The `graphc` command.

fn main() -> std::process::ExitCode {
    graphc::command::main(std::env::args_os()).into()
}
