//! The policy's operations on native vectors.
//!
//! Fused, an iteration is three passes: x and p; the product with its curvature; r with its norms. The step along p
//! waits until the next pass reads p anyway.

use pulp::Simd;

use super::Prepared;
use super::sweep::{combine, dot, sweep};
use crate::cg::policy::{Backend, Outcome, Residual};
use crate::cg::team::Crew;

pub struct Vectors<'w> {
    b: &'w mut [f64],
    /// x and p are multiplied, so they have the format's margin of zeros at each end.
    x: &'w mut [f64],
    p: &'w mut [f64],
    q: &'w mut [f64],
    r: &'w mut [f64],
    /// M⁻¹·r, which only the unfused solver keeps.
    z: &'w mut [f64],
    scratch: &'w mut [f64],
}

impl<'w> Vectors<'w> {
    pub fn lengths(Prepared { problem, format, weights, crew, padded }: &Prepared) -> [usize; 7] {
        let (plain, framed) = (*padded, padded + 2 * format.margin());
        let z = if weights.is_some() && !problem.fused { plain } else { 0 };
        [plain, framed, framed, plain, plain, z, format.scratch(*crew)]
    }

    #[inline(always)]
    pub fn carve(prepared: &Prepared, mut storage: &'w mut [f64]) -> Self {
        let [b, x, p, q, r, z, scratch] =
            Self::lengths(prepared).map(|length| storage.split_off_mut(..length).unwrap_or_default());
        Self { b, x, p, q, r, z, scratch }
    }
}

struct Solve<'s, 'a, S> {
    simd: S,
    prepared: &'s Prepared<'a>,
    vectors: Vectors<'s>,
    /// Shares the passes over vectors.
    crew: Crew<'a>,
    /// Where the rows lie in x and p.
    rows: std::ops::Range<usize>,
    /// The step along p that x has yet to take.
    pending: f64,
    products: u64,
}

#[inline(always)]
pub fn solve<'s, S: Simd>(
    simd: S,
    prepared: &'s Prepared,
    vectors: Vectors<'s>,
    rhs: &[f64],
    x: &mut [f64],
) -> Outcome {
    let Prepared { problem, format, crew, padded, .. } = prepared;
    let rows = format.margin()..format.margin() + padded;
    format.arrange(rhs, vectors.b);
    vectors.x[rows.clone()].fill(0.0);
    vectors.p[rows.clone()].fill(0.0);
    let crew = if format.is_sparse() { *crew } else { Crew::default() };
    let mut solve = Solve { simd, prepared, vectors, crew, rows, pending: 0.0, products: 0 };
    let outcome = problem.policy.solve(&mut solve);
    format.restore(&solve.vectors.x[solve.rows], x);
    outcome
}

impl<S: Simd> Solve<'_, '_, S> {
    #[inline(always)]
    fn catch_up(&mut self) {
        let Vectors { x, p, .. } = &mut self.vectors;
        let alpha = std::mem::take(&mut self.pending);
        if alpha != 0.0 {
            combine(self.simd, self.crew, alpha, &p[self.rows.clone()], 1.0, &mut x[self.rows.clone()]);
        }
    }

    /// r ← `update`(r, other), and its norms.
    #[inline(always)]
    fn update_residual(
        &mut self,
        from_rhs: bool,
        update: impl Fn(S::f64s, S::f64s) -> S::f64s + Sync + Copy,
    ) -> Residual {
        let (simd, crew, Vectors { b, q, r, z, .. }) = (self.simd, self.crew, &mut self.vectors);
        let other: &[f64] = if from_rhs { b } else { q };
        let [squared, weighted] = match (self.prepared.problem.fused, self.prepared.weights.as_deref()) {
            (true, None) => {
                let sums = sweep(
                    simd,
                    crew,
                    [r],
                    [other],
                    #[inline(always)]
                    move |[r], [other], [squared, _]| {
                        *r = update(*r, other);
                        *squared = simd.mul_add_e_f64s(*r, *r, *squared);
                    },
                );
                [sums[0]; 2]
            }
            (true, Some(weights)) => sweep(
                simd,
                crew,
                [r],
                [other, weights],
                #[inline(always)]
                move |[r], [other, weight], [squared, weighted]| {
                    *r = update(*r, other);
                    *squared = simd.mul_add_e_f64s(*r, *r, *squared);
                    *weighted = simd.mul_add_e_f64s(*r, simd.mul_f64s(weight, *r), *weighted);
                },
            ),
            (false, weights) => {
                sweep(
                    simd,
                    crew,
                    [r],
                    [other],
                    #[inline(always)]
                    move |[r], [other], _| *r = update(*r, other),
                );
                let squared = dot(simd, crew, r, r);
                let Some(weights) = weights else { return Residual { squared, weighted: squared } };
                sweep(
                    simd,
                    crew,
                    [z],
                    [weights, r],
                    #[inline(always)]
                    move |[z], [weight, r], _| *z = simd.mul_f64s(weight, r),
                );
                [squared, dot(simd, crew, r, z)]
            }
        };
        Residual { squared, weighted }
    }

    #[inline(always)]
    fn update_direction(&mut self, beta: f64) {
        let (simd, crew, Vectors { x, p, r, z, .. }) = (self.simd, self.crew, &mut self.vectors);
        let (x, p) = (&mut x[self.rows.clone()], &mut p[self.rows.clone()]);
        let alpha = std::mem::take(&mut self.pending);
        match (self.prepared.problem.fused, self.prepared.weights.as_deref()) {
            (true, None) => {
                sweep(
                    simd,
                    crew,
                    [x, p],
                    [r],
                    #[inline(always)]
                    move |[x, p], [r], _| turn(simd, (alpha, beta), x, p, r),
                );
            }
            (true, Some(weights)) => {
                sweep(
                    simd,
                    crew,
                    [x, p],
                    [r, weights],
                    #[inline(always)]
                    move |[x, p], [r, weight], _| turn(simd, (alpha, beta), x, p, simd.mul_f64s(weight, r)),
                );
            }
            (false, weights) => combine(simd, crew, 1.0, if weights.is_some() { z } else { r }, beta, p),
        }
    }
}

/// Finishes the step along the old direction, and makes the new one.
#[inline(always)]
fn turn<S: Simd>(simd: S, (alpha, beta): (f64, f64), x: &mut S::f64s, p: &mut S::f64s, z: S::f64s) {
    *x = simd.mul_add_e_f64s(simd.splat_f64s(alpha), *p, *x);
    *p = simd.mul_add_e_f64s(simd.splat_f64s(beta), *p, z);
}

impl<S: Simd> Backend for Solve<'_, '_, S> {
    #[inline(always)]
    fn true_residual(&mut self) -> Residual {
        self.catch_up();
        let (simd, Prepared { format, crew, .. }) = (self.simd, self.prepared);
        let Vectors { x, r, scratch, .. } = &mut self.vectors;
        self.products += 1;
        format.multiply(simd, *crew, x, r, scratch, self.products);
        self.update_residual(
            true,
            #[inline(always)]
            move |product, b| simd.sub_f64s(b, product),
        )
    }

    #[inline(always)]
    fn search(&mut self, beta: f64) -> f64 {
        self.update_direction(beta);
        let Prepared { problem, format, crew, .. } = self.prepared;
        let Vectors { p, q, scratch, .. } = &mut self.vectors;
        self.products += 1;
        let curvature = format.multiply(self.simd, *crew, p, q, scratch, self.products);
        curvature.filter(|_| problem.fused).unwrap_or_else(
            #[inline(always)]
            || dot(self.simd, self.crew, &p[self.rows.clone()], q),
        )
    }

    #[inline(always)]
    fn advance(&mut self, alpha: f64) -> Residual {
        self.pending = alpha;
        if !self.prepared.problem.fused {
            self.catch_up();
        }
        let simd = self.simd;
        self.update_residual(
            false,
            #[inline(always)]
            move |r, q| simd.negate_mul_add_e_f64s(simd.splat_f64s(alpha), q, r),
        )
    }

    #[inline(always)]
    fn residual_dot_direction(&mut self) -> f64 {
        dot(self.simd, self.crew, self.vectors.r, &self.vectors.p[self.rows.clone()])
    }

    #[inline(always)]
    fn residual_dot_product(&mut self) -> f64 {
        dot(self.simd, self.crew, self.vectors.r, self.vectors.q)
    }
}
