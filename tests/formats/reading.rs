//! Each reader on its harness's output, and on the ways that output goes wrong.
//!
//! `recorded/` is what the programs in `harnesses/` wrote. The JMH and nvbench results follow those tools' source.

use std::collections::BTreeMap;
use std::fs;

use libtest_mimic::Trial;
use quartet_campaign::samples::{Direction, Format, Reading, Unit};
use quartet_controller::formats::{self, FormatError, Output, RESULT_FILE};
use serde_json::{Value, json};

use crate::support::{artifact, assert_contains};
use crate::{project_file, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        google_benchmark_gives_iterations_in_their_unit,
        google_benchmark_errors_are_not_samples,
        criterion_gives_new_samples_by_full_name,
        go_survives_prints_in_its_lines,
        go_keeps_packages_apart_and_fails_on_failure,
        pytest_benchmark_gives_raw_rounds,
        pyperf_merges_metadata,
        jmh_gives_each_mode_its_direction,
        nvbench_gives_its_sample_files,
        an_artifact_is_gated_before_it_is_sampled,
        only_turns_excuse_an_artifact_from_rounds,
        a_byte_order_mark_and_crlf_change_nothing,
        a_cut_or_foreign_result_is_an_error,
        the_users_flags_win,
    ]
}

type Files = BTreeMap<String, Vec<u8>>;

fn recorded(name: &str) -> String {
    fs::read_to_string(project_file("tests/formats/recorded").join(name)).unwrap()
}

fn read_files(format: Format, files: &Files) -> Result<Reading, FormatError> {
    formats::read(format, &Output { stdout: files.get(RESULT_FILE).map_or(&[], Vec::as_slice), files })
}

fn read(format: Format, text: impl ToString) -> Result<Reading, FormatError> {
    read_files(format, &Files::from([(RESULT_FILE.into(), text.to_string().into())]))
}

/// Checks each row's name, its number of samples and its first sample.
#[track_caller]
fn assert_rows(reading: &Reading, expected: &[(&str, usize, f64)]) {
    let names = Vec::from_iter(reading.measurements.iter().map(|row| (row.id.to_string(), row.samples.len())));
    assert_eq!(names, Vec::from_iter(expected.iter().map(|row| (row.0.to_owned(), row.1))));
    for (row, &(name, _, first)) in reading.measurements.iter().zip(expected) {
        assert!((row.samples[0] / first - 1.0).abs() < 1e-6, "{name} starts with {}", row.samples[0]);
    }
}

fn google_benchmark_gives_iterations_in_their_unit() {
    let text = recorded("google-benchmark.json");
    assert!(text.contains(": NaN") && text.contains("BigO"));
    let one_line = read(Format::GoogleBenchmark, text.replace('\n', "").replace("Sum/1", r#"\"NaN\\"#)).unwrap();
    assert_eq!(one_line.measurements[0].id.case, r#""NaN\"#);
    assert_rows(&read(Format::GoogleBenchmark, text).unwrap(), &[("Sum/1", 2, 50_599.67), ("Sum/4", 2, 181_126.13)]);
}

fn google_benchmark_errors_are_not_samples() {
    let run = |index: u64, name: &str, more: Value| {
        let mut run = json!({"family_index": index, "run_name": name, "run_type": "iteration", "real_time": 0.05, "time_unit": "ns"});
        run.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        run
    };
    let beside = |other| read(Format::GoogleBenchmark, json!({"benchmarks": [run(0, "a", json!({})), other]}));
    let reading = beside(run(1, "b", json!({"skipped": true, "skip_message": "no AVX", "real_time": 0}))).unwrap();
    assert_eq!((reading.measurements.len(), reading.skipped[0].reason.as_str()), (1, "no AVX"));
    assert_contains(&reading.warnings[0], "`a` took under 0.1 ns");
    for (name, more, message) in [
        ("b", json!({"error_occurred": true, "error_message": "no input"}), "`b` failed: no input"),
        ("b", json!({"run_type": "aggregate"}), "`b` reports only aggregates"),
        ("b", json!({"real_time": 0}), "`b` has a sample of 0"),
        ("a", json!({}), "`a` appears twice"),
    ] {
        assert_contains(beside(run(1, name, more)).unwrap_err(), message);
    }
}

fn criterion_gives_new_samples_by_full_name() {
    let long = "sum/a name that is longer than the sixty-four characters that a folder may have";
    let mut files = Files::new();
    for folder in ["sum/short", &long[..68]] {
        for file in ["new/benchmark", "new/sample", "base/benchmark", "base/sample"] {
            let path = format!("{folder}/{file}.json");
            files.insert(path.clone(), recorded(&format!("criterion/{path}")).into());
        }
    }
    let reading = read_files(Format::Criterion, &files).unwrap();
    assert_rows(&reading, &[(long, 10, 1_224_026.0), ("sum/short", 10, 1_202_815.0)]);
    assert_eq!(reading.measurements[1].samples[1], 1_626_211.0 / 2.0);
}

fn go_survives_prints_in_its_lines() {
    let [quiet, verbose] = ["go.txt", "go-verbose.txt"].map(|name| read(Format::Go, recorded(name)).unwrap());
    assert_rows(&quiet, &[("BenchmarkChatty-2", 2, 36_927.0), ("BenchmarkSum/size-1024-2", 2, 34_997.0)]);
    assert_rows(&verbose, &[("BenchmarkChatty-2", 2, 51_952.0), ("BenchmarkSum/size-1024-2", 2, 32_521.0)]);
    assert_eq!(verbose.skipped[0].id.case, "BenchmarkOnGPU");
}

fn go_keeps_packages_apart_and_fails_on_failure() {
    let text = "pkg: a\nBenchmarkX \t 10\t 0.25 ns/op\npkg: b\nBenchmarkX \t 10\t 3 B/op\t 7 ns/op\n";
    assert_rows(&read(Format::Go, text).unwrap(), &[("a.BenchmarkX", 1, 0.25), ("b.BenchmarkX", 1, 7.0)]);
    assert_contains(read(Format::Go, format!("{text}--- FAIL: BenchmarkY\n")).unwrap_err(), "`b.BenchmarkY` failed");
    assert_eq!(read(Format::Go, "PASS\n"), Err(FormatError::NoRows));
}

fn pytest_benchmark_gives_raw_rounds() {
    let text = recorded("pytest-benchmark.json");
    let rows = [("test_sums.py::test_sum[1]", 6, 914_122.0), ("test_sums.py::test_sum[4]", 5, 3_418_510.0)];
    assert_rows(&read(Format::PytestBenchmark, &text).unwrap(), &rows);
    assert_contains(
        read(Format::PytestBenchmark, text.replace("\"data\"", "\"x\"")).unwrap_err(),
        "--benchmark-save-data",
    );
    assert_contains(read(Format::PytestBenchmark, "").unwrap_err(), "xdist");
}

fn pyperf_merges_metadata() {
    assert_rows(
        &read(Format::Pyperf, recorded("pyperf.json")).unwrap(),
        &[("sum", 5, 1_387_670.7), ("max", 5, 2_325_621.5)],
    );
    let memory = json!({"metadata": {"name": "only", "unit": "byte"}, "benchmarks": [{"runs": [{"values": [4096]}]}]});
    let reading = read(Format::Pyperf, memory).unwrap();
    assert_rows(&reading, &[("only", 1, 4096.0)]);
    assert_eq!(reading.measurements[0].unit, Unit::Bytes);
}

pub fn jmh(throughput: Value) -> Value {
    let benchmark = |mode: &str, metric: Value| {
        json!({"jmhVersion": "1.37", "benchmark": "org.example.Sums.sum", "mode": mode, "params": {"size": "10"},
               "primaryMetric": metric, "secondaryMetrics": {}})
    };
    json!([
        benchmark(
            "thrpt",
            json!({"scoreError": "NaN", "scoreUnit": "ops/ms", "rawData": [[throughput, throughput], [throughput]]})
        ),
        benchmark("avgt", json!({"scoreUnit": "us/op", "rawData": [[1.5]]})),
        benchmark("sample", json!({"scoreUnit": "ms/op", "rawDataHistogram": [[[[1.0, 3], [5.0, 1]], [[2.0, 1]]]]})),
    ])
}

fn jmh_gives_each_mode_its_direction() {
    let reading = read(Format::Jmh, jmh(json!(8.0))).unwrap();
    let [rate, mean, sampled] = ["thrpt", "avgt", "sample"].map(|mode| format!("org.example.Sums.sum/size=10/{mode}"));
    assert_rows(&reading, &[(&rate, 3, 8000.0), (&mean, 1, 1500.0), (&sampled, 2, 2e6)]);
    let directions = Vec::from_iter(reading.measurements.iter().map(|row| row.direction));
    assert_eq!(directions, [Direction::HigherIsBetter, Direction::LowerIsBetter, Direction::LowerIsBetter]);
    assert_contains(read(Format::Jmh, jmh(json!("NaN"))).unwrap_err(), "thrpt` has a sample of NaN");
    assert_eq!(read(Format::Jmh, "[\n]\n"), Err(FormatError::NoRows));
}

pub fn nvbench(seconds: f32) -> Files {
    let data = json!([{"name": "filename", "type": "string", "value": "/elsewhere/result.json-bin/0.bin"},
                      {"name": "size", "type": "int64", "value": "3"}]);
    let result = json!({"benchmarks": [{"name": "copy", "states": [
        {"name": "Device=0 Size=2^20", "is_skipped": false, "summaries": [
            {"tag": "nv/cold/sm_clock_rate/mean"}, {"tag": "nv/json/bin:nv/cold/sample_times", "data": data}]},
        {"name": "Device=0 Size=2^40", "is_skipped": true, "skip_reason": "too large", "summaries": null},
    ]}]});
    Files::from([
        (RESULT_FILE.into(), result.to_string().into()),
        ("result.json-bin/0.bin".into(), seconds.to_le_bytes().repeat(3)),
    ])
}

fn nvbench_gives_its_sample_files() {
    let reading = read_files(Format::Nvbench, &nvbench(2e-5)).unwrap();
    assert_rows(&reading, &[("copy Device=0 Size=2^20", 3, 20_000.0)]);
    assert_eq!(reading.skipped[0].reason, "too large");
    for (from, to, message) in [
        ("too large", "Unexpected error: out of memory", "failed: Unexpected error"),
        ("nv/json/bin:", "", "--jsonbin"),
        ("0.bin", "1.bin", "missing"),
        ("\"3\"", "\"4\"", "stated size"),
    ] {
        let mut files = nvbench(2e-5);
        files
            .entry(RESULT_FILE.into())
            .and_modify(|json| *json = String::from_utf8_lossy(json).replace(from, to).into());
        assert_contains(read_files(Format::Nvbench, &files).unwrap_err(), message);
    }
}

fn an_artifact_is_gated_before_it_is_sampled() {
    let with = |fields: Value| {
        let mut artifact = artifact(&[("a", 10), ("b", 10)]);
        artifact["cases"][0]["sampling"]["repetitions"] = json!(4);
        artifact["cases"][1]["results"][0].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        read(Format::Artifact, artifact)
    };
    let solved = json!({"solver_status": "converged", "true_residual_norm": 1.0 + 1e-15, "residual_threshold": 1.0});
    assert_rows(&with(solved).unwrap(), &[("a", 3, 2.5), ("b", 3, 10.0)]);
    assert_eq!(with(json!({"status": "ineligible", "reason": "no GPU"})).unwrap().skipped[0].reason, "no GPU");
    for (fields, message) in [
        (json!({"status": "invalid"}), "`b` has status `invalid`"),
        (json!({"solver_status": "max_iterations"}), "`b` did not converge"),
        (json!({"true_residual_norm": 1.000001, "residual_threshold": 1.0}), "`b` fails the residual gate"),
        (json!({"true_residual_norm": null, "residual_threshold": 1.0}), "only one of"),
        (json!({"round_elapsed_ns": [5, -5]}), "`b` has a sample of -5"),
        (json!({"round_elapsed_ns": ["5"]}), "cases[1].results[0].round_elapsed_ns[0]"),
    ] {
        assert_contains(with(fields).unwrap_err(), message);
    }
}

fn only_turns_excuse_an_artifact_from_rounds() {
    let mut artifact = artifact(&[("a", 10)]);
    artifact["cases"][0]["results"][0]["round_elapsed_ns"] = json!([]);
    assert_contains(read(Format::Artifact, &artifact).unwrap_err(), "`a` has no round_elapsed_ns");
    artifact["schedule"] = json!("turns");
    assert_eq!(read(Format::Artifact, &artifact).unwrap().measurements[0].samples, [0.0; 0]);
}

fn texts() -> [(Format, String); 6] {
    [
        (Format::Artifact, format!("{:#}", artifact(&[("a", 10)]))),
        (Format::GoogleBenchmark, recorded("google-benchmark.json")),
        (Format::PytestBenchmark, recorded("pytest-benchmark.json")),
        (Format::Pyperf, recorded("pyperf.json")),
        (Format::Jmh, format!("{:#}", jmh(json!(8.0)))),
        (Format::Go, recorded("go.txt")),
    ]
}

fn a_byte_order_mark_and_crlf_change_nothing() {
    for (format, text) in texts() {
        let saved = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n"));
        let wide = Files::from([(RESULT_FILE.into(), saved.encode_utf16().flat_map(u16::to_le_bytes).collect())]);
        let clean = read(format, text).unwrap();
        assert_eq!([read(format, saved).unwrap(), read_files(format, &wide).unwrap()], [clean.clone(), clean]);
    }
}

fn a_cut_or_foreign_result_is_an_error() {
    for (format, text) in texts() {
        assert!(read(format, &text[..text.len().min(100) / 2]).is_err(), "{format}");
        for (other, text) in texts().into_iter().filter(|other| other.0 != format) {
            assert!(read(format, text).is_err(), "{other} was read as {format}");
        }
    }
}

fn the_users_flags_win() {
    let added = |format, argv: &str| {
        formats::invocation(format, &Vec::from_iter(argv.split(' ').map(String::from))).arguments.join(" ")
    };
    assert_eq!(added(Format::Wall, "app"), "");
    assert_eq!(
        added(Format::Go, "bench --test.bench Sort -test.count=9 -test.benchmem"),
        "-test.run=^$ -test.benchtime=10ms -test.v"
    );
    assert_eq!(added(Format::Pyperf, "python b.py -p3 --warmups 2"), "-o {output} --copy-env -n 5 --min-time 0.01");
    assert_eq!(
        added(Format::Jmh, "java -jar b.jar -foe false -wi 9 -i 9"),
        "-rf json -rff {output} -f 1 -w 200ms -r 200ms"
    );
    assert!(added(Format::Criterion, "bench").starts_with("--bench --noplot"));
}
