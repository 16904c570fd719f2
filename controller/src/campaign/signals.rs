//! Ctrl-C, SIGTERM and `controller cancel`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Once};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag::register_conditional_default;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::progress::Progress;

/// Tokio never removes a handler. While this is set, a signal ends the process as if there were none.
static UNHEARD: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(Clone, Copy, PartialEq)]
pub enum Interrupt {
    Cancels,
    /// Only stops following.
    Leaves,
}

/// Listened for before the folder's lock is taken, since `controller cancel` signals its holder.
pub struct Signals {
    on_interrupt: Interrupt,
    streams: [Signal; 3],
    cancelled: watch::Sender<bool>,
}

impl Signals {
    pub fn listen(on_interrupt: Interrupt) -> std::io::Result<Self> {
        let streams =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::user_defined1())?];
        static FALLBACK: Once = Once::new();
        FALLBACK.call_once(|| {
            [SIGINT, SIGTERM]
                .into_iter()
                .for_each(|signal| drop(register_conditional_default(signal, UNHEARD.clone())));
        });
        UNHEARD.store(false, Ordering::SeqCst);
        Ok(Self { on_interrupt, streams, cancelled: watch::Sender::new(false) })
    }

    pub fn cancelled(&self) -> watch::Receiver<bool> {
        self.cancelled.subscribe()
    }

    pub fn cancel(&self) {
        self.cancelled.send_replace(true);
    }

    /// Passes cancellations on, and returns when the controller should leave.
    pub async fn handle(&mut self, progress: &Progress) {
        loop {
            let [interrupt, terminate, cancel] = &mut self.streams;
            let is_interrupt = tokio::select! {
                _ = interrupt.recv() => true,
                _ = terminate.recv() => true,
                _ = cancel.recv() => false,
            };
            if is_interrupt && (self.on_interrupt == Interrupt::Leaves || *self.cancelled.borrow()) {
                return;
            }
            progress.say("Cancelling. Interrupt again to leave without waiting.");
            self.cancel();
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        UNHEARD.store(true, Ordering::SeqCst);
    }
}
