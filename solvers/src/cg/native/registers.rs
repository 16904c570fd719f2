//! Moves values between slices and vector registers, at any alignment.

use bytemuck::{bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use pulp::Simd;

/// Compiles `kernel` for the instruction set. Whatever it calls must be inlined into it, or loses that. The `FnOnce`
/// bound matters: a closure of another kind would be reached through a shim that need not be inlined.
#[inline(always)]
pub fn vectorized<S: Simd, R>(simd: S, kernel: impl FnOnce() -> R) -> R {
    simd.vectorize(kernel)
}

/// `U` consecutive registers from `values[at..]`.
#[inline(always)]
pub fn load<S: Simd, const U: usize>(values: &[f64], at: usize) -> [S::f64s; U] {
    pod_read_unaligned(cast_slice(&values[at..at + U * S::F64_LANES]))
}

#[inline(always)]
pub fn store<S: Simd, const U: usize>(values: &mut [f64], at: usize, registers: [S::f64s; U]) {
    cast_slice_mut(&mut values[at..at + U * S::F64_LANES]).copy_from_slice(bytes_of(&registers));
}

/// sums ← sums + a·b.
#[inline(always)]
pub fn accumulate<S: Simd, const U: usize>(simd: S, sums: &mut [S::f64s], a: [S::f64s; U], b: [S::f64s; U]) {
    for index in 0..U {
        sums[index] = simd.mul_add_e_f64s(a[index], b[index], sums[index]);
    }
}

/// The sum of every lane of four registers.
#[inline(always)]
pub fn total<S: Simd>(simd: S, [a, b, c, d]: [S::f64s; 4]) -> f64 {
    simd.reduce_sum_f64s(simd.add_f64s(simd.add_f64s(a, b), simd.add_f64s(c, d)))
}
