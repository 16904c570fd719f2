//! Numbers as people read them.

use quartet_campaign::samples::Unit;
use quartet_campaign::statistics::Interval;

/// A value to four figures, in the largest multiple of its unit that fits.
pub fn quantity(value: f64, unit: Unit) -> String {
    let (step, names): (f64, &[&str]) = match unit {
        Unit::Nanoseconds => (1e3, &[" ns", " µs", " ms", " s"]),
        Unit::Bytes => (1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"]),
        Unit::OperationsPerSecond => (1e3, &[" op/s", " kop/s", " Mop/s", " Gop/s"]),
        Unit::Count => (1e3, &["", " k", " M", " G"]),
    };
    let (mut value, mut multiple) = (value, 0);
    while value >= step - 0.05 && multiple + 1 < names.len() {
        (value, multiple) = (value / step, multiple + 1);
    }
    let decimals = [9.9995, 99.995, 999.95].iter().filter(|&&rounds_up| value < rounds_up).count();
    format!("{value:.decimals$}{}", names[multiple])
}

/// A ratio as a signed change, or as a factor once a percentage would be hard to read.
pub(super) fn change(ratio: f64) -> String {
    match ratio {
        // Not "-0.0%".
        0.9995..1.0 => change(1.0),
        ..10.0 => format!("{:+.1}%", 100.0 * (ratio - 1.0)),
        ..1e6 => format!("{ratio:.1}×"),
        _ => format!("{ratio:.0e}×"),
    }
}

pub(super) fn interval(interval: Interval) -> String {
    format!("{:>6} to {:>6}", change(interval.lower), change(interval.upper))
}

pub(super) fn percent(fraction: f64) -> String {
    format!("{:.*}%", if fraction < 0.01 { 2 } else { 1 }, 100.0 * fraction)
}

/// A percentage that the user chose, with no trailing zeros.
pub(super) fn budget(fraction: f64) -> String {
    format!("{}%", (fraction * 1e6).round() / 1e4)
}

/// A rough length of time.
pub(super) fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub(super) fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_has_four_figures_on_both_sides_of_a_boundary() {
        let times = [0.3127, 999.94, 999.96, 9_999.7, 26_163_229.0, 4.2e12].map(|ns| quantity(ns, Unit::Nanoseconds));
        assert_eq!(times, ["0.313 ns", "999.9 ns", "1.000 µs", "10.00 µs", "26.16 ms", "4200 s"]);
        assert_eq!(quantity(1536.0, Unit::Bytes), "1.500 KiB");
    }

    #[test]
    fn a_budget_reads_as_it_was_written() {
        assert_eq!([0.05, 0.07, 0.025].map(budget), ["5%", "7%", "2.5%"]);
    }
}
