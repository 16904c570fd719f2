//! The folders that workers use. They keep their paths from launch to launch, and are emptied in between.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quartet_campaign::journal::{LOADED, MAX_LOG_BYTES, MAX_OUTPUT_BYTES, MAX_OUTPUT_FILES, OUTPUT};
use quartet_proto::Command;
use walkdir::WalkDir;

use super::{Order, environment, loads};
use crate::store::{self, Tree};
use crate::supervisor::Launch;

pub fn workspace_of(campaign: &Path) -> PathBuf {
    campaign.join("run")
}

pub struct Workspace<'a> {
    order: &'a Order,
    /// Two workers are alive when they take turns.
    seats: [Seat; 2],
    caches: PathBuf,
}

struct Seat {
    work: PathBuf,
    output: PathBuf,
    scratch: PathBuf,
    is_used: bool,
    /// Whether the last launch left its working folder for the next.
    is_prepared: bool,
}

impl Seat {
    fn folders(&self) -> [&PathBuf; 3] {
        [&self.work, &self.output, &self.scratch]
    }

    fn tidy(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.is_used) {
            return Ok(());
        }
        self.folders().into_iter().skip(self.is_prepared.into()).try_for_each(|folder| empty(folder))
    }
}

impl<'a> Workspace<'a> {
    pub fn create(campaign: &Path, order: &'a Order) -> io::Result<Self> {
        let root = workspace_of(campaign);
        let seats = ["0", "1"].map(|seat| root.join(seat)).map(|seat| Seat {
            work: seat.join("work"),
            output: seat.join("output"),
            scratch: seat.join("scratch"),
            is_used: false,
            is_prepared: false,
        });
        let workspace = Self { order, seats, caches: root.join("cache") };
        workspace.folders().iter().try_for_each(fs::create_dir_all)?;
        order.job.commands.iter().try_for_each(|command| fs::create_dir_all(workspace.cache(command)))?;
        Ok(workspace)
    }

    fn cache(&self, command: &Command) -> PathBuf {
        self.caches.join(format!("{:05}", command.cache))
    }

    /// All that a worker may use inside the agent's state folder.
    pub fn folders(&self) -> Vec<PathBuf> {
        let own = self.seats.iter().flat_map(Seat::folders).chain([&self.caches]).cloned();
        own.chain(self.order.payloads.trees.iter().map(Tree::root)).collect()
    }

    /// Does ahead of time what the next launch would have to.
    pub fn tidy(&mut self) -> io::Result<()> {
        self.seats.iter_mut().try_for_each(Seat::tidy)
    }

    pub fn prepare(&mut self, seat: usize, command: u32) -> io::Result<Launch> {
        let taken = &mut self.seats[seat];
        taken.tidy()?;
        (taken.is_used, taken.is_prepared) = (true, self.order.job.commands[command as usize].prepares);
        Ok(self.launch(seat, command))
    }

    fn launch(&self, seat: usize, command: u32) -> Launch {
        let (seat, placement) = (&self.seats[seat], &self.order.placements[command as usize]);
        let command = &self.order.job.commands[command as usize];
        let lookup = |name: &str| {
            let path = match name {
                "output" => seat.output.join("result.json"),
                "output_dir" => seat.output.clone(),
                "scratch" => seat.scratch.clone(),
                "cache" => self.cache(command),
                tree => self.order.payloads.trees[*command.trees.get(tree)? as usize].root(),
            };
            Some(path.display().to_string())
        };
        let expand = |text: &str| environment::expand(text, lookup);
        let mut env = environment::build(command, &seat.work, expand);
        if command.trace_loads {
            loads::trace(&mut env, &seat.scratch);
        }
        Launch {
            argv: command.argv.iter().map(|word| expand(word).into()).collect(),
            env: env.into_iter().collect(),
            cwd: if command.cwd.is_empty() { seat.work.clone() } else { expand(&command.cwd).into() },
            placement: placement.clone(),
            timeout: Duration::from_millis(command.timeout_ms),
            memory_limit: command.memory_limit_bytes,
            log_limit: if command.whole_stdout { MAX_OUTPUT_BYTES } else { MAX_LOG_BYTES },
        }
    }

    /// The files that a launch returns, by their paths in the journal.
    pub fn collect(&self, seat: usize, command: u32) -> Result<Vec<(String, Vec<u8>)>> {
        let Seat { output, scratch, .. } = &self.seats[seat];
        let (mut files, mut total) = (Vec::new(), 0);
        if self.order.job.commands[command as usize].trace_loads {
            files.push((LOADED.to_owned(), loads::collect(&self.launch(seat, command), scratch)));
        }
        for entry in WalkDir::new(output).follow_root_links(false).sort_by_file_name() {
            let entry = entry.context("cannot read the worker's output folder")?;
            if !entry.file_type().is_file() {
                continue;
            }
            total += entry.metadata()?.len();
            ensure!(
                total <= MAX_OUTPUT_BYTES && files.len() < MAX_OUTPUT_FILES,
                "the worker's output is past the limit of {} MiB in {MAX_OUTPUT_FILES} files; write bulky data to \
                 its working folder",
                MAX_OUTPUT_BYTES >> 20
            );
            let name = entry.path().strip_prefix(output)?;
            let name = name.to_str().with_context(|| format!("the name of the output {name:?} is not UTF-8"))?;
            ensure!(name.len() <= 2000, "an output's path is longer than 2,000 bytes; shorten it");
            let content = fs::read(entry.path()).with_context(|| format!("cannot read the output {name:?}"))?;
            files.push((format!("{OUTPUT}{name}"), content));
        }
        Ok(files)
    }
}

/// The folder itself stays if it can, since the sandbox knows it by its inode.
fn empty(folder: &Path) -> io::Result<()> {
    if fs::symlink_metadata(folder).is_ok_and(|stat| stat.is_dir())
        && fs::read_dir(folder)
            .and_then(|mut entries| entries.try_for_each(|entry| store::remove(&entry?.path())))
            .is_ok()
    {
        return Ok(());
    }
    store::remove(folder)?;
    fs::create_dir_all(folder)
}
