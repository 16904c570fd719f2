//! One linear system of a benchmark. A generated case is fully defined by its name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_DENSE_SIZE: u64 = 1 << 14;
const MAX_GRID_POINTS: u64 = 1 << 26;
const CONDITION_SCALE: f64 = 100.0;
const DIAGONAL_SCALE: f64 = 20.0;

/// A case. Only `name` is needed; the other fields restate what the name means.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// `dense-N`, `poisson-G`, `poisson-2d-G`, `poisson-3d-G`, `scaled-poisson-2d-G` or `scaled-poisson-3d-G`.
    pub name: String,
    /// The number of unknowns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The top of the ramp on a dense case's diagonal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition_scale: Option<f64>,
    /// Dense when left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// The points along each side of a grid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grid: Option<u64>,
    /// A grid's dimensions; two when left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dimensions: Option<u32>,
    /// The top of the ramp D in `D P D`; unscaled when left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagonal_scale: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Storage {
    Dense,
    Csr,
}

/// The recipe for a generated system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fixture {
    Dense { size: usize, condition_scale: f64 },
    Poisson { grid: usize, dimensions: u32, diagonal_scale: Option<f64> },
}

impl Fixture {
    pub fn named(name: &str) -> Result<Self, String> {
        let stem = name.strip_suffix("-neutral").or_else(|| name.strip_suffix("-large")).unwrap_or(name);
        let unknown = || {
            format!(
                "unknown case {name:?}; write dense-N, poisson-G, poisson-3d-G, scaled-poisson-2d-G or \
                 scaled-poisson-3d-G, with a positive number for N or G"
            )
        };
        let (family, side) = stem.rsplit_once('-').ok_or_else(unknown)?;
        let side = side.parse::<u64>().ok().filter(|&side| side > 0).ok_or_else(unknown)?;
        let (dimensions, diagonal_scale) = match family {
            "dense" if side > MAX_DENSE_SIZE => {
                return Err(format!("{name:?} is past the limit of {MAX_DENSE_SIZE} rows for a dense case"));
            }
            "dense" => return Ok(Self::Dense { size: side as usize, condition_scale: CONDITION_SCALE }),
            "poisson" | "poisson-2d" => (2, None),
            "poisson-3d" => (3, None),
            "scaled-poisson-2d" => (2, Some(DIAGONAL_SCALE)),
            "scaled-poisson-3d" => (3, Some(DIAGONAL_SCALE)),
            _ => return Err(unknown()),
        };
        if side.saturating_pow(dimensions) > MAX_GRID_POINTS {
            return Err(format!("{name:?} is past the limit of {MAX_GRID_POINTS} grid points"));
        }
        Ok(Self::Poisson { grid: side as usize, dimensions, diagonal_scale })
    }

    /// Roughly the memory for the matrix, a solver's own triangle of it, and ten vectors.
    pub fn bytes_to_solve(self) -> u64 {
        let (rows, per_row) = match self {
            Self::Dense { size, .. } => (size, 12 * size),
            Self::Poisson { grid, dimensions, .. } => (grid.pow(dimensions), 16 * (2 * dimensions as usize + 1)),
        };
        (rows * (per_row + 80)) as u64
    }
}

impl Case {
    /// A case known by its name alone.
    pub fn label(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The generated case of this name, with every field spelled out.
    pub fn generated(name: &str) -> Result<Self, String> {
        let case = Self { condition_scale: Some(CONDITION_SCALE), ..Self::label(name) };
        Ok(match Fixture::named(name)? {
            Fixture::Dense { size, .. } => Self { size: Some(size as u64), ..case },
            Fixture::Poisson { grid, dimensions, diagonal_scale } => Self {
                size: Some((grid as u64).pow(dimensions)),
                storage: Some(Storage::Csr),
                grid: Some(grid as u64),
                dimensions: (dimensions != 2).then_some(dimensions),
                diagonal_scale,
                ..case
            },
        })
    }

    /// Spells a generated case out, refusing a field that contradicts its name.
    pub(super) fn completed(&self) -> Result<Self, String> {
        fn agrees<T: PartialEq>(given: Option<T>, meant: Option<T>) -> bool {
            given.is_none() || given == meant
        }
        let full = Self::generated(&self.name)?;
        let fields = [
            ("size", agrees(self.size, full.size)),
            ("condition_scale", agrees(self.condition_scale, full.condition_scale)),
            ("storage", agrees(self.storage, full.storage.or(Some(Storage::Dense)))),
            ("grid", agrees(self.grid, full.grid)),
            ("dimensions", agrees(self.dimensions, full.dimensions.or(Some(2)))),
            ("diagonal_scale", agrees(self.diagonal_scale, full.diagonal_scale.or(Some(1.0)))),
        ];
        match fields.iter().find(|(_, agrees)| !agrees) {
            Some((field, _)) => Err(format!("`{field}` contradicts the name {:?}; leave it out", self.name)),
            None => Ok(full),
        }
    }
}
