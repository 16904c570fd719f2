use clap::Parser;

use super::*;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    request: Request,
}

fn resolve(flags: &str) -> Result<Spec, SpecError> {
    Command::parse_from(format!("step {flags}").split_whitespace()).request.resolve()
}

#[test]
fn the_default_is_the_formal_matrix() {
    let spec = resolve("").unwrap();
    assert_eq!((spec.matrix_profile, spec.evidence_class), (MatrixProfile::Formal, EvidenceClass::Formal));
    assert_eq!(spec.measurement, Measurement::FORMAL);
    let rows = spec.rows();
    assert_eq!(rows.len(), 48);
    assert_eq!(rows[0], ("np1-nh512-fp32".to_owned(), "openblas".to_owned()));
    assert_eq!(rows[47].0, "np128-nh2048-fp64");
}

#[test]
fn a_gpu_runs_the_local_regression_unless_it_is_asked_for_more() {
    let local = resolve("--device gpu").unwrap();
    assert_eq!(
        (local.matrix_profile, local.evidence_class),
        (MatrixProfile::LocalRegression, EvidenceClass::Diagnostic)
    );
    let Measurement { min_steps, max_steps, repeats, warmup_steps, .. } = local.measurement;
    assert_eq!([min_steps, max_steps, repeats, warmup_steps], [2048, 2048, 5, 64]);
    assert_eq!((local.cases().len(), local.rows().len()), (8, 24));
    assert_eq!(local.rows()[23], ("np128-nh1024-fp64".to_owned(), "cpu-resident".to_owned()));

    let formal = resolve("--device gpu --matrix-profile formal --evidence-class formal").unwrap();
    assert_eq!((formal.cases().len(), formal.measurement), (48, Measurement::FORMAL));
    let experiment = resolve("--device gpu --matrix-profile formal --warmup-steps 9").unwrap();
    assert_eq!((experiment.evidence_class, experiment.measurement.warmup_steps), (EvidenceClass::Diagnostic, 9));
}

#[test]
fn arguments_resolve_to_the_same_spec_for_the_whole_and_for_each_row() {
    let cpu = ["", "--np 3 --max-steps 9", "--pack a.npz --provider native", "--nh 7 --step-deadline-ns 50"];
    for flags in cpu.into_iter().chain(["--device gpu", "--device gpu --evidence-class formal"]) {
        let whole = resolve(flags).unwrap();
        assert_eq!(Command::parse_from(whole.arguments()).request.resolve().unwrap(), whole);
        for row in whole.rows() {
            let one = whole.only(&row.0, &row.1);
            assert_eq!(one.rows(), [row]);
            assert_eq!(Command::parse_from(one.arguments()).request.resolve().unwrap(), one);
        }
    }
}

#[test]
fn whatever_formal_evidence_refuses_is_labelled_diagnostic() {
    for flags in [
        "--min-steps 64",
        "--max-steps 5",
        "--target-repeat-ms 1",
        "--repeats 7",
        "--warmup-steps 0",
        "--provider native",
    ] {
        assert_eq!(resolve(flags).unwrap().evidence_class, EvidenceClass::Diagnostic);
        let refusal = resolve(&format!("--evidence-class formal {flags}")).unwrap_err();
        assert!(flags.starts_with(&format!("--{}", refusal.field.replace('_', "-"))), "{refusal:?}");
    }
}

#[test]
fn a_bad_request_names_its_field() {
    for (flags, field) in [
        ("--device gpu --pack a.npz", "pack"),
        ("--device gpu --provider native", "provider"),
        ("--device gpu --step-deadline-ns 5", "step_deadline_ns"),
        ("--device gpu --warmup-steps 64", "warmup_steps"),
        ("--device gpu --matrix-profile local-regression --evidence-class formal", "evidence_class"),
        ("--device gpu --matrix-profile local-regression --np 8", "matrix_profile"),
        ("--matrix-profile local-regression", "matrix_profile"),
        ("--provider cuda", "provider"),
        ("--gpu-mode end-to-end", "gpu_mode"),
        ("--np 0", "np"),
        ("--np 2 --nh 0", "nh"),
        ("--np 18446744073709551615", "np"),
        ("--nh 1000000", "nh"),
        ("--dtype 16", "dtype"),
        ("--pack a.npz --np 2", "pack"),
        ("--matrix-profile formal --dtype 32", "matrix_profile"),
        ("--matrix-profile custom", "matrix_profile"),
        ("--repeats 0", "repeats"),
        ("--min-steps 9 --max-steps 8", "min_steps"),
        ("--step-deadline-ns 0", "step_deadline_ns"),
    ] {
        assert_eq!(resolve(flags).unwrap_err().field, field, "{flags}");
    }
}

#[test]
fn the_reported_spec_does_not_depend_on_where_the_pack_lies() {
    assert_eq!(resolve("--pack a/m.npz").unwrap().reported(), resolve("--pack /b/m.npz").unwrap().reported());
}
