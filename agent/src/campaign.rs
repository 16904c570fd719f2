//! One accepted job: its folder, and the state that its runner shares with the calls that follow or cancel it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use quartet_campaign::journal::Ending;
use quartet_proto::Progress;
use tokio::sync::watch;

use crate::journal;
use crate::supervisor::Canceller;

pub struct Campaign {
    pub folder: PathBuf,
    state: Mutex<State>,
    wake_runner: Condvar,
    wake_followers: watch::Sender<()>,
    _claim: File,
}

#[derive(Default)]
pub struct State {
    /// Those ahead in the machine's queue.
    pub ahead: Vec<String>,
    /// Whether the campaign has been given the machine.
    pub started: bool,
    /// How much of the journal may be sent.
    pub published: u64,
    pub slots_done: u32,
    pub ending: Option<Ending>,
    /// How much of the journal the controller has stored.
    pub acknowledged: u64,
    /// Whether a controller is keeping up.
    pub followed: bool,
    pub finished_groups: HashSet<u32>,
    /// Set to end the campaign early.
    pub interrupted: Option<Ending>,
    pub canceller: Option<Canceller>,
}

impl Campaign {
    pub fn new(folder: PathBuf, claim: File, state: State) -> Self {
        let (wake_runner, wake_followers) = Default::default();
        Self { folder, state: Mutex::new(state), wake_runner, wake_followers, _claim: claim }
    }

    /// A campaign that an earlier agent left. It is never resumed.
    pub fn recover(folder: PathBuf, claim: File) -> Self {
        let campaign = Self::new(folder, claim, State::default());
        // The agent may have died before it made the journal.
        let _ = File::create_new(campaign.journal());
        let (published, slots_done) = journal::measure(&campaign.journal()).unwrap_or_default();
        let ending = fs::read(campaign.ending_file()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let ending = ending.unwrap_or_else(|| Ending::failed("the agent was killed, or its host restarted"));
        *campaign.state() = State { published, slots_done, ending: Some(ending), ..State::default() };
        campaign
    }

    pub fn journal(&self) -> PathBuf {
        self.folder.join("journal")
    }

    fn ending_file(&self) -> PathBuf {
        self.folder.join("ending.json")
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state and tells followers.
    pub fn publish(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.wake_followers.send_replace(());
    }

    /// Changes the state and tells the runner.
    pub fn signal(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.wake_runner.notify_all();
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.wake_followers.subscribe()
    }

    /// Sleeps until `done`, an interruption or the time limit.
    pub fn wait(&self, limit: Duration, done: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waiting = |state: &mut State| state.interrupted.is_none() && !done(state);
        self.wake_runner.wait_timeout_while(self.state(), limit, waiting).unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn interrupt(&self, ending: Ending) {
        self.signal(|state| {
            state.interrupted.get_or_insert(ending);
            state.canceller.iter().for_each(Canceller::cancel);
        });
    }

    /// Makes the journal and its ending survive a power cut.
    pub fn persist(&self, ending: &Ending) -> io::Result<()> {
        File::open(self.journal())?.sync_data()?;
        let mut file = File::create(self.ending_file())?;
        file.write_all(&serde_json::to_vec(ending)?)?;
        file.sync_all()
    }

    pub async fn ended(&self) {
        let mut changes = self.subscribe();
        while self.state().ending.is_none() && changes.changed().await.is_ok() {}
    }
}

impl State {
    pub fn progress(&self) -> Progress {
        let ending = self.ending.as_ref().map(|ending| serde_json::json!(ending).to_string());
        Progress { ahead: self.ahead.clone(), slots_done: self.slots_done, ending }
    }
}
