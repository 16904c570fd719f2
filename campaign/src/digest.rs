//! SHA-256, the identity of every file, payload and plan.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Read};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest and the length of a stream.
    pub fn of_reader(reader: impl Read) -> io::Result<(Self, u64)> {
        Self::of_copy(reader, io::sink())
    }

    /// Copies a stream, and gives the digest and the length of what passed.
    pub fn of_copy(mut reader: impl Read, mut writer: impl io::Write) -> io::Result<(Self, u64)> {
        thread_local! {
            // Clearing a new one would cost more than hashing a small file.
            static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
        }
        let (mut hasher, mut length) = (Hasher::default(), 0);
        BUFFER.with_borrow_mut(|buffer| {
            while let read @ 1.. = reader.read(buffer)? {
                hasher.update(&buffer[..read]);
                writer.write_all(&buffer[..read])?;
                length += read as u64;
            }
            Ok((hasher.finish(), length))
        })
    }
}

#[derive(Clone, Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "a SHA-256 digest is 64 hexadecimal digits")
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_length_has_the_digest_of_its_bytes() {
        for length in [0, 1, 256 << 10, 1_000_003] {
            let (bytes, mut copy) = (Vec::from_iter((0..length).map(|index| (index % 251) as u8)), Vec::new());
            assert_eq!(Digest::of_copy(&bytes[..], &mut copy).unwrap(), (Digest::of(&bytes), length as u64));
            assert!(copy == bytes);
        }
        assert!(Digest::of(b"abc").to_string().starts_with("ba7816bf8f01cfea"));
    }
}
