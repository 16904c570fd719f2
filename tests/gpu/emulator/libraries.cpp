// As much of cuBLAS, cuSPARSE, NVTX and NVML as Quartet calls.
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <numeric>

#include "emulator.h"

struct Handle {
    Stream* stream;
};

struct Csr {
    int64_t rows;
    const int *starts, *columns;
    const double* values;
};

struct DenseVector {
    double* values;
};

struct PciInfo {
    char legacy_id[16];
    unsigned domain, bus, device, model, subsystem;
    char id[32];
};

// The values of the libraries' headers.
constexpr int INVALID = 3, TRANSPOSE = 1, REAL_64 = 1, INDEX_32 = 2, DETERMINISTIC_CSR = 3;

extern "C" {

int cublasCreate_v2(Handle** handle) { return *handle = new Handle{}, 0; }
int cublasDestroy_v2(Handle* handle) { return delete handle, 0; }
int cublasSetStream_v2(Handle* handle, Stream* stream) { return handle->stream = stream, 0; }

int cublasDgemv_v2(Handle* handle, int operation, int rows, int columns, const double* alpha, const double* matrix,
                   int stride, const double* x, int x_step, const double* beta, double* y, int y_step) {
    if (operation != TRANSPOSE || *alpha != 1 || *beta != 0 || x_step != 1 || y_step != 1) return INVALID;
    return enqueue(handle->stream, [=] {
        for (int i = 0; i < columns; i++) y[i] = std::inner_product(x, x + rows, matrix + i * stride, 0.0);
    });
}

int cusparseCreate(Handle** handle) { return cublasCreate_v2(handle); }
int cusparseDestroy(Handle* handle) { return cublasDestroy_v2(handle); }
int cusparseSetStream(Handle* handle, Stream* stream) { return cublasSetStream_v2(handle, stream); }
int cusparseDestroySpMat(Csr* matrix) { return delete matrix, 0; }
int cusparseDestroyDnVec(DenseVector* vector) { return delete vector, 0; }
int cusparseDnVecSetValues(DenseVector* vector, double* values) { return vector->values = values, 0; }

int cusparseCreateDnVec(DenseVector** vector, int64_t, double* values, int type) {
    return type == REAL_64 && values ? *vector = new DenseVector{values}, 0 : INVALID;
}

int cusparseCreateCsr(Csr** matrix, int64_t rows, int64_t, int64_t entries, int* starts, int* columns, double* values,
                      int start_type, int column_type, int base, int type) {
    if (start_type != INDEX_32 || column_type != INDEX_32 || base || type != REAL_64) return INVALID;
    return starts[rows] == entries ? *matrix = new Csr{rows, starts, columns, values}, 0 : INVALID;
}

int cusparseSpMV_bufferSize(Handle*, int, double*, Csr*, DenseVector*, double*, DenseVector*, int, int, size_t* bytes) {
    return *bytes = 0, 0;
}

int cusparseSpMV(Handle* handle, int operation, double* alpha, Csr* matrix, DenseVector* x, double* beta,
                 DenseVector* y, int type, int algorithm, void*) {
    if (operation || *alpha != 1 || *beta != 0 || type != REAL_64 || algorithm != DETERMINISTIC_CSR) return INVALID;
    return enqueue(handle->stream, [a = *matrix, x = x->values, y = y->values] {
        for (int row = 0; row < a.rows; row++) {
            y[row] = 0;
            for (int k = a.starts[row]; k < a.starts[row + 1]; k++) y[row] += a.values[k] * x[a.columns[k]];
        }
    });
}

int nvtxRangePushA(const char* name) { return fprintf(stderr, "range %s\n", name), 0; }
int nvtxRangePop() { return fputs("range ends\n", stderr), 0; }

// A device's handle is its number in PCI order, plus one.
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = CARDS, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t* device) { return *device = CARDS - index, 0; }
int nvmlDeviceGetHandleByUUID(const char* uuid, size_t* device) {
    return *device = uuid[strlen(uuid) - 1] - '0' + 1, 0;
}
int nvmlDeviceGetName(size_t, char* name, unsigned length) { return snprintf(name, length, "Emulated GPU"), 0; }
int nvmlDeviceGetPciInfo_v3(size_t device, PciInfo* pci) {
    return *pci = {"", 0, 0xdf + unsigned(device), 0, 0, 0, ""}, 0;
}
int nvmlDeviceGetClockInfo(size_t, int, unsigned* megahertz) { return *megahertz = 1980, 0; }
int nvmlDeviceGetTemperature(size_t, int, unsigned* celsius) { return *celsius = 91, 0; }
int nvmlDeviceGetPowerUsage(size_t, unsigned* milliwatts) { return *milliwatts = 700000, 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(size_t, u64* reasons) {
    return *reasons = has_fault("hot") ? 0x20 : 0, 0;
}

int nvmlDeviceGetUUID(size_t device, char* uuid, unsigned length) {
    return snprintf(uuid, length, "%s", uuid_of(device - 1).c_str()), 0;
}
}
