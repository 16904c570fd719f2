//! The journal file of one campaign. It only grows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use quartet_campaign::journal::Entry;

pub struct Journal {
    file: File,
    /// Up to the end of the last whole entry.
    pub length: u64,
}

impl Journal {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::create_new(path)?, length: 0 })
    }

    /// `contents` are those of the entry's files.
    pub fn append<'a>(&mut self, entry: &Entry, contents: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
        let line = entry.line();
        self.file.write_all(&line)?;
        contents.into_iter().try_for_each(|content| self.file.write_all(content))?;
        self.length += line.len() as u64 + entry.attached_bytes();
        Ok(())
    }
}

/// The length of the whole entries that an earlier agent left, and the number of slots among them.
pub fn measure(path: &Path) -> io::Result<(u64, u32)> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut reader = BufReader::new(file);
    let (mut length, mut slots, mut line) = (0, 0, Vec::new());
    loop {
        line.clear();
        reader.read_until(b'\n', &mut line)?;
        let Ok(entry) = serde_json::from_slice::<Entry>(&line) else { return Ok((length, slots)) };
        let end = (length + line.len() as u64).saturating_add(entry.attached_bytes());
        if end > size || !line.ends_with(b"\n") {
            return Ok((length, slots));
        }
        reader.seek_relative(entry.attached_bytes() as i64)?;
        length = end;
        slots += u32::from(matches!(entry, Entry::Slot(_)));
    }
}
