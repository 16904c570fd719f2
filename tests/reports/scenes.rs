//! The studies that the reports are drawn from.

use quartet_campaign::report::Report;
use quartet_campaign::samples::{Measurement, RowId, Skipped};
use quartet_campaign::statistics::Schedule;
use quartet_campaign::statistics::dice::Dice;
use quartet_campaign::study::{Block, Side, Study};
use quartet_controller::render::{ReportFormat, render};
use serde_json::json;

use crate::studies::{around, noisy, study};

/// Markup, a formula, a pipe, a mention, quotes and an escape code.
pub const AWKWARD: &str = "=1+1|</script><b id=\"x\">@team `a` *b* &amp; \u{1b}[2J\n#";
/// What a reader should see of it.
pub const AWKWARD_SHOWN: &str = "=1+1|</script><b id=\"x\">@team `a` *b* &amp; \\u{1b}[2J\\n#";

pub fn rendered(study: &Study, format: ReportFormat) -> String {
    render(&Report::of(study), study, format, false)
}

/// One host, with a row of each common outcome and everything that is listed beside rows.
pub fn mixed() -> Study {
    let mut disturbed = around("parse", 1.0, 0.004, 8);
    let block = Block { disturbances: vec!["other processes used the CPU".into()], ..Block::default() };
    disturbed.push(Side::Baseline, block, Measurement::nanoseconds(RowId::only("parse"), vec![1000.0])).unwrap();
    let rows =
        vec![around("検索", 0.8, 0.01, 8), disturbed, around("sort", 1.3, 0.01, 8), around("hash", 1.02, 0.2, 64)];
    let mut study = study(Schedule::Sequential, [rows]);
    study.plan_sha256 = Some("0123456789abcdef".repeat(4));
    let configuration = &mut study.hosts[0].configurations[0];
    configuration.warnings = vec!["The governor is `powersave`.".into()];
    configuration.added = vec![RowId::only("merge")];
    configuration.skipped = vec![Skipped { id: RowId::only("gpu"), reason: "no device".into() }];
    study
}

/// Awkward text in every place that a user's text can reach.
pub fn awkward() -> Study {
    let mut study = study(Schedule::Sequential, vec![vec![around(AWKWARD, 1.02, 0.2, 64)]; 4]);
    study.notes = vec![AWKWARD.into()];
    study.hashes.insert(AWKWARD.into(), AWKWARD.into());
    study.hosts[3].failure = Some(format!("the log ends:\n```\n{AWKWARD}"));
    for host in &mut study.hosts {
        host.name += AWKWARD;
        host.fingerprint = json!({ AWKWARD: AWKWARD });
        let configuration = &mut host.configurations[0];
        configuration.name = AWKWARD.into();
        configuration.warnings = vec![AWKWARD.into()];
        configuration.removed = vec![RowId::only(AWKWARD)];
        configuration.skipped = vec![Skipped { id: RowId::only(AWKWARD), reason: AWKWARD.into() }];
    }
    study
}

/// `case-7` regresses on `host-1`, and the rest pass.
pub fn fleet(hosts: usize, cases: usize, rounds: usize) -> Study {
    let mut dice = Dice::new(1);
    let mut row = |host, case| {
        let ratio = if (host, case) == (1, 7) { 1.4 } else { 1.0 };
        noisy(&format!("case-{case}"), ratio, [0.005, 0.01], [8, rounds], &mut dice)
    };
    study(Schedule::Sequential, (0..hosts).map(|host| (0..cases).map(|case| row(host, case)).collect()))
}
