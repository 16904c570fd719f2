//! The GPU step by each of its three routes, held to the direct sum.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::on;
use crate::rig::Hardware::{Card, Cards, Emulated};
use crate::rig::{Rig, list, uuid};

pub const BRIEF: &str = "--device gpu --max-steps 11 --warmup-steps 3 --repeats 2";
pub const SMALL: &str = "--np 5 --nh 20 --dtype 64";

pub fn trials() -> Vec<Trial> {
    // One tap; fewer taps than the near ones; more rows than near warps; tails in several slices; an old card.
    let shapes = [
        (1, 1, "90 16 227 1"),
        (3, 9, "90 16 227 1"),
        (19, 37, "90 1 227 1"),
        (4, 1100, "90 16 227 1"),
        (9, 33, "52 2 48 0"),
    ];
    let shapes = shapes.into_iter().flat_map(|(np, nh, card)| {
        [Emulated, Card].map(|hardware| {
            hardware.trial(&format!("step::np{np}_nh{nh}_matches_the_direct_sum"), move |mut rig| {
                let (dtype, rows) = if nh > 1000 { ("--dtype 64", 1) } else { ("", 2) };
                let artifact =
                    rig.set("EMULATED_CARD", card).artifact(&format!("step {BRIEF} --np {np} --nh {nh} {dtype}"));
                assert_sound(&artifact, rows, 11, 2);
            })
        })
    });
    let anywhere = on!([Emulated, Card] => step_pilots_choose_whole_traversals, step_takes_turns_in_one_mode);
    let linked = on!([Emulated, Cards] => step_rows_are_split_over_linked_cards);
    let emulated = on!([Emulated] => a_step_uses_only_the_chosen_cards_that_get_a_row);
    shapes.chain(anywhere).chain(linked).chain(emulated).chain(on!([Card] => full_size_local_regression)).collect()
}

#[track_caller]
fn assert_sound(artifact: &Value, rows: usize, steps: u64, repeats: usize) {
    assert_eq!(list(&artifact["cases"]).len(), rows);
    for case in list(&artifact["cases"]) {
        assert_eq!((&case["sampling"]["repetitions"], &case["h_resident"]), (&json!(steps), &json!(true)));
        let names = Vec::from_iter(list(&case["results"]).iter().map(|result| &result["name"]));
        assert_eq!(names, ["gpu-resident", "end-to-end", "cpu-resident"]);
        for result in list(&case["results"]) {
            let receipt = &result["correctness"];
            assert!(result["status"] == "measured" && receipt["passed"] == true, "{result}");
            assert!(receipt["checked_outputs"].as_u64() >= case["case"]["np"].as_u64());
            assert_eq!(list(&result["round_elapsed_ns"]).len(), repeats);
        }
        let epochs = list(&case["committed_epochs"]);
        assert!(epochs.iter().all(|epoch| *epoch == epochs[0] && epoch.as_u64() > Some(steps)), "{epochs:?}");
    }
}

fn step_pilots_choose_whole_traversals(rig: Rig) {
    let artifact = rig.artifact(&format!("step --device gpu {SMALL} --target-repeat-ms 5 --repeats 1"));
    let (case, whole) = (&artifact["cases"][0], |steps: &Value| steps.as_u64().unwrap().is_multiple_of(32));
    assert!(whole(&case["sampling"]["repetitions"]) && whole(&case["pilot"]["steps"]), "{case}");
    assert!(case["pilot"]["settling_ns"].as_u64() >= Some(5_000_000));
    assert!(list(&case["results"]).iter().all(|result| result["actual_warmup_steps"] == 64));
}

fn step_takes_turns_in_one_mode(mut rig: Rig) {
    rig.site.write("requests", "3\n20\n");
    rig.site.write("replies", "");
    rig.set("QUARTET_REQUESTS", "requests");
    rig.set("QUARTET_REPLIES", "replies").solvers(&format!("step {BRIEF} {SMALL}")).expect(2).says("--gpu-mode");
    let artifact = rig.artifact(&format!("step {BRIEF} {SMALL} --gpu-mode cpu-resident"));
    assert_eq!((rig.site.read("replies").lines().count(), list(&artifact["cases"][0]["results"]).len()), (3, 1));
}

fn ranges(accelerator: &Value) -> Value {
    list(&accelerator["devices"])
        .iter()
        .map(|card| json!([card["id"], card["rows"]["start"], card["rows"]["end"]]))
        .collect()
}

fn step_rows_are_split_over_linked_cards(rig: Rig) {
    let artifact = rig.artifact(&format!("step {BRIEF} --np 5 --nh 20 --device-ids 1,0"));
    assert_sound(&artifact, 2, 11, 2);
    let accelerator = &artifact["accelerator"];
    assert_eq!(accelerator["device_ids"], json!([1, 0]));
    assert_eq!(accelerator["peer_links"], json!([{ "from": 1, "to": 0 }, { "from": 0, "to": 1 }]));
    assert_eq!(
        (ranges(accelerator), &accelerator["largest_case"]),
        (json!([[1, 0, 3], [0, 3, 5]]), &json!("np5-nh20-fp64"))
    );
    let (root, worker) = (&accelerator["devices"][0], &accelerator["devices"][1]);
    assert!(
        worker["h_bytes"].as_u64() >= Some(2 * 5 * 20 * 8)
            && root["resident_bytes"].as_u64() > root["h_bytes"].as_u64()
    );
    assert_eq!(list(&artifact["cases"][0]["committed_epochs"]).len(), 2);
}

fn a_step_uses_only_the_chosen_cards_that_get_a_row(rig: Rig) {
    let alone = rig.artifact(&format!("step {BRIEF} {SMALL}"));
    assert_eq!(
        (ranges(&alone["accelerator"]), &alone["accelerator"]["devices"][0]["uuid"]),
        (json!([[0, 0, 5]]), &json!(uuid(0)))
    );
    let crowded = rig.artifact(&format!("step {BRIEF} --np 2 --nh 20 --dtype 32 --device-ids 2,0,1"));
    assert_sound(&crowded, 1, 11, 2);
    assert_eq!(ranges(&crowded["accelerator"]), json!([[2, 0, 1], [0, 1, 2]]));
}

fn full_size_local_regression(rig: Rig) {
    assert_sound(&rig.artifact("step --device gpu"), 8, 2048, 5);
}
