//! The evidence folder, after the campaign.

use std::fs;
use std::process::Stdio;

use walkdir::WalkDir;

use crate::support::{CONTROLLER, Site, fixed_plan};

fn finished() -> Site {
    let site = Site::new();
    site.fixed_stages(1000, 1300, "echo a log line");
    site.submit(&fixed_plan(), &[]).expect(1);
    site
}

#[test]
fn verify_notices_one_changed_byte_in_any_file() {
    let site = finished();
    site.controller(&["verify", "out"]).expect(0).says("regression");
    let files = WalkDir::new(site.path("out"))
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.is_file());
    let files = Vec::from_iter(files.filter(|path| !path.to_str().unwrap().contains("/001")));
    assert!(files.len() > 20);
    for path in files {
        let original = fs::read(&path).unwrap();
        let mut changed = original.clone();
        changed[original.len() / 2] ^= 1;
        fs::write(&path, changed).unwrap();
        site.controller(&["verify", "out"]).expect(4).says(path.file_name().unwrap().to_str().unwrap());
        fs::write(&path, original).unwrap();
    }
    fs::remove_file(site.path("out/hosts/local/0003-bench/00-current/stdout")).unwrap();
    site.controller(&["verify", "out"]).expect(4).says("0003-bench");
}

#[test]
fn a_report_needs_nothing_but_the_folder() {
    let (site, elsewhere) = (finished(), Site::new());
    fs::rename(site.path("out"), elsewhere.path("moved")).unwrap();
    drop(site);
    for (format, file) in [("json", "report.json"), ("html", "report.html")] {
        let rendered = elsewhere.controller(&["report", "moved", "--format", format]).expect(0).stdout;
        assert_eq!(rendered, elsewhere.read(&format!("moved/{file}")));
    }
    elsewhere.controller(&["status", "moved"]).expect(0).says("local: 17 of 17 slots, complete");
    elsewhere.controller(&["report", "absent"]).expect(2);
}

#[test]
fn a_closed_stdout_does_not_change_the_exit_code() {
    let site = finished();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status =
        site.command(CONTROLLER).args(["attach", "out"]).stdout(writer).stderr(Stdio::null()).status().unwrap();
    assert_eq!(status.code(), Some(1));
}
