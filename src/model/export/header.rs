//! The C header of exported steps.

use std::io::{Result, Write};

use graphc_compiler::Isa;
use graphc_ir::DType;
use graphc_runtime::standalone::DECLARATIONS;
use graphc_runtime::standalone::description::VERSION;

use super::interface::{Function, Interface, Member};

/// How every release has begun the header of the steps with this name.
pub(super) fn opening(name: &str) -> String {
    format!("/* The steps in {name}.o, which graphc ")
}

pub(super) fn write(out: &mut dyn Write, interface: &Interface) -> Result<()> {
    let Interface { name, target, arena_bytes, variables_bytes, .. } = interface;
    let (upper, threads) = (name.to_ascii_uppercase(), target.threads);
    let instructions = match target.isa {
        Isa::Portable => "128-bit vectors",
        Isa::Avx2 => "AVX2",
        Isa::Avx512 => "AVX-512",
    };
    let opening = opening(name);
    let system = format!("{} {}", std::env::consts::ARCH, std::env::consts::OS);
    write!(
        out,
        "{opening}{VERSION} compiled for {system} with {instructions}. */
#ifndef {upper}_GRAPHC_H
#define {upper}_GRAPHC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

{DECLARATIONS}
/* The working memory of a step. What it holds before a run does not matter. */
#define {upper}_ARENA_BYTES ((size_t){arena_bytes}u)
/* The size of {name}_variables, and of the file {name}.variables that holds their first values. */
#define {upper}_VARIABLES_BYTES ((size_t){variables_bytes}u)
/* The most threads that a step uses. */
#define {upper}_THREADS {threads}

/* All that lasts from one run to the next. Tensors are row-major, and a bool is 0 or 1. */
typedef struct {name}_variables {{
"
    )?;
    members(out, &interface.variables, "GRAPHC_ALIGNED ", |member| {
        let elements = member.ty.bytes() / member.ty.dtype.bytes();
        format!("GRAPHC_ALIGNED {} {}[{}]", element(member), member.identifier, elements.max(1))
    })?;
    write!(
        out,
        "}} {name}_variables;

typedef char {name}_layout_is_right[sizeof({name}_variables) == {upper}_VARIABLES_BYTES ? 1 : -1];

extern const graphc_image {name}_image;

/* Starts at most `threads` threads, counting the caller's; 0 is one for each processor. The
 * results do not depend on how many. Gives NULL if this processor lacks the instructions or a
 * thread cannot start. End with graphc_close. */
static inline graphc_runner *{name}_open(size_t threads, graphc_error *error) {{
    return graphc_open(&{name}_image, threads, error);
}}
"
    )?;
    for (number, step) in interface.functions.iter().enumerate() {
        function(out, name, number, step)?;
    }
    write!(out, "\n#ifdef __cplusplus\n}}\n#endif\n\n#endif\n")
}

fn function(out: &mut dyn Write, model: &str, number: usize, function: &Function) -> Result<()> {
    let Function { name, inputs, outputs } = function;
    let pointer = |member: &Member| format!("const {} *{}", element(member), member.identifier);
    writeln!(
        out,
        "\n/* They are read in place, and may not lie in the arena or the variables. */"
    )?;
    writeln!(out, "typedef struct {name}_inputs {{")?;
    members(out, inputs, "", pointer)?;
    writeln!(out, "}} {name}_inputs;")?;
    writeln!(out, "\n/* They lie in the arena, and last until it is next used. */")?;
    writeln!(out, "typedef struct {name}_outputs {{")?;
    members(out, outputs, "", pointer)?;
    write!(
        out,
        "}} {name}_outputs;

/* Runs the step once, and allocates nothing. `outputs` may be NULL. */
static inline graphc_status {name}(
    graphc_runner *runner, void *arena, {model}_variables *variables,
    const {name}_inputs *inputs, {name}_outputs *outputs, graphc_error *error) {{
    const void *addresses[{}] = {{NULL}};
    if (inputs) {{
",
        inputs.len().max(1)
    )?;
    for (position, input) in inputs.iter().enumerate() {
        writeln!(out, "        addresses[{position}] = inputs->{};", input.identifier)?;
    }
    write!(
        out,
        "    }}
    graphc_status status =
        graphc_run(runner, &{model}_image, {number}, arena, variables, addresses, error);
    if (status == GRAPHC_OK && outputs) {{
"
    )?;
    for output @ Member { identifier, offset, .. } in outputs {
        let address = format!("(const void *)((char *)arena + {offset})");
        writeln!(out, "        outputs->{identifier} = (const {} *){address};", element(output))?;
    }
    writeln!(out, "    }}\n    return status;\n}}")
}

/// C has no empty struct, so one with no members gets a byte, with `attribute` before it.
fn members(
    out: &mut dyn Write,
    members: &[Member],
    attribute: &str,
    declare: impl Fn(&Member) -> String,
) -> Result<()> {
    if members.is_empty() {
        return writeln!(out, "    {attribute}char none;");
    }
    members.iter().try_for_each(|member| {
        writeln!(out, "    {}; /* {}: {} */", declare(member), plain(&member.name), member.ty)
    })
}

pub(super) fn element(member: &Member) -> &'static str {
    match member.ty.dtype {
        DType::F32 => "float",
        DType::F64 => "double",
        DType::I64 => "int64_t",
        DType::Bool => "uint8_t",
    }
}

/// A name without anything that could end or open a comment.
fn plain(name: &str) -> String {
    name.replace(|c: char| !(c.is_ascii_alphanumeric() || "_./-".contains(c)), "_")
}
