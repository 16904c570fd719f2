//! Holds a provider's outputs against the defining sum, taken in twice the precision of an f64.

use serde::Serialize;

use super::engine::Action;
use super::model::{Model, signal};
use super::real::Real;
use super::stepper::Stepper;

const CHECKS: u64 = 64;
/// Odd, so that the checks meet every phase of a block; and large, so that the replay outlasts the formal histories.
const STRIDE: u64 = 37;
/// The longest replay.
pub const STEPS: u64 = CHECKS * STRIDE;
/// Past this many terms in a check, the rows take turns.
const TERMS_A_CHECK: usize = 1 << 19;
/// Rounding errors add up like a random walk. This many of its standard lengths is never reached by chance.
const SAFETY: f64 = 8.0;

#[derive(Debug, Serialize)]
pub struct Receipt {
    pub passed: bool,
    reference: &'static str,
    replayed_steps: u64,
    checked_outputs: usize,
    /// The largest error, relative to the norm of the output's coefficients plus its `ir`.
    pub max_relative_error: f64,
    pub tolerance: f64,
}

/// Replays fresh inputs from the primed history, with trials among them that must leave no trace.
pub fn check<T: Real>(stepper: &mut Stepper<T>) -> Receipt {
    let model = stepper.model;
    let decoy = Vec::from_iter(signal().take(model.shape.np));
    stepper.reset();
    judge(model, STEPS.min(model.horizon().unwrap_or(u64::MAX)), |step, u, checked| {
        if checked && step % 5 == 0 {
            stepper.apply(Action::Trial, &decoy);
        }
        stepper.apply(if checked { Action::Step } else { Action::Commit }, u).to_vec()
    })
}

/// `output` is given each step in turn, with its input and whether its output will be checked.
pub fn judge<T: Real>(
    model: &Model<T>,
    replayed_steps: u64,
    mut output: impl FnMut(usize, &[T], bool) -> Vec<T>,
) -> Receipt {
    let (np, width) = (model.shape.np, model.shape.np * model.shape.nh);
    let stride = ((replayed_steps / CHECKS).max(1) - 1) | 1;
    let rows_a_check = (TERMS_A_CHECK / width).clamp(np.div_ceil(replayed_steps.min(CHECKS) as usize), np);
    let norms = Vec::from_iter((0..np).map(|row| norm(model.row(row))));

    let inputs: Vec<T> = signal().take(width + replayed_steps as usize * np).collect();
    let newest_first = Vec::from_iter(inputs.rchunks(np).flatten().copied());
    let (mut checked_outputs, mut max_relative_error) = (0, 0.0);
    for (step, u) in inputs[width..].chunks(np).enumerate() {
        let checked = (step as u64).is_multiple_of(stride);
        let y = output(step, u, checked);
        if !checked {
            continue;
        }
        let history = &newest_first[(replayed_steps as usize - 1 - step) * np..][..width];
        for row in (checked_outputs..checked_outputs + rows_a_check).map(|turn| turn % np) {
            let ir = model.ir.get(step * np + row).map_or(0.0, |&ir| ir.into());
            let scale = norms[row] + ir.abs() + T::MIN_POSITIVE * width as f64;
            let error = residual(y[row].into(), ir, model.row(row), history).abs() / scale;
            // Unlike `f64::max`, this keeps a NaN.
            max_relative_error = std::cmp::max_by(max_relative_error, error.abs(), f64::total_cmp);
        }
        checked_outputs += rows_a_check;
    }
    let tolerance = SAFETY * T::EPSILON * (width as f64).sqrt();
    Receipt {
        passed: max_relative_error <= tolerance,
        reference: "direct sum in double-double",
        replayed_steps,
        checked_outputs,
        max_relative_error,
        tolerance,
    }
}

/// Scaled, so that no square overflows or vanishes.
fn norm<T: Real>(values: &[T]) -> f64 {
    let largest = values.iter().fold(f64::MIN_POSITIVE, |largest, &value| largest.max(value.into().abs()));
    largest * values.iter().map(|&value| (value.into() / largest).powi(2)).sum::<f64>().sqrt()
}

/// `ir + h·u − y`, carrying the rounding error of every product and every addition (Ogita, Rump and Oishi's Dot2).
fn residual<T: Real>(y: f64, ir: f64, h: &[T], u: &[T]) -> f64 {
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            let (mut sum, mut carried) = (ir, 0.0);
            for (a, b) in h.iter().zip(u).map(|(&a, &b)| (a.into(), b.into())) {
                let product = a * b;
                let total = sum + product;
                let taken = total - sum;
                carried += a.mul_add(b, -product) + ((sum - (total - taken)) + (product - taken));
                sum = total;
            }
            (sum - y) + carried
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_keeps_what_an_f64_loses() {
        let tiny = 2f64.powi(-30);
        assert_eq!(residual(0.0, 0.0, &[1e30, 1.0, -1e30], &[1.0; 3]), 1.0);
        assert_eq!(residual(1.0, 0.0, &[1.0 + tiny], &[1.0 - tiny]), -tiny * tiny);
    }
}
