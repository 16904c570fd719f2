//! The one lock that all agents of a machine share. It is a first-come queue for whole campaigns, and a gate that
//! keeps hashing and transfers out of every slot. Both are byte-range locks, so a dead holder blocks nobody.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quartet_host::range_lock::{self, Access};

/// Holds the number of the next ticket.
const COUNTER: Range<u64> = 0..8;
/// Whoever waits for the gate holds this, so that neither slots nor transfers starve.
const TURNSTILE: Range<u64> = 8..9;
const GATE: Range<u64> = 9..10;
const FIRST_TICKET: u64 = 16;

/// The newest tickets keep a description in the file.
const DESCRIBED_TICKETS: u64 = 4096;
const DESCRIPTION_BYTES: usize = 256;

/// How long background work may keep a slot waiting.
const BURST: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Machine {
    lock_file: PathBuf,
}

/// A place in the queue, or the gate, for as long as it lives.
pub struct Held(#[expect(dead_code, reason = "closing the file drops its locks")] File);

pub struct Ticket {
    pub number: u64,
    _held: Held,
}

impl Machine {
    pub fn find() -> Result<Self> {
        let lock_file = std::env::var_os("QUARTET_LOCK_FILE").map_or("/dev/shm/quartet.lock".into(), PathBuf::from);
        let machine = Self { lock_file };
        machine.open().with_context(|| {
            format!("cannot open {}; set QUARTET_LOCK_FILE to a writable path", machine.lock_file.display())
        })?;
        Ok(machine)
    }

    fn open(&self) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(rustix::fs::OFlags::NOFOLLOW.bits() as i32);
        // In a sticky folder the kernel refuses O_CREAT on another user's file, so that comes second.
        match options.open(&self.lock_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let file = options.create(true).open(&self.lock_file)?;
                file.set_permissions(Permissions::from_mode(0o666))?;
                Ok(file)
            }
            opened => opened,
        }
    }

    pub fn take_ticket(&self, description: &str) -> io::Result<Ticket> {
        let file = self.open()?;
        range_lock::lock(&file, COUNTER, Access::Exclusive)?;
        let number = next_ticket(&file)?;
        let mut record = description.as_bytes()[..description.floor_char_boundary(DESCRIPTION_BYTES)].to_vec();
        record.resize(DESCRIPTION_BYTES, 0);
        file.write_all_at(&record, description_offset(number))?;
        file.write_all_at(&(number + 1).to_le_bytes(), COUNTER.start)?;
        range_lock::lock(&file, tickets(number..number + 1), Access::Exclusive)?;
        range_lock::unlock(&file, COUNTER)?;
        Ok(Ticket { number, _held: Held(file) })
    }

    /// The live tickets, oldest first, with their descriptions.
    pub fn queue(&self) -> io::Result<Vec<(u64, String)>> {
        let file = self.open()?;
        let end = next_ticket(&file)?;
        let mut queue = Vec::new();
        let mut pending = Vec::from_iter(std::iter::once(0..end));
        while let Some(range) = pending.pop() {
            if range.is_empty() || !range_lock::is_held(&file, tickets(range.clone()))? {
                continue;
            }
            let middle = range.start.midpoint(range.end);
            if middle > range.start {
                pending.extend([middle..range.end, range.start..middle]);
            } else if end - middle > DESCRIBED_TICKETS {
                queue.push((middle, "an earlier campaign".to_owned()));
            } else {
                let mut record = [0; DESCRIPTION_BYTES];
                file.read_exact_at(&mut record, description_offset(middle))?;
                queue.push((middle, String::from_utf8_lossy(&record).trim_end_matches('\0').to_owned()));
            }
        }
        Ok(queue)
    }

    /// Sleeps until the holder of a ticket has gone.
    pub fn await_departure(&self, number: u64) -> io::Result<()> {
        range_lock::lock(&self.open()?, tickets(number..number + 1), Access::Shared)
    }

    /// Waits for background work to pause, and keeps it out.
    pub fn quiet(&self) -> io::Result<Held> {
        self.enter(Access::Exclusive)
    }

    pub fn slot_is_running(&self) -> io::Result<bool> {
        range_lock::is_held(&self.open()?, GATE)
    }

    pub fn between_slots(&self) -> Pass {
        Pass { machine: self.clone(), held: None }
    }

    fn enter(&self, access: Access) -> io::Result<Held> {
        let file = self.open()?;
        range_lock::lock(&file, TURNSTILE, Access::Exclusive)?;
        range_lock::lock(&file, GATE, access)?;
        range_lock::unlock(&file, TURNSTILE)?;
        Ok(Held(file))
    }
}

/// Lets background work run in bursts between slots.
pub struct Pass {
    machine: Machine,
    held: Option<(Held, Instant)>,
}

impl Pass {
    /// Call before each piece of work. Sleeps while a slot runs.
    pub fn admit(&mut self) -> io::Result<()> {
        if self.held.as_ref().is_none_or(|(_, since)| since.elapsed() > BURST) {
            self.leave();
            self.held = Some((self.machine.enter(Access::Shared)?, Instant::now()));
        }
        Ok(())
    }

    /// For another thread. Leave this one first, or a waiting slot would block both.
    pub fn another(&self) -> Self {
        self.machine.between_slots()
    }

    /// Call before waiting for anything.
    pub fn leave(&mut self) {
        self.held = None;
    }

    pub fn pace<R: Read>(&mut self, reader: R) -> impl Read {
        Paced { pass: self, reader }
    }
}

struct Paced<'a, R> {
    pass: &'a mut Pass,
    reader: R,
}

impl<R: Read> Read for Paced<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pass.admit()?;
        self.reader.read(buffer)
    }
}

fn next_ticket(file: &File) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_at(&mut bytes, COUNTER.start)?;
    // Anyone may write the file, and a wild count must not overflow an offset.
    Ok(u64::from_le_bytes(bytes) % (1 << 60))
}

fn tickets(numbers: Range<u64>) -> Range<u64> {
    FIRST_TICKET + numbers.start..FIRST_TICKET + numbers.end
}

fn description_offset(number: u64) -> u64 {
    FIRST_TICKET + number % DESCRIBED_TICKETS * DESCRIPTION_BYTES as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_lists_live_tickets_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let machine = Machine { lock_file: folder.path().join("lock") };
        let mut tickets: Vec<_> = (0..7).map(|n| machine.take_ticket(&format!("job {n}")).unwrap()).collect();
        tickets.retain(|ticket| [1, 2, 6].contains(&ticket.number));
        assert_eq!(machine.queue().unwrap(), [1, 2, 6].map(|n| (n, format!("job {n}"))));
    }
}
