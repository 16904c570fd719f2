//! Why a command ended early, and the exit code that says so.

use std::fmt;
use std::process::ExitCode;

pub const FAILED: u8 = 4;

#[derive(Debug)]
pub enum Failure {
    /// The request or one of its files is wrong.
    BadInput(anyhow::Error),
    /// The run went wrong. Any error converts to this with `?`.
    Failed(anyhow::Error),
}

impl Failure {
    pub fn bad_input(error: impl Into<anyhow::Error>) -> Self {
        Self::BadInput(error.into())
    }

    pub fn code(&self) -> u8 {
        match self {
            Self::BadInput(_) => 2,
            Self::Failed(_) => FAILED,
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(self.code())
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::BadInput(error) | Self::Failed(error)) = self;
        write!(formatter, "{error:#}")
    }
}
