//! Figures that others published or computed.

use std::fs;

use libtest_mimic::Trial;
use quartet_campaign::statistics::student::LogRatio;
use quartet_campaign::statistics::{Schedule, TAIL};
use serde_json::{Value, json};

use crate::compare::{compare, rounds};
use crate::studies::series;
use crate::support::{Site, reference_data};
use crate::trials;

const PUBLISHED: &str = "published-comparison";
const ORACLE: &str = "bootstrap-oracle.jsonl";

pub fn trials() -> Vec<Trial> {
    trials![
        compare_gives_the_published_report if reference_data(PUBLISHED).is_some(),
        the_bootstrap_is_inside_the_oracles_bands if reference_data(ORACLE).is_some(),
        the_paired_interval_is_the_oracles if reference_data(ORACLE).is_some(),
    ]
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn compare_gives_the_published_report() {
    let (site, folder) = (Site::new(), reference_data(PUBLISHED).unwrap());
    let read = |name: &str| serde_json::from_slice::<Value>(&fs::read(folder.join(name)).unwrap()).unwrap();
    let side = |side| Vec::from_iter((1..=4).map(|block| read(&format!("{side}-{block}.json"))));
    compare(&site, side("baseline"), side("current"), &[]).expect(0);
    let (found, expected) = (site.json("report.json"), read("expected.json"));
    assert_eq!(found["verdict"], expected["verdict"]);
    let [found, expected] = [&found, &expected].map(|report| report["cases"].as_array().unwrap());
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        for (field, value) in expected.as_object().unwrap() {
            if !["ratio_ci95", "tolerance"].contains(&field.as_str()) {
                assert_eq!(&found[field], value, "{field} of {}", expected["case"]);
            }
        }
        for end in ["lower", "upper"] {
            let gap = (number(&found["ratio_ci95"][end]) - number(&expected["ratio_ci95"][end])).abs();
            assert!(gap <= number(&expected["tolerance"]), "the {end} end of {} is {gap} out", expected["case"]);
        }
    }
}

fn oracle() -> Vec<(Value, [Vec<Vec<f64>>; 2])> {
    let parse = |line| {
        let set: Value = serde_json::from_str(line).unwrap();
        let sides = ["baseline", "current"].map(|side| serde_json::from_value(set[side].clone()).unwrap());
        (set, sides)
    };
    let text = fs::read_to_string(reference_data(ORACLE).unwrap()).unwrap();
    let sets = Vec::from_iter(text.lines().map(parse));
    assert_eq!(sets.len(), 9);
    sets
}

fn the_bootstrap_is_inside_the_oracles_bands() {
    for (set, sides) in oracle() {
        let site = Site::new();
        let [baseline, current] = sides.map(|blocks| blocks.iter().map(|block| rounds(json!(block))).collect());
        compare(&site, baseline, current, &[]);
        let row = &site.json("report.json")["cases"][0];
        assert_eq!(row["ratio"], set["ratio"], "{}", set["name"]);
        for end in ["lower", "upper"] {
            let (found, band) = (number(&row["ratio_ci95"][end]), &set[format!("{end}_accept")]);
            assert!(
                (number(&band[0])..=number(&band[1])).contains(&found),
                "{}: {found} is not in {band}",
                set["name"]
            );
        }
    }
}

fn the_paired_interval_is_the_oracles() {
    for (set, [baseline, current]) in oracle() {
        let series = series("row", baseline.into_iter().zip(current).map(Into::into));
        let estimate = LogRatio::paired(&series.log_ratios(Schedule::Balanced)).unwrap();
        let interval = estimate.interval(TAIL);
        for (field, found) in [("ratio", estimate.ratio()), ("lower", interval.lower), ("upper", interval.upper)] {
            assert!((found - number(&set["paired_t95"][field])).abs() < 1e-9, "{field} of {}", set["name"]);
        }
    }
}
