//! How a model is laid out on the cards, and how each card's kernels are launched.

use std::ops::Range;

use anyhow::{Result, ensure};
use bytemuck::Pod;
use quartet_campaign::workload::step::Shape;

use crate::cuda::{Geometry, Limits, Source, Span};

/// One pass over H serves this many steps.
pub const PERIOD: usize = 8;
/// The rows that share each load of the history.
const GROUP_ROWS: usize = 4;
const THREADS: usize = 256;
const VECTOR_BYTES: usize = 16;
/// The kernels index a row of H, and three times its length, with 32 bits.
const WIDEST_ROW: usize = 1 << 29;

/// A row of H, which the ring of inputs mirrors.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub ports: usize,
    /// The values in a tap: the ports, padded to whole vectors.
    pub stride: usize,
    /// The taps, padded to whole pairs of periods. The steps of one traversal of the ring.
    pub slots: usize,
    value_bytes: usize,
}

impl Layout {
    pub fn new<T>(Shape { np, nh }: Shape) -> Result<Self> {
        let (stride, slots) = (np.next_multiple_of(VECTOR_BYTES / size_of::<T>()), nh.next_multiple_of(2 * PERIOD));
        ensure!(stride * slots <= WIDEST_ROW, "a GPU takes at most {} taps at np {np}; lower nh", WIDEST_ROW / stride);
        Ok(Self { ports: np, stride, slots, value_bytes: size_of::<T>() })
    }

    pub fn width(self) -> usize {
        self.stride * self.slots
    }

    /// Pads each tap to the stride, and their number to `count`.
    pub fn padded<'a, T: Pod>(self, taps: impl Iterator<Item = &'a [T]>, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count * self.stride];
        values.chunks_mut(self.stride).zip(taps).for_each(|(slot, tap)| slot[..self.ports].copy_from_slice(tap));
        values
    }

    /// Where the ring holds the input of the step at `position`.
    pub fn slot(self, position: usize) -> Range<usize> {
        let start = (self.slots - position) % self.slots * self.stride;
        start..start + self.stride
    }
}

/// Contiguous rows for each card, as even as can be. With more cards than rows, the last cards are left out.
pub fn split(rows: usize, cards: usize) -> Vec<Range<usize>> {
    let cards = cards.min(rows);
    let start = |card: usize| card * (rows / cards) + card.min(rows % cards);
    (0..cards).map(|card| start(card)..start(card + 1)).collect()
}

pub struct Plan {
    pub source: Source,
    /// The values that the tails of two periods take.
    pub tail_values: usize,
}

impl Plan {
    /// Two blocks fit on a processor, and no more are launched, so all of them can stay on the card.
    pub fn new(layout: Layout, rows: usize, card: Limits) -> Self {
        let near_blocks = rows.div_ceil(THREADS / 32).min(card.processors.div_ceil(2));
        let room = 2 * card.processors - near_blocks;
        let groups = rows.div_ceil(GROUP_ROWS);
        let tail_bytes = (layout.slots - 2 * PERIOD) * layout.stride * layout.value_bytes;
        let slices = (room / groups).min(tail_bytes.div_ceil(PERIOD * THREADS * VECTOR_BYTES)).max(1);
        let constants = vec![
            ("BITS", 8 * layout.value_bytes),
            ("PORTS", layout.ports),
            ("STRIDE", layout.stride),
            ("SLOTS", layout.slots),
            ("ROWS", rows),
            ("PERIOD", PERIOD),
            ("GROUP_ROWS", GROUP_ROWS),
            ("SLICES", slices),
            ("NEAR_BLOCKS", near_blocks),
        ];
        let geometry = Geometry {
            blocks: near_blocks + (groups * slices).min(room),
            threads: THREADS,
            shared_bytes: THREADS * layout.value_bytes,
            span: if card.cooperative { Span::Grid } else { Span::Block },
        };
        let source = Source { file: ("step.cu", include_str!("step.cu")), headers: &[], constants, geometry };
        Self { source, tail_values: 2 * PERIOD * rows * PERIOD * slices }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cuda::testing::{B200, H100, M60, T4, assert_compiles};
    use crate::step::gpu::shard::Arguments;

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_compiles_every_kernel() {
        let cases =
            [(1, 512, 1, H100), (128, 2048, 128, H100), (32, 1024, 11, H100), (7, 3, 4, T4), (900, 9, 900, M60)];
        for (np, nh, rows, card) in cases.into_iter().chain([(64, 2048, 64, B200)]) {
            for layout in [Layout::new::<f32>(Shape { np, nh }), Layout::new::<f64>(Shape { np, nh })] {
                assert_compiles::<Arguments>(&Plan::new(layout.unwrap(), rows, card).source, card);
            }
        }
    }

    #[test]
    fn a_row_that_the_kernels_cannot_index_is_refused() {
        assert!(Layout::new::<f32>(Shape { np: 1, nh: 1 << 27 }).is_ok());
        let refusal = Layout::new::<f32>(Shape { np: 1, nh: (1 << 27) + 1 }).unwrap_err();
        assert!(refusal.to_string().contains("at most 134217728 taps"));
    }

    proptest! {
        #[test]
        fn each_row_goes_to_one_card_in_order(rows in 1usize..300, cards in 1usize..17) {
            let ranges = split(rows, cards);
            prop_assert!(ranges.len() == cards.min(rows) && ranges.iter().cloned().flatten().eq(0..rows));
            prop_assert!(ranges.is_sorted_by(|a, b| a.len() >= b.len()));
            prop_assert!(ranges[0].len() - ranges[ranges.len() - 1].len() <= 1);
        }

        #[test]
        fn all_blocks_can_stay_on_the_card(np in 1usize..3000, nh in 1usize..5000, processors in 1usize..200) {
            let plan = Plan::new(Layout::new::<f64>(Shape { np, nh }).unwrap(), np, Limits { processors, ..H100 });
            let near = plan.source.constants.iter().find(|(name, _)| *name == "NEAR_BLOCKS").unwrap().1;
            prop_assert!((near + 1..=2 * processors).contains(&plan.source.geometry.blocks));
        }
    }
}
