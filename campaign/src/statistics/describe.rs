//! Summaries of a list of numbers. Each is NaN when the list is too short to have one.

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The sample variance.
pub fn variance(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len().saturating_sub(1) as f64
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&mut Vec::from_iter(values), 0.5)
}

/// The linear (type 7) quantile. Reorders `values`.
pub fn quantile(values: &mut [f64], probability: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    let position = probability * last as f64;
    let (_, &mut below, rest) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    let above = rest.iter().copied().min_by(f64::total_cmp).unwrap_or(below);
    let weight = position.fract();
    if above == below { below } else { below * (1.0 - weight) + above * weight }
}

/// A standard deviation that outliers do not move: the scaled median absolute deviation.
pub fn robust_deviation(values: &[f64]) -> f64 {
    const NORMAL_SCALE: f64 = 1.4826;
    let centre = median(values.iter().copied());
    NORMAL_SCALE * median(values.iter().map(|value| (value - centre).abs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate_between_neighbours() {
        assert_eq!(median([5.0, 1.0, 3.0]), 3.0);
        assert_eq!(median([8.0, 1.0, 3.0, 2.0]), 2.5);
        assert_eq!(quantile(&mut [40.0, 10.0, 20.0, 30.0], 0.25), 17.5);
        assert_eq!(quantile(&mut [7.0], 0.975), 7.0);
        assert!(median([]).is_nan());
    }

    #[test]
    fn an_outlier_leaves_the_robust_deviation_alone() {
        assert_eq!(robust_deviation(&[1.0, 2.0, 3.0, 4.0, 5.0]), robust_deviation(&[1.0, 2.0, 3.0, 4.0, 500.0]));
    }
}
