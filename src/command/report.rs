//! `graphc report`.

use std::path::PathBuf;

use super::paths::Kept;
use crate::ErrorKind;
use crate::files::{self, Found, Generated};
use clap::Args;

use super::data::Files;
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
        let out = self.out.as_ref().filter(|path| path.as_os_str() != "-");
        Kept::input(&self.input).and_data(&self.files).allow_writing("--out", out)?;
        let program = self.input.program()?;
        let (mut loaded, inputs) = self.files.load_for_timing(&program, &self.compiling)?;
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

        let file = Generated::new(|out, seal| {
            // Early in the page, since a long one is not searched to its end.
            let (first, rest) = page.split_once('\n').unwrap_or((&page, ""));
            let seal = seal.map_or(String::new(), |seal| format!("<!-- {seal} -->\n"));
            write!(out, "{first}\n{seal}{rest}")
        });
        let path = match &self.out {
            Some(path) if path.as_os_str() == "-" => return console::print(&page),
            Some(path) => path.clone(),
            None => self.free_path(&file)?,
        };
        file.write(&path)?;
        console::tell(format_args!("wrote {}", path.display()));
        Ok(())
    }

    /// The default path, or the next after it where writing loses nothing.
    fn free_path(&self, file: &Generated<'_>) -> Outcome<PathBuf> {
        let first = self.default_path();
        let head = String::from_utf8_lossy(&files::head(&first, 1024)).into_owned();
        let is_unsealed_report = file.look_at(&first) == Found::Unsealed
            && head.contains("<title>graphc report</title>");
        if is_unsealed_report && !first.is_symlink() {
            files::set_aside(
                &first,
                "old",
                "may have been edited since an earlier graphc wrote it",
            )?;
        }
        let is_free = |path: &PathBuf| matches!(file.look_at(path), Found::Free | Found::Same);
        Ok(files::numbered(&first).find(is_free).expect("the numbers have no end"))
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
