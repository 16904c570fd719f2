// The step as bare OpenBLAS calls on one thread, in each way that BLAS can express it.
// Build with -DBITS=32 or 64. Usage: peer NP NH TARGET_MS. Prints one JSON object of nanoseconds a step.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { ROW_MAJOR = 101, COLUMN_MAJOR = 102, NO_TRANSPOSE = 111, INPUTS = 64, REPEATS = 7, WARMUP = 64 };
enum call { GEMV_ROWS, GEMV_COLUMNS, DOTS, CALLS };
static const char* const NAMES[CALLS] = {"gemv_rows", "gemv_columns", "dots"};

#if BITS == 32
typedef float real;
#define gemv cblas_sgemv
#define dot cblas_sdot
#else
typedef double real;
#define gemv cblas_dgemv
#define dot cblas_ddot
#endif
void gemv(int, int, int, int, real, const real*, int, const real*, int, real, real*, int);
real dot(int, const real*, int, const real*, int);
char* openblas_get_corename(void);

static int np, nh, newest;
static real *h, *ring, *inputs, *y;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

// Huge pages and alignment, as the providers have.
static real* random_values(size_t count) {
    size_t huge = 2 << 20, bytes = (count * sizeof(real) + huge - 1) / huge * huge;
    real* values = aligned_alloc(huge, bytes);
    if (!values) abort();
    madvise(values, bytes, MADV_HUGEPAGE);
    for (size_t i = 0; i < count; i++) values[i] = drand48() - 0.5;
    return values;
}

static inline void step(enum call call, long n) {
    int width = np * nh;
    const real* u = inputs + n % INPUTS * np;
    real* window = ring + newest * np;
    for (int j = 0; j < np; j++) window[j] = window[width + j] = u[j];
    if (call == GEMV_ROWS) gemv(ROW_MAJOR, NO_TRANSPOSE, np, width, 1, h, width, window, 1, 0, y, 1);
    if (call == GEMV_COLUMNS) gemv(COLUMN_MAJOR, NO_TRANSPOSE, np, width, 1, h, np, window, 1, 0, y, 1);
    if (call == DOTS)
        for (int i = 0; i < np; i++) y[i] = dot(width, h + (size_t)i * width, 1, window, 1);
    newest = (newest ? newest : nh) - 1;
}

static double batch(enum call call, long steps) {
    double start = now();
    for (long n = 0; n < steps; n++) step(call, n);
    return (now() - start) / steps;
}

static int ascending(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double median(double* values, long count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

// The median of steps that are timed one by one, without the clock's own cost. Every phase of a GEMV is alike.
static double single(enum call call, long steps) {
    double *times = calloc(steps, sizeof *times), overheads[21];
    if (!times) abort();
    for (int i = 0; i < 21; i++) {
        double start = now(), end = start;
        for (int reading = 0; reading < 100; reading++) end = now();
        overheads[i] = (end - start) / 100;
    }
    double start = now();
    for (long n = 0; n < steps; n++) {
        step(call, n);
        double end = now();
        times[n] = end - start, start = end;
    }
    double result = median(times, steps) - median(overheads, 21);
    free(times);
    return result;
}

int main(int argc, char** argv) {
    if (argc != 4) return fprintf(stderr, "usage: peer NP NH TARGET_MS\n"), 2;
    np = atoi(argv[1]), nh = atoi(argv[2]);
    double target_ns = atof(argv[3]) * 1e6;
    h = random_values((size_t)np * np * nh);
    ring = random_values((size_t)2 * np * nh + (INPUTS + 1) * np);
    inputs = ring + (size_t)2 * np * nh, y = inputs + INPUTS * np;
    printf("{\"core\": \"%s\"", openblas_get_corename());
    for (enum call call = 0; call < CALLS; call++) {
        long steps = 1;
        double cost, means[REPEATS];
        while ((cost = batch(call, steps)) * steps < target_ns / 8) steps *= 2;
        steps = target_ns / cost + 1;
        for (int repeat = 0; repeat < REPEATS; repeat++) {
            batch(call, steps < WARMUP ? 1 : WARMUP);
            means[repeat] = batch(call, steps);
        }
        printf(", \"%s\": {\"mean\": %.2f, \"single\": %.2f}", NAMES[call], median(means, REPEATS),
               single(call, steps));
    }
    puts("}");
}
