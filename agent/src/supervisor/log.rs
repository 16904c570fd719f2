//! One output stream of a worker: all of it up to a limit, and past that its head and its tail.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use quartet_campaign::process::Output;
use rustix::fs::{MemfdFlags, memfd_create};

use super::wire;

/// Small, because the stack that it takes counts toward each later worker's peak memory.
pub const CHUNK: usize = 16 * 1024;

/// The bytes lie in an anonymous file, since on the heap they would count toward the next worker's peak memory.
/// Its first half is the head, and its second half a ring that holds the tail.
pub struct Log {
    file: Option<File>,
    limit: u64,
    written: u64,
}

impl Log {
    pub fn new(limit: u64) -> Self {
        Self { file: None, limit: limit.max(1), written: 0 }
    }

    pub fn output(&self) -> Output {
        Output { bytes: self.written, truncated: self.written > self.limit }
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let offset = self.next_offset();
            let (now, later) = bytes.split_at((self.limit - offset).min(bytes.len() as u64) as usize);
            let file = match &self.file {
                Some(file) => file,
                None => self.file.insert(memfd_create("log", MemfdFlags::CLOEXEC)?.into()),
            };
            file.write_all_at(now, offset)?;
            self.written += now.len() as u64;
            bytes = later;
        }
        Ok(())
    }

    fn next_offset(&self) -> u64 {
        let head = self.limit / 2;
        self.written.checked_sub(head).map_or(self.written, |past_head| head + past_head % (self.limit - head))
    }

    /// Writes what was kept as one frame.
    pub fn send(&self, out: &mut impl Write) -> io::Result<()> {
        if !self.output().truncated {
            out.write_all(&wire::header(self.written))?;
            return self.copy(0..self.written, out);
        }
        let notice = format!("\n[... {} bytes left out ...]\n", self.written - self.limit);
        out.write_all(&wire::header(self.limit + notice.len() as u64))?;
        self.copy(0..self.limit / 2, out)?;
        out.write_all(notice.as_bytes())?;
        self.copy(self.next_offset()..self.limit, out)?;
        self.copy(self.limit / 2..self.next_offset(), out)
    }

    fn copy(&self, range: Range<u64>, out: &mut impl Write) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let mut buffer = [0; CHUNK];
        for offset in range.clone().step_by(CHUNK) {
            let chunk = &mut buffer[..(range.end - offset).min(CHUNK as u64) as usize];
            file.read_exact_at(chunk, offset)?;
            out.write_all(chunk)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn keeps_the_head_and_the_tail(
            limit in 1usize..40,
            writes in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..50), 0..5),
        ) {
            let mut log = Log::new(limit as u64);
            writes.iter().try_for_each(|bytes| log.append(bytes))?;
            let mut frame = Vec::new();
            log.send(&mut frame)?;

            let mut expected = writes.concat();
            let left_out = expected.len().saturating_sub(limit);
            prop_assert_eq!(log.output(), Output { bytes: expected.len() as u64, truncated: left_out > 0 });
            if left_out > 0 {
                let notice = format!("\n[... {left_out} bytes left out ...]\n");
                expected.splice(limit / 2..limit / 2 + left_out, notice.into_bytes());
            }
            prop_assert_eq!(wire::receive_bytes(&frame[..])?, expected);
        }
    }
}
