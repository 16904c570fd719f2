//! The solvers that `solvers cg` can time.

use std::str::FromStr;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::Preconditioner;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Candidate {
    Native,
    NativeBlas,
    FaerOut,
    SprsOut,
    NativeCg,
    NativePcg,
    FaerCg,
    FaerPcg,
    FaerLuTotal,
    FaerLuReuse,
    FaerCholeskyTotal,
    FaerCholeskyReuse,
    CudaNative,
    CudaCublas,
}

impl Candidate {
    pub fn is_cuda(self) -> bool {
        matches!(self, Self::CudaNative | Self::CudaCublas)
    }

    /// The preconditioner that the name fixes, whatever the spec says.
    pub fn preconditioner(self) -> Option<Preconditioner> {
        match self {
            Self::NativeCg | Self::FaerCg => Some(Preconditioner::None),
            Self::NativePcg | Self::FaerPcg => Some(Preconditioner::Jacobi),
            _ => None,
        }
    }
}

impl FromStr for Candidate {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::deserialize(StrDeserializer::<Error>::new(name))
            .map_err(|error| error.to_string().replacen("variant", "candidate", 1))
    }
}
