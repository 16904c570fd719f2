//! What earlier versions stored must open in this one. Each archive in `stored/` was written by the real binaries at
//! one format version, and is never changed.

use serde_json::Value;

use crate::support::Site;

const FOLDERS: [&str; 6] = ["balanced", "sequential", "paired", "calibration", "qualification", "failed"];

fn unpacked() -> Site {
    let (site, archive) = (Site::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/campaigns/stored/format-1.tar.gz"));
    assert!(site.command("tar").args(["--no-same-owner", "-xzf", archive]).status().unwrap().success());
    site
}

/// Advice that the lead-in before each turn has replaced.
const RETIRED_NOTE: &str = "Workers that take turns share the caches.";

/// A later report may say more, and another mathematics library may round differently.
#[track_caller]
fn assert_says_all_of(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Array(now), Value::Array(then)) if place.ends_with(".notes") => {
            for note in then.iter().filter(|note| !note.as_str().unwrap().starts_with(RETIRED_NOTE)) {
                assert!(now.contains(note), "{place} no longer has {note}");
            }
        }
        (_, Value::Object(then)) => {
            then.iter().for_each(|(key, then)| assert_says_all_of(&now[key], then, &format!("{place}.{key}")))
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_says_all_of(now, then, place));
        }
        (Value::Number(now), Value::Number(then)) => {
            let [now, then] = [now, then].map(|number| number.as_f64().unwrap());
            assert!((now - then).abs() <= 1e-9 * then.abs(), "{place}: {now} was {then}");
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[test]
fn evidence_of_each_mode_and_schedule_verifies_and_gives_the_same_report() {
    let site = unpacked();
    for folder in FOLDERS {
        let code = if folder == "failed" { 4 } else { 0 };
        site.controller(&["verify", folder]).expect(code).says("Every file matches");
        let report = site.controller(&["report", folder, "--format", "json"]).expect(code).stdout;
        assert_says_all_of(
            &serde_json::from_str(&report).unwrap(),
            &site.json(&format!("{folder}/report.json")),
            folder,
        );
    }
}

#[test]
fn a_campaign_that_an_earlier_agent_holds_is_collected() {
    let site = unpacked();
    let service = site.serve("one");
    site.fleet([&service]);
    site.controller(&["attach", "detached", "--fleet", "fleet.toml"]).expect(1);
    site.controller(&["verify", "detached"]).expect(0);
}

#[test]
fn a_later_format_is_refused_by_name() {
    let site = unpacked();
    site.write("balanced/manifest.json", r#"{"format_version": 99}"#);
    site.controller(&["report", "balanced"]).expect(4).says("format 99");
    site.write("one/state/format_version", "99\n");
    site.certify("one");
    let flags = "serve --listen 127.0.0.1:0 --state-dir one/state --ca pki/ca.pem --cert pki/one.pem --key pki/one.key";
    crate::support::Running::of(site.command(crate::support::AGENT).args(flags.split(' ')))
        .finish()
        .expect(2)
        .says("format 99");
}
