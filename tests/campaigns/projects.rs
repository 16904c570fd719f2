//! The preflight, on programs that load their code from somewhere.

use serde_json::json;

use crate::support::{Site, artifact, fixed_plan};

/// Builds `STAGE/bench`, which reports what `STAGE/libwork.so` says and looks for that library in `run_path`.
fn build(site: &Site, stage: &str, ns: u64, run_path: &str) {
    let report = artifact(&[("work", 111)]).to_string().replace("111", "%1$d").replace('"', "\\\"");
    site.write("work.c", format!("int work(void) {{ return {ns}; }}"));
    site.write("bench.c", format!("#include <stdio.h>\nint work(void);\nint main(int n, char **a) {{ fprintf(fopen(a[1], \"w\"), \"{report}\", work()); }}"));
    std::fs::create_dir_all(site.path(stage)).unwrap();
    let compile = |arguments: &[&str]| assert!(site.command("cc").args(arguments).status().unwrap().success());
    compile(&["-shared", "-fPIC", "work.c", "-o", &format!("{stage}/libwork.so")]);
    compile(&["bench.c", "-L", stage, "-lwork", &format!("-Wl,-rpath,{run_path}"), "-o", &format!("{stage}/bench")]);
}

#[test]
fn a_library_from_outside_the_stage_fails_the_campaign_and_the_fix_finds_the_slowdown() {
    let site = Site::new();
    build(&site, "old", 1000, &site.at("old"));
    build(&site, "new", 2000, &site.at("old"));
    site.submit(&fixed_plan(), &[]).expect(4).says("was loaded instead of the staged libwork.so").says("$ORIGIN");
    build(&site, "old", 1000, "$ORIGIN");
    build(&site, "new", 2000, "$ORIGIN");
    site.controller(&["submit", "plan.json"]).expect(1).says("The campaign will take");
}

#[test]
fn a_row_on_one_side_is_listed_and_gated_only_on_request() {
    let site = Site::new();
    for (stage, only) in [("old", "dropped"), ("new", "fresh")] {
        site.script(&format!("{stage}/bench"), &format!("echo '{}' > $1", artifact(&[("kept", 10), (only, 10)])));
    }
    let mut plan = fixed_plan();
    plan["schedule"] = json!("sequential");
    site.submit(&plan, &[]).expect(0).says("dropped").says("fresh");
    let report = site.json("out/report.json");
    let configuration = &report["hosts"][0]["configurations"][0];
    assert_eq!(
        (&configuration["added"][0]["case"], &configuration["removed"][0]["case"]),
        (&json!("fresh"), &json!("dropped"))
    );
    assert_eq!((report["cases"].as_array().unwrap().len(), site.journal("out", "local", "slot").len()), (1, 9));
    plan["require_same_rows"] = json!(true);
    site.write("strict.json", plan.to_string());
    site.controller(&["submit", "strict.json"]).expect(4).says("only one side measures");
}

#[test]
fn a_command_may_work_in_its_stage() {
    let site = Site::new();
    site.fixed_stages(1000, 1300, "[ \"$(cat testdata/side)\" = $SIDE ]");
    site.write("old/testdata/side", "A");
    site.write("new/testdata/side", "B");
    let mut plan = fixed_plan();
    plan["configurations"][0]["cwd"] = json!("{stage}");
    plan["configurations"][0]["command"] = json!(["./bench", "{output}"]);
    site.submit(&plan, &[]).expect(1);
}

#[test]
fn a_cgbench_plan_is_held_to_its_spec_its_rows_and_its_threads() {
    let honest = json!({
        "schema_version": 1,
        "spec": {"suite": "smoke", "threads": 1, "known_only_to_it": true},
        "environment": {"thread_environment": {"OMP_NUM_THREADS": "1"}, "threadpools": [{"num_threads": 1}]},
        "cases": [{"case": {"name": "dense-16"}, "sampling": {"repetitions": 1},
                   "results": [{"name": "native", "round_elapsed_ns": [5]}, {"name": "numpy-out", "round_elapsed_ns": [9]}]}],
    });
    for (pointer, value, code, message) in [
        ("/schema_version", json!(1), 0, "dense-16/numpy-out"),
        ("/spec/suite", json!("smoke-csr"), 4, "spec's suite"),
        ("/cases/0/results", json!([honest["cases"][0]["results"][0]]), 4, "`dense-16/numpy-out` is missing"),
        ("/environment/threadpools/0/num_threads", json!(8), 4, "8 threads"),
    ] {
        let (site, mut written) = (Site::new(), honest.clone());
        *written.pointer_mut(pointer).unwrap() = value;
        ["old", "new"].iter().for_each(|stage| site.write(&format!("{stage}/artifact.json"), written.to_string()));
        site.script(
            "python",
            "[ \"$1 $2 $3\" = '-m cgbench run' ]; for last; do :; done; cp $PYTHONPATH/artifact.json $last",
        );
        let mut plan = fixed_plan();
        let spec = json!({"suite": "smoke", "implementations": ["native", "numpy-out"]});
        plan["configurations"] = json!([{"name": "cg", "python": "./python", "preset": "cpu-release", "spec": spec}]);
        site.submit(&plan, &[]).expect(code).says(message);
    }
}

#[test]
fn a_preload_that_the_loader_ignores_fails_the_campaign() {
    let site = Site::new();
    site.fixed_stages(1000, 1000, "");
    let mut plan = fixed_plan();
    plan["stages"]["current"]["env"] = json!({"LD_PRELOAD": "{stage}/absent.so"});
    site.submit(&plan, &[]).expect(4).says("ignored a library of LD_PRELOAD");
}

#[test]
fn a_go_run_that_crashed_is_not_compared() {
    let site = Site::new();
    let sound = "BenchmarkA-2 \t 100\t 10 ns/op\n";
    site.write("old.txt", sound);
    for crash in ["BenchmarkB-2 \t--- FAIL: BenchmarkB-2\n", "panic: boom\n", "FAIL\tdemo\t0.1s\n"] {
        site.write("new.txt", format!("{sound}{crash}"));
        let arguments = ["compare", "--format", "go", "--baseline", "old.txt", "--current", "new.txt"];
        site.controller(&arguments).expect(2).says("failed");
    }
}
