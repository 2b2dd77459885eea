//! `graphc pack`, for those who work on placement.

use std::path::PathBuf;

use clap::Args;

use super::console;
use super::failure::{Failure, Outcome};
use super::options::{Input, parse_bytes};
use super::paths::Kept;

/// Place the buffers of a CSV file with the columns lower, upper and size
#[derive(Args)]
#[command(mut_arg("file", |file| file.help("A CSV file, or `-` for standard input")))]
pub struct Pack {
    #[command(flatten)]
    input: Input,
    /// The most bytes that the placement may use
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    capacity: Option<usize>,
    /// The same rows with a column `offset`
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Pack {
    pub fn perform(self) -> Outcome {
        Kept::input(&self.input).allow_writing("--out", Some(&self.out))?;
        let wrong =
            |why: &dyn std::fmt::Display| Failure::Wrong(format!("{}: {why}", self.input.name()));
        let bytes = self.input.bytes()?;
        if bytes.len() > crate::Program::MAX_BYTES {
            return Err(wrong(&"the file is too large"));
        }
        let mut reader =
            csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(bytes.as_slice());
        let header = reader.headers().map_err(|error| wrong(&error))?.clone();
        let rows =
            reader.records().collect::<Result<Vec<_>, _>>().map_err(|error| wrong(&error))?;
        let column = |name: &str| {
            header
                .iter()
                .position(|title| title == name)
                .ok_or_else(|| wrong(&format!("it has no column `{name}`")))
        };
        let columns = [column("lower")?, column("upper")?, column("size")?];
        let mut blocks = vec![[0; 3]; rows.len()];
        for (block, row) in blocks.iter_mut().zip(&rows) {
            for (number, column) in block.iter_mut().zip(columns) {
                let line = row.position().map_or(0, csv::Position::line);
                *number = row[column].parse().map_err(|_| {
                    wrong(&format!(
                        "`{}` on line {line} is not a whole number of 0 or more",
                        &header[column]
                    ))
                })?;
            }
        }
        let lives = blocks.iter().map(|&[lower, upper, size]| (lower..upper, size));
        let offsets = crate::plan::pack(lives, self.capacity)?;
        let ends = offsets.iter().zip(&blocks).map(|(offset, [.., size])| offset + size);
        let height = ends.max().unwrap_or(0);

        let kept = |row: &csv::StringRecord| {
            row.iter()
                .zip(&header)
                .filter(|(_, title)| *title != "offset")
                .map(|(field, _)| field.to_owned())
                .collect::<Vec<_>>()
        };
        crate::data::write_atomically(&self.out, |out| {
            let mut writer = csv::Writer::from_writer(out);
            writer.write_record(kept(&header).into_iter().chain(["offset".into()]))?;
            rows.iter().zip(offsets).try_for_each(|(row, offset)| {
                writer.write_record(kept(row).into_iter().chain([offset.to_string()]))
            })?;
            writer.flush()
        })?;
        console::print(format_args!("{} buffers in {height} bytes", rows.len()))
    }
}
