//! A C program to start from, which runs each exported step once.

use std::io::{Result, Write};

use super::header::element;
use super::interface::{Function, Interface};
use crate::files::Seal;

pub(super) fn write(out: &mut dyn Write, interface: &Interface, seal: Option<Seal>) -> Result<()> {
    let (name, upper) = (&interface.name, interface.name.to_ascii_uppercase());
    let remark = match seal {
        Some(seal) => format!("Once you edit it, graphc leaves it alone. {seal}"),
        None => "Copy this file: graphc overwrites it.".into(),
    };
    write!(
        out,
        r#"/* Runs each step once, on inputs of zeros. {remark} */
#include <stdio.h>
#include <stdlib.h>

#include "{name}.h"

static void require(int holds, const char *otherwise) {{
    if (!holds) {{
        fprintf(stderr, "error: %s\n", otherwise);
        exit(1);
    }}
}}

int main(int argc, char **argv) {{
    require(argc == 2, "give the path of {name}.variables");
    void *arena = aligned_alloc(GRAPHC_ALIGNMENT, {upper}_ARENA_BYTES);
    {name}_variables *variables = aligned_alloc(GRAPHC_ALIGNMENT, {upper}_VARIABLES_BYTES);
    require(arena && variables, "out of memory");

    FILE *file = fopen(argv[1], "rb");
    require(file != NULL, "cannot open the variables");
    require(fread(variables, sizeof *variables, 1, file) == 1 && fgetc(file) == EOF,
            "the file does not hold these variables");
    fclose(file);

    graphc_error error;
    graphc_runner *runner = {name}_open(0, &error);
    require(runner != NULL, error.message);
"#
    )?;
    interface.functions.iter().try_for_each(|function| call(out, function))?;
    writeln!(
        out,
        "\n    graphc_close(runner);\n    free(variables);\n    free(arena);\n    return 0;\n}}"
    )
}

fn call(out: &mut dyn Write, Function { name, inputs, outputs }: &Function) -> Result<()> {
    writeln!(out, "\n    {{\n        {name}_inputs inputs = {{0}};")?;
    for input in inputs {
        let (member, elements) = (&input.identifier, input.ty.bytes() / input.ty.dtype.bytes());
        let zeros = format!("calloc({}, sizeof({}))", elements.max(1), element(input));
        writeln!(out, "        inputs.{member} = {zeros};")?;
    }
    writeln!(
        out,
        "        {name}_outputs outputs;
        graphc_status status = {name}(runner, arena, variables, &inputs, &outputs, &error);
        require(status == GRAPHC_OK, error.message);"
    )?;
    for output in outputs.iter().filter(|output| output.ty.bytes() > 0) {
        let member = &output.identifier;
        writeln!(out, r#"        printf("{member}[0] = %g\n", (double)outputs.{member}[0]);"#)?;
    }
    for input in inputs {
        writeln!(out, "        free((void *)inputs.{});", input.identifier)?;
    }
    writeln!(out, "    }}")
}
