//! C identifiers for the user's names.

use std::collections::HashSet;
use std::sync::Arc;

use graphc_ir::TensorType;

use super::interface::Member;
use crate::{Error, Result};

/// The keywords of C and C++, and what their compilers and usual headers define.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char \
    char8_t char16_t char32_t class co_await co_return co_yield compl complex concept const \
    const_cast consteval constexpr constinit continue decltype default delete do double \
    dynamic_cast else enum errno explicit export extern false float for friend goto if imaginary \
    inline int int64_t linux long mutable namespace new noexcept noreturn not not_eq nullptr \
    operator or or_eq private protected public register reinterpret_cast requires restrict return \
    short signed sizeof static static_assert static_cast stderr stdin stdout struct switch \
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual \
    uint8_t union unix unsigned using virtual void volatile wchar_t while xor xor_eq \
    BUFSIZ EOF I INFINITY NAN NULL";

/// What the header and the object file put after the model's name.
const TAKEN: [&str; 11] = [
    "open",
    "image",
    "variables",
    "kernels",
    "constants",
    "description",
    "GRAPHC_H",
    "THREADS",
    "ARENA_BYTES",
    "VARIABLES_BYTES",
    "layout_is_right",
];

/// Refuses names of a model and its steps that would not make distinct C identifiers.
pub(super) fn check<'a>(model: &'a str, steps: impl Iterator<Item = &'a str>) -> Result<()> {
    let require_identifier = |name: &str| {
        if name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.chars().all(is_word)
        {
            return Ok(());
        }
        Err(Error::usage(format!(
            "`{}` cannot be a name in C: start with a letter, and use only letters, digits and `_`",
            name.escape_debug()
        )))
    };
    require_identifier(model)?;
    if model.eq_ignore_ascii_case("graphc") {
        return Err(Error::usage(format!("the name `{model}` is the runtime's own")));
    }
    let mut taken = HashSet::from(TAKEN.map(String::from));
    for step in steps {
        require_identifier(step)?;
        if !["", "_inputs", "_outputs"].iter().all(|end| taken.insert(format!("{step}{end}"))) {
            return Err(Error::usage(format!("`{model}_{step}` would name two things in C")));
        }
    }
    Ok(())
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The members of one struct.
#[derive(Default)]
pub(super) struct Members {
    pub all: Vec<Member>,
    taken: HashSet<String>,
}

impl Members {
    pub fn add(&mut self, name: &Arc<str>, ty: &TensorType, offset: usize) {
        let mut identifier: String = name
            .chars()
            .map(|character| if is_word(character) { character } else { '_' })
            .collect();
        if !identifier.starts_with(|first: char| first.is_ascii_alphabetic()) {
            identifier.insert(0, 'v');
        }
        while RESERVED.split(' ').any(|word| word == identifier)
            || !self.taken.insert(identifier.clone())
        {
            identifier.push('_');
        }
        self.all.push(Member { name: name.clone(), identifier, ty: ty.clone(), offset });
    }
}
