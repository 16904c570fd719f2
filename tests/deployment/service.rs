//! What `agent serve` tells a service manager.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use libtest_mimic::Trial;

use crate::support::*;
use crate::{held, submit_to_fleet, trials};

pub fn trials() -> Vec<Trial> {
    trials![the_manager_hears_of_readiness_life_and_a_stop]
}

fn the_manager_hears_of_readiness_life_and_a_stop() {
    let site = Site::new();
    let manager = UnixDatagram::bind(site.path("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let mut agent = site.command("sh");
    agent.args(["-c", r#"WATCHDOG_PID=$$ exec "$0" "$@""#, AGENT]);
    agent.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", "200000");
    let service = site.serve_with("one", agent, "127.0.0.1:0", &["--stop-timeout-seconds", "7200"]);
    // The socket holds few messages, so it is always read.
    let (sender, messages) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 256];
        while let Ok(length) = manager.recv(&mut buffer) {
            let _ = sender.send(String::from_utf8_lossy(&buffer[..length]).into_owned());
        }
    });
    assert_eq!(messages.recv().unwrap(), "READY=1\n");

    site.fleet([&service]);
    // A worker cannot make files beside the folders that are hidden from it.
    let flags = Site::new();
    site.fixed_stages(100, 100, &held(&flags));
    let controller = submit_to_fleet(&site);
    await_pid(&flags.path("worker.pid"));
    messages.try_iter().for_each(drop);
    for _ in 0..3 {
        assert_eq!(messages.recv().unwrap(), "WATCHDOG=1\n", "a slot longer than the watchdog must not starve it");
    }

    service.process.signal(Signal::TERM);
    let stopping = messages.iter().find(|message| message != "WATCHDOG=1\n");
    assert_eq!(stopping.unwrap(), "STOPPING=1\nEXTEND_TIMEOUT_USEC=7260000000\n");
    flags.write("go", "");
    controller.finish().expect(0);
    service.process.finish().expect(0);
}
