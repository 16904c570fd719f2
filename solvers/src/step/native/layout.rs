//! How the taps are divided between the direct sum and the frequency domain.

use quartet_campaign::workload::step::Shape;

/// A typical last-level cache. It is not read from the host, so that every host does the same arithmetic.
const CACHE_BYTES: usize = 24 << 20;

/// Outputs come in blocks of `block` steps. So do inputs, but their blocks end `lead` steps sooner, which leaves time
/// to multiply the newest one without a burst of work. The `partitions` input blocks that are complete before an
/// output block starts reach it through the frequency domain; later inputs are summed directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// A power of two.
    pub block: usize,
    pub lead: usize,
    pub partitions: usize,
    /// The most taps that a step sums directly.
    pub direct_taps: usize,
}

impl Layout {
    pub const BLOCKS: [usize; 4] = [32, 64, 128, 256];

    pub fn new(block: usize, nh: usize) -> Self {
        // The newest partition is multiplied last, so its share of the block's steps must fit in the lead.
        let partitions = |lead: usize| (nh - 1).saturating_sub(lead).div_ceil(block);
        let lead = (0..block).find(|&lead| (lead + 1) * partitions(lead) >= block).filter(|_| nh > block);
        let lead = lead.unwrap_or(nh - 1);
        Self { block, lead, partitions: partitions(lead), direct_taps: nh.min(lead + block) }
    }

    /// The layout in which these many rows load the fewest values in a step.
    pub fn choose(Shape { np, nh }: Shape, rows: usize, value_bytes: usize) -> Self {
        // In thirds of a load: spectra come from a slower cache than the rest, or from memory.
        let spectrum_cost = if 2 * np * np * nh * value_bytes > CACHE_BYTES { 6 } else { 4 };
        let loads = |layout: &Self| {
            let direct = rows * np * layout.direct_taps.min(layout.lead + layout.block / 2);
            let transforms = 2 * layout.frequencies() * (2 * np + rows + 2);
            let products = 2 * layout.partitions * rows * np * spectrum_cost / 3;
            direct + transforms + products
        };
        let layouts = Self::BLOCKS.map(|block| Self::new(block, nh));
        layouts.into_iter().min_by_key(loads).unwrap_or(layouts[0])
    }

    /// A model no longer than a block needs no transform.
    pub fn frequencies(&self) -> usize {
        if self.partitions == 0 { 0 } else { self.block }
    }
}
