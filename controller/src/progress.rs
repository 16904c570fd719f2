//! Progress on stderr: a bar on a terminal, and a line for each event worth keeping. It redraws only when a slot
//! ends, so it never wakes while a worker runs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use indicatif::{BinaryBytes, HumanDuration, ProgressBar, ProgressStyle};

use crate::exit::tell;

/// Smaller uploads are over before a person could read about them.
const NOTABLE_UPLOAD_BYTES: u64 = 64 << 20;

pub struct Progress {
    bar: ProgressBar,
    /// For each host, the slots and the time left.
    remaining: RefCell<HashMap<String, (usize, Duration)>>,
    /// A sequential schedule may need more than its next look.
    open_ended: bool,
    has_estimated: Cell<bool>,
}

impl Progress {
    pub fn new(open_ended: bool) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} slots  {wide_msg}");
        let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { bar, remaining: RefCell::default(), open_ended, has_estimated: Cell::new(false) }
    }

    pub fn say(&self, text: &str) {
        self.bar.suspend(|| tell(text));
    }

    pub fn sending(&self, host: &str, bytes: u64) {
        if bytes >= NOTABLE_UPLOAD_BYTES {
            self.say(&format!("{host}: sending {}", BinaryBytes(bytes)));
        }
    }

    pub fn queued(&self, host: &str, ahead: &[String]) {
        match ahead {
            [] => self.say(&format!("{host}: the host is free")),
            [holder] => self.say(&format!("{host}: queued behind {holder}")),
            [holder, waiting @ ..] => self.say(&format!("{host}: queued behind {holder} and {} more", waiting.len())),
        }
    }

    /// The first host to finish its preflights speaks for all.
    pub fn estimated(&self, [least, most]: [Duration; 2]) {
        if !self.has_estimated.replace(true) {
            let [least, most] = [least, most].map(|time| HumanDuration(time.max(Duration::from_secs(1))).to_string());
            let limit =
                if least == most { String::new() } else { format!(", or up to {most} if the answer is not clear") };
            self.say(&format!("Preflight passed. The campaign will take about {least}{limit}."));
        }
    }

    pub fn slot_done(&self) {
        self.bar.inc(1);
    }

    /// `left` gives the host's slots and time.
    pub fn update(&self, host: &str, left: impl FnOnce() -> (usize, Duration)) {
        if self.bar.is_hidden() {
            return;
        }
        let mut remaining = self.remaining.borrow_mut();
        remaining.insert(host.to_owned(), left());
        let (slots, time) =
            remaining.values().fold((0, Duration::ZERO), |all, host| (all.0 + host.0, all.1.max(host.1)));
        self.bar.set_length(self.bar.position() + slots as u64);
        let until = if self.open_ended { " until the next look" } else { "" };
        self.bar.set_message(if time.is_zero() {
            String::new()
        } else {
            format!("{} left{until}", HumanDuration(time))
        });
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
