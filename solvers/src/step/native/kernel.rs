//! One step of the native provider.

use std::array::from_fn;
use std::hint::select_unpredictable;
use std::io;
use std::ops::Range;

use aligned_vec::AVec;
use bytemuck::{Zeroable, cast_slice};
use pulp::Simd;

use super::coefficients::{Band, Coefficients, waves};
use super::layout::Layout;
use crate::step::engine::{Action, Engine, aligned};
use crate::step::model::Model;
use crate::step::real::{Real, lanes};

pub const SMALL_BLOCK: usize = Layout::BLOCKS[0];

/// `TILE` rows are computed together. `SMALL` promises that one tile is the whole model and that there are
/// [`SMALL_BLOCK`] frequencies, so that the loops unroll: such a step is over in a few dozen cycles.
pub struct Native<T: Real, S: Simd, const TILE: usize, const SMALL: bool> {
    simd: S,
    layout: Layout,
    bands: usize,
    ports: usize,
    tiles: usize,
    /// With `SMALL`, tap 0, which is applied apart: a register cannot be loaded at once from a value just stored.
    first_tap: [[T; TILE]; TILE],
    coefficients: Coefficients<T, S, TILE>,
    waves: AVec<Band<T, S>>,
    history: History<T, S>,
    saved: History<T, S>,
}

/// Pairs hold this output block's part and the next one's, and change places every block.
#[derive(Clone)]
struct History<T: Real, S: Simd> {
    /// A pair of the inputs that are summed directly, newest first; after each, a register of zeros.
    recent: AVec<T>,
    /// A ring of input spectra, `[block][band][input]`.
    inputs: AVec<Band<T, S>>,
    /// A pair of output spectra, `[band][row]`.
    outputs: AVec<Band<T, S>>,
    at: Position,
}

#[derive(Clone, Copy, Default)]
struct Position {
    /// Steps since the start.
    clock: usize,
    /// Where in the ring the newest input block is being transformed.
    filling: usize,
    /// Where in the ring the next product's input band lies. A product is one partition, band and tile.
    source: usize,
    /// The next product's band and tile, and its tile alone.
    target: usize,
    tile: usize,
}

/// What one step needs to know. With `SMALL`, the sizes are constants.
#[derive(Clone, Copy)]
struct Now {
    block: usize,
    bands: usize,
    ports: usize,
    tiles: usize,
    /// The step within the output block.
    phase: usize,
    /// Which of each pair is this block's.
    side: usize,
}

/// The `index`-th run of `length` values.
#[inline(always)]
fn run(index: usize, length: usize) -> Range<usize> {
    index * length..(index + 1) * length
}

/// Without a branch, because a rare one would make its step the slowest.
#[inline(always)]
fn wrap(index: usize, length: usize) -> usize {
    select_unpredictable(index >= length, index.wrapping_sub(length), index)
}

impl<T: Real, S: Simd, const TILE: usize, const SMALL: bool> Native<T, S, TILE, SMALL> {
    /// The first tap of the direct sum.
    const FROM: usize = SMALL as usize;

    pub fn new(simd: S, model: &Model<T>, rows: Range<usize>, layout: Layout) -> io::Result<Self> {
        let (ports, lanes, tiles) = (model.shape.np, lanes::<T, S>(), rows.len().div_ceil(TILE));
        let (bands, ring) = (layout.frequencies() / lanes, layout.partitions + 1);
        let history = History {
            recent: aligned(2 * ((layout.lead + layout.block) * ports + lanes)),
            inputs: aligned(ring * bands * ports),
            outputs: aligned(2 * bands * tiles * TILE),
            // The block after the one being filled is the spare, and the one after that the oldest.
            at: Position { source: 2 % ring * bands * ports, ..Position::default() },
        };
        let first_tap = from_fn(|row| from_fn(|port| if SMALL { model.row(row)[port] } else { T::ZERO }));
        let (coefficients, waves) = (Coefficients::new(simd, model, rows, layout, Self::FROM)?, waves::<T, S>(layout));
        Ok(Self { simd, layout, bands, ports, tiles, first_tap, coefficients, waves, saved: history.clone(), history })
    }

    #[inline(always)]
    fn now(&self) -> Now {
        let (block, bands, ports, tiles) = match SMALL {
            true => (SMALL_BLOCK, SMALL_BLOCK / lanes::<T, S>(), TILE, 1),
            false => (self.layout.block, self.bands, self.ports, self.tiles),
        };
        let clock = self.history.at.clock;
        Now { block, bands, ports, tiles, phase: clock & (block - 1), side: usize::from(clock & block != 0) }
    }

    /// Where this step's input lies among the recent inputs of this block, or of the next.
    #[inline(always)]
    fn slot(&self, Now { block, ports, phase, side, .. }: Now, next: bool) -> usize {
        let next = usize::from(next);
        (side ^ next) * (self.history.recent.len() / 2) + ((next + 1) * block - 1 - phase) * ports
    }

    /// The direct sum over the recent inputs, plus this phase of the block's inverse transform.
    #[inline(always)]
    fn output(&self, now: Now, u: &[T], y: &mut [T]) {
        let (simd, Now { bands, ports, tiles, phase, side, .. }) = (self.simd, now);
        let taps = self.layout.direct_taps.min(self.layout.lead + phase + 1) - Self::FROM;
        let registers = (taps * ports).div_ceil(lanes::<T, S>());
        let recent = &self.history.recent[self.slot(now, false) + Self::FROM * ports..];
        let recent: &[T::Vector<S>] = cast_slice(&recent[..registers * lanes::<T, S>()]);
        let waves = &self.waves[run(phase, bands)];
        let spectra = &self.history.outputs.as_chunks::<TILE>().0[run(side, bands * tiles)];
        let y = if SMALL { &mut y[..TILE] } else { y };
        for (tile, y) in y.chunks_mut(TILE).enumerate() {
            let mut older = [Band::<T, S>::zeroed(); TILE];
            for (band, wave) in waves.iter().enumerate() {
                for (sum, spectrum) in older.iter_mut().zip(&spectra[band * tiles + tile]) {
                    sum[0] = T::add_product(simd, sum[0], spectrum[0], wave[0]);
                    sum[1] = T::add_product(simd, sum[1], spectrum[1], wave[1]);
                }
            }
            let mut newer = [T::Vector::<S>::zeroed(); TILE];
            // The newest inputs come last, since they have only just been stored.
            for (taps, &inputs) in self.coefficients.direct(tile, registers).iter().zip(recent).rev() {
                for (sum, &taps) in newer.iter_mut().zip(taps) {
                    *sum = T::add_product(simd, *sum, taps, inputs);
                }
            }
            for (row, (newer, [re, im])) in newer.into_iter().zip(older).enumerate() {
                if let Some(y) = y.get_mut(row) {
                    *y = T::sum_lanes(simd, T::add_vectors(simd, newer, T::add_vectors(simd, re, im)));
                    if SMALL {
                        let first = &self.first_tap[row];
                        *y = *y + (1..TILE).fold(first[0] * u[0], |sum, port| sum + first[port] * u[port]);
                    }
                }
            }
        }
    }

    /// Adds this input's term to its block's transform.
    #[inline(always)]
    fn transform(&mut self, now: Now, u: &[T]) {
        let (simd, Now { block, bands, ports, .. }) = (self.simd, now);
        let phase = (now.phase + self.layout.lead) & (block - 1);
        if phase < self.layout.lead {
            let slot = self.slot(now, true);
            self.history.recent[slot..][..ports].copy_from_slice(u);
        }
        let History { inputs, at, .. } = &mut self.history;
        let spectrum = &mut inputs[at.filling..][..bands * ports];
        for (band, wave) in self.waves[run(phase, bands)].iter().enumerate() {
            for (port, sum) in spectrum[run(band, ports)].iter_mut().enumerate() {
                let (u, before) = (T::splat(simd, u[port]), if phase == 0 { Zeroable::zeroed() } else { *sum });
                *sum = [T::add_product(simd, before[0], u, wave[0]), T::add_product(simd, before[1], u, wave[1])];
            }
        }
        at.filling = wrap(at.filling + usize::from(phase == block - 1) * bands * ports, inputs.len());
    }

    /// Does this step's share of the next block's products, oldest partition first.
    #[inline(always)]
    fn multiply(&mut self, Now { block, bands, ports, tiles, phase, side }: Now) {
        let (simd, History { inputs, outputs, at, .. }) = (self.simd, &mut self.history);
        let due = |steps: usize| (self.layout.partitions * bands * tiles * steps) >> block.trailing_zeros();
        let outputs = &mut outputs.as_chunks_mut::<TILE>().0[run(1 - side, bands * tiles)];
        let Position { mut source, mut target, mut tile, .. } = *at;
        for product in due(phase)..due(phase + 1) {
            let output = &mut outputs[if SMALL { product % bands } else { target }];
            let mut sums = if product < bands * tiles { [Zeroable::zeroed(); TILE] } else { *output };
            let spectra = self.coefficients.spectra(product, ports);
            for ([re, im], &[x_re, x_im]) in spectra.iter().zip(&inputs[source..][..ports]) {
                for (row, sum) in sums.iter_mut().enumerate() {
                    sum[0] = T::sub_product(simd, T::add_product(simd, sum[0], re[row], x_re), im[row], x_im);
                    sum[1] = T::add_product(simd, T::add_product(simd, sum[1], re[row], x_im), im[row], x_re);
                }
            }
            *output = sums;
            if !SMALL {
                (target, tile) = (wrap(target + 1, bands * tiles), wrap(tile + 1, tiles));
            }
            source = wrap(source + usize::from(SMALL || tile == 0) * ports, inputs.len());
        }
        // A block's products go round all of the ring but the spare, and the next start one block further on.
        at.source = wrap(source + usize::from(phase == block - 1) * 2 * bands * ports, inputs.len());
        if !SMALL {
            (at.target, at.tile) = (target, tile);
        }
    }
}

impl<T: Real, S: Simd, const TILE: usize, const SMALL: bool> Engine<T> for Native<T, S, TILE, SMALL> {
    fn apply(&mut self, action: Action, u: &[T], y: &mut [T]) {
        self.simd.vectorize(
            #[inline(always)]
            move || {
                let now = self.now();
                let (u, slot) = (&u[..now.ports], self.slot(now, false));
                self.history.recent[slot..][..now.ports].copy_from_slice(u);
                if action != Action::Commit {
                    self.output(now, u, y);
                }
                if action != Action::Trial {
                    self.transform(now, u);
                    self.multiply(now);
                    self.history.at.clock = self.history.at.clock.wrapping_add(1);
                }
            },
        );
    }

    fn save(&mut self) {
        self.saved = self.history.clone();
    }

    fn restore(&mut self) {
        self.history.recent.copy_from_slice(&self.saved.recent);
        self.history.inputs.copy_from_slice(&self.saved.inputs);
        self.history.outputs.copy_from_slice(&self.saved.outputs);
        self.history.at = self.saved.at;
    }

    fn matrix(&self) -> &[u8] {
        self.coefficients.bytes()
    }

    fn cycle(&self) -> usize {
        self.layout.block
    }
}
