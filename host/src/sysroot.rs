//! The small text files of `/sys` and `/proc`, on this machine or in a capture of another.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use quartet_campaign::machine::id_list;

pub(crate) const CPUS: &str = "sys/devices/system/cpu";

/// A file that is absent, unreadable or malformed reads as `None`.
#[derive(Clone, Copy)]
pub(crate) struct Sysroot<'a>(pub &'a Path);

impl Sysroot<'_> {
    pub fn live() -> Self {
        Self(Path::new("/"))
    }

    pub fn is_live(self) -> bool {
        self.0 == Self::live().0
    }

    pub fn path(self, file: &str) -> PathBuf {
        self.0.join(file.trim_start_matches('/'))
    }

    pub fn text(self, file: &str) -> Option<String> {
        let bytes = fs::read(self.path(file)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned())
    }

    pub fn number<T: FromStr>(self, file: &str) -> Option<T> {
        self.text(file)?.parse().ok()
    }

    /// A list such as `0-3,8`.
    pub fn list(self, file: &str) -> Option<Vec<u32>> {
        id_list::parse(&self.text(file)?).ok()
    }

    /// A bit mask such as `00000001,0000000f`.
    pub fn mask(self, file: &str) -> Option<Vec<u32>> {
        let mut ids = Vec::new();
        for (index, word) in (0..).zip(self.text(file)?.rsplit(',')) {
            let bits = u32::from_str_radix(word, 16).ok()?;
            ids.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| index * 32 + bit));
        }
        Some(ids)
    }

    /// The entries of `folder` that begin with `prefix`, as sorted paths for the other methods.
    pub fn entries(self, folder: &str, prefix: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut paths: Vec<_> =
            names.filter(|name| name.starts_with(prefix)).map(|n| format!("{folder}/{n}")).collect();
        paths.sort();
        paths
    }

    /// Where cgroup v2 is mounted, or with `controller`, the v1 hierarchy that has it.
    pub fn cgroup_mount(self, controller: Option<&str>) -> Option<String> {
        self.text("proc/mounts")?.lines().find_map(|line| {
            let [_, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            let found = match controller {
                Some(controller) => kind == "cgroup" && options.split(',').any(|option| option == controller),
                None => kind == "cgroup2",
            };
            found.then(|| point.to_owned())
        })
    }
}

/// The rest of the first line that begins with `key`, without the `:`, `=` or space between them.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    const SEPARATORS: [char; 4] = [':', '=', ' ', '\t'];
    let rest = text.lines().find_map(|line| line.strip_prefix(key).filter(|rest| rest.starts_with(SEPARATORS)))?;
    Some(rest.trim_start_matches(SEPARATORS))
}

#[cfg(test)]
pub(crate) fn fixture(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in files {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}
