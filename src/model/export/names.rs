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
    BUFSIZ EOF I INFINITY NAN NULL BIG_ENDIAN BYTE_ORDER EXIT_FAILURE EXIT_SUCCESS FD_SETSIZE \
    FILENAME_MAX FOPEN_MAX LITTLE_ENDIAN L_ctermid L_cuserid L_tmpnam MB_CUR_MAX NFDBITS PDP_ENDIAN \
    P_tmpdir RAND_MAX RENAME_EXCHANGE RENAME_NOREPLACE RENAME_WHITEOUT SEEK_CUR SEEK_DATA SEEK_END \
    SEEK_HOLE SEEK_SET TMP_MAX WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED \
    GRAPHC_ALIGNED GRAPHC_ALIGNMENT GRAPHC_RUNTIME_H";

/// The names with a `_` in them that the header's and the example's includes declare, besides the
/// types, which end in `_t`. A member may have one, but a function may not.
const DECLARED: &str = "aligned_alloc at_quick_exit quick_exit on_exit posix_memalign rand_r \
    random_r random_data open_memstream getc_unlocked putc_unlocked fd_set fd_mask u_char u_int \
    u_long u_short va_list va_start va_end va_arg va_copy GRAPHC_BAD_ARGUMENT \
    GRAPHC_CHECK_FAILED";

/// The macros that the header defines, after the model's name in capitals.
const OWN_MACROS: [&str; 4] = ["GRAPHC_H", "THREADS", "ARENA_BYTES", "VARIABLES_BYTES"];

/// What the header and the object file put after the model's name.
const TAKEN: [&str; 7] =
    ["open", "image", "variables", "kernels", "constants", "description", "layout_is_right"];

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
    let mut taken =
        HashSet::<String>::from_iter(TAKEN.into_iter().chain(OWN_MACROS).map(String::from));
    for step in steps {
        require_identifier(step)?;
        if !["", "_inputs", "_outputs"].iter().all(|end| taken.insert(format!("{step}{end}"))) {
            return Err(Error::usage(format!("`{model}_{step}` would name two things in C")));
        }
        let function = format!("{model}_{step}");
        let is_type = step == "t" && is_standard_type(model);
        if is_type || is_reserved(&function, model) || DECLARED.split(' ').any(|w| w == function) {
            return Err(Error::usage(format!("`{function}` already means something in C")));
        }
    }
    Ok(())
}

/// Whether C reads the word as something other than a name, in the header of this model.
fn is_reserved(word: &str, model: &str) -> bool {
    let own = word.strip_prefix(&model.to_ascii_uppercase()).and_then(|end| end.strip_prefix('_'));
    // The limits in <stdint.h>, such as INT64_MAX.
    let is_limit = word.rsplit_once('_').is_some_and(|(ty, limit)| {
        let has_it = match limit {
            "MAX" | "WIDTH" => true,
            "MIN" => !ty.starts_with('U') && ty != "SIZE",
            _ => false,
        };
        has_it && ty == ty.to_ascii_uppercase() && is_standard_type(&ty.to_ascii_lowercase())
    });
    is_limit
        || own.is_some_and(|end| OWN_MACROS.contains(&end))
        || RESERVED.split(' ').any(|reserved| reserved == word)
}

/// Whether C has an integer type called `NAME_t`.
fn is_standard_type(name: &str) -> bool {
    let Some(kind) = name.strip_prefix("uint").or(name.strip_prefix("int")) else {
        return ["size", "ptrdiff", "wchar", "wint", "sig_atomic"].contains(&name);
    };
    let bits = kind.strip_prefix("_least").or(kind.strip_prefix("_fast")).unwrap_or(kind);
    ["max", "ptr"].contains(&kind) || ["8", "16", "32", "64"].contains(&bits)
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The members of one struct.
pub(super) struct Members<'a> {
    model: &'a str,
    pub all: Vec<Member>,
    taken: HashSet<String>,
}

impl<'a> Members<'a> {
    pub fn new(model: &'a str) -> Self {
        Self { model, all: Vec::new(), taken: HashSet::new() }
    }

    pub fn add(&mut self, name: &Arc<str>, ty: &TensorType, offset: usize) {
        let mut identifier: String = name
            .chars()
            .map(|character| if is_word(character) { character } else { '_' })
            .collect();
        if !identifier.starts_with(|first: char| first.is_ascii_alphabetic()) {
            identifier.insert(0, 'v');
        }
        while is_reserved(&identifier, self.model) || !self.taken.insert(identifier.clone()) {
            identifier.push('_');
        }
        self.all.push(Member { name: name.clone(), identifier, ty: ty.clone(), offset });
    }
}
