/* train THREADS VARIABLES BATCHES: writes each step's outputs, and then the variables. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "step.h"

static step_variables variables, before;
static GRAPHC_ALIGNED char arena[STEP_ARENA_BYTES];
static struct {
    int64_t tokens[96];
    float x[96 * 128];
} batch;

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    FILE *first = fopen(argv[2], "rb"), *batches = fopen(argv[3], "rb");
    if (!first || !batches || fread(&variables, sizeof variables, 1, first) != 1) return 2;
    graphc_runner *runner = step_open((size_t)atoi(argv[1]), NULL);
    if (!runner) return 3;

    step_run_inputs inputs = {batch.tokens, batch.x};
    step_run_outputs outputs;
    graphc_error error;
    while (fread(&batch, sizeof batch, 1, batches) == 1) {
        memset(arena, 0xFF, sizeof arena);
        memcpy(&before, &variables, sizeof before);
        graphc_status status = step_run(runner, arena, &variables, &inputs, &outputs, &error);
        if (status == GRAPHC_OK) {
            fwrite(outputs.loss, sizeof(float), 1, stdout);
            fwrite(outputs.guesses, sizeof(int64_t), 96, stdout);
        } else if (status == GRAPHC_CHECK_FAILED && !memcmp(&before, &variables, sizeof before)) {
            fprintf(stderr, "%s\n", error.message);
        } else {
            return 4;
        }
    }
    fwrite(variables.table, sizeof variables.table, 1, stdout);
    fwrite(variables.hidden_weight, sizeof variables.hidden_weight, 1, stdout);
    fwrite(variables.opt_exp_avg_sq_head_weight, sizeof variables.head_weight, 1, stdout);
    fwrite(variables.seen, sizeof variables.seen, 1, stdout);

    if (step_run(runner, arena + 4, &variables, &inputs, NULL, &error) != GRAPHC_BAD_ARGUMENT) return 5;
    fprintf(stderr, "%s\n", error.message);
    inputs.x = NULL;
    if (step_run(runner, arena, &variables, &inputs, NULL, &error) != GRAPHC_BAD_ARGUMENT) return 5;
    fprintf(stderr, "%s\n", error.message);
    graphc_close(runner);
    return 0;
}
