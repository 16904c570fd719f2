//! Every CG kernel, held to the CPU's status and counts and to the residual gate.

use std::fmt::Write;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::on;
use crate::rig::Hardware::{Card, Emulated};
use crate::rig::{Rig, list, uuid};

const BRIEF: &str = "--warmups 0 --rounds 1 --repetitions 1";
const DEVICE: &str = "--device cuda --cuda-execution-mode device";
/// Restarts, Jacobi and the explicit algorithm.
const POLICIES: [&str; 3] = [
    "--rtol 1e-3 --residual-refresh 5 --preconditioner none",
    "--rtol 1e-9 --residual-refresh 0 --preconditioner jacobi",
    "--rtol 3e-2 --algorithm explicit",
];

/// An input, the emulated card, and the kernel that the two must lead to.
const KERNELS: [(&str, &str, &str); 13] = [
    ("--case dense-37", "90 16 227 1", "dense-block"),
    ("--case dense-70", "90 16 227 1", "dense-cluster"),
    ("--case dense-45 --case dense-67", "75 16 64 1", "dense-grid"),
    ("--case dense-261", "90 9 227 1", "dense-grid"),
    ("--case dense-70", "75 2 64 1", "grid"),
    ("--case scaled-poisson-2d-7", "90 16 227 1", "sparse-warp"),
    ("--case poisson-3d-7", "90 16 227 1", "sparse-block"),
    ("--matrix band.mtx", "90 16 227 1", "sparse-cluster"),
    ("--matrix wide.mtx", "90 16 227 1", "sparse-cluster"),
    ("--matrix band.mtx", "75 2 64 1", "grid-padded"),
    ("--matrix wide.mtx", "90 2 16 1", "grid-padded"),
    ("--matrix arrow.mtx", "90 2 227 1", "grid"),
    ("--matrix arrow.mtx", "52 1 48 0", "phases-device"),
];

pub fn trials() -> Vec<Trial> {
    let kernels = KERNELS.into_iter().enumerate().flat_map(|(index, (input, card, kernel))| {
        [Emulated, Card].map(|hardware| {
            hardware.trial(&format!("cg::{kernel}_{index}_does_the_work_of_the_cpu"), move |mut rig| {
                write_matrices(rig.set("EMULATED_CARD", card));
                for policy in POLICIES {
                    let setups =
                        agree(&rig, &format!("{input} {policy}"), &format!("{DEVICE} --implementations cuda-native"));
                    assert!(hardware == Card || setups.last().unwrap()["format"] == kernel, "{setups:?}");
                }
            })
        })
    });
    let anywhere = on!([Emulated, Card] =>
        cg_has_both_candidates_in_both_modes,
        cg_repeats_its_work_in_every_scope,
        cg_breaks_down_as_on_the_cpu,
        cg_is_profiled_and_replayed,
    );
    let emulated = on!([Emulated] => cg_counts_cards_in_pci_order, the_profiler_sees_only_the_timed_calls);
    let full_size = on!([Card] => full_size_suites_pass_the_gate);
    kernels.chain(anywhere).chain(emulated).chain(full_size).collect()
}

/// A symmetric file from its lower triangle.
fn write_matrix(rig: &Rig, name: &str, size: usize, entry: impl Fn(usize, usize) -> Option<f64>) {
    let (mut lines, mut count) = (String::new(), 0);
    for (row, column) in (0..size).flat_map(|row| (0..=row).map(move |column| (row, column))) {
        if let Some(value) = entry(row, column) {
            writeln!(lines, "{} {} {value:e}", row + 1, column + 1).unwrap();
            count += 1;
        }
    }
    rig.site.write(name, format!("%%MatrixMarket matrix coordinate real symmetric\n{size} {size} {count}\n{lines}"));
}

fn write_matrices(rig: &Rig) {
    // Diagonally dominant, with no two rows alike.
    let value = |row: usize, column: usize, weight: f64| match row == column {
        true => 1.2 + (row % 7) as f64 / 3.0,
        false => -weight * (0.5 + ((row + 2 * column) % 5) as f64 / 8.0),
    };
    let offsets = |offsets: &'static [usize]| {
        move |row, column| {
            offsets.contains(&(row - column)).then(|| value(row, column, 0.5 / (offsets.len() - 1) as f64))
        }
    };
    write_matrix(rig, "band.mtx", 1100, offsets(&[0, 1, 290]));
    write_matrix(rig, "wide.mtx", 2100, offsets(&[0, 1, 2, 3, 5, 8, 13, 21, 700]));
    write_matrix(rig, "arrow.mtx", 301, |row, column| {
        (column == 0 || row - column < 5).then(|| value(row, column, if column == 0 { 0.003 } else { 0.1 }))
    });
}

fn results(artifact: &Value) -> impl Iterator<Item = &Value> {
    list(&artifact["cases"]).iter().flat_map(|case| list(&case["results"]))
}

fn work(result: &Value) -> Value {
    json!(["status", "solver_status", "iterations", "matvecs", "restarts"].map(|key| &result[key]))
}

/// Runs `flags` on the CPU and then with `cuda`. Both must end alike. Gives each CUDA result's `setup`.
#[track_caller]
fn agree(rig: &Rig, flags: &str, cuda: &str) -> Vec<Value> {
    let [(cpu, expected), (gpu, found)] = ["--implementations faer-out", cuda].map(|side| {
        rig.site.write("out.json", r#"{"cases": []}"#);
        (rig.solvers(&format!("cg {BRIEF} {flags} {side}")), rig.site.json("out.json"))
    });
    gpu.expect(cpu.code.unwrap());
    assert_eq!(list(&found["cases"]).len(), list(&expected["cases"]).len());
    for (expected, found) in list(&expected["cases"]).iter().zip(list(&found["cases"])) {
        assert_eq!(expected["input_sha256"], found["input_sha256"]);
        for result in list(&found["results"]) {
            assert_eq!(work(result), work(&expected["results"][0]), "{flags} {cuda}: {result}");
        }
    }
    results(&found).map(|result| result["setup"].clone()).collect()
}

fn cg_has_both_candidates_in_both_modes(mut rig: Rig) {
    rig.set("EMULATED_CARD", "90 1 227 1");
    for (policy, mode) in POLICIES.into_iter().flat_map(|policy| [(policy, "host"), (policy, "device")]) {
        let cuda = format!("--device cuda --cuda-execution-mode {mode}");
        let setups = agree(&rig, &format!("--cases dense-37,scaled-poisson-2d-7 {policy}"), &cuda);
        let libraries = Vec::from_iter(setups.iter().map(|setup| setup["library"].as_str().unwrap()));
        assert_eq!(libraries, ["quartet", "cublas", "quartet", "cusparse"]);
        assert_eq!(setups[1]["format"], format!("phases-{mode}"));
        assert_eq!(setups[0]["format"], if mode == "host" { "phases-host" } else { "dense-block" });
    }
}

fn cg_repeats_its_work_in_every_scope(mut rig: Rig) {
    rig.set("EMULATED_CARD", "75 16 64 1");
    let flags = format!("cg --case dense-67 {} {DEVICE} --warmups 1 --rounds 2 --repetitions 2", POLICIES[1]);
    let works = ["prepared", "session", "api"].map(|scope| {
        let artifact = rig.artifact(&format!("{flags} --scope {scope}"));
        assert_eq!(artifact["spec"]["scope"], scope);
        assert!(results(&artifact).all(|result| list(&result["round_elapsed_ns"]).len() == 2));
        Vec::from_iter(results(&artifact).map(work))
    });
    assert!(works[0].len() == 2 && works.iter().all(|work| *work == works[0]), "{works:?}");
}

fn cg_breaks_down_as_on_the_cpu(rig: Rig) {
    let tridiagonal = |name, scale: f64, coupling: f64| {
        let entry =
            |row: usize, column| [1.0 + row as f64 / 50.0, coupling].get(row - column).map(|value| scale * value);
        write_matrix(&rig, name, 20, entry);
    };
    tridiagonal("indefinite.mtx", 1.0, -0.9);
    tridiagonal("huge.mtx", 1e110, -0.4);
    tridiagonal("tiny.mtx", 1e-110, -0.4);
    tridiagonal("good.mtx", 1.0, -0.4);
    for (flags, code, reason) in [
        ("indefinite.mtx", 2, "not positive definite"),
        ("huge.mtx", 4, "a scalar overflowed or vanished"),
        ("tiny.mtx --atol 0", 4, "a scalar overflowed or vanished"),
        ("good.mtx --maxiter 7 --residual-refresh 3", 4, "no convergence in 7 iterations"),
    ] {
        let flags = format!("--preconditioner none --matrix {flags}");
        for cuda in ["--device cuda", DEVICE, &format!("{DEVICE} --implementations cuda-cublas")] {
            agree(&rig, &flags, cuda);
            rig.solvers(&format!("cg {flags} {cuda}")).expect(code).says(reason);
        }
    }
}

fn cg_is_profiled_and_replayed(rig: Rig) {
    let flags = format!("--case dense-37 {} {DEVICE} {BRIEF}", POLICIES[1]);
    for probe in ["solve", "workspace", "prepare"] {
        let profile = rig.artifact(&format!("profile {flags} --probe {probe}"));
        assert_eq!(
            (list(&profile["elapsed_ns"]).len(), &profile["spec"]["implementations"]),
            (1, &json!(["cuda-native"]))
        );
    }
    let first = rig.artifact(&format!("cg {flags}"));
    rig.run("solvers", "replay out.json --output again.json").expect(0);
    assert_eq!(rig.site.json("again.json")["spec"], first["spec"]);
}

fn the_profiler_sees_only_the_timed_calls(rig: Rig) {
    let ran = rig.solvers(&format!("profile --case dense-37 {} {DEVICE} --repetitions 2 --cuda-profiler", POLICIES[1]));
    assert_eq!(
        ran.expect(0).stderr,
        format!("profiler starts\n{}profiler stops\n", "range call\nrange ends\n".repeat(2))
    );
}

fn cg_counts_cards_in_pci_order(mut rig: Rig) {
    let used = |rig: &Rig, id| {
        let artifact = rig.artifact(&format!("cg --case dense-37 {} {DEVICE} {BRIEF} --device-ids {id}", POLICIES[1]));
        artifact["environment"]["cuda"]["devices"][0]["uuid"].clone()
    };
    assert_eq!([used(&rig, 0), used(&rig, 2)], [uuid(0), uuid(2)]);
    assert_eq!(used(rig.set("CUDA_VISIBLE_DEVICES", &format!("{},{}", uuid(2), uuid(1))), 0), uuid(1));
}

/// Long solves may differ from the CPU's by a few iterations, since their sums round differently.
fn full_size_suites_pass_the_gate(rig: Rig) {
    let large = "--cases dense-3001,poisson-300,poisson-3d-40,poisson-1024 --residual-refresh 0 --maxiter 9000";
    for input in ["--suite cuda-dense-f64-v1", "--suite cuda-csr-f64-v1", large] {
        let cpu = rig.artifact(&format!("cg {input} {BRIEF} --device cpu --implementations native"));
        for mode in ["host", "device"] {
            let gpu = rig.artifact(&format!("cg {input} {BRIEF} --device cuda --cuda-execution-mode {mode}"));
            for (expected, result) in results(&cpu).flat_map(|result| [result; 2]).zip(results(&gpu)) {
                let [expected, found] = [expected, result].map(|result| result["iterations"].as_u64().unwrap_or(0));
                assert!(result["status"] == "measured" && found.abs_diff(expected) <= 2 + expected / 50, "{result}");
            }
        }
    }
}
