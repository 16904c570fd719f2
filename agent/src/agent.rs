//! What one agent process holds: its store, its campaigns and its share of the machine.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use quartet_campaign::journal::Ending;
use quartet_campaign::machine::Facts;
use tonic::Status;

use crate::campaign::{Campaign, State};
use crate::journal::Journal;
use crate::machine::Machine;
use crate::runner::{self, Order};
use crate::store::{self, Store};

const STATE_FORMAT: &str = "1";
const MAX_QUEUE: usize = 256;
const REMEMBERED_IDS: usize = 1024;

pub struct Agent {
    pub machine: Machine,
    pub store: Store,
    pub lifetime: Lifetime,
    campaigns_folder: PathBuf,
    registry: Mutex<Registry>,
    facts: Mutex<Facts>,
}

pub enum Lifetime {
    /// `agent stdio`: campaigns end with the connection.
    Connection,
    /// `agent serve`: campaigns outlive their controller, and workers cannot see `secrets`.
    Service { secrets: Vec<PathBuf>, certificate_expires: i64 },
}

#[derive(Default)]
struct Registry {
    campaigns: HashMap<String, Arc<Campaign>>,
    /// Released or cancelled lately. A Submit that was delayed on the way must not start these.
    closed: VecDeque<String>,
    stopping: bool,
}

impl Agent {
    pub fn open(state_dir: &Path, quota: u64, lifetime: Lifetime) -> Result<Arc<Self>> {
        let lasting = matches!(lifetime, Lifetime::Service { .. });
        let campaigns_folder = state_dir.join(if lasting { "campaigns" } else { "transient" });
        let unusable = || format!("cannot use {}; choose another `--state-dir`", state_dir.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&campaigns_folder).with_context(unusable)?;
        let mut registry = Registry::default();
        // Keeps this agent from sweeping a folder that another has made but not yet claimed.
        let _lock = store::lock(&campaigns_folder)?;
        check_format(state_dir)?;
        for entry in fs::read_dir(&campaigns_folder)? {
            let (id, folder) = entry.map(|entry| (entry.file_name().display().to_string(), entry.path()))?;
            match store::try_claim(&folder) {
                Ok(Some(claim)) if lasting => {
                    store::remove(&runner::workspace_of(&folder))?;
                    registry.campaigns.insert(id, Arc::new(Campaign::recover(folder, claim)));
                }
                Ok(Some(_)) => store::remove(&folder)?,
                _ => {}
            }
        }
        Ok(Arc::new(Self {
            machine: Machine::find()?,
            store: Store::open(state_dir.join("trees"), campaigns_folder.clone(), quota).with_context(unusable)?,
            lifetime,
            campaigns_folder,
            registry: Mutex::new(registry),
            facts: Mutex::new(quartet_host::facts()?),
        }))
    }

    pub fn is_service(&self) -> bool {
        matches!(self.lifetime, Lifetime::Service { .. })
    }

    /// A line in the service's log. Over stdio, stderr belongs to the controller.
    pub fn log(&self, event: std::fmt::Arguments) {
        if self.is_service() {
            crate::log(event);
        }
    }

    /// Read afresh, unless that would disturb a slot.
    pub fn facts(&self) -> Result<Facts> {
        let mut facts = self.facts.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_service() && !self.machine.slot_is_running()? {
            *facts = quartet_host::facts()?;
        }
        Ok(facts.clone())
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn campaign(&self, id: &str) -> Result<Arc<Campaign>, Status> {
        let unknown = || Status::not_found("the agent has no record of this campaign");
        self.registry().campaigns.get(id).cloned().ok_or_else(unknown)
    }

    /// Queues a staged job, unless its id has been seen.
    pub fn start(self: &Arc<Self>, order: Order) -> Result<(), Status> {
        let mut registry = self.registry();
        let id = order.job.id.clone();
        if registry.campaigns.contains_key(&id) {
            return Ok(());
        } else if registry.closed.contains(&id) {
            return Err(Status::failed_precondition("the campaign was cancelled, or has run already"));
        } else if registry.stopping {
            return Err(Status::unavailable("the agent is stopping"));
        } else if self.machine.queue().map_err(disk_error)?.len() >= MAX_QUEUE {
            return Err(Status::resource_exhausted(format!("{MAX_QUEUE} campaigns are queued already; try later")));
        }
        let folder = self.campaigns_folder.join(&id);
        let begin = || {
            let lock = store::lock(&self.campaigns_folder)?;
            fs::create_dir(&folder)?;
            let claim = store::try_claim(&folder)?.ok_or(std::io::ErrorKind::AlreadyExists)?;
            drop(lock);
            let state = State { followed: order.job.followed, ..State::default() };
            let campaign = Arc::new(Campaign::new(folder.clone(), claim, state));
            let journal = Journal::create(&campaign.journal())?;
            if self.is_service() {
                // The folder is the promise that no slot will be launched twice.
                File::open(&self.campaigns_folder)?.sync_all()?;
            }
            let ticket = self.machine.take_ticket(&format!("{} for {}", order.job.description, order.controller))?;
            runner::spawn(self.clone(), campaign.clone(), order, ticket, journal)?;
            Ok(campaign)
        };
        let campaign = begin().inspect_err(|_| drop(store::remove(&folder))).map_err(disk_error)?;
        registry.campaigns.insert(id, campaign);
        Ok(())
    }

    pub fn cancel(&self, id: &str) {
        let mut registry = self.registry();
        match registry.campaigns.get(id) {
            Some(campaign) => campaign.interrupt(Ending::Cancelled),
            None => registry.close(id),
        }
    }

    pub fn release(&self, id: &str) -> Result<(), Status> {
        let Ok(campaign) = self.campaign(id) else { return Ok(()) };
        if campaign.state().ending.is_none() {
            return Err(Status::failed_precondition("the campaign has not ended"));
        }
        self.registry().close(id);
        store::remove(&campaign.folder).map_err(disk_error)
    }

    /// Takes no more campaigns, and gives those that it has.
    pub fn stop(&self) -> Vec<Arc<Campaign>> {
        let mut registry = self.registry();
        registry.stopping = true;
        registry.campaigns.values().cloned().collect()
    }
}

impl Registry {
    fn close(&mut self, id: &str) {
        self.campaigns.remove(id);
        self.closed.push_front(id.to_owned());
        self.closed.truncate(REMEMBERED_IDS);
    }
}

/// Marks a new state folder with its format, and leaves alone one that this agent would misread.
fn check_format(state_dir: &Path) -> Result<()> {
    let marker = state_dir.join("format_version");
    match fs::read_to_string(&marker).unwrap_or_default().trim() {
        "" => fs::write(&marker, format!("{STATE_FORMAT}\n"))
            .with_context(|| format!("cannot write {}", marker.display())),
        STATE_FORMAT => Ok(()),
        other => {
            bail!("{} has format {other}, and this agent reads format {STATE_FORMAT}; upgrade it", state_dir.display())
        }
    }
}

pub fn disk_error(error: std::io::Error) -> Status {
    let is_full = matches!(error.kind(), std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded);
    match is_full {
        true => Status::resource_exhausted("the agent's disk is full; free some space under its state folder"),
        false => Status::failed_precondition(format!("the agent cannot use its state folder: {error}")),
    }
}
