//! Users' own models, in the layouts that NumPy writes.

use std::io::{Cursor, Write};

use libtest_mimic::Trial;
use serde_json::json;
use zip::CompressionMethod::{Deflated, Stored};
use zip::write::SimpleFileOptions;

use crate::support::Site;
use crate::{BRIEF, results, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_short_ir_is_measured_in_windows,
        every_layout_is_the_same_model,
        a_bad_pack_names_the_file_and_the_fix,
        a_pack_travels_with_its_plan,
    ]
}

fn npy(descr: &str, fortran_order: &str, shape: &str, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': ({shape}), }}  \n");
    let encode = |value: f64| match descr {
        "<f4" => (value as f32).to_le_bytes().to_vec(),
        ">f8" => value.to_be_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    let start = [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat();
    start.into_iter().chain(values.into_iter().flat_map(encode)).collect()
}

fn plain(shape: &str, count: usize) -> Vec<u8> {
    npy("<f8", "False", shape, (0..count).map(|index| (index as f64).sin()))
}

fn npz(method: zip::CompressionMethod, arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        archive.start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method)).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn model() -> Vec<u8> {
    npz(Stored, &[("h", plain("100, 3, 3", 900)), ("ir", plain("10, 3", 30)), ("dt", plain("", 1))])
}

fn a_short_ir_is_measured_in_windows() {
    let site = Site::new();
    site.write("model.npz", model());
    let library = site.stand_in();
    for provider in ["native", "openblas"] {
        let flags = format!("--provider {provider} --pack model.npz --min-steps 95 --max-steps 95");
        site.step(&flags, &[("QUARTET_OPENBLAS", &library)]).expect(0);
        let artifact = site.json("matrix.json");
        let case = json!({"name": "pack-fp64", "np": 3, "nh": 100, "dtype": 64, "ir_steps": 10});
        assert_eq!(artifact["cases"][1]["case"], case);
        assert!(results(&artifact).all(|result| result["measured_steps"] == 95 && result["actual_warmup_steps"] == 64));
    }
}

fn every_layout_is_the_same_model() {
    let site = Site::new();
    let hash = |method, h: Vec<u8>| {
        site.write("model.npz", npz(method, &[("h", h)]));
        site.step(&format!("--provider native --pack model.npz --dtype 64 {BRIEF}"), &[]).expect(0);
        site.json("matrix.json")["cases"][0]["input_sha256"].clone()
    };
    let (shape, by_rows) = ("3, 2, 2", (0..12).map(f64::from));
    let by_columns = [0, 4, 8, 2, 6, 10, 1, 5, 9, 3, 7, 11].map(f64::from);
    let expected = hash(Stored, npy("<f8", "False", shape, by_rows.clone()));
    assert_eq!(hash(Deflated, npy("<f4", "False", shape, by_rows.clone())), expected);
    assert_eq!(hash(Stored, npy(">f8", "True", shape, by_columns)), expected);
    assert_ne!(hash(Stored, npy("<f8", "True", shape, by_rows)), expected);
}

fn a_bad_pack_names_the_file_and_the_fix() {
    let site = Site::new();
    let h = |bytes| npz(Stored, &[("h", bytes)]);
    let with = |name, bytes| npz(Stored, &[("h", plain("2, 2, 2", 8)), (name, bytes)]);
    let mut damaged = model();
    damaged[500] ^= 1;
    for (bytes, message) in [
        (plain("2, 2, 2", 8), "not a NumPy .npz"),
        (npz(Stored, &[("arr_0", plain("2, 2, 2", 8))]), "no array named `h`; save it with numpy.savez"),
        (h(b"text".to_vec()), "`h`: not a NumPy array"),
        (h(plain("2, 2, 3", 12)), "`h` has shape [2, 2, 3]; it must be (nh, np, np)"),
        (h(plain("0, 2, 2", 0)), "at least one port and one tap"),
        (h(plain("2, 2, 2", 7)), "the file is damaged"),
        (damaged, "the file is damaged"),
        (h(plain("4000000000, 4000000000, 4000000000", 1)), "passes the limit"),
        (h(npy("<c16", "False", "1, 1, 1", [1.0, 2.0])), "convert it with .astype"),
        (h(npy("<f8", "False", "2, 1, 1", [1.0, f64::NAN])), "`h[1, 0, 0]` is NaN; make it finite"),
        (h(npy("<f8", "False", "1, 1, 1", [1e300])), "it overflows fp32, so pass --dtype 64"),
        (with("ir", plain("4,", 4)), "`ir` has shape [4]; it must be (steps, 2)"),
        (with("IR", plain("2, 2", 4)), "rename the array `IR` to `ir`"),
    ] {
        site.write("model.npz", bytes);
        site.step("--provider native --pack model.npz", &[]).expect(2).says("--pack model.npz: ").says(message);
    }
    site.step("--pack absent.npz", &[]).expect(2).says("--pack absent.npz: cannot open it");
}

fn a_pack_travels_with_its_plan() {
    let site = Site::new();
    site.write("models/cable.npz", model());
    let step = json!({"provider": "native", "pack": "models/cable.npz", "max_steps": 20, "repeats": 1});
    let plan = json!({"schema_version": 1, "mode": "calibration", "window_pause_seconds": 0,
                      "configurations": [{"name": "cable", "step": step}]});
    let ran = site.submit(&plan, &[]);
    let report = site.json("out/report.json");
    assert_eq!((&report["status"], &report["cases"][1]["case"]["nh"]), (&json!("complete"), &json!(100)), "{ran:?}");
}
