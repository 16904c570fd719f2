//! Workers that keep their own record of every launch, to hold against the evidence.

use serde_json::Value;

use crate::support::{Site, await_pid, fixed_plan};

/// A preflight and eight blocks a side.
pub const BALANCED: &str = "ABABBABAABABBABAAB";

/// Writes the stages and `plan.json`. A worker notes its side in `ledger/HOST-TAG`, prints the count of its launch,
/// and waits while `hold/HOST-COUNT` exists, with its process id in `hold/HOST`.
pub fn stage(site: &Site) -> Value {
    let worker = format!(
        "host=${{HOME%%/state/*}}; host=${{host##*/}}; cd {}; printf $SIDE >> ledger/$host-$TAG\n\
         count=$(wc -c < ledger/$host-$TAG); echo $count\n\
         while [ -e hold/$host-$count ]; do [ -e hold/$host ] || echo $$ > hold/$host; sleep 0.02; done",
        site.at("")
    );
    site.fixed_stages(1000, 1000, &worker);
    ["ledger/.keep", "hold/.keep"].iter().for_each(|name| site.write(name, ""));
    tag(site, "out")
}

/// Rewrites `plan.json` for a campaign whose evidence will go to the folder `tag`.
pub fn tag(site: &Site, tag: &str) -> Value {
    let mut plan = fixed_plan();
    plan["env"]["TAG"] = tag.into();
    site.write("plan.json", plan.to_string());
    plan
}

pub fn hold(site: &Site, host: &str, launch: usize) {
    site.write(&format!("hold/{host}-{launch}"), "");
}

/// The process id of the worker that is being held.
pub fn await_held(site: &Site, host: &str) -> u32 {
    await_pid(&site.path(&format!("hold/{host}")))
}

pub fn release(site: &Site, host: &str, launch: usize) {
    std::fs::remove_file(site.path(&format!("hold/{host}-{launch}"))).unwrap();
}

pub fn launches(site: &Site, folder: &str, host: &str) -> String {
    site.read(&format!("ledger/{host}-{folder}"))
}

/// What each launch in the evidence says its count was.
pub fn recorded_counts(site: &Site, folder: &str, host: &str) -> Vec<usize> {
    let slots = site.json(&format!("{folder}/plan.json"))["slots"].take();
    let count = |launch: &Value| {
        let [slot, index] = ["slot", "launch"].map(|key| launch[key].as_u64().unwrap() as usize);
        let side = slots[slot]["order"][index].as_str().unwrap();
        site.read(&format!("{folder}/hosts/{host}/{slot:04}-bench/{index:02}-{side}/stdout")).trim().parse().unwrap()
    };
    site.journal(folder, host, "launch").iter().map(count).collect()
}

/// Every slot ran exactly once, and the evidence has each one's own output.
#[track_caller]
pub fn assert_whole(site: &Site, folder: &str, host: &str) {
    assert_eq!(launches(site, folder, host), BALANCED, "{folder} on {host}");
    assert_eq!(recorded_counts(site, folder, host), Vec::from_iter(1..=BALANCED.len()), "{folder} on {host}");
}
