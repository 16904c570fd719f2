//! The text report.

use libtest_mimic::Trial;
use quartet_campaign::report::Report;
use quartet_campaign::study::{Mode, Status, Study};
use quartet_controller::render::ReportFormat::Text;
use quartet_controller::render::render;

use crate::scenes::{AWKWARD_SHOWN, awkward, fleet, mixed, rendered};
use crate::support::assert_contains;
use crate::trials;

pub fn trials() -> Vec<Trial> {
    trials![
        the_layout_is_as_recorded,
        colour_is_only_added_on_request,
        a_thousand_rows_fit_on_two_screens,
        no_control_character_reaches_the_terminal,
        an_unfinished_campaign_never_reads_as_a_pass,
        a_calibration_says_what_a_host_can_detect,
    ]
}

fn the_layout_is_as_recorded() {
    let text = rendered(&mixed(), Text);
    assert!(text == include_str!("mixed.txt"), "the report is now:\n{text}");
}

fn colour_is_only_added_on_request() {
    let study = mixed();
    let coloured = render(&Report::of(&study), &study, Text, true);
    let mut pieces = coloured.split('\u{1b}');
    let stripped =
        pieces.next().unwrap().to_owned() + &String::from_iter(pieces.map(|piece| piece.split_once('m').unwrap().1));
    assert!(coloured != stripped && stripped == rendered(&study, Text));
}

fn a_thousand_rows_fit_on_two_screens() {
    let text = rendered(&fleet(2, 500, 3), Text);
    let lines = Vec::from_iter(text.lines());
    assert!(lines.len() < 60 && lines[1].starts_with("regression") && lines[1].ends_with("case-7"), "{text}");
    assert_contains(&text, "and 950 more");
}

fn no_control_character_reaches_the_terminal() {
    let text = rendered(&awkward(), Text);
    assert!(text.contains(AWKWARD_SHOWN) && !text.contains(|c: char| c.is_control() && c != '\n'), "{text}");
}

fn an_unfinished_campaign_never_reads_as_a_pass() {
    let mut study = fleet(1, 1, 1);
    assert_contains(rendered(&study, Text), "Pass:");
    assert_contains(rendered(&Study { status: Status::Cancelled, ..study.clone() }, Text), "Cancelled:");
    study.hosts[0].failure = Some("the worker crashed".into());
    let text = rendered(&study, Text);
    assert!(text.contains("host-0 failed: the worker crashed") && !text.to_lowercase().contains("pass"), "{text}");
}

fn a_calibration_says_what_a_host_can_detect() {
    let mut study = Study { mode: Mode::Calibration, ..fleet(1, 2, 9) };
    study.hosts[0].configurations[0].host_seconds_per_pair = Some(2.5);
    let text = rendered(&study, Text);
    for expected in ["What each host can detect", "0 of 8", "8 pairs, 20 s", "called different in 0 of 2 rows"] {
        assert_contains(&text, expected);
    }
}
