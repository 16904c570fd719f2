//! Whether a side ran its own code. If both load one copy from outside their stages, any slowdown passes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use quartet_campaign::frozen::Payload;

/// `root` is the stage's folder on the host, and `loaded` lists what the preflight loaded.
pub fn check(stage: &Payload, root: &str, loaded: &str) -> Result<()> {
    let staged: BTreeSet<_> = stage.files.iter().map(|file| file.path.as_str()).collect();
    let loaded: BTreeSet<_> = loaded.lines().collect();
    let within = |path: &str| path.strip_prefix(root).is_some_and(|rest| rest.starts_with('/'));
    let (inside, outside): (Vec<&str>, Vec<&str>) = loaded.iter().partition(|path| within(path));
    let own: BTreeSet<_> = inside.iter().filter_map(|path| import_name(path, &loaded)).collect();
    let unused = staged.iter().filter_map(|&path| Some((import_name(path, &staged)?, path)));
    let unused: BTreeMap<_, _> = unused.filter(|(name, _)| !own.contains(name)).collect();
    for path in outside.into_iter().filter(|path| !is_standard_library(path)) {
        let Some(shadowed) = import_name(path, &loaded).and_then(|name| unused.get(name)) else { continue };
        let (folder, _) = shadowed.rsplit_once('/').unwrap_or_default();
        if path.ends_with(".py") {
            let top = shadowed.strip_suffix(import_name(shadowed, &staged).unwrap_or_default()).unwrap_or_default();
            bail!(
                "Python imported {path} instead of the staged {shadowed}, so both sides would run the same code; set \
                 \"env\": {{\"PYTHONPATH\": \"{{stage}}/{top}\"}}, and if an editable install still wins, use an \
                 environment without it"
            );
        }
        bail!(
            "{path} was loaded instead of the staged {shadowed}, so both sides would run the same code; link with \
             $ORIGIN in the run path (CMake: -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON), or set \"env\": \
             {{\"LD_LIBRARY_PATH\": \"{{stage}}/{folder}\"}}"
        );
    }
    Ok(())
}

/// The name by which a program asks for this file: a library's without its version, or a module's path from its top
/// package. `files` says which folders are packages.
fn import_name<'a>(path: &'a str, files: &BTreeSet<&str>) -> Option<&'a str> {
    let mut start = path.rfind('/').map_or(0, |slash| slash + 1);
    let end = match path[start..].find(".so.") {
        Some(version) => start + version + ".so".len(),
        None if path.ends_with(".so") || path.ends_with(".py") => path.len(),
        None => return None,
    };
    let is_module = path.ends_with(".py") || !path[start..].starts_with("lib");
    while is_module && start > 0 && files.contains(format!("{}__init__.py", &path[..start]).as_str()) {
        start = path[..start - 1].rfind('/').map_or(0, |slash| slash + 1);
    }
    Some(&path[start..end])
}

/// A staged script called `random.py` does not make Python's own a stray copy.
fn is_standard_library(path: &str) -> bool {
    (path.contains("/lib/python3") || path.contains("/lib64/python3")) && !path.contains("-packages/")
}

#[cfg(test)]
mod tests {
    use quartet_campaign::digest::Digest;
    use quartet_campaign::frozen::File;

    use super::*;

    fn verdict(staged: &[&str], loaded: &[&str]) -> Result<()> {
        let file = |&path: &&str| File { path: path.into(), size: 0, sha256: Digest::of(b""), executable: false };
        check(&Payload::new(String::new(), staged.iter().map(file).collect()), "/stage", &loaded.join("\n"))
    }

    #[test]
    fn a_library_from_the_build_folder_is_refused_under_any_version() {
        assert!(verdict(&["lib/libwork.so.1.2"], &["/build/libwork.so.1"]).is_err());
        assert!(verdict(&["lib/libwork.so.1"], &["/stage/lib/libwork.so.1", "/lib/libc.so.6"]).is_ok());
    }

    #[test]
    fn a_module_is_known_by_its_package() {
        let staged = ["src/pkg/__init__.py", "src/pkg/utils.py", "tools/random.py"];
        let error = verdict(&staged, &["/checkout/src/pkg/__init__.py"]).unwrap_err().to_string();
        assert!(error.contains("{stage}/src/"), "{error}");
        let others =
            ["/env/site-packages/np/__init__.py", "/env/site-packages/np/utils.py", "/usr/lib/python3.12/random.py"];
        assert!(verdict(&staged, &others).is_ok());
    }
}
