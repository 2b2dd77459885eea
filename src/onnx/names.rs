//! ONNX's names, which may be any text, in `.gir` and in messages.

use std::collections::{HashMap, HashSet};

/// Words that `.gir` or safetensors would take for something else.
const RESERVED: &str = "true True false False none None inf nan f32 f64 i64 bool __metadata__";
/// The most characters of a name that a message shows.
const SHOWN: usize = 120;
/// The most names in a message.
const LISTED: usize = 200;

pub fn quoted(name: &str) -> String {
    let shown: String = name.chars().take(SHOWN).collect();
    format!("`{}{}`", shown.escape_debug(), if shown.len() < name.len() { "..." } else { "" })
}

pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let mut shown: Vec<_> = names.by_ref().take(LISTED).map(|name| quoted(name.as_ref())).collect();
    let others = names.count();
    shown.extend((others > 0).then(|| format!("and {others} more")));
    shown.join(", ")
}

/// The name itself if `.gir` allows it, and otherwise one like it.
pub fn legal(name: &str) -> String {
    let word = |part: &str| {
        let pieces = part.split(|c: char| !c.is_alphanumeric() && c != '_');
        pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("_")
    };
    let words: Vec<_> = name.split(['.', '/']).map(word).filter(|word| !word.is_empty()).collect();
    let name = words.join(".");
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if starts_well && !RESERVED.split(' ').any(|word| word == name) {
        return name;
    }
    format!("_{name}")
}

/// Gives out legal names, each once.
#[derive(Default)]
pub struct Names {
    taken: HashSet<String>,
    /// How many numbered names have been made from each name.
    repeats: HashMap<String, usize>,
}

impl Names {
    pub fn claim(&mut self, wanted: &str) -> String {
        let stem = legal(wanted);
        let mut name = stem.clone();
        while !self.taken.insert(name.clone()) {
            let repeats = self.repeats.entry(stem.clone()).or_default();
            *repeats += 1;
            name = format!("{stem}_{repeats}");
        }
        name
    }

    /// Names that are legal as they stand choose first, so that no changed one displaces them.
    pub fn claim_all(&mut self, wanted: &[&str]) -> Vec<String> {
        let mut order: Vec<usize> = (0..wanted.len()).collect();
        order.sort_by_cached_key(|&index| legal(wanted[index]) != wanted[index]);
        let mut names = vec![String::new(); wanted.len()];
        order.into_iter().for_each(|index| names[index] = self.claim(wanted[index]));
        names
    }
}
