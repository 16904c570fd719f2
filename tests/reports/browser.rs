//! The HTML report in headless Chromium, which `QUARTET_TEST_CHROMIUM` names.
//!
//! Each page is left in `target/tmp/pages` with a screenshot, to be looked at.

use std::fs;
use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;
use quartet_campaign::study::Study;
use quartet_controller::render::ReportFormat;
use serde_json::{Value, json};

use crate::scenes::{AWKWARD_SHOWN, awkward, fleet, mixed, rendered};
use crate::trials;

const CHROMIUM: &str = "QUARTET_TEST_CHROMIUM";

pub fn trials() -> Vec<Trial> {
    let installed = std::env::var_os(CHROMIUM).is_some();
    trials![
        the_page_sorts_filters_and_opens_rows if installed,
        a_large_fleet_has_a_heat_map_and_pages_its_rows if installed,
        names_stay_text_on_the_page if installed,
        a_campaign_with_no_rows_still_shows_its_failure if installed,
    ]
}

/// Opens the report, runs `script` after the page's own, and returns what it returns.
fn visit(name: &str, study: &Study, script: &str) -> Value {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pages");
    let (page, profile) = (folder.join(format!("{name}.html")), tempfile::tempdir().unwrap());
    let probe = format!(
        "<script type=module>
        const all = (selector) => [...document.querySelectorAll(selector)];
        const cases = () => all('.rows td.case').map((cell) => cell.textContent);
        document.body.dataset.result = JSON.stringify((() => {{ {script} }})());
        </script>"
    );
    fs::create_dir_all(&folder).unwrap();
    fs::write(&page, rendered(study, ReportFormat::Html) + &probe).unwrap();
    let mut chromium = Command::new(std::env::var_os(CHROMIUM).unwrap());
    chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]);
    chromium.args(["--disable-component-update", "--disable-sync", "--dump-dom", "--window-size=1280,1400"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    let output =
        chromium.arg(format!("--screenshot={}", page.with_extension("png").display())).arg(&page).output().unwrap();
    let dom = String::from_utf8(output.stdout).unwrap();
    let result =
        dom.split("<body data-result=\"").nth(1).expect("the script did not finish").split('"').next().unwrap();
    serde_json::from_str(
        &result.replace("&quot;", "\"").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"),
    )
    .unwrap()
}

fn the_page_sorts_filters_and_opens_rows() {
    let script = "
        const seen = [cases()];
        all('th button').find((button) => button.textContent === 'Case').click();
        seen.push(cases());
        const choose = (control, value, event) => { control.value = value; control.dispatchEvent(new Event(event)); };
        choose(all('select')[0], 'inconclusive', 'change');
        seen.push(cases());
        choose(all('select')[0], '', 'change');
        choose(all('input')[0], 'PARSE', 'input');
        all('.rows td.case')[0].click();
        seen.push(cases(), all('.detail g text').map((text) => text.textContent).join(''));
        choose(all('input')[0], '', 'input');
        return seen;";
    let worst_first = ["sort", "hash", "parse", "検索"];
    let expected = json!([worst_first, ["hash", "parse", "sort", "検索"], ["hash"], ["parse"], "A!BBAABBAABBAABBA"]);
    assert_eq!(visit("mixed", &mixed(), script), expected);
}

fn a_large_fleet_has_a_heat_map_and_pages_its_rows() {
    let script = "
        const seen = [cases().length, all('.heat td').length];
        all('button.more')[0].click();
        seen.push(cases().length);
        all('.heat td.bad')[0].click();
        seen.push(cases());
        all('button.more')[0].click();
        scrollTo(0, 0);
        return seen;";
    assert_eq!(visit("fleet", &fleet(50, 100, 36), script), json!([100, 5000, 300, ["case-7"]]));
}

fn names_stay_text_on_the_page() {
    let script = "return [cases()[0], all('b').length, all('script').length];";
    assert_eq!(visit("awkward", &awkward(), script), json!([AWKWARD_SHOWN, 0, 3]));
}

fn a_campaign_with_no_rows_still_shows_its_failure() {
    let mut study = fleet(1, 0, 1);
    study.hosts[0].failure = Some("the worker crashed".into());
    let script = "return all('h1, main > section pre').map((node) => node.textContent);";
    assert_eq!(visit("failed", &study, script), json!(["Failed: 1 of 1 host did not finish.", "the worker crashed"]));
}
