/* predict VARIABLES: writes a prediction, and another after one weight has changed. */
#include <stdio.h>

#include "net.h"

static net_variables variables;
static GRAPHC_ALIGNED char arena[NET_ARENA_BYTES];
static float x[16 * 300];

int main(int argc, char **argv) {
    FILE *first = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!first || fread(&variables, sizeof variables, 1, first) != 1) return 2;
    graphc_runner *runner = net_open(0, NULL);
    for (int at = 0; at < 16 * 300; at++) x[at] = (float)(at % 7 - 3);
    net_predict_inputs inputs = {x};
    net_predict_outputs outputs;
    for (int run = 0; run < 2; run++) {
        if (net_predict(runner, arena, &variables, &inputs, &outputs, NULL)) return 3;
        fwrite(outputs.result0, sizeof(float), 16 * 33, stdout);
        variables.hidden_weight[0] = 5;
    }
    graphc_close(runner);
    return 0;
}
