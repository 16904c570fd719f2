//! What a run records, and the commands that read it.

use libtest_mimic::Trial;
use quartet_campaign::workload::cg::Request;
use serde_json::{Value, json};

use crate::support::{Running, SOLVERS, Site, reference_data};
use crate::{results, work};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_spec_runs_as_its_arguments_say,
        a_published_spec_runs_unchanged if reference_data("").is_some(),
        rounds_fill_whole_williams_cycles,
        summary_gives_the_median_and_spread_of_one_solve,
        replay_repeats_inputs_and_schedule,
        replay_refuses_what_has_changed,
        profile_marks_each_probe_as_diagnostic,
        profile_holds_itself_to_a_stage,
        too_little_memory_is_an_error_and_no_abort,
    ]
}

/// Runs a plan's `spec` as a campaign would.
fn run_spec(site: &Site, request: Value) -> Value {
    let spec = serde_json::from_value::<Request>(request).unwrap().resolve().unwrap();
    let mut command = site.command(SOLVERS);
    command.args(spec.arguments()).args(["--output", "-"]).env("OMP_NUM_THREADS", "1");
    let artifact: Value = serde_json::from_str(&Running::of(&mut command).finish().expect(0).stdout).unwrap();
    assert_eq!(artifact["spec"], spec.reported());
    assert_eq!(results(&artifact).len(), spec.rows().len());
    artifact
}

fn a_spec_runs_as_its_arguments_say() {
    let site = Site::new();
    site.write("-a, b.mtx", "%%MatrixMarket matrix array real general\n1 1\n2\n");
    run_spec(&site, json!({ "matrix": "-a, b.mtx", "rhs": site.at("-a, b.mtx") }));
    let artifact = run_spec(
        &site,
        json!({ "suite": "smoke-csr", "scope": "api", "seed": 7, "solver": { "fused": false, "rtol": 1.234e-7 } }),
    );
    let environment = &artifact["environment"];
    assert_eq!(environment["affinity"], json!(quartet_host::affinity::current().unwrap()));
    assert_eq!(environment["thread_variables"]["OMP_NUM_THREADS"], "1");
    let digest = Running::of(site.command("sha256sum").arg(SOLVERS)).finish().stdout;
    assert_eq!(environment["binary_sha256"], digest[..64]);
    assert!(environment["compiler"].as_str().unwrap().starts_with("rustc 1."));
    assert!(environment["libraries"].as_object().unwrap().keys().eq(["faer", "pulp", "sprs"]));
    assert_ne!(artifact["cases"][0]["input_sha256"], site.cg("--suite smoke-csr")["cases"][0]["input_sha256"]);
}

fn a_published_spec_runs_unchanged() {
    let site = Site::new();
    std::fs::copy(reference_data("published-comparison/baseline-1.json").unwrap(), site.path("theirs.json")).unwrap();
    let spec = &site.json("theirs.json")["spec"];
    assert_eq!(&run_spec(&site, spec.clone())["spec"], spec);
    site.solvers("summary theirs.json").expect(0).says("poisson-128").says("n/a");
}

fn rounds_fill_whole_williams_cycles() {
    let site = Site::new();
    site.solvers("cg --suite smoke-csr --rounds 7 --output new/run.json").expect(0).says("diagonals");
    let artifact = site.json("new/run.json");
    let case = &artifact["cases"][0];
    assert_eq!(json!([case["cycle_rows"], case["sampling"]["rounds"], case["schedule"]]), json!([6, 12, "williams"]));
    for result in results(&artifact) {
        let first = case["round_orders"].as_array().unwrap().iter().filter(|order| order[0] == result["name"]);
        assert_eq!((first.count(), result["round_elapsed_ns"].as_array().unwrap().len()), (4, 12));
    }
}

fn summary_gives_the_median_and_spread_of_one_solve() {
    let site = Site::new();
    let mut artifact = site.cg("--suite smoke --implementations native");
    artifact["cases"][0]["sampling"]["repetitions"] = json!(2);
    artifact["cases"][0]["results"][0]["round_elapsed_ns"] = (0..=100).rev().map(|micros| micros * 2000).collect();
    artifact["cases"][0]["case"]["name"] = json!("red\u{1b}[31m");
    artifact["spec"]["scope"] = json!("api");
    site.write("edited.json", format!("\u{feff}{artifact}"));
    let ran = site.solvers("summary run.json edited.json").expect(0).says("50.00  5.00–95.00").says("differs");
    assert!(!ran.stdout.contains('\u{1b}'));
    site.write("other.json", "{}");
    site.solvers("summary other.json").expect(2).says("other.json").says("not an artifact");
}

fn replay_repeats_inputs_and_schedule() {
    let site = Site::new();
    let saved = site.cg("--cases dense-20,poisson-5 --seed 3 --preconditioner jacobi");
    site.solvers("replay run.json --output again.json").expect(0);
    let again = site.json("again.json");
    assert_eq!(again["spec"], saved["spec"]);
    assert_eq!(again["cases"][1]["round_orders"], saved["cases"][1]["round_orders"]);
    assert!(results(&again).into_iter().map(work).eq(results(&saved).into_iter().map(work)));
    site.solvers("replay run.json --output ./run.json").expect(2).says("overwrite");
}

fn replay_refuses_what_has_changed() {
    let site = Site::new();
    let matrix = |value| format!("%%MatrixMarket matrix array real general\n1 1\n{value}\n");
    site.write("a.mtx", matrix(2));
    let mut saved = site.cg("--matrix a.mtx");
    site.write("a.mtx", matrix(3));
    site.solvers("replay run.json").expect(4).says("the inputs differ");
    site.write("moved.mtx", matrix(2));
    site.solvers("replay run.json --matrix moved.mtx").expect(0);
    saved["cases"][0]["round_orders"].as_array_mut().unwrap().swap(0, 1);
    site.write("run.json", saved.to_string());
    site.solvers("replay run.json --matrix moved.mtx").expect(4).says("the schedule differs");
}

fn profile_marks_each_probe_as_diagnostic() {
    let site = Site::new();
    let case = "profile --suite cpu-csr-f64-v1 --case poisson-8 --repetitions 4 --output profile.json";
    for probe in ["solve", "workspace", "prepare"] {
        site.solvers(&format!("{case} --probe {probe}")).expect(0).says("diagnostic");
        let profile = site.json("profile.json");
        assert_eq!(json!([profile["probe"], profile["framework_score"]]), json!([probe, false]));
        assert_eq!(profile["elapsed_ns"].as_array().unwrap().len(), 4);
        assert_eq!(work(&profile["gates"]["before"]), work(&profile["gates"]["after"]));
    }
    site.solvers(&format!("{case} --probe prepare --implementation faer-out")).expect(2).says("native");
    site.solvers(&format!("{case} --maxiter 1")).expect(4).says("no convergence");
    site.solvers("profile").expect(2).says("exactly one");
}

fn profile_holds_itself_to_a_stage() {
    let site = Site::new();
    let profile = "profile --case poisson-8 --stage-identity stage.json --output profile.json";
    let mut stage = json!({ "compiled_revision": "abc", "files": { "solvers": "0".repeat(64) } });
    site.write("stage.json", stage.to_string());
    site.solvers(profile).expect(2).says("declares no file with this program's SHA-256");
    stage["files"]["solvers"] = site.cg("--suite smoke")["environment"]["binary_sha256"].take();
    site.write("stage.json", format!("\u{feff}{stage}"));
    site.solvers(profile).expect(0);
    assert_eq!(site.json("profile.json")["stage_identity"], stage);
    site.write("stage.json", "{}");
    site.solvers(profile).expect(2).says("`files` must map");
}

fn too_little_memory_is_an_error_and_no_abort() {
    let site = Site::new();
    let capped_at = |kib: u32, arguments: &str| {
        let script = format!("ulimit -d {kib}; exec \"$0\" {arguments}");
        Running::of(site.command("sh").args(["-c", &script, SOLVERS])).finish()
    };
    let capped = |arguments| capped_at(40_000, arguments);
    capped("cg --cases dense-16384").expect(2).says("dense-16384 needs about").says("can have 39 MiB");
    capped("cg --cases poisson-8,poisson-8192").expect(2).says("poisson-8192 needs about");
    capped("step --provider native --np 512 --nh 2048").expect(2).says("np512-nh2048-fp32 needs about");
    capped("cg --cases poisson-3d-40 --implementations faer-lu-total").expect(4).says("out of memory");
    capped("cg --cases dense-1700 --implementations sprs-out").expect(4).says("out of memory");
    let factors = "cg --cases poisson-3d-40 --implementations native,faer-lu-total --rounds 1";
    capped_at(200_000, factors).expect(0).says("diagonals").says("ineligible: the factors are too large");
}
