//! Every suite, candidate and variant solves, with the work that the policy prescribes.

use libtest_mimic::Trial;
use quartet_campaign::workload::cg::SUITES;
use quartet_host::affinity;
use serde_json::json;

use crate::support::Site;
use crate::{BRIEF, assert_all_measured, results, work};

pub fn trials() -> Vec<Trial> {
    let has_openblas = Site::new().solvers("cg --suite smoke --implementations native-blas").code == Some(0);
    crate::trials![
        every_cpu_suite_converges_under_its_defaults,
        every_candidate_solves_in_both_scopes,
        counts_follow_the_refresh_period,
        the_explicit_algorithm_multiplies_twice_an_update,
        a_solve_that_falls_short_fails_the_run,
        a_missing_library_is_ineligible,
        openblas_does_the_work_of_the_native_kernel if has_openblas,
        threads_are_pinned_and_repeat_their_results if affinity::current().unwrap().len() > 1,
        an_instruction_set_can_be_chosen,
        bad_flags_are_refused,
    ]
}

fn every_cpu_suite_converges_under_its_defaults() {
    for (suite, cases) in SUITES.into_iter().filter(|(suite, _)| !suite.contains("cuda")) {
        let artifact = Site::new().cg(&format!("--suite {suite} --implementations native"));
        assert_eq!(results(&artifact).len(), cases.len());
        assert_all_measured(&artifact);
    }
}

fn every_candidate_solves_in_both_scopes() {
    let on_policy = "native,faer-out,sprs-out,native-cg,native-pcg";
    let others = "faer-cg,faer-pcg,faer-lu-total,faer-lu-reuse,faer-cholesky-total,faer-cholesky-reuse";
    for variant in ["--scope prepared", "--scope api", "--no-fused --preconditioner jacobi"] {
        let cases = "dense-1,dense-19,scaled-poisson-3d-3";
        let artifact = Site::new().cg(&format!("--cases {cases} --implementations {on_policy},{others} {variant}"));
        assert_all_measured(&artifact);
        for result in results(&artifact) {
            assert_eq!(result["restarts"].is_null(), others.contains(result["name"].as_str().unwrap()), "{result}");
        }
    }
}

fn counts_follow_the_refresh_period() {
    for period in [0, 1, 7, 50] {
        let artifact = Site::new().cg(&format!("--case poisson-12 --residual-refresh {period}"));
        let [iterations, ..] = work(results(&artifact)[0]);
        let checkpoints = if period == 0 { 1 } else { iterations.div_ceil(period) };
        for result in results(&artifact) {
            assert_eq!(work(result), [iterations, 1 + iterations + checkpoints, checkpoints - 1]);
        }
    }
}

fn the_explicit_algorithm_multiplies_twice_an_update() {
    let site = Site::new();
    let [iterations, ..] = work(results(&site.cg("--case poisson-12 --residual-refresh 0"))[0]);
    for result in results(&site.cg("--case poisson-12 --algorithm explicit")) {
        assert_eq!(work(result), [iterations, 1 + 2 * iterations, 0]);
    }
}

fn a_solve_that_falls_short_fails_the_run() {
    let site = Site::new();
    let flags = "--case poisson-12 --maxiter 5 --implementations native,faer-cholesky-reuse --output run.json";
    site.solvers(&format!("cg {flags}")).expect(4).says("poisson-12, native: no convergence in 5 iterations");
    let artifact = site.json("run.json");
    let [short, direct] = results(&artifact)[..] else { panic!("{artifact}") };
    assert_eq!(json!([short["status"], short["solver_status"]]), json!(["invalid", "max_iterations"]));
    assert_eq!((work(short), &short["round_elapsed_ns"]), ([5, 7, 0], &json!([])));
    assert_eq!(direct["status"], "measured");

    // A factorisation claims success at any tolerance, so only the gate can catch it.
    let flags = "--case poisson-12 --rtol 1e-20 --atol 0 --implementations faer-lu-total";
    site.solvers(&format!("cg {flags}")).expect(4).says("wrong answer");
}

fn a_missing_library_is_ineligible() {
    let site = Site::new();
    let run = |names| {
        let arguments = format!("cg --cases dense-8,poisson-3 --implementations {names} --output run.json");
        site.solvers_with(&arguments, &[("QUARTET_OPENBLAS", "./absent.so")])
    };
    run("native-blas,native").expect(0).says("ineligible: cannot load OpenBLAS").says("dense matrices only");
    let artifact = site.json("run.json");
    assert_eq!(results(&artifact)[0]["status"], "ineligible");
    assert_eq!(artifact["cases"][0]["round_orders"][0], json!(["native"]));
    run("native-blas").expect(4).says("QUARTET_OPENBLAS");
}

fn openblas_does_the_work_of_the_native_kernel() {
    let artifact = Site::new().cg("--case dense-77 --preconditioner jacobi --implementations native,native-blas");
    assert_all_measured(&artifact);
    let results = results(&artifact);
    assert_eq!(work(results[0]), work(results[1]));
    assert!(results[1]["setup"]["library"].as_str().unwrap().contains("OpenBLAS"));
}

fn threads_are_pinned_and_repeat_their_results() {
    let run = || Site::new().cg("--cases dense-701,poisson-3d-25 --threads 2 --preconditioner jacobi");
    let (first, second) = (run(), run());
    assert_all_measured(&first);
    assert_eq!(first["environment"]["pinned_cpus"].as_array().unwrap().len(), 2);
    for (first, second) in results(&first).into_iter().zip(results(&second)) {
        assert_eq!((work(first), &first["true_residual_norm"]), (work(second), &second["true_residual_norm"]));
        assert!(first["name"] != "native" || first["setup"]["threads"] == 2);
    }
}

fn an_instruction_set_can_be_chosen() {
    let site = Site::new();
    let run =
        |set| site.solvers_with(&format!("cg --suite smoke {BRIEF} --output run.json"), &[("QUARTET_CG_ISA", set)]);
    run("scalar").expect(0);
    assert_eq!(site.json("run.json")["environment"]["instruction_set"], "scalar");
    run("mmx").expect(2).says("this processor has only");
}

fn bad_flags_are_refused() {
    for (flags, advice) in [
        ("--scope session", "use prepared or api"),
        ("--suite cpu-csr", "cpu-csr-f64-v1"),
        ("--case dense-99999", "past the limit"),
        ("--implementations natve", "`native`"),
        ("--algorithm fast", "`standard` or `explicit`"),
        ("--rtol nan", "not a finite number"),
        ("--suite smoke --rtol 1", "no solve to time"),
        ("--threads 1024", "a CPU each"),
    ] {
        Site::new().solvers(&format!("cg {flags}")).expect(2).says(advice);
    }
}
