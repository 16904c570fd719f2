// Stands in for OpenBLAS, with whatever fault STAND_IN names, and a delay of STAND_IN_DELAY_MS in each call.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int threads = 4;

static int has(const char* fault) { return getenv("STAND_IN") && !strcmp(getenv("STAND_IN"), fault); }

const char* openblas_get_config(void) {
    return has("static") ? "Stand-in" : has("openmp") ? "Stand-in DYNAMIC_ARCH USE_OPENMP" : "Stand-in DYNAMIC_ARCH";
}
const char* openblas_get_corename(void) { return "Plain"; }
int openblas_get_num_threads(void) { return threads; }
void openblas_set_num_threads(int wanted) {
    if (!has("deaf") && !(has("stuck") && threads == 1)) threads = wanted;
}
void cblas_dsymv(void) { abort(); }

#define GEMV(name, real)                                                                                    \
    void name(int order, int transpose, int m, int n, real alpha, const real* a, int stride, const real* x, \
              int x_step, real beta, real* y, int y_step) {                                                 \
        if (threads != 1) abort();                                                                          \
        if (getenv("STAND_IN_DELAY_MS")) usleep(1000 * atoi(getenv("STAND_IN_DELAY_MS")));                  \
        for (int row = 0, used = n - has("wrong"); row < m; row++) {                                        \
            y[row] = 0;                                                                                     \
            for (int column = 0; column < used; column++) y[row] += a[row * stride + column] * x[column];   \
        }                                                                                                   \
    }
GEMV(cblas_sgemv, float)
GEMV(cblas_dgemv, double)
