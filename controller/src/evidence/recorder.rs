//! Turns an agent's journal stream into files. An entry's line is written last, so a line on disk means that its
//! files are there too, and a controller that is killed at any point can be followed by another.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use quartet_campaign::digest::Digest;
use quartet_campaign::journal::{Ending, Entry, MAX_LINE_BYTES, MAX_LOG_BYTES, MAX_OUTPUT_BYTES};

use super::Evidence;
use super::replay::{self, JOURNAL};
use crate::audit::{Audit, Files};

/// An output folder, and two logs that carry samples, with room for the notes in them.
const MAX_ATTACHED_BYTES: u64 = 3 * MAX_OUTPUT_BYTES + 16 * MAX_LOG_BYTES;

pub struct Recorder<'a> {
    evidence: &'a Evidence,
    folder: PathBuf,
    /// Exists from the moment that the agent has accepted the job.
    journal: Option<File>,
    /// How much of the agent's stream is on disk.
    stored: u64,
    /// The stream from there on.
    pending: Vec<u8>,
    /// The entry at the start of `pending` and the length of its line, while its files are arriving.
    head: Option<(Entry, usize)>,
}

pub struct Record {
    pub entry: Entry,
    pub files: Files,
    line: Vec<u8>,
}

impl<'a> Recorder<'a> {
    /// Picks up where an earlier controller stopped, with the audit of what it stored.
    pub fn open(evidence: &'a Evidence, host: &str) -> Result<(Self, Audit<'a>)> {
        let replayed = replay::host(evidence, host)?;
        let folder = evidence.host_folder(host);
        let mut recorder =
            Self { evidence, folder, journal: None, stored: replayed.streamed, pending: Vec::new(), head: None };
        if recorder.folder.join(JOURNAL).exists() {
            recorder.journal()?.set_len(replayed.whole_lines)?;
        }
        Ok((recorder, replayed.audit))
    }

    pub fn is_accepted(&self) -> bool {
        self.journal.is_some()
    }

    pub fn accept(&mut self) -> Result<()> {
        self.journal().map(drop)
    }

    /// How much of the stream has arrived.
    pub fn offset(&self) -> u64 {
        self.stored + self.pending.len() as u64
    }

    /// Forgets a partial entry, to have it sent again.
    pub fn rewind(&mut self) {
        (self.pending, self.head) = (Vec::new(), None);
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// The next whole entry. Nothing in it is trusted before it has been checked here.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        if self.head.is_none() {
            let Some(end) = self.pending.iter().position(|&byte| byte == b'\n') else {
                ensure!(self.pending.len() <= MAX_LINE_BYTES, "an entry is too long");
                return Ok(None);
            };
            let entry: Entry = serde_json::from_slice(&self.pending[..end])?;
            ensure!(entry.attached_bytes() <= MAX_ATTACHED_BYTES, "a launch's files are too large");
            ensure!(!matches!(entry, Entry::Ended(_)), "it ends early");
            replay::check_paths(&entry)?;
            self.head = Some((entry, end + 1));
        }
        let has_arrived =
            |(entry, line): &mut (Entry, usize)| self.pending.len() >= *line + entry.attached_bytes() as usize;
        let Some((entry, line)) = self.head.take_if(has_arrived) else { return Ok(None) };
        let (mut files, mut start) = (Files::new(), line);
        for file in entry.files() {
            let content = &self.pending[start..start + file.size as usize];
            if Digest::of(content) != file.sha256 {
                bail!("{:?} does not match its digest", file.path);
            }
            files.insert(file.path.clone(), content.to_vec());
            start += content.len();
        }
        let line = self.pending[..line].to_vec();
        self.pending.drain(..start);
        Ok(Some(Record { entry, files, line }))
    }

    /// Only for a record that the audit has taken, which puts it in the schedule.
    pub fn store(&mut self, record: &Record) -> Result<()> {
        for (name, content) in &record.files {
            let path = self.folder.join(replay::launch_folder(&self.evidence.plan, &record.entry)?).join(name);
            let written =
                fs::create_dir_all(path.parent().unwrap_or(&self.folder)).and_then(|()| fs::write(&path, content));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.append(&record.line)?;
        self.stored += record.line.len() as u64 + record.entry.attached_bytes();
        Ok(())
    }

    pub fn end(&mut self, ending: Ending) -> Result<()> {
        self.append(&Entry::Ended(ending).line())
    }

    fn append(&mut self, line: &[u8]) -> Result<()> {
        let written = self.journal()?.write_all(line);
        written.with_context(|| format!("cannot write {}", self.folder.join(JOURNAL).display()))
    }

    fn journal(&mut self) -> Result<&mut File> {
        let journal = match self.journal.take() {
            Some(journal) => journal,
            None => fs::create_dir_all(&self.folder)
                .and_then(|()| File::options().append(true).create(true).open(self.folder.join(JOURNAL)))
                .with_context(|| format!("cannot write to {}", self.folder.display()))?,
        };
        Ok(self.journal.insert(journal))
    }
}
