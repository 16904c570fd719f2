//! A fleet entry's `launch`, and programs that a host cannot run.

use libtest_mimic::Trial;
use serde_json::json;

use crate::support::*;
use crate::{submit_to_fleet, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_slow_launcher_is_quoted_while_it_is_waited_for,
        a_launchers_error_is_passed_on,
        a_payload_for_a_newer_libc_is_explained,
        a_wrong_slurm_table_is_refused_with_its_line,
    ]
}

fn launching(script: &str) -> Site {
    let site = Site::new();
    site.fixed_stages(100, 100, "");
    site.script("launcher", script);
    site.write("fleet.toml", "[hosts.far]\nlaunch = ['./launcher']");
    site
}

fn a_slow_launcher_is_quoted_while_it_is_waited_for() {
    let wait = "echo 'job 7 is queued' >&2; printf 'Welcome!'; until [ -e go ]; do sleep 0.05; done";
    let site = launching(&format!("{wait}; exec {AGENT} stdio"));
    let controller = submit_to_fleet(&site);
    assert_contains(controller.await_stderr("job 7 is queued"), "far: waiting for `./launcher`");
    site.write("go", "");
    controller.finish().expect(0);
}

fn a_launchers_error_is_passed_on() {
    let site = launching("echo 'pods \"bench\" not found' >&2; exit 1");
    submit_to_fleet(&site).finish().expect(4).says("no agent answered").says("pods \"bench\" not found");
}

/// Linked against a stand-in for the maths library, with a symbol version that no real one has.
fn a_payload_for_a_newer_libc_is_explained() {
    let site = Site::new();
    site.write("lib.c", "int future(void) { return 0; }");
    site.write("lib.map", "GLIBC_9.10 { global: future; };");
    site.write("main.c", "int future(void); int main(void) { return future(); }");
    site.script(
        "build",
        "cc -shared -fPIC lib.c -Wl,--version-script=lib.map,-soname,libm.so.6 -o future.so
         mkdir old new && cc main.c ./future.so -o old/bench && cp old/bench new/",
    );
    Running::of(&mut site.command(&site.at("build"))).finish().expect(0);
    let mut plan = fixed_plan();
    plan["configurations"][0]["format"] = json!("wall");
    site.submit(&plan, &[]).expect(4).says("needs GLIBC_9.10").says("link it statically");
}

fn a_wrong_slurm_table_is_refused_with_its_line() {
    let site = Site::new();
    for (table, expected) in [
        ("partion = 'p'", "fleet.toml:3: unknown key `partion`; did you mean `partition`?"),
        ("nodes = 'n1'\ncount = 2", "fleet.toml:2: slurm.pool: give either `nodes` or `count`"),
        ("count = 0", "ask for 1 to 1000 nodes"),
        ("count = 99999999999", "ask for 1 to 1000 nodes"),
        ("gpu_type = 'h100'", "`gpu_type` needs `gpus`"),
        ("[hosts.pool-1]\nlaunch = ['true']", "list `pool-1` once"),
    ] {
        site.write("fleet.toml", format!("\n[slurm.pool]\n{table}"));
        site.controller(&["hosts", "--fleet", "fleet.toml"]).expect(2).says(expected);
    }
}
