//! How a command ends: its exit code, and the envelope that `--json-out` writes.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::path::Path;

use anyhow::Context;
use quartet_campaign::report::{Report, Verdict};
use quartet_campaign::study::Status;
use serde::Serialize;

pub const PASS: u8 = 0;
pub const REGRESSION: u8 = 1;
pub const BAD_INPUT: u8 = 2;
pub const INCONCLUSIVE: u8 = 3;
pub const FAILED: u8 = 4;

/// Any error converts to bad input, which promises that nothing was run. Later ones go through [`OrFailed`].
pub type Result<T = Exit> = std::result::Result<T, Exit>;

#[derive(Debug, Serialize)]
pub struct Exit {
    pub status: String,
    pub exit_code: u8,
    pub verdict: Option<Verdict>,
    pub paths: BTreeMap<&'static str, String>,
    pub error: Option<String>,
    /// The result, for stdout.
    #[serde(skip)]
    pub output: String,
    #[serde(skip)]
    pub output_has_error: bool,
}

/// What an inconclusive verdict does to the exit code.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Inconclusive {
    /// Exit 3
    #[default]
    Fail,
    /// Exit 0; the verdict stays inconclusive
    Pass,
}

impl Exit {
    pub fn new(status: impl ToString, exit_code: u8, output: impl Into<String>) -> Self {
        Self {
            status: status.to_string(),
            exit_code,
            verdict: None,
            paths: BTreeMap::new(),
            error: None,
            output: output.into(),
            output_has_error: false,
        }
    }

    pub fn ok(output: impl Into<String>) -> Self {
        Self::new("ok", PASS, output)
    }

    /// A failure outranks a regression, which outranks indecision.
    pub fn of(report: &Report, inconclusive: Inconclusive, output: impl Into<String>) -> Self {
        let exit_code = match report.verdict {
            _ if report.status != Status::Complete => FAILED,
            Verdict::Regression => REGRESSION,
            Verdict::Inconclusive if inconclusive == Inconclusive::Fail => INCONCLUSIVE,
            Verdict::Inconclusive | Verdict::Pass => PASS,
        };
        Self { verdict: Some(report.verdict), ..Self::new(report.status, exit_code, output) }
    }

    /// Lists the evidence folder, and those of its files that exist.
    pub fn with_evidence(mut self, folder: &Path) -> Self {
        let files = [("plan", "plan.json"), ("report", "report.json"), ("html", "report.html")];
        let files = files.map(|(key, name)| (key, folder.join(name))).into_iter().filter(|(_, path)| path.exists());
        let paths = files.chain([("output_dir", folder.to_owned())]);
        self.paths.extend(paths.map(|(key, path)| (key, path.display().to_string())));
        self
    }

    /// Prints the result and the error, writes the envelope, and gives the exit code.
    pub fn deliver(self, json_out: Option<&Path>) -> u8 {
        let envelope = format!("{:#}\n", serde_json::json!(self));
        let takes_stdout = json_out == Some(Path::new("-"));
        if takes_stdout {
            tell(&self.output);
        }
        let printed = quartet_manual::print(if takes_stdout { &envelope } else { &self.output }.as_bytes());
        let saved = json_out.filter(|_| !takes_stdout).map_or(Ok(()), |path| {
            std::fs::write(path, envelope).with_context(|| format!("cannot write {}", path.display()))
        });
        let undelivered = printed.map_err(anyhow::Error::from).and(saved).err().map(|error| format!("{error:#}"));
        let is_on_screen = self.output_has_error && (takes_stdout || std::io::stdout().is_terminal());
        for error in self.error.iter().filter(|_| !is_on_screen).chain(&undelivered) {
            tell(&format!("error: {error}"));
        }
        if undelivered.is_some() && self.exit_code != BAD_INPUT { FAILED } else { self.exit_code }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Exit {
    fn from(error: E) -> Self {
        Self { error: Some(format!("{:#}", error.into())), ..Self::new("bad_input", BAD_INPUT, "") }
    }
}

pub trait OrFailed<T> {
    /// Marks an error as a failed campaign or incomplete evidence.
    fn or_failed(self) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrFailed<T> for std::result::Result<T, E> {
    fn or_failed(self) -> Result<T> {
        self.map_err(|error| Exit { status: "failed".into(), exit_code: FAILED, ..error.into().into() })
    }
}

/// Says something on stderr. Any of it may be a user's or a worker's text.
pub fn tell(text: &str) {
    let lines: String = text.lines().map(|line| format!("{}\n", crate::render::plain(line))).collect();
    let _ = std::io::stderr().write_all(lines.as_bytes());
}
