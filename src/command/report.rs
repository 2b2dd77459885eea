//! `graphc report`.

use std::path::PathBuf;

use crate::ErrorKind;
use crate::data::write_atomically;
use clap::Args;

use super::data::{Files, Inputs};
use super::failure::{Failure, Outcome};
use super::options::{Compiling, Input};
use super::{bench, console};

const EXAMPLES: &str = "Examples:
  graphc report step.gir
  graphc report step.gir --budget 64MiB --no-times --out budget.html";

/// Write a page that shows a step's arena, its kernels' times and its source
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Report {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    files: Files,
    /// The HTML file to write, or `-` for standard output [default: the step's name with .html]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Do not run the step, and leave out its kernels' times
    #[arg(long)]
    no_times: bool,
    #[command(flatten)]
    compiling: Compiling,
}

impl Report {
    pub fn perform(self) -> Outcome {
        let program = self.input.program()?;
        let mut loaded = self.compiling.load(&program)?;
        let inputs = Inputs::load(&self.files.data, &program, &mut loaded.0)?;
        let plan = loaded.0.plan(loaded.1, ())?;
        let profile = (!self.no_times).then(|| bench::profile(&mut loaded, &inputs));
        let profile = match profile.transpose() {
            // The memory of a step is worth seeing even if the step lacks data or is too large to run.
            Err(Failure::Library(error)) if error.kind() != ErrorKind::Internal => {
                console::warn(format_args!("the report has no times, because {error}"));
                None
            }
            profile => profile?,
        };
        let page = plan.to_html(profile.as_ref());

        let path = self.out.clone().unwrap_or_else(|| self.default_path());
        if path.as_os_str() == "-" {
            return console::print(page);
        }
        write_atomically(&path, |out| out.write_all(page.as_bytes()))?;
        console::tell(format_args!("wrote {}", path.display()));
        Ok(())
    }

    /// In the current folder, and never the name of the step's own file.
    fn default_path(&self) -> PathBuf {
        let file = &self.input.file;
        let is_gir = file.extension().is_some_and(|extension| extension == "gir");
        let name = if is_gir { file.file_stem() } else { file.file_name() };
        let name = name.filter(|_| !self.input.is_stdin()).unwrap_or("step".as_ref());
        PathBuf::from(name).with_added_extension("html")
    }
}
