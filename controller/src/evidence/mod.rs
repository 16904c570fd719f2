//! The evidence folder, from which every report is computed.
//!
//! ```text
//! source.json  plan.json  manifest.json  report.json  report.html  SHA256SUMS
//! hosts/NAME/journal.jsonl
//! hosts/NAME/SLOT-CONFIGURATION/LAUNCH-SIDE/{stdout, stderr, output/...}
//! ```

mod lock;
mod recorder;
mod replay;
mod seal;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use quartet_campaign::digest::Digest;
use quartet_campaign::frozen::{FORMAT_VERSION, Frozen};
use quartet_campaign::study::Status;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::lock::Lock;
pub use self::recorder::Recorder;
pub use self::replay::JOURNAL;

const SOURCE: &str = "source.json";
const PLAN: &str = "plan.json";
const MANIFEST: &str = "manifest.json";

pub struct Evidence {
    pub folder: PathBuf,
    pub plan: Frozen,
    pub manifest: Manifest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub status: Status,
    pub campaign_id: String,
    pub plan_sha256: Digest,
    /// The fleet file, for `attach`. A local run has none.
    pub fleet: Option<PathBuf>,
    pub controller_version: String,
    pub frozen_at: String,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
}

impl Evidence {
    pub fn is_in(folder: &Path) -> bool {
        folder.join(MANIFEST).exists()
    }

    /// Writes a frozen plan into a folder that holds nothing else.
    pub fn create(folder: &Path, plan: Frozen, source: &str) -> Result<Self> {
        let bytes = pretty(&plan)?;
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            status: Status::Planned,
            campaign_id: uuid::Uuid::new_v4().to_string(),
            plan_sha256: Digest::of(&bytes),
            fleet: None,
            controller_version: env!("CARGO_PKG_VERSION").into(),
            frozen_at: now(),
            started_at: None,
            ended_at: None,
        };
        let evidence = Self { folder: folder.to_owned(), plan, manifest };
        let written = evidence.write(SOURCE, source.as_bytes()).and_then(|()| evidence.write(PLAN, &bytes));
        let undo = |_: &_| [SOURCE, PLAN].into_iter().for_each(|name| drop(fs::remove_file(folder.join(name))));
        written.and_then(|()| evidence.save_manifest()).inspect_err(undo)?;
        Ok(evidence)
    }

    /// The plan as its author wrote it.
    pub fn source(&self) -> Result<String> {
        crate::text::read(&self.folder.join(SOURCE), crate::text::MAX_PLAN_BYTES)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        let read =
            |name| fs::read(folder.join(name)).with_context(|| format!("cannot read {}", folder.join(name).display()));
        let (manifest, plan) = (read(MANIFEST)?, read(PLAN)?);
        let Versioned { format_version } = parse(&manifest, &folder.join(MANIFEST))?;
        ensure!(
            format_version == FORMAT_VERSION,
            "{} has format {format_version}, and this controller reads format {FORMAT_VERSION}; upgrade it",
            folder.display()
        );
        let manifest: Manifest = parse(&manifest, &folder.join(MANIFEST))?;
        let path = folder.join(PLAN);
        ensure!(Digest::of(&plan) == manifest.plan_sha256, "{} has changed since it was frozen", path.display());
        let plan: Frozen = parse(&plan, &path)?;
        ensure!(plan.is_consistent(), "{} refers to parts that it does not have", path.display());
        Ok(Self { folder: folder.to_owned(), plan, manifest })
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.manifest.status, Status::Planned | Status::Running)
    }

    pub fn start(&mut self, fleet: Option<PathBuf>) -> Result<()> {
        self.manifest = Manifest { status: Status::Running, fleet, started_at: Some(now()), ..self.manifest.clone() };
        self.save_manifest()
    }

    /// Two hosts of one campaign may share an agent's state folder, so each has its own.
    pub fn job_id(&self, host: &str) -> String {
        format!("{:.32}", Digest::of(format!("{} {host}", self.manifest.campaign_id).as_bytes()))
    }

    /// For those who queue behind this campaign.
    pub fn description(&self) -> String {
        let name = self.folder.file_name().unwrap_or(self.folder.as_os_str());
        format!("{} `{}` from {}", self.plan.mode, name.display(), hostname())
    }

    /// Flushes everything to the disk.
    pub fn sync(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(fs::File::open(&self.folder)?)?)
    }

    pub fn host_folder(&self, host: &str) -> PathBuf {
        self.folder.join(host_path(host))
    }

    fn save_manifest(&self) -> Result<()> {
        self.write(MANIFEST, &pretty(&self.manifest)?)
    }

    /// Replaces a file whole or not at all.
    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.folder.join(name);
        let write = || {
            let shared = std::os::unix::fs::PermissionsExt::from_mode(0o666);
            let mut file = tempfile::Builder::new().permissions(shared).tempfile_in(&self.folder)?;
            file.as_file_mut().write_all(bytes)?;
            anyhow::Ok(file.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

fn host_path(host: &str) -> String {
    format!("hosts/{host}")
}

fn pretty(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec_pretty(value)?;
    bytes.push(b'\n');
    Ok(bytes)
}

fn parse<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T> {
    serde_json::from_slice(bytes).with_context(|| format!("{} is damaged", path.display()))
}

fn now() -> String {
    jiff::Timestamp::now().to_string()
}

fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
