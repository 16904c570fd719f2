//! GPU placement through the real binaries, with a stand-in for NVIDIA's management library.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::campaigns::{fixed, printed};
use crate::direct::in_guest;
use crate::support::*;

pub fn trials() -> Vec<Trial> {
    crate::trials![ids_count_the_visible_cards_in_pci_order if !in_guest(), a_schedulers_mask_holds if !in_guest()]
}

/// Runs a campaign whose workers print the devices that they are shown.
fn submit(keys: Value, mask: Option<&str>) -> (Site, Ran) {
    let (site, plan) = fixed(|_| "echo $CUDA_VISIBLE_DEVICES".into(), keys);
    site.write("nvml.c", include_str!("nvml.c"));
    Running::of(site.command("cc").args(["-shared", "-fPIC", "nvml.c", "-o", "libnvidia-ml.so.1"])).finish().expect(0);
    site.write("plan.json", plan.to_string());
    let mut controller = site.command(CONTROLLER);
    controller.env("LD_LIBRARY_PATH", site.path("")).env_remove("CUDA_VISIBLE_DEVICES");
    controller.envs(mask.map(|mask| ("CUDA_VISIBLE_DEVICES", mask)));
    let ran = Running::of(controller.args(["submit", "plan.json", "--output-dir", "out"])).finish();
    (site, ran)
}

fn ids_count_the_visible_cards_in_pci_order() {
    let (site, ran) = submit(json!({"device_ids": [2, 0]}), None);
    ran.expect(0).says("GPU-first was throttled (power cap)").says("used GPU-first");
    assert_eq!(printed(&site, "local"), ["GPU-third,GPU-first"]);
    assert_eq!(site.json("out/plan.json")["configurations"][0]["placement"]["device_ids"], json!([2, 0]));
    let gpus = &site.journal("out", "local", "slot")[0]["after"]["instruments"]["gpus"];
    assert_eq!(gpus.as_array().unwrap().len(), 2);
    assert_eq!(
        gpus[1],
        json!({"uuid": "GPU-third", "sm_clock_mhz": 1000, "memory_clock_mhz": 2000, "temperature_celsius": null,
               "power_milliwatts": null, "throttle_reasons": [], "foreign_processes": 0})
    );
    submit(json!({"device_ids": [3]}), None).1.expect(2).says("there is no GPU 3; choose from 0 to 2");
}

fn a_schedulers_mask_holds() {
    for (keys, expected) in [(json!({}), "2,1"), (json!({"device_ids": [0]}), "GPU-second")] {
        let (site, ran) = submit(keys, Some("2,1"));
        assert!(!ran.expect(0).stdout.contains("GPU-first"));
        assert_eq!(printed(&site, "local"), [expected]);
    }
}
