//! GPU campaigns through an agent.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::on;
use crate::rig::Hardware::{Card, Emulated};
use crate::rig::{Rig, list, uuid};
use crate::step::{BRIEF, SMALL};
use crate::support::{Ran, assert_contains};

pub fn trials() -> Vec<Trial> {
    let anywhere = on!([Emulated, Card] => campaign_of_both_workloads_runs_on_the_chosen_card);
    let emulated = on!([Emulated] =>
        a_command_sees_the_chosen_cards_in_order,
        a_worker_on_other_cards_fails_its_host,
        a_fleet_qualifies_on_several_cards,
    );
    anywhere.chain(emulated).collect()
}

fn submit(rig: &Rig, mode: &str, configurations: Value) -> Ran {
    let inherit_env = ["LD_LIBRARY_PATH", "EMULATED_FAULT"];
    let plan =
        json!({ "schema_version": 1, "mode": mode, "inherit_env": inherit_env, "configurations": configurations });
    rig.site.write("plan.json", plan.to_string());
    rig.run("controller", "submit plan.json --output-dir out")
}

fn cg() -> Value {
    json!({
        "cases": [{ "name": "dense-37" }], "device": "cuda",
        "solver": { "execution_mode": "device", "preconditioner": "jacobi" },
        "sampling": { "warmups": 0, "rounds": 2, "repetitions": 1 },
    })
}

fn campaign_of_both_workloads_runs_on_the_chosen_card(rig: Rig) {
    let step = json!({ "device": "gpu", "np": 5, "nh": 20, "dtype": 64, "max_steps": 11, "repeats": 2 });
    let configurations =
        json!([{ "name": "cg", "spec": cg(), "device_ids": [0] }, { "name": "step", "step": step, "device_ids": [0] }]);
    submit(&rig, "qualification", configurations).expect(0);
    let report = rig.site.json("out/report.json");
    let candidates = Vec::from_iter(list(&report["cases"]).iter().map(|row| &row["implementation"]));
    assert_eq!(candidates, ["cuda-native", "cuda-cublas", "gpu-resident", "end-to-end", "cpu-resident"]);
    rig.run("controller", "verify out").expect(0);
}

fn a_command_sees_the_chosen_cards_in_order(mut rig: Rig) {
    let check = format!("test $CUDA_VISIBLE_DEVICES = {},{}", uuid(2), uuid(1));
    // A scheduler's mask leaves two cards, which the ids count in PCI order.
    rig.set("CUDA_VISIBLE_DEVICES", &format!("{},{}", uuid(2), uuid(1)));
    let own = json!([{ "name": "own", "command": ["sh", "-c", check], "device_ids": [1, 0] }]);
    submit(rig.fault("hot"), "qualification", own).expect(0).says("heat");
    assert_contains(rig.site.read("out/hosts/local/journal.jsonl"), "\"sm_clock_mhz\":1980");
}

fn a_worker_on_other_cards_fails_its_host(mut rig: Rig) {
    let configurations = json!([{ "name": "cg", "spec": cg(), "device_ids": [1] }]);
    submit(rig.fault("ignored-mask"), "qualification", configurations).expect(4).says("the agent chose the GPUs");
}

fn a_fleet_qualifies_on_several_cards(mut rig: Rig) {
    let sound = rig.site.serve_with("sound", rig.command("agent"), "127.0.0.1:0", &[]);
    let unlinked = rig.fault("one-way-link").command("agent");
    let unlinked = rig.site.serve_with("unlinked", unlinked, "127.0.0.1:0", &[]);
    rig.site.fleet([&sound, &unlinked]);
    let qualify =
        "qualify --fleet fleet.toml --inherit-env LD_LIBRARY_PATH --inherit-env EMULATED_FAULT --device-ids 2,0";

    let formal = "--device gpu --matrix-profile formal --evidence-class formal";
    rig.run("controller", &format!("{qualify} {formal} --plan-only --output-dir formal")).expect(0);
    let frozen = rig.site.json("formal/plan.json");
    assert_eq!(list(&frozen["configurations"][0]["parts"][0]["expected"]["rows"]).len(), 48 * 3);

    let brief = format!("{qualify} {BRIEF} {SMALL} --evidence-class diagnostic --output-dir out");
    rig.run("controller", &brief).expect(4).says("there is no peer link from GPU 0");
    let report = rig.site.json("out/report.json");
    let passed = list(&report["cases"]).iter().filter(|row| row["host"] == "sound" && row["outcome"] == "pass");
    assert_eq!(passed.count(), 3, "{report}");
    assert_contains(rig.site.read("out/hosts/sound/journal.jsonl"), &json!([uuid(2), uuid(0)]).to_string());
}
