//! What `agent serve` tells systemd. Without systemd, all of it does nothing.

use std::convert::Infallible;
use std::time::Duration;

use sd_notify::NotifyState;

use crate::machine::Machine;

/// For killing the workers and saving the journal, once a campaign's time to finish is over.
const CLEAN_UP: Duration = Duration::from_secs(60);

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

/// Asks for the time that the config file states, so that the unit need not repeat it.
pub fn stopping(grace: Duration) {
    // The library's own variant stops at 71 minutes.
    let microseconds = u64::try_from(grace.saturating_add(CLEAN_UP).as_micros()).unwrap_or(u64::MAX / 2);
    notify(&[NotifyState::Stopping, NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={microseconds}"))]);
}

/// A ping wakes systemd on any CPU, so it waits for the end of a slot, for as long as the watchdog allows.
pub async fn feed_watchdog(machine: &Machine) -> Infallible {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        tokio::time::sleep(limit / 4).await;
        let mut pass = machine.between_slots();
        let mut boundary = tokio::task::spawn_blocking(move || {
            let _ = pass.admit();
            notify(&[NotifyState::Watchdog]);
        });
        while tokio::time::timeout(limit / 2, &mut boundary).await.is_err() {
            notify(&[NotifyState::Watchdog]);
        }
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        crate::log(format_args!("cannot notify systemd: {error}"));
    }
}
