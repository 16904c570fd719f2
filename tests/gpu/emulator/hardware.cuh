// Takes the place of the product's hardware.cuh, and supplies the built-in functions that the kernels use.
#pragma once
#include "thread.h"

#define INLINE inline
#define UNROLL
#define UNROLL_4
#define __global__
#define __launch_bounds__(...)
#define threadIdx (thread_index())
#define blockIdx (block_index())
#define fabs __builtin_fabs
#define fmax __builtin_fmax
#define fma __builtin_fma
#define sqrt __builtin_sqrt
#define memcpy __builtin_memcpy

struct alignas(16) int4 {
    int x, y, z, w;
};

inline char* shared_bytes() { return shared_memory_of(blockIdx.x); }
inline void __syncwarp() { wait_for(Scope::WARP); }
inline void __syncthreads() { wait_for(Scope::BLOCK); }
inline void __trap() { abort_kernel("it trapped"); }
inline long long clock64() { return yield_and_tell_time(); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

template <class T>
T __ldg(const T* at) {
    return *at;
}

template <class T>
T __ldcs(const T* at) {
    return *at;
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
    return T(shuffle(value, distance));
}

inline void atomicCAS(unsigned* at, unsigned expected, unsigned value) {
    __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

inline unsigned add_release(unsigned* at, unsigned amount) {
    wake_spinners();
    return __atomic_fetch_add(at, amount, __ATOMIC_RELEASE);
}

inline unsigned load_acquire(const unsigned* at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }

inline void store_words(u64* at, u64 low, u64 high) {
    __atomic_store_n(at, low, __ATOMIC_RELAXED);
    __atomic_store_n(at + 1, high, __ATOMIC_RELAXED);
}

inline void load_words(const u64* at, u64& low, u64& high) {
    low = __atomic_load_n(at, __ATOMIC_RELAXED);
    high = __atomic_load_n(at + 1, __ATOMIC_RELAXED);
}

inline void cluster_sync() { wait_for(Scope::CLUSTER); }

inline unsigned cluster_address(const double* local, int block) {
    return block << 24 | (reinterpret_cast<const char*>(local) - shared_bytes());
}

inline double& cluster_value(unsigned address) {
    if ((address & 0xffffff) >= SHARED_BYTES) abort_kernel("an address lies past the shared memory");
    return *reinterpret_cast<double*>(shared_memory_of(address >> 24) + (address & 0xffffff));
}

inline double cluster_load(unsigned address) { return cluster_value(address); }
inline void cluster_store(unsigned address, double value) { cluster_value(address) = value; }
