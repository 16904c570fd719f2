//! The controls: the policy on a library's product and faer's vector operations, one pass each.

use faer::linalg::matmul::matmul;
use faer::sparse::linalg::matmul::sparse_dense_matmul;
use faer::{Accum, ColMut, ColRef, Par, unzip, zip};

use super::{FaerMatrix, Problem, Setup, Solver};
use crate::cg::policy::{Backend, Outcome, Policy, Residual};
use crate::cg::system::Csr;

#[derive(Clone, Copy)]
pub enum Product<'a> {
    Faer(FaerMatrix<'a>, Par),
    Sprs(&'a Csr),
}

impl Product<'_> {
    fn apply(self, x: &[f64], y: &mut [f64]) {
        let (column, out) = (ColRef::from_slice(x), ColMut::from_slice_mut(y));
        match self {
            // The transpose is the same matrix, and faer is faster by rows.
            Self::Faer(FaerMatrix::Dense(matrix), par) => {
                matmul(out, Accum::Replace, matrix.transpose(), column, 1.0, par)
            }
            Self::Faer(FaerMatrix::Sparse(matrix), par) => {
                sparse_dense_matmul(out.as_mat_mut(), Accum::Replace, matrix.transpose(), column.as_mat(), 1.0, par);
            }
            Self::Sprs(matrix) => {
                y.fill(0.0);
                sprs::prod::mul_acc_mat_vec_csr(matrix.view(), x, y);
            }
        }
    }
}

pub struct Control<'a> {
    product: Product<'a>,
    policy: Policy,
    /// The inverse diagonal and room for z = M⁻¹·r.
    jacobi: Option<(Vec<f64>, Vec<f64>)>,
    r: Vec<f64>,
    p: Vec<f64>,
    q: Vec<f64>,
}

impl<'a> Control<'a> {
    pub fn new(product: Product<'a>, problem: &Problem) -> Self {
        let zeros = || vec![0.0; problem.system.rhs.len()];
        let jacobi = problem.weights().map(|weights| (weights, zeros()));
        Self { product, policy: problem.policy, jacobi, r: zeros(), p: zeros(), q: zeros() }
    }

    fn measure_residual(&mut self) -> Residual {
        let squared = dot(&self.r, &self.r);
        let Some((weights, z)) = &mut self.jacobi else { return Residual { squared, weighted: squared } };
        zip!(ColMut::from_slice_mut(z), ColRef::from_slice(weights), ColRef::from_slice(&self.r))
            .for_each(|unzip!(z, weight, r)| *z = weight * r);
        Residual { squared, weighted: dot(&self.r, z) }
    }
}

impl Solver for Control<'_> {
    fn solve(&mut self, rhs: &[f64], x: &mut [f64]) -> Outcome {
        x.fill(0.0);
        self.p.fill(0.0);
        let policy = self.policy;
        policy.solve(&mut Solve { control: self, rhs, x })
    }

    fn setup(&self) -> anyhow::Result<Setup> {
        Ok(match self.product {
            Product::Faer(matrix, parallelism) => matrix.setup(parallelism),
            Product::Sprs(csr) => Setup { library: "sprs".into(), ..FaerMatrix::sparse(csr).setup(Par::Seq) },
        })
    }
}

struct Solve<'s, 'a> {
    control: &'s mut Control<'a>,
    rhs: &'s [f64],
    x: &'s mut [f64],
}

impl Backend for Solve<'_, '_> {
    fn true_residual(&mut self) -> Residual {
        self.control.product.apply(self.x, &mut self.control.r);
        update(&mut self.control.r, self.rhs, |product, rhs| rhs - product);
        self.control.measure_residual()
    }

    fn search(&mut self, beta: f64) -> f64 {
        let Control { product, jacobi, r, p, q, .. } = self.control;
        update(p, jacobi.as_ref().map_or(r, |(_, z)| z), |p, z| z + beta * p);
        product.apply(p, q);
        dot(p, q)
    }

    fn advance(&mut self, alpha: f64) -> Residual {
        update(self.x, &self.control.p, |x, p| x + alpha * p);
        update(&mut self.control.r, &self.control.q, |r, q| r - alpha * q);
        self.control.measure_residual()
    }

    fn residual_dot_direction(&mut self) -> f64 {
        dot(&self.control.r, &self.control.p)
    }

    fn residual_dot_product(&mut self) -> f64 {
        dot(&self.control.r, &self.control.q)
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    ColRef::from_slice(a).transpose() * ColRef::from_slice(b)
}

fn update(target: &mut [f64], other: &[f64], combine: impl Fn(f64, f64) -> f64) {
    zip!(ColMut::from_slice_mut(target), ColRef::from_slice(other))
        .for_each(|unzip!(target, other)| *target = combine(*target, *other));
}
