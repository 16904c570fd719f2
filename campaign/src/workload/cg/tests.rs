use serde_json::{Value, json};

use super::*;

fn request(value: Value) -> Request {
    serde_json::from_value(value).unwrap()
}

#[test]
fn a_reported_spec_resolves_to_itself() {
    let suites = SUITES.map(|(suite, _)| json!({ "suite": suite }));
    let others = [json!({}), json!({ "matrix": "a.mtx.gz" }), json!({ "cases": [{ "name": "poisson-3d-7" }] })];
    for asked in suites.into_iter().chain(others) {
        let spec = request(asked).resolve().unwrap();
        assert_eq!(request(spec.reported()).resolve().unwrap(), spec);
    }
}

#[test]
fn a_matrix_has_its_own_defaults_and_is_reported_without_its_folder() {
    let spec = request(json!({ "matrix": "data/bus.mtx.gz", "rhs": "/b.mtx" })).resolve().unwrap();
    let Solver { preconditioner, residual_refresh, maxiter, .. } = spec.solver;
    assert_eq!((preconditioner, residual_refresh, maxiter), (Preconditioner::Jacobi, 0, None));
    assert_eq!(spec.rows()[0], ("bus".into(), "native".into()));
    assert_eq!(Spec { matrix: Some("{files}/bus.mtx.gz".into()), ..spec.clone() }.reported(), spec.reported());
}

#[test]
fn a_spec_narrows_to_one_row() {
    let spec = request(json!({ "suite": "cpu-csr-f64-v1" })).resolve().unwrap();
    assert_eq!(spec.rows().len(), 12);
    assert_eq!(spec.only("poisson-32", "sprs-out").rows(), [("poisson-32".into(), "sprs-out".into())]);
}

#[test]
fn a_foreign_spec_keeps_its_own_names() {
    let asked = request(json!({
        "suite": "tiny-cuda", "cases": [{ "name": "tiny", "size": 16 }], "device": "cuda", "scope": "session",
        "implementations": ["cuda-native", "torch-cuda-eager"], "solver": { "execution_mode": "device" },
    }));
    let arguments = asked.resolve_foreign().unwrap().foreign_arguments().join(" ");
    assert!(arguments.starts_with("--suite tiny-cuda --implementations cuda-native,torch-cuda-eager "));
    assert!(arguments.ends_with("--device cuda --cuda-device 0 --cuda-execution-mode device --fused"));
    assert_eq!(asked.resolve().unwrap_err().field, "suite");
}

#[test]
fn a_bad_request_names_its_field() {
    for (asked, field) in [
        (json!({ "suite": "cpu-sparse" }), "suite"),
        (json!({ "suite": "smoke", "matrix": "a.mtx" }), "suite"),
        (json!({ "suite": "smoke", "cases": [{ "name": "dense-64" }] }), "cases"),
        (json!({ "cases": [{ "name": "dense-64", "size": 65 }] }), "cases"),
        (json!({ "cases": [{ "name": "poisson-3d-99999999" }] }), "cases"),
        (json!({ "cases": [] }), "cases"),
        (json!({ "rhs": "b.mtx" }), "rhs"),
        (json!({ "implementations": ["numpy-out"] }), "implementations"),
        (json!({ "implementations": ["native", "native"] }), "implementations"),
        (json!({ "implementations": ["native-pcg"], "solver": { "algorithm": "explicit" } }), "implementations"),
        (json!({ "scope": "session" }), "scope"),
        (json!({ "threads": 0 }), "threads"),
        (json!({ "sampling": { "rounds": 0 } }), "sampling.rounds"),
        (json!({ "solver": { "rtol": -1.0 } }), "solver.rtol"),
        (json!({ "solver": { "algorithm": "explicit", "preconditioner": "jacobi" } }), "solver.preconditioner"),
    ] {
        assert_eq!(request(asked.clone()).resolve().unwrap_err().field, field, "{asked}");
    }
}
