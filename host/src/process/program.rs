//! Finds a worker's program, and explains why the kernel would not execute it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};

/// Looks `argv[0]` up as a shell in `cwd` would, with the `PATH` of `env`.
pub fn find(argv: &[OsString], env: &[(OsString, OsString)], cwd: &Path) -> io::Result<PathBuf> {
    let name = argv.first().ok_or_else(|| io::Error::other("its command is empty"))?;
    let cwd = std::path::absolute(cwd)?;
    if name.as_bytes().contains(&b'/') {
        return Ok(cwd.join(name));
    }
    let path = env.iter().find(|(variable, _)| variable == "PATH").map(|(_, path)| path.clone()).unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).map(|folder| cwd.join(folder).join(name));
    candidates.find(|file| is_executable(file)).ok_or_else(|| {
        io::Error::other(format!("there is no program {name:?} in its PATH ({}); give a path to it", path.display()))
    })
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// The kernel's error misleads: it says "no such file" of a program that exists, when its loader does not.
pub fn explain(program: &Path, errno: i32) -> String {
    let mut head = Vec::new();
    if program.is_file() {
        File::open(program).and_then(|file| file.take(1 << 16).read_to_end(&mut head)).ok();
    }
    let on_noexec_mount = || statvfs(program).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC));
    let cause = match errno {
        libc::ENOENT if !program.exists() => Some("does not exist".into()),
        libc::ENOENT | libc::ENOEXEC => flaw(&head, errno),
        libc::EACCES if program.is_dir() => Some("is a folder".into()),
        libc::EACCES if program.is_file() && !is_executable(program) => Some("is not executable; chmod +x it".into()),
        libc::EACCES if on_noexec_mount() => Some("is on a file system mounted noexec; use another".into()),
        _ => None,
    };
    let cause = cause.unwrap_or_else(|| format!("cannot be executed: {}", io::Error::from_raw_os_error(errno)));
    format!("{} {cause}", program.display())
}

fn flaw(head: &[u8], errno: i32) -> Option<String> {
    let host = std::env::consts::ARCH;
    if let Some(script) = head.strip_prefix(b"#!") {
        let line = String::from_utf8_lossy(script.split(|&byte| byte == b'\n').next()?);
        return Some(match line.split([' ', '\t']).find(|word| !word.is_empty())? {
            name if name.ends_with('\r') => "has Windows line endings; save it with LF".into(),
            name => format!("needs the interpreter {name:?}, which this host cannot run"),
        });
    }
    if !head.starts_with(b"\x7fELF") {
        return Some(match head {
            [0xef, 0xbb, 0xbf, ..] => "begins with a byte order mark; save it without one".into(),
            [0xcf, 0xfa, 0xed, 0xfe, ..] | [b'M', b'Z', ..] => "is built for macOS or Windows, not Linux".into(),
            _ => "is neither a Linux program nor a script that begins with #!".into(),
        });
    }
    match architecture(head) {
        Some(built) if built != host => Some(format!("is built for {built}, but this host is {host}")),
        _ if errno == libc::ENOENT => Some(format!(
            "needs the loader {:?}, which this host lacks; link it statically, or build it for this host's C library",
            loader(head)?
        )),
        _ => None,
    }
}

/// A little-endian field of an ELF file.
fn number(elf: &[u8], offset: usize, width: usize) -> Option<usize> {
    Some(elf.get(offset..)?.get(..width)?.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
}

fn architecture(elf: &[u8]) -> Option<&'static str> {
    let machines = [(3, "x86"), (21, "powerpc64"), (40, "arm"), (62, "x86_64"), (183, "aarch64"), (243, "riscv64")];
    let machine = number(elf, 18, 2)?;
    machines.into_iter().find(|(code, _)| *code == machine).map(|(_, name)| name)
}

/// The contents of a 64-bit file's `PT_INTERP` segment.
fn loader(elf: &[u8]) -> Option<String> {
    let (table, entry_size, entries) = (number(elf, 32, 8)?, number(elf, 54, 2)?, number(elf, 56, 2)?);
    let mut headers = (0..entries).map_while(|index| elf.get(table..)?.get(index * entry_size..));
    let header = headers.find(|header| number(header, 0, 4) == Some(libc::PT_INTERP as usize))?;
    let name = std::ffi::CStr::from_bytes_until_nul(elf.get(number(header, 8, 8)?..)?).ok()?;
    Some(name.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_damaged_program_never_panics(tail in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..200)) {
            let explained = flaw(&[b"\x7fELF", &tail[..]].concat(), libc::ENOENT);
            prop_assert!(explained.is_none_or(|text| text.starts_with("is built for") || text.starts_with("needs")));
        }
    }
}
