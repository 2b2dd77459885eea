//! The text that spans point into.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::text;

/// Source files by name. Rust files that were not added are looked for on disk, once each.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    files: FxHashMap<Arc<str>, Option<File>>,
}

#[derive(Clone, Debug)]
struct File {
    text: String,
    line_starts: Vec<u32>,
}

impl File {
    fn new(bytes: &[u8]) -> Option<Self> {
        let bytes = Some(bytes).filter(|bytes| bytes.len() <= text::MAX_BYTES)?;
        let text = text::decode(bytes).ok()?.into_owned();
        let later = text.match_indices('\n').map(|(at, _)| at as u32 + 1);
        Some(Self { line_starts: [0].into_iter().chain(later).collect(), text })
    }
}

impl Sources {
    /// `bytes` may be in any encoding that the `.gir` reader takes.
    pub fn add(&mut self, file: &str, bytes: &[u8]) {
        self.files.insert(file.into(), File::new(bytes));
    }

    /// Makes sure that `file` has been looked for.
    pub fn find(&mut self, file: &Arc<str>) {
        self.files.entry(file.clone()).or_insert_with(|| read_rust(Path::new(&**file)));
    }

    /// The line with this number, counted from 1.
    pub fn line(&self, file: &str, number: u32) -> Option<&str> {
        let File { text, line_starts } = self.files.get(file)?.as_ref()?;
        let start = *line_starts.get(number.checked_sub(1)? as usize)?;
        text[start as usize..].split('\n').next()
    }
}

/// rustc names a file from the workspace's root, which is at or above the package's folder.
fn read_rust(path: &Path) -> Option<File> {
    path.extension().filter(|extension| *extension == "rs")?;
    let package = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let folders = [package, std::env::current_dir().ok()];
    let roots = folders.iter().flatten().flat_map(|folder| folder.ancestors());
    let found = roots.map(|root| root.join(path)).find(|path| path.is_file())?;
    File::new(&std::fs::read(found).ok()?)
}
