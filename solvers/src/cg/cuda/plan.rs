//! Chooses the kernel and its geometry from the matrix's size and row lengths and from the card. Nothing is timed.

use crate::cg::system::Matrix;
use crate::cuda::{Geometry, Limits, Source, Span};

const HEADERS: &[(&str, &str)] = &[("solve.cuh", include_str!("solve.cuh")), ("rows.cuh", include_str!("rows.cuh"))];
const DENSE: (&str, &str) = ("dense.cu", include_str!("dense.cu"));
const SPARSE: (&str, &str) = ("sparse.cu", include_str!("sparse.cu"));
const GRID: (&str, &str) = ("grid.cu", include_str!("grid.cu"));
const PHASES: (&str, &str) = ("phases.cu", include_str!("phases.cu"));

const WARP: usize = 32;
/// The largest block whose threads can have all 255 registers.
const BLOCK: usize = 256;
const GRID_BLOCK: usize = 1024;
/// Shared memory for a kernel's sums and exchanges, beside its matrix or vectors.
const SMALL_SHARED: usize = 6 << 10;
const FIRST_WITH_CLUSTERS: u32 = 90;

/// What the kernels are compiled for.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub size: usize,
    /// `None` for a dense matrix.
    pub fill: Option<Fill>,
    pub jacobi: bool,
    pub explicit: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Fill {
    pub entries: usize,
    pub longest_row: usize,
}

impl Fill {
    pub fn of(matrix: &Matrix) -> Option<Self> {
        let Matrix::Sparse(csr) = matrix else { return None };
        Some(Self { entries: csr.nnz(), longest_row: csr.outer_iterator().map(|row| row.nnz()).max().unwrap_or(1) })
    }
}

#[derive(Debug)]
pub struct Plan {
    pub name: &'static str,
    pub source: Source,
    /// Room that the kernel needs beside the vectors.
    pub scratch_bytes: usize,
}

impl Job {
    /// The kernels that could run the whole solve in one launch, the fastest first.
    pub fn whole_solves(self, card: Limits) -> Vec<Plan> {
        let on_chip = self.fill.map_or_else(|| self.dense(card), |fill| self.sparse(fill, card));
        let plans = on_chip.into_iter().chain([self.grid(card)]);
        plans.filter(|plan| card.cooperative || plan.source.geometry.span != Span::Grid).collect()
    }

    /// One launch for each operation, which any card can do.
    pub fn phases(self, card: Limits, library: bool, device_scalars: bool) -> Plan {
        let name = if device_scalars { "phases-device" } else { "phases-host" };
        let lanes = if library { 1 } else { self.lanes() };
        let blocks = self.blocks(lanes, BLOCK, 4 * card.processors);
        let constants =
            [("LANES", lanes), ("WIDTH", 0), ("LIBRARY", library.into()), ("DEVICE_SCALARS", device_scalars.into())];
        self.plan(name, PHASES, geometry(blocks, BLOCK, 0, Span::Block), &constants)
    }

    fn dense(self, card: Limits) -> Option<Plan> {
        /// A thread's registers hold this many entries of A beside its part of the vectors.
        const REGISTER_ENTRIES: usize = 32;
        let plan = |name, geometry, group, rows, shared_rows| {
            self.plan(name, DENSE, geometry, &[("GROUP", group), ("ROWS", rows), ("SHARED_ROWS", shared_rows)])
        };
        if self.size <= 64 {
            return Some(plan("dense-block", geometry(1, WARP * self.size.div_ceil(16), 0, Span::Block), WARP, 16, 0));
        }
        if self.size <= 256 && card.capability >= FIRST_WITH_CLUSTERS {
            let blocks = self.size.div_ceil(4 * BLOCK / WARP).next_power_of_two();
            return Some(plan("dense-cluster", geometry(blocks, BLOCK, 0, Span::Cluster), WARP, 4, 0));
        }
        let columns = Some(self.size.div_ceil(BLOCK)).filter(|&columns| columns <= 8)?;
        let rows = [8, 16, 32].into_iter().find(|&rows| self.size.div_ceil(rows) <= card.processors)?;
        let shared_rows = rows.saturating_sub(REGISTER_ENTRIES / columns);
        let geometry = geometry(self.size.div_ceil(rows), BLOCK, 8 * shared_rows * columns * BLOCK, Span::Grid);
        let scratch_bytes = 2 * 16 * self.size;
        (geometry.shared_bytes <= card.shared_bytes)
            .then(|| Plan { scratch_bytes, ..plan("dense-grid", geometry, BLOCK, rows, shared_rows) })
    }

    fn sparse(self, fill: Fill, card: Limits) -> Option<Plan> {
        // A row takes five registers for each entry and fourteen for the vectors.
        let most_rows = (176 / (5 * fill.longest_row + 14)).min(4);
        let rows_in = |threads: usize| self.size.div_ceil(threads);
        let (name, blocks, threads, span) = if rows_in(WARP) <= most_rows.min(2) {
            ("sparse-warp", 1, WARP, Span::Block)
        } else if rows_in(BLOCK) <= most_rows {
            ("sparse-block", 1, self.size.div_ceil(rows_in(BLOCK)).next_multiple_of(WARP), Span::Block)
        } else {
            let enough =
                |&blocks: &usize| rows_in(blocks * BLOCK) <= if blocks < 8 { most_rows.min(2) } else { most_rows };
            let blocks = [2, 4, 8, 16].into_iter().find(enough).filter(|_| card.capability >= FIRST_WITH_CLUSTERS)?;
            ("sparse-cluster", blocks, BLOCK, Span::Cluster)
        };
        let rows = rows_in(blocks * threads);
        let geometry = geometry(blocks, threads, 2 * 8 * rows * threads, span);
        Some(self.plan(name, SPARSE, geometry, &[("ROWS", rows), ("WIDTH", fill.longest_row)]))
    }

    fn grid(self, card: Limits) -> Plan {
        // Padding pays while the rows are short and about equally long.
        let even = |fill: &Fill| fill.longest_row <= 32 && 2 * fill.longest_row * self.size <= 3 * fill.entries;
        let width = self.fill.filter(even).map_or(0, |fill| fill.longest_row);
        let (name, lanes) = if width > 0 { ("grid-padded", 1) } else { ("grid", self.lanes()) };
        let blocks = self.blocks(lanes, GRID_BLOCK, card.processors);
        let vectors =
            Some(3 * 8 * self.size.div_ceil(blocks)).filter(|bytes| bytes + SMALL_SHARED <= card.shared_bytes);
        let geometry = geometry(blocks, GRID_BLOCK, vectors.unwrap_or(0), Span::Grid);
        let constants =
            [("LANES", lanes), ("WIDTH", width), ("LIBRARY", 0), ("SHARED_VECTORS", vectors.is_some().into())];
        Plan { scratch_bytes: 12 * width * self.size, ..self.plan(name, GRID, geometry, &constants) }
    }

    /// How many threads share a row, so that each has a few entries of an average one.
    fn lanes(self) -> usize {
        self.fill.map_or(WARP, |fill| (fill.entries / self.size / 4).next_power_of_two().min(WARP))
    }

    /// Enough blocks to give each row its lanes, up to `most`, and none that is left without a row.
    fn blocks(self, lanes: usize, threads: usize, most: usize) -> usize {
        self.size.div_ceil(self.size.div_ceil((self.size * lanes).div_ceil(threads).min(most)))
    }

    fn plan(
        self,
        name: &'static str,
        file: (&'static str, &'static str),
        geometry: Geometry,
        constants: &[(&'static str, usize)],
    ) -> Plan {
        let flags = [("SPARSE", self.fill.is_some()), ("JACOBI", self.jacobi), ("EXPLICIT", self.explicit)];
        let constants = [&[("SIZE", self.size)], &flags.map(|(name, set)| (name, set.into()))[..], constants].concat();
        Plan { name, source: Source { file, headers: HEADERS, constants, geometry }, scratch_bytes: 0 }
    }
}

fn geometry(blocks: usize, threads: usize, data_bytes: usize, span: Span) -> Geometry {
    Geometry { blocks, threads, shared_bytes: SMALL_SHARED + data_bytes, span }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cg::cuda::Arguments;
    use crate::cuda::testing::{B200, H100, M60, T4, assert_compiles};

    fn dense(size: usize) -> Job {
        Job { size, fill: None, jacobi: false, explicit: false }
    }

    fn sparse(size: usize, mean_row: usize, longest_row: usize) -> Job {
        Job { fill: Some(Fill { entries: size * mean_row, longest_row }), ..dense(size) }
    }

    /// Each with its kernel and blocks on an H100.
    fn examples() -> [(Job, &'static str, usize); 14] {
        [
            (dense(64), "dense-block", 1),
            (dense(256), "dense-cluster", 8),
            (dense(1024), "dense-grid", 128),
            (dense(2048), "dense-grid", 128),
            (dense(5000), "grid", 132),
            (sparse(64, 4, 5), "sparse-warp", 1),
            (sparse(1024, 4, 5), "sparse-block", 1),
            (sparse(4096, 4, 5), "sparse-cluster", 8),
            (sparse(16384, 4, 5), "sparse-cluster", 16),
            (sparse(4000, 20, 32), "sparse-cluster", 16),
            (sparse(1 << 20, 4, 5), "grid-padded", 132),
            (sparse(1 << 24, 26, 27), "grid-padded", 132),
            (sparse(100_000, 3, 100_000), "grid", 98),
            (sparse(3000, 50, 90), "grid", 47),
        ]
    }

    #[test]
    fn the_kernel_follows_the_matrix() {
        for (job, name, blocks) in examples() {
            let plan = &job.whole_solves(H100)[0];
            assert_eq!((plan.name, plan.source.geometry.blocks), (name, blocks), "{job:?}");
        }
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_compiles_every_kernel() {
        for (index, (job, ..)) in examples().into_iter().enumerate() {
            let job = Job { jacobi: index % 3 != 2, explicit: index % 3 == 2, ..job };
            for card in [H100, [M60, T4, B200][index % 3]] {
                let phases = job.phases(card, index % 2 == 0, card == H100);
                let plans = job.whole_solves(card).into_iter().take(1).chain((index % 5 == 0).then_some(phases));
                plans.for_each(|plan| assert_compiles::<Arguments>(&plan.source, card));
            }
        }
    }

    proptest! {
        #[test]
        fn every_plan_is_within_the_card(
            size in prop_oneof![1usize..300, 1usize..20_000, 1usize..50_000_000],
            rows in prop::option::of((1usize..40, 0usize..40)),
            card in prop::sample::select(vec![M60, T4, H100, B200, Limits { processors: 16, ..H100 }]),
        ) {
            let job = rows.map_or(dense(size), |(mean, more)| sparse(size, mean.min(size), (mean + more).min(size)));
            let whole = job.whole_solves(card);
            prop_assert!(!card.cooperative || !whole.is_empty());
            for plan in whole.into_iter().chain([job.phases(card, false, false)]) {
                let Geometry { blocks, threads, shared_bytes, span } = plan.source.geometry;
                prop_assert!(blocks > 0 && threads % WARP == 0 && (WARP..=1024).contains(&threads));
                prop_assert!(shared_bytes <= card.shared_bytes);
                prop_assert!(span != Span::Grid || (card.cooperative && blocks <= card.processors));
                prop_assert!(span != Span::Cluster || (card.capability >= 90 && (2..=16).contains(&blocks)));
            }
        }
    }
}
