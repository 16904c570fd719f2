//! What an installation carries besides the programs: completions, man pages and the quickstart.

use libtest_mimic::Trial;

use crate::support::*;
use crate::trials;

pub fn trials() -> Vec<Trial> {
    trials![bash_completes_each_programs_flags, each_subcommand_has_a_man_page, init_writes_the_quickstart]
}

fn bash_completes_each_programs_flags() {
    let site = Site::new();
    for (program, words, expected) in [
        (CONTROLLER, "controller submit --plan-o", "--plan-only\n"),
        (AGENT, "agent serve --li", "--listen\n"),
        (SOLVERS, "solvers cg --sui", "--suite\n"),
    ] {
        let script = r#"source <("$0" completions bash); COMP_WORDS=($1) COMP_CWORD=2; set -- $1
            "_$1" "$1" "$3" "$2"; echo "${COMPREPLY[@]}""#;
        let completed = Running::of(site.command("bash").args(["-c", script, program, words])).finish();
        assert_eq!(completed.expect(0).stdout, expected);
    }
}

fn each_subcommand_has_a_man_page() {
    let site = Site::new();
    for program in [CONTROLLER, AGENT, SOLVERS] {
        Running::of(site.command(program).args(["man", "man1"])).finish().expect(0);
    }
    assert_contains(site.read("man1/controller.1"), ".nf\nExamples:\n  controller ab");
    assert_contains(site.read("man1/controller-pki-issue.1"), r"\-\-renew");
    assert_contains(site.read("man1/agent-serve.1"), r"\-\-listen");
    assert_contains(site.read("man1/solvers-cg.1"), r"\-\-suite");
    assert!(!site.path("man1/agent-supervise.1").exists());
    site.controller(&["man", "man1/controller.1"]).expect(2).says("cannot write to man1/controller.1");
}

fn init_writes_the_quickstart() {
    let site = Site::new();
    site.controller(&["init", "--quickstart"]).expect(0);
    assert_eq!(site.read("plan.json"), include_str!("../../examples/quickstart.json"));
}
