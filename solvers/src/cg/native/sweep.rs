//! One pass over some vectors, with any arithmetic and up to two dot products.

use pulp::Simd;

use super::registers::{compiled, load, store, total};
use crate::cg::team::Sums;

/// Calls `step` on each register of `changed` and `read`, with two running sums.
#[inline(always)]
pub fn sweep<S: Simd, const C: usize, const R: usize>(
    simd: S,
    mut changed: [&mut [f64]; C],
    mut read: [&[f64]; R],
    step: impl Fn(&mut [S::f64s; C], [S::f64s; R], &mut [S::f64s; 2]) + Copy,
) -> Sums {
    let length = read[0].len();
    for vector in &mut read {
        *vector = &vector[..length];
    }
    for vector in &mut changed {
        *vector = &mut std::mem::take(vector)[..length];
    }
    // Four independent sums hide the latency of an addition.
    let mut sums = [[simd.splat_f64s(0.0); 2]; 4];
    let mut at = 0;
    while at + 4 * S::F64_LANES <= length {
        block::<S, C, R, 4>(simd, &mut changed, read, at, &mut sums, step);
        at += 4 * S::F64_LANES;
    }
    while at < length {
        block::<S, C, R, 1>(simd, &mut changed, read, at, &mut sums, step);
        at += S::F64_LANES;
    }
    let [a, b, c, d] = sums;
    [total(simd, [a[0], b[0], c[0], d[0]]), total(simd, [a[1], b[1], c[1], d[1]])]
}

#[inline(always)]
fn block<S: Simd, const C: usize, const R: usize, const U: usize>(
    simd: S,
    changed: &mut [&mut [f64]; C],
    read: [&[f64]; R],
    at: usize,
    sums: &mut [[S::f64s; 2]; 4],
    step: impl Fn(&mut [S::f64s; C], [S::f64s; R], &mut [S::f64s; 2]),
) {
    let zero = simd.splat_f64s(0.0);
    let mut results = [[zero; U]; C];
    for (register, sums) in sums[..U].iter_mut().enumerate() {
        let (mut targets, mut sources) = ([zero; C], [zero; R]);
        for (target, vector) in targets.iter_mut().zip(&*changed) {
            *target = load::<S, U>(vector, at)[register];
        }
        for (source, vector) in sources.iter_mut().zip(read) {
            *source = load::<S, U>(vector, at)[register];
        }
        step(&mut targets, sources, sums);
        for (result, target) in results.iter_mut().zip(targets) {
            result[register] = target;
        }
    }
    for (vector, result) in changed.iter_mut().zip(results) {
        store::<S, U>(vector, at, result);
    }
}

#[inline(never)]
pub fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    compiled(
        simd,
        #[inline(always)]
        || {
            sweep(
                simd,
                [],
                [a, b],
                #[inline(always)]
                |[], [a, b], [sum, _]| *sum = simd.mul_add_e_f64s(a, b, *sum),
            )[0]
        },
    )
}

/// a·x + b·y. A constant factor of one costs nothing.
#[inline(always)]
pub fn mix<S: Simd>(simd: S, [a, b]: [S::f64s; 2], x: S::f64s, y: S::f64s) -> S::f64s {
    simd.mul_add_e_f64s(a, x, simd.mul_f64s(b, y))
}

/// y ← a·x + b·y.
#[inline(never)]
pub fn combine<S: Simd>(simd: S, a: f64, x: &[f64], b: f64, y: &mut [f64]) {
    compiled(
        simd,
        #[inline(always)]
        || {
            let scalars = [simd.splat_f64s(a), simd.splat_f64s(b)];
            sweep(
                simd,
                [y],
                [x],
                #[inline(always)]
                |[y], [x], _| *y = mix(simd, scalars, x, *y),
            );
        },
    );
}
