//! The policy's operations on native vectors. Every thread of a crew runs the whole policy, on its own rows.
//!
//! Fused, an iteration is three passes: x and p; the product with its curvature; r with its norms. The step along p
//! waits until the next pass reads p anyway.

use pulp::{Simd, WithSimd};

use super::format::Format;
use super::sweep::{combine, dot, mix, sweep};
use crate::cg::policy::{Backend, Outcome, Policy, Residual};
use crate::cg::team::{Member, Part};

/// One thread's share of a solve.
pub struct Task<'a> {
    pub policy: Policy,
    pub format: &'a Format<'a>,
    pub weights: Option<&'a [f64]>,
    pub fused: bool,
    pub member: Member<'a>,
    pub parts: [Part<'a>; 7],
}

impl WithSimd for Task<'_> {
    type Output = Outcome;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Outcome {
        let Self { policy, format, weights, fused, mut member, parts: [b, mut x, mut p, q, r, z, scratch] } = self;
        x.own().fill(0.0);
        p.own().fill(0.0);
        let weights = weights.map(|weights| &weights[x.first_row()..]);
        policy.solve(&mut Solve {
            simd,
            format,
            weights,
            fused,
            member: &mut member,
            b,
            x,
            p,
            q,
            r,
            z,
            scratch,
            pending: 0.0,
            products: 0,
        })
    }
}

struct Solve<'s, 'a, S> {
    simd: S,
    format: &'a Format<'a>,
    weights: Option<&'a [f64]>,
    fused: bool,
    member: &'s mut Member<'a>,
    b: Part<'a>,
    x: Part<'a>,
    p: Part<'a>,
    q: Part<'a>,
    r: Part<'a>,
    /// M⁻¹·r, which only the unfused solver keeps.
    z: Part<'a>,
    scratch: Part<'a>,
    /// The step along p that x has yet to take.
    pending: f64,
    products: u64,
}

impl<S: Simd> Solve<'_, '_, S> {
    #[inline(always)]
    fn catch_up(&mut self) {
        let alpha = std::mem::take(&mut self.pending);
        if alpha != 0.0 {
            combine(self.simd, alpha, self.p.own(), 1.0, self.x.own());
        }
    }

    /// r ← r − α·q, or without α r ← b − r, and then its norms.
    #[inline(always)]
    fn update_residual(&mut self, alpha: Option<f64>) -> Residual {
        let (simd, r) = (self.simd, self.r.own());
        let (a, other, b) = match alpha {
            Some(alpha) => (-alpha, &*self.q.own(), 1.0),
            None => (1.0, &*self.b.own(), -1.0),
        };
        let scalars = [simd.splat_f64s(a), simd.splat_f64s(b)];
        let sums = match (self.fused, self.weights) {
            (true, None) => {
                [sweep(
                    simd,
                    [r],
                    [other],
                    #[inline(always)]
                    |[r], [other], [squared, _]| {
                        *r = mix(simd, scalars, other, *r);
                        *squared = simd.mul_add_e_f64s(*r, *r, *squared);
                    },
                )[0]; 2]
            }
            (true, Some(weights)) => sweep(
                simd,
                [r],
                [other, weights],
                #[inline(always)]
                |[r], [other, weight], [squared, weighted]| {
                    *r = mix(simd, scalars, other, *r);
                    *squared = simd.mul_add_e_f64s(*r, *r, *squared);
                    *weighted = simd.mul_add_e_f64s(*r, simd.mul_f64s(weight, *r), *weighted);
                },
            ),
            (false, None) => {
                combine(simd, a, other, b, r);
                [dot(simd, r, r); 2]
            }
            (false, Some(weights)) => {
                combine(simd, a, other, b, r);
                let z = self.z.own();
                sweep(
                    simd,
                    [z],
                    [r, weights],
                    #[inline(always)]
                    |[z], [r, weight], _| *z = simd.mul_f64s(weight, r),
                );
                [dot(simd, r, r), dot(simd, r, z)]
            }
        };
        let [squared, weighted] = self.member.sum(sums);
        Residual { squared, weighted }
    }

    #[inline(always)]
    fn update_direction(&mut self, beta: f64) {
        let (simd, x, p, r) = (self.simd, self.x.own(), self.p.own(), &*self.r.own());
        let scalars = [simd.splat_f64s(std::mem::take(&mut self.pending)), simd.splat_f64s(beta)];
        match (self.fused, self.weights) {
            (true, None) => {
                sweep(
                    simd,
                    [x, p],
                    [r],
                    #[inline(always)]
                    |vectors, [r], _| turn(simd, scalars, vectors, r),
                );
            }
            (true, Some(weights)) => {
                sweep(
                    simd,
                    [x, p],
                    [r, weights],
                    #[inline(always)]
                    |vectors, [r, weight], _| turn(simd, scalars, vectors, simd.mul_f64s(weight, r)),
                );
            }
            (false, weights) => combine(simd, 1.0, if weights.is_some() { self.z.own() } else { r }, beta, p),
        }
    }
}

/// Finishes the step along the old direction, and makes the new one.
#[inline(always)]
fn turn<S: Simd>(simd: S, [alpha, beta]: [S::f64s; 2], [x, p]: &mut [S::f64s; 2], z: S::f64s) {
    *x = simd.mul_add_e_f64s(alpha, *p, *x);
    *p = simd.mul_add_e_f64s(beta, *p, z);
}

impl<S: Simd> Backend for Solve<'_, '_, S> {
    #[inline(always)]
    fn true_residual(&mut self) -> Residual {
        self.catch_up();
        self.products += 1;
        let vectors = [&mut self.x, &mut self.r, &mut self.scratch];
        self.format.multiply(self.simd, self.member, vectors, self.products.is_multiple_of(2));
        self.update_residual(None)
    }

    #[inline(always)]
    fn search(&mut self, beta: f64) -> f64 {
        self.update_direction(beta);
        self.products += 1;
        let vectors = [&mut self.p, &mut self.q, &mut self.scratch];
        let curvature = self.format.multiply(self.simd, self.member, vectors, self.products.is_multiple_of(2));
        if self.fused { curvature } else { self.member.sum([dot(self.simd, self.p.own(), self.q.own()), 0.0])[0] }
    }

    #[inline(always)]
    fn advance(&mut self, alpha: f64) -> Residual {
        self.pending = alpha;
        if !self.fused {
            self.catch_up();
        }
        self.update_residual(Some(alpha))
    }

    #[inline(always)]
    fn residual_dot_direction(&mut self) -> f64 {
        self.member.sum([dot(self.simd, self.r.own(), self.p.own()), 0.0])[0]
    }

    #[inline(always)]
    fn residual_dot_product(&mut self) -> f64 {
        self.member.sum([dot(self.simd, self.r.own(), self.q.own()), 0.0])[0]
    }
}
