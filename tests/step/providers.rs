//! A provider runs as it was asked to, or not at all. `OPENBLAS_CORETYPE` stays as this machine has it.

use libtest_mimic::Trial;

use crate::support::Site;
use crate::{BRIEF, results, trials};

pub fn trials() -> Vec<Trial> {
    let has_openblas = quartet_solvers::blas::OpenBlas::load().is_ok();
    trials![
        openblas_and_native_step_the_same_models if has_openblas,
        a_missing_library_is_not_replaced,
        formal_evidence_refuses_a_forced_core,
        every_fault_of_the_library_fails_closed,
        a_wrong_output_is_never_timed,
    ]
}

fn openblas_and_native_step_the_same_models() {
    for shape in ["--np 1 --nh 1", "--np 7 --nh 333", "--np 16 --nh 512"] {
        let hashes = ["openblas", "native"].map(|provider| {
            let site = Site::new();
            site.step(&format!("--provider {provider} --evidence-class diagnostic {shape} {BRIEF}"), &[]).expect(0);
            let artifact = site.json("matrix.json");
            assert!(
                results(&artifact).all(|result| result["name"] == provider && result["correctness"]["passed"] == true)
            );
            [0, 1].map(|case| artifact["cases"][case]["input_sha256"].clone())
        });
        assert_eq!(hashes[0], hashes[1]);
    }
}

fn a_missing_library_is_not_replaced() {
    let site = Site::new();
    site.step(BRIEF, &[("QUARTET_OPENBLAS", &site.at("absent.so"))]).expect(4).says("libopenblas0-pthread");
    assert!(!site.path("matrix.json").exists());
}

fn formal_evidence_refuses_a_forced_core() {
    let site = Site::new();
    let (library, core) = (site.stand_in(), std::env::var("OPENBLAS_CORETYPE").unwrap_or("Haswell".into()));
    let environment = [("QUARTET_OPENBLAS", &*library), ("OPENBLAS_CORETYPE", &*core)];
    site.step("", &environment).expect(4).says("OPENBLAS_CORETYPE is set; unset it");
    site.step(&format!("--np 1 --nh 8 {BRIEF}"), &environment).expect(0);
    assert_eq!(site.json("matrix.json")["provider"]["forced_core"], core);
}

fn every_fault_of_the_library_fails_closed() {
    let site = Site::new();
    let library = site.stand_in();
    for (fault, flags, message) in [
        ("static", "", "formal evidence needs a DYNAMIC_ARCH OpenBLAS"),
        ("openmp", BRIEF, "set OMP_NUM_THREADS=1"),
        ("deaf", BRIEF, "cannot keep each row on one thread"),
        ("stuck", BRIEF, "cannot restore OpenBLAS's threads"),
    ] {
        let environment = [("QUARTET_OPENBLAS", &*library), ("STAND_IN", fault), ("OMP_NUM_THREADS", "2")];
        site.step(&format!("--np 2 --nh 8 {flags}"), &environment).expect(4).says(message);
        assert!(!site.path("matrix.json").exists());
    }
}

fn a_wrong_output_is_never_timed() {
    let site = Site::new();
    let environment = [("QUARTET_OPENBLAS", &*site.stand_in()), ("STAND_IN", "wrong")];
    site.step(&format!("--np 4 --nh 512 {BRIEF}"), &environment).expect(4).says("np4-nh512-fp32: the output is wrong");
    let artifact = site.json("matrix.json");
    assert_eq!(results(&artifact).filter(|it| it["status"] == "failed" && it["round_elapsed_ns"].is_null()).count(), 2);
}
