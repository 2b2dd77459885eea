/* fit VARIABLES: accumulates two gradients for each update, and then writes a prediction. */
#include <stdio.h>

#include "line.h"

static line_variables variables;
static GRAPHC_ALIGNED char arena[LINE_ARENA_BYTES];

int main(int argc, char **argv) {
    FILE *first = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!first || fread(&variables, sizeof variables, 1, first) != 1) return 2;
    graphc_runner *runner = line_open(0, NULL);
    float x[] = {1, 2, 3, 4, 5, 6};
    line_gather_inputs rows[] = {{x}, {x + 3}};
    for (int update = 0; update < 3; update++) {
        if (line_gather(runner, arena, &variables, &rows[0], NULL, NULL)) return 3;
        if (line_gather(runner, arena, &variables, &rows[1], NULL, NULL)) return 3;
        if (line_update(runner, arena, &variables, NULL, NULL, NULL)) return 3;
    }
    line_predict_inputs both = {x};
    line_predict_outputs outputs;
    if (line_predict(runner, arena, &variables, &both, &outputs, NULL)) return 3;
    fwrite(outputs.result0, sizeof(float), 4, stdout);
    graphc_close(runner);
    return 0;
}
