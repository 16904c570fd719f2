//! Matrix Market files, good and bad.

use std::io::Write;

use flate2::write::GzEncoder;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::{Site, reference_data};
use crate::{assert_all_measured, results, work};

const CLEAN: &str = "%%MatrixMarket matrix coordinate real symmetric\n3 3 4\n1 1 4\n2 1 -1\n2 2 30\n3 3 2\n";

pub fn trials() -> Vec<Trial> {
    let has_data = reference_data("").is_some();
    crate::trials![
        every_spelling_is_the_same_system,
        arrays_and_right_hand_sides_are_read,
        a_bad_file_is_refused_with_its_cause,
        an_overflow_fails_the_run,
        published_systems_take_the_published_counts if has_data,
        real_matrices_take_about_as_many_iterations_as_scipy if has_data,
    ]
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn hash(site: &Site, matrix: impl AsRef<[u8]>, flags: &str) -> Value {
    site.write("a.mtx", matrix);
    let artifact = site.cg(&format!("--matrix a.mtx {flags}"));
    assert_all_measured(&artifact);
    artifact["cases"][0]["input_sha256"].clone()
}

fn every_spelling_is_the_same_system() {
    let site = Site::new();
    let general = CLEAN.replace("symmetric\n3 3 4", "general\n3 3 5");
    let spellings = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.to_uppercase().replace(' ', " \t"),
        CLEAN.replace('\n', "\n\n% a comment\n"),
        CLEAN.replace("real", "integer").trim_end().to_owned(),
        CLEAN.replace("30", "0.3D+02").replace("-1", "-.1+001"),
        CLEAN.replace("2 1 -1", "1 2 -1"),
        CLEAN.replace("3 3 4", "3 3 6").replace("2 2 30", "2 2 10\n3 1 0\n2 2 20"),
        format!("{general}1 2 -1\n"),
        format!("{}1 2 -1.0000000000000002\n", general.replace("-1", "-0.9999999999999998")),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [CLEAN.as_bytes(), b"% M\xfcller\n"].concat();
    let clean = hash(&site, CLEAN, "");
    for spelling in spellings.map(String::into_bytes).into_iter().chain([gzip(CLEAN), utf16, latin1]) {
        assert_eq!(hash(&site, &spelling, ""), clean, "{}", String::from_utf8_lossy(&spelling));
    }
    assert_ne!(hash(&site, CLEAN.replace("30", "31"), ""), clean);
}

fn arrays_and_right_hand_sides_are_read() {
    let site = Site::new();
    let array =
        |kind, numbers: &str| format!("%%MatrixMarket matrix array real {kind}\n{}", numbers.replace(',', "\n"));
    let symmetric = hash(&site, array("symmetric", "3 3,4,-1,0,30,0,2"), "");
    assert_eq!(hash(&site, array("general", "3 3,4,-1,0,-1,30,0,0,0,2"), ""), symmetric);

    site.write("sums.mtx", array("general", "3 1,3,29,2"));
    assert_eq!(hash(&site, CLEAN, "--rhs sums.mtx"), hash(&site, CLEAN, ""));
    site.write("full.mtx", array("general", "3 1,0,5,0"));
    site.write("sparse.mtx", "%%MatrixMarket matrix coordinate real general\n3 1 1\n2 1 5\n");
    assert_eq!(hash(&site, CLEAN, "--rhs sparse.mtx"), hash(&site, CLEAN, "--rhs full.mtx"));
    assert_eq!(site.json("run.json")["cases"][0]["case"], json!({ "name": "a", "size": 3, "storage": "csr" }));

    site.write("short.mtx", array("general", "2 1,1,1"));
    site.solvers("cg --matrix a.mtx --rhs short.mtx").expect(2).says("short.mtx").says("needs 3 × 1");
}

fn a_bad_file_is_refused_with_its_cause() {
    let site = Site::new();
    let edit = |from, to| CLEAN.replace(from, to).into_bytes();
    let body = |lines: &str| format!("{}\n{}", CLEAN.lines().next().unwrap(), lines.replace(',', "\n")).into_bytes();
    for (content, cause) in [
        (Vec::new(), "empty"),
        (b"1,2\n3,4\n".to_vec(), "starts with a line like"),
        ([&[b'a'; 257][..], b"ustar"].concat(), "tar archive"),
        (vec![b'%'; 3 << 20], "bytes long"),
        (gzip(CLEAN)[..40].to_vec(), "truncated or damaged"),
        (edit("\n", "\r"), "CR alone"),
        (edit("real", "pattern"), "no values"),
        (edit("real", "complex"), "\"complex\""),
        (edit("symmetric", "skew-symmetric"), "\"skew-symmetric\""),
        (edit("symmetric", "general"), "not symmetric: (2, 1) is -1.0 but (1, 2) is 0.0"),
        (edit("symmetric\n3 3", "general\n3 4"), "not square"),
        (body(""), "no line of sizes"),
        (edit("3 3 4", "3 3 1000000000"), "it has 4 of 1000000000 entries"),
        (edit("3 3 4", "3 3 3"), "line 6: there are more than the 3 entries"),
        (edit("3 3 4", "99999999999 99999999999 4"), "past the limit"),
        (edit("3 3 4", "60000000 60000000 4"), "cannot fill a diagonal"),
        (edit("3 3 2\n", "3 3"), "truncated"),
        (edit("2 1 -1", "2 0 -1"), "line 4: the column \"0\" is not a whole number from 1 to 3"),
        (edit("30", "1,5"), "line 5: \"1,5\" is not a finite number"),
        (edit("30", "NaN"), "not a finite number"),
        (edit("3 3 2", "1 2 -1"), "entries in both"),
        (edit("30", "-30"), "the diagonal entry of row 2 is -30"),
        (edit("-1", "-11"), "(1, 2) outweighs"),
        (body("2 2 3,1 1 1,2 1 -1,2 2 1"), "singular"),
        (body("3 3 6,1 1 1,2 2 1,3 3 1,2 1 -.9,3 1 -.8,3 2 -.7"), "negative curvature"),
    ] {
        site.write("bad.mtx", content);
        site.solvers("cg --matrix bad.mtx").expect(2).says("bad.mtx").says(cause);
    }
    site.solvers("cg --matrix absent.mtx").expect(2).says("absent.mtx").says("cannot open");
}

fn an_overflow_fails_the_run() {
    let site = Site::new();
    site.write("huge.mtx", CLEAN.replace("30", "1e200"));
    site.solvers("cg --matrix huge.mtx --output run.json").expect(4).says("overflowed");
    assert_eq!(results(&site.json("run.json"))[0]["solver_status"], "non_finite");
    site.solvers("summary run.json").expect(0).says("invalid: a scalar overflowed");
}

fn site_with(folder: &str) -> Site {
    let site = Site::new();
    std::os::unix::fs::symlink(reference_data(folder).unwrap(), site.path("data")).unwrap();
    site
}

fn published_systems_take_the_published_counts() {
    let site = site_with("cg-counts");
    for case in site.json("data/expected.json")["cases"].as_array().unwrap() {
        let [matrix, rhs] = ["matrix", "rhs"].map(|file| case[file].as_str().unwrap());
        let policy = "--preconditioner none --residual-refresh 50 --maxiter 2000";
        for result in results(&site.cg(&format!("--matrix data/{matrix} --rhs data/{rhs} {policy}"))) {
            assert_eq!(work(result), work(case));
            let [found, published] = [result, case].map(|record| record["residual_threshold"].as_f64().unwrap());
            assert!((found / published - 1.0).abs() < 1e-14);
        }
    }
}

fn real_matrices_take_about_as_many_iterations_as_scipy() {
    let site = site_with("matrices");
    let table = site.read("data/SOURCES.tsv");
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split('\t'))));
    let [spd, scipy] =
        ["spd", "scipy_cg_jacobi_iters"].map(|name| rows[0].iter().position(|&title| title == name).unwrap());
    assert!(rows.len() > 1);
    for row in &rows[1..] {
        let flags = format!("--matrix data/{}", row[0]);
        if row[spd] == "yes" {
            let artifact = site.cg(&flags);
            assert_all_measured(&artifact);
            let expected: u64 = row[scipy].parse().unwrap();
            assert!(work(results(&artifact)[0])[0].abs_diff(expected) <= 2 + expected / 50, "{}", row[0]);
        } else {
            site.solvers(&format!("cg {flags}")).expect(2).says("the matrix is not");
        }
    }
}
