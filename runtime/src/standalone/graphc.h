/* The runtime, which is the same in every header of this version of graphc. */
#ifndef GRAPHC_RUNTIME_H
#define GRAPHC_RUNTIME_H

/* The arena and the variables must start at a multiple of this. */
#define GRAPHC_ALIGNMENT 64

#ifdef __cplusplus
#define GRAPHC_ALIGNED alignas(GRAPHC_ALIGNMENT)
#else
#define GRAPHC_ALIGNED _Alignas(GRAPHC_ALIGNMENT)
#endif

typedef enum graphc_status {
    GRAPHC_OK = 0,
    /* An index was out of range, or a NaN stopped the step. No variable has changed. */
    GRAPHC_CHECK_FAILED = 1,
    /* A pointer is null or misaligned, or the runner was opened for another object file. */
    GRAPHC_BAD_ARGUMENT = 2,
    /* A fault in graphc. */
    GRAPHC_INTERNAL = 3
} graphc_status;

/* Why a call failed. Pass NULL wherever the reason is not wanted. */
typedef struct graphc_error {
    char message[512];
} graphc_error;

/* The steps in an object file. */
typedef struct graphc_image graphc_image;

/* An image with the threads that run it. It runs one step at a time. */
typedef struct graphc_runner graphc_runner;

/* Ends the threads and frees the runner. NULL is allowed. */
void graphc_close(graphc_runner *runner);

/* The typed functions below call these two. */
graphc_runner *graphc_open(const graphc_image *image, size_t threads, graphc_error *error);
graphc_status graphc_run(graphc_runner *runner, const graphc_image *image, size_t step,
                         void *arena, void *variables, const void *const *inputs,
                         graphc_error *error);

#endif
