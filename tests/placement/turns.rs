//! The turn-taking protocol, from the workers' side.

use std::time::Duration;

use libtest_mimic::Trial;
use quartet_agent::supervisor::Launch;
use quartet_campaign::process::{End, TurnRule, Turns};

use crate::direct::*;
use crate::support::*;

const POLITE: &str = "echo ready >&4; while read n <&3; do echo 1000 >&4; done";

pub fn trials() -> Vec<Trial> {
    crate::trials![
        turns_alternate_with_one_common_batch,
        workers_that_start_cold_get_a_longer_lead_in,
        a_worker_that_breaks_the_protocol_is_named,
        a_worker_that_waits_without_replying_is_not_waited_for if std::path::Path::new("/proc/self/syscall").exists(),
        a_crash_is_reported_as_a_crash,
    ]
}

fn turns_alternate_with_one_common_batch() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = [("A", 1_000_000), ("B", 2_000_000)].map(|(name, ns_per_call)| {
        let script = format!(
            r#"exec <"$QUARTET_REQUESTS" 5>"$QUARTET_REPLIES"; echo {name} >>order; printf 'ready\r\n' >&5
            while read n; do echo {name}$n >>order; echo $((n * {ns_per_call})) >&5; done; echo {name} done"#
        );
        shell_in(folder.path(), &script)
    });
    let rule = TurnRule { warmup_pairs: 1, pairs: 2, ..TurnRule::default() };
    let (finished, turns) = supervisor().run_in_turns(&first, &second, &rule).unwrap();
    assert_eq!(turns, Some(Turns { calls: 5, first_ns: vec![5_000_000; 2], second_ns: vec![10_000_000; 2] }));
    assert_eq!(finished.map(|finished| text(&finished.stdout)), ["A done", "B done"]);
    let order = std::fs::read_to_string(folder.path().join("order")).unwrap().replace('\n', " ");
    assert_eq!(order, "A B A2 A1 B2 B1 A10 A5 B10 B5 B5 A10 A5 ");
}

fn workers_that_start_cold_get_a_longer_lead_in() {
    for (cold_ns, lead_in) in [(0, 16), (9_000_000, 40)] {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = ["A", "B"].map(|name| {
            let script = format!(
                r#"echo {name} >last; echo ready >&4; while read n <&3; do
                    read last <last; echo {name} >last; echo {name}$n >>order
                    [ $last = {name} ] && cold=0 || cold={cold_ns}; echo $((n * 1000000 + cold)) >&4
                done"#
            );
            shell_in(folder.path(), &script)
        });
        let rule = TurnRule { pairs: 2, ..TurnRule::default() };
        let (_, turns) = supervisor().run_in_turns(&first, &second, &rule).unwrap();
        assert_eq!(turns, Some(Turns { calls: 10, first_ns: vec![10_000_000; 2], second_ns: vec![10_000_000; 2] }));
        let order = std::fs::read_to_string(folder.path().join("order")).unwrap().replace('\n', " ");
        assert!(order.ends_with(&format!("B{lead_in} B10 B10 A{lead_in} A10 ")), "{order}");
    }
}

/// How a polite worker and then `second` end.
fn ends(second: Launch) -> [End; 2] {
    let (finished, turns) = supervisor().run_in_turns(&shell(POLITE), &second, &TurnRule::default()).unwrap();
    assert_eq!(turns, None);
    finished.map(|finished| finished.outcome.end)
}

fn a_worker_that_breaks_the_protocol_is_named() {
    let replying = |reply| shell(&format!("echo ready >&4; while read n <&3; do printf '{reply}' >&4; done"));
    for (worker, expected) in [
        (shell("true"), "exited before writing `ready`"),
        (Launch { timeout: Duration::from_millis(50), ..shell("sleep 600") }, "timed out before writing `ready`"),
        (shell("echo hello >&4; sleep 600"), r#"wrote "hello" in place of `ready`"#),
        (shell("exec cat /dev/zero >&4"), "in place of `ready`"),
        (shell("echo ready >&4; read n <&3"), "exited before writing its reply"),
        (replying(r"1.5\n"), r#"replied "1.5", not a whole number"#),
        (replying(r"0\n"), "took no time"),
    ] {
        let [first, second] = ends(worker);
        assert_eq!(first, End::Cancelled);
        assert!(matches!(second, End::Protocol(_)), "{second}");
        assert_contains(second, expected);
    }
    assert_contains(&ends(shell(&format!("{POLITE}; echo 5 >&4")))[1], "out of turn");
}

fn a_worker_that_waits_without_replying_is_not_waited_for() {
    assert_contains(&ends(launch(&["sed", "", "/dev/fd/3"]))[1], "flush it");
}

fn a_crash_is_reported_as_a_crash() {
    assert_eq!(ends(shell("echo ready >&4; read n <&3; kill -KILL $$")), [End::Cancelled, End::Signalled(9)]);
    assert_eq!(ends(shell(&format!("{POLITE}; exit 3"))), [End::Exited(0), End::Exited(3)]);
    assert!(matches!(ends(launch(&["/no/such/program"])), [End::Cancelled, End::NotStarted(_)]));
}
