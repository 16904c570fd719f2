//! What a program's first bytes, and its loader's complaints, say about running it.

/// The programs that a `#!` line starts: the interpreter, and the one that `env` would look up.
pub fn interpreters(start: &[u8]) -> Vec<String> {
    let Some(rest) = start.strip_prefix(b"#!") else { return Vec::new() };
    let line = String::from_utf8_lossy(rest.split(|&byte| byte == b'\n').next().unwrap_or_default());
    let mut words = line.split([' ', '\t']).filter(|word| !word.is_empty());
    let first = words.next();
    let looked_up = first
        .filter(|first| first.ends_with("/env"))
        .and_then(|_| words.find(|word| !word.starts_with('-') && !word.contains('=')));
    first.into_iter().chain(looked_up).map(str::to_owned).collect()
}

/// The architecture of a 64-bit ELF file, as `uname -m` spells it.
pub fn architecture(start: &[u8]) -> Option<&'static str> {
    match (start.get(..6)?, start.get(18..20)?) {
        (b"\x7fELF\x02\x01", [62, 0]) => Some("x86_64"),
        (b"\x7fELF\x02\x01", [183, 0]) => Some("aarch64"),
        (b"\x7fELF\x02\x01", [243, 0]) => Some("riscv64"),
        (b"\x7fELF\x02\x01", [21, 0]) => Some("ppc64le"),
        (b"\x7fELF\x02\x02", [0, 22]) => Some("s390x"),
        _ => None,
    }
}

/// What to do when the dynamic loader has refused a program, going by its stderr.
pub fn library_advice(stderr: &str) -> Option<String> {
    let version = |line: &str| Some(line.split_once(": version `")?.1.split_once("' not found")?.0.to_owned());
    let numbers = |name: &String| Vec::from_iter(name.split(['_', '.']).filter_map(|part| part.parse::<u32>().ok()));
    if let Some(newest) = stderr.lines().filter_map(version).max_by_key(numbers) {
        return Some(format!(
            "This program needs {newest}, and the host's library is older. Build it on a system as old as the host, or \
             link it statically."
        ));
    }
    let library = stderr.split_once("error while loading shared libraries: ")?.1.split_once(": cannot open")?.0;
    Some(format!("The host lacks {library}. Install it there, or stage it and name its folder in LD_LIBRARY_PATH."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn env_hides_the_real_interpreter() {
        assert_eq!(interpreters(b"#!/usr/bin/env -S A=1 python3 -u\nprint()"), ["/usr/bin/env", "python3"]);
        assert_eq!(interpreters(b"#! /bin/sh -e\n"), ["/bin/sh"]);
        assert!(interpreters(b"\x7fELF").is_empty());
    }
}
