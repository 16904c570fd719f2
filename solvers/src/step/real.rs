//! The two precisions, so that every kernel is written once.

use std::fmt::Debug;
use std::ops::{Add, Mul, Sub};

use bytemuck::Pod;
use pulp::Simd;

use crate::blas::OpenBlas;

pub trait Real:
    Pod + Debug + Send + Sync + Into<f64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    const ZERO: Self;
    const EPSILON: f64;
    const MIN_POSITIVE: f64;
    /// One register of this precision.
    type Vector<S: Simd>: Pod;

    fn rounded(value: f64) -> Self;
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    fn add_vectors<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `sum + a·b`
    fn add_product<S: Simd>(simd: S, sum: Self::Vector<S>, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `sum − a·b`
    fn sub_product<S: Simd>(simd: S, sum: Self::Vector<S>, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn sum_lanes<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self;
    /// `y = matrix·x`, for a row-major matrix.
    fn gemv(blas: &OpenBlas, matrix: &[Self], x: &[Self], y: &mut [Self]);
}

/// The values in one register.
pub const fn lanes<T: Real, S: Simd>() -> usize {
    size_of::<T::Vector<S>>() / size_of::<T>()
}

macro_rules! real {
    ($real:ident, $vector:ident, $splat:ident, $add:ident, $mul_add:ident, $negate_mul_add:ident, $sum:ident, $gemv:ident) => {
        impl Real for $real {
            const ZERO: Self = 0.0;
            const EPSILON: f64 = $real::EPSILON as f64;
            const MIN_POSITIVE: f64 = $real::MIN_POSITIVE as f64;
            type Vector<S: Simd> = S::$vector;

            fn rounded(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }

            #[inline(always)]
            fn add_vectors<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$add(a, b)
            }

            #[inline(always)]
            fn add_product<S: Simd>(simd: S, sum: S::$vector, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$mul_add(a, b, sum)
            }

            #[inline(always)]
            fn sub_product<S: Simd>(simd: S, sum: S::$vector, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$negate_mul_add(a, b, sum)
            }

            #[inline(always)]
            fn sum_lanes<S: Simd>(simd: S, vector: S::$vector) -> Self {
                simd.$sum(vector)
            }

            #[inline]
            fn gemv(blas: &OpenBlas, matrix: &[Self], x: &[Self], y: &mut [Self]) {
                blas.$gemv(matrix, x, y)
            }
        }
    };
}

real!(f32, f32s, splat_f32s, add_f32s, mul_add_e_f32s, negate_mul_add_e_f32s, reduce_sum_f32s, sgemv);
real!(f64, f64s, splat_f64s, add_f64s, mul_add_e_f64s, negate_mul_add_e_f64s, reduce_sum_f64s, dgemv);
