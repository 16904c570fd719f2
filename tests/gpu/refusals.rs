//! Whatever is missing or goes wrong ends in a plain message, and never in a sample.

use std::path::Path;

use libtest_mimic::Trial;

use crate::rig::Hardware::Emulated;
use crate::rig::{Rig, list, uuid};
use crate::step::{BRIEF, SMALL};
use crate::support::{Running, SOLVERS, Site};
use crate::{on, trials};

const CG: &str = "cg --case dense-37 --rtol 1e-9 --residual-refresh 0 --preconditioner jacobi --device cuda";

pub fn trials() -> Vec<Trial> {
    let plain =
        trials![a_bad_request_runs_nothing, without_a_card_nothing_runs if !Path::new("/dev/nvidiactl").exists()];
    let emulated = on!([Emulated] =>
        a_faulty_host_fails_both_workloads,
        a_wrong_answer_is_never_timed,
        a_missing_link_or_a_lost_step_fails_the_step,
        the_cards_must_be_those_that_were_asked_for,
    );
    plain.into_iter().chain(emulated).collect()
}

fn solvers(words: &str) -> crate::support::Ran {
    let site = Site::new();
    Running::of(site.command(SOLVERS).args(words.split(' '))).finish()
}

fn a_bad_request_runs_nothing() {
    for (words, message) in [
        ("cg --implementations cuda-native", "cuda-native needs the device `cuda`"),
        ("cg --device cuda --implementations native", "native needs the device `cpu`"),
        ("cg --suite cuda-csr-f64-v1 --no-fused", "always fused"),
        ("cg --cuda-execution-mode device", "applies to CUDA only"),
        ("profile --case dense-16 --cuda-profiler", "--cuda-profiler needs --device cuda"),
        ("step --device gpu --device-ids 1,1", "--device-ids: 1 is listed twice"),
        ("step --device gpu --thread-cap 1", "--thread-cap: it bounds the CPU step only"),
        ("step --device gpu --pack model.npz", "--pack: this needs the device `cpu`"),
        ("step --device gpu --repeats 1", "--repeats: the local regression has a fixed budget"),
    ] {
        solvers(words).expect(2).says(message);
    }
}

fn without_a_card_nothing_runs() {
    for words in [CG, "step --device gpu", "profile --suite smoke-cuda-csr"] {
        let ran = solvers(words).expect(4).says("no GPU can be used, and the CPU never runs in its place");
        assert_eq!((ran.stdout.as_str(), ran.stderr.lines().count()), ("", 1));
    }
}

fn a_faulty_host_fails_both_workloads(mut rig: Rig) {
    let workloads = [CG, &format!("{CG} --cuda-execution-mode device"), &format!("step {BRIEF} {SMALL}")];
    for (fault, message) in [
        ("old-driver", "older than CUDA 12.0"),
        ("new-nvrtc", "NVRTC is from CUDA 13, but the driver runs only CUDA 12"),
        ("broken-source", "#error broken"),
        ("small-memory", "more bytes of the card's memory are needed"),
        ("crash", "CUDA_ERROR_LAUNCH_FAILED"),
    ] {
        for words in workloads {
            rig.fault(fault).solvers(words).expect(4).says(message);
        }
    }
    rig.fault("managed-memory").solvers(workloads[2]).expect(4).says("H: it is not resident in the memory of GPU 0");
    rig.fault("crash-serving").solvers(workloads[2]).expect(4).says("CUDA_ERROR_LAUNCH_FAILED");
    rig.fault("");
    rig.set("EMULATED_CARD", "50 2 48 0").solvers(CG).expect(4).says("has dropped compute capability 5.0");
}

fn a_wrong_answer_is_never_timed(mut rig: Rig) {
    for (words, message) in
        [(CG, "wrong answer: the residual is"), (&format!("step {BRIEF} {SMALL}"), "output is wrong")]
    {
        rig.fault("wrong-upload").solvers(words).expect(4).says(message);
        for result in list(&rig.site.json("out.json")["cases"][0]["results"]) {
            assert!(result["status"] != "measured" && list(&result["round_elapsed_ns"]).is_empty(), "{result}");
        }
    }
}

fn a_missing_link_or_a_lost_step_fails_the_step(mut rig: Rig) {
    let step = format!("step {BRIEF} --np 5 --nh 20 --dtype 64 --device-ids");
    for ids in ["0,2", "2,0"] {
        rig.fault("one-way-link").solvers(&format!("{step} {ids}")).expect(4).says("there is no peer link from GPU 2");
    }
    let ran = rig.fault("lost-step").solvers(&format!("{step} 0,1")).expect(4);
    ran.says(&format!("GPU 1 ({}) committed epoch", uuid(1))).says("it lost a step");
}

fn the_cards_must_be_those_that_were_asked_for(mut rig: Rig) {
    for words in [CG, "step --device gpu"] {
        rig.solvers(&format!("{words} --device-ids 3")).expect(2).says("there is no GPU 3; choose from 0 to 2");
    }
    rig.set("CUDA_VISIBLE_DEVICES", "").solvers(CG).expect(4).says("CUDA sees no card");
    rig.set("CUDA_VISIBLE_DEVICES", &uuid(1));
    rig.set("QUARTET_DEVICE_UUIDS", &uuid(2)).solvers(CG).expect(4).says("the agent chose the GPUs");
}
