//! Moves values between slices and vector registers, and between lanes.
#![allow(unsafe_code)]

use bytemuck::{bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use pulp::Simd;

use crate::cg::team::LINE;

/// Compiles `kernel` once, as a function of its own, for the instruction set. Only code that is inlined into it gets
/// those instructions, hence the `inline(always)` on all that a kernel calls.
#[inline(always)]
pub fn compiled<S: Simd, R>(simd: S, kernel: impl FnOnce() -> R) -> R {
    simd.vectorize(kernel)
}

/// `U` consecutive registers, at any alignment.
///
/// # Safety
///
/// That many values must be readable.
#[inline(always)]
pub unsafe fn read<S: Simd, const U: usize>(values: *const f64) -> [S::f64s; U] {
    // SAFETY: see above; registers are plain data.
    unsafe { values.cast::<[S::f64s; U]>().read_unaligned() }
}

/// `U` consecutive registers from `values[at..]`.
#[inline(always)]
pub fn load<S: Simd, const U: usize>(values: &[f64], at: usize) -> [S::f64s; U] {
    // SAFETY: the slice has exactly the size of the registers.
    unsafe { read::<S, U>(values[at..at + U * S::F64_LANES].as_ptr()) }
}

#[inline(always)]
pub fn store<S: Simd, const U: usize>(values: &mut [f64], at: usize, registers: [S::f64s; U]) {
    // SAFETY: as for `load`.
    unsafe { values[at..at + U * S::F64_LANES].as_mut_ptr().cast::<[S::f64s; U]>().write_unaligned(registers) }
}

/// The sum of every lane of four registers.
#[inline(always)]
pub fn total<S: Simd>(simd: S, [a, b, c, d]: [S::f64s; 4]) -> f64 {
    simd.reduce_sum_f64s(simd.add_f64s(simd.add_f64s(a, b), simd.add_f64s(c, d)))
}

/// Picks each lane from those of `a` followed by those of `b`. With constant choices this compiles to one shuffle,
/// which pulp's rotations do not.
#[inline(always)]
pub fn shuffle<S: Simd>(a: S::f64s, b: S::f64s, choose: impl Fn(usize) -> usize) -> S::f64s {
    let (both, mut picked) = ([a, b], [a]);
    for (lane, value) in cast_slice_mut::<_, f64>(&mut picked).iter_mut().enumerate() {
        *value = cast_slice(&both)[choose(lane)];
    }
    picked[0]
}

/// A line that holds the sum of each of eight registers.
#[inline(always)]
pub fn sum_each<S: Simd>(simd: S, mut registers: [S::f64s; LINE]) -> [f64; LINE] {
    fold::<S, 1>(simd, &mut registers);
    fold::<S, 2>(simd, &mut registers);
    fold::<S, 4>(simd, &mut registers);
    pod_read_unaligned(&bytes_of(&registers)[..size_of::<[f64; LINE]>()])
}

/// Halves the registers in use: each pair becomes one, whose lanes alternate between the two in runs of `RUN`.
#[inline(always)]
fn fold<S: Simd, const RUN: usize>(simd: S, registers: &mut [S::f64s; LINE]) {
    if RUN < S::F64_LANES {
        let source = |lane: usize| if lane & RUN == 0 { lane } else { S::F64_LANES + lane - RUN };
        for pair in 0..LINE / (2 * RUN) {
            let (a, b) = (registers[2 * pair], registers[2 * pair + 1]);
            registers[pair] = simd.add_f64s(shuffle::<S>(a, b, source), shuffle::<S>(a, b, |lane| source(lane) + RUN));
        }
    }
}
