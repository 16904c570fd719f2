//! A test's folder, with the binaries and the cards that it runs on.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};
use std::{env, fs};

use libtest_mimic::Trial;
use serde_json::Value;

use crate::support::{Ran, Running, SOLVERS, Site};

/// The names that one stand-in library answers to. Those without a version are the first that cudarc tries.
const LIBRARIES: [&str; 5] =
    ["libnvrtc.so", "libcublas.so", "libcusparse.so", "libnvToolsExt.so.1", "libnvidia-ml.so.1"];

static HAS_COMPILER: LazyLock<bool> = LazyLock::new(|| Command::new("c++").arg("--version").output().is_ok());

#[derive(Clone, Copy, PartialEq)]
pub enum Hardware {
    /// Three cards of compute capability 9.0 with 16 processors each, unless a test says otherwise.
    Emulated,
    Card,
    Cards,
}

impl Hardware {
    pub fn trial(self, name: &str, test: impl FnOnce(Rig) + Send + 'static) -> Trial {
        let group = ["emulated", "card", "cards"][self as usize];
        let run = move || {
            let libraries = (self == Self::Emulated).then(|| ("LD_LIBRARY_PATH", emulator().display().to_string()));
            test(Rig { site: Site::new(), hardware: self, environment: libraries.into_iter().collect() });
            Ok(())
        };
        Trial::test(format!("{group}::{name}"), run).with_ignored_flag(self != Self::Emulated || !*HAS_COMPILER)
    }
}

pub struct Rig {
    pub site: Site,
    pub hardware: Hardware,
    environment: Vec<(&'static str, String)>,
}

impl Rig {
    pub fn set(&mut self, name: &'static str, value: &str) -> &Self {
        self.environment.push((name, value.to_owned()));
        self
    }

    pub fn fault(&mut self, name: &str) -> &Self {
        self.set("EMULATED_FAULT", name)
    }

    /// `solvers` runs under the words of `QUARTET_TEST_WRAPPER`, such as a sanitizer's.
    pub fn command(&self, binary: &str) -> Command {
        let wrapper = env::var("QUARTET_TEST_WRAPPER").ok().filter(|_| binary == "solvers").unwrap_or_default();
        let path = binaries().join(binary).display().to_string();
        let words = Vec::from_iter(wrapper.split_whitespace().chain([path.as_str()]));
        let mut command = self.site.command(words[0]);
        if self.hardware == Hardware::Emulated {
            command.env_remove("CUDA_VISIBLE_DEVICES");
        }
        command.args(&words[1..]).envs(self.environment.iter().cloned());
        command
    }

    pub fn run(&self, binary: &str, words: &str) -> Ran {
        Running::of(self.command(binary).args(words.split_whitespace())).finish()
    }

    /// Runs `solvers`, with the artifact in `out.json`.
    pub fn solvers(&self, words: &str) -> Ran {
        self.run("solvers", &format!("{words} --output out.json"))
    }

    #[track_caller]
    pub fn artifact(&self, words: &str) -> Value {
        self.solvers(words).expect(0);
        self.site.json("out.json")
    }
}

/// `QUARTET_TEST_BINARIES` names the folder where the binaries were built on another machine.
fn binaries() -> PathBuf {
    env::var_os("QUARTET_TEST_BINARIES").map_or_else(|| Path::new(SOLVERS).with_file_name(""), PathBuf::from)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// The emulated card with this place in PCI order.
pub fn uuid(id: u32) -> String {
    format!("GPU-01234567-89ab-cdef-0123-45678900000{id}")
}

/// Builds the stand-in libraries, once for each version of their sources, and gives their folder.
fn emulator() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/emulator")).unwrap();
        let mut sources = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
        sources.sort();
        let mut version = DefaultHasher::new();
        sources.iter().for_each(|path| fs::read(path).unwrap().hash(&mut version));
        let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("emulator-{:x}", version.finish()));
        if !built.exists() {
            let draft = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            build(&sources, draft.path());
            // Another process may have finished first.
            assert!(fs::rename(draft.path(), &built).is_ok() || built.exists());
        }
        built
    })
}

fn build(sources: &[PathBuf], folder: &Path) {
    let mut compiler = Command::new("c++");
    compiler.args("-std=c++17 -O1 -Wall -Wextra -Werror -shared -fPIC -pthread -Wl,-soname,libcuda.so".split(' '));
    for source in sources {
        fs::copy(source, folder.join(source.file_name().unwrap())).unwrap();
        compiler.args(source.extension().filter(|&extension| extension == "cpp").map(|_| source));
    }
    assert!(compiler.args(["-o", "libcuda.so", "-ldl"]).current_dir(folder).status().unwrap().success());
    LIBRARIES.iter().for_each(|name| std::os::unix::fs::symlink("libcuda.so", folder.join(name)).unwrap());
}
