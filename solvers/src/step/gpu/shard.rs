//! One card's rows of H, its copy of the history, and its kernels.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use serde::Serialize;

use super::plan::{Layout, PERIOD, Plan};
use crate::cuda::{Buffer, Card, Event, Geometry, Kernel, Limits, Module, Span, Stream};
use crate::step::model::Model;
use crate::step::real::Real;

/// `Arguments` in step.cu.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Arguments {
    h: u64,
    ring: u64,
    tails: u64,
    input: u64,
    output: u64,
    requests: u64,
    relay: u64,
    replies: u64,
    committed: u64,
    barrier: u64,
    report: u64,
    position: u32,
    epoch: u32,
    steps: u64,
}

pub struct Shard<'a, T> {
    card: &'a Card,
    pub rows: Range<usize>,
    layout: Layout,
    h: Buffer<T>,
    ring: Buffer<T>,
    /// The ring as every run finds it.
    primed: Buffer<T>,
    tails: Buffer<T>,
    relay: Buffer<[u64; 2]>,
    committed: Buffer<u32>,
    barrier: Buffer<u32>,
    /// Takes the outputs of the steps that prime the tails.
    discarded: Buffer<T>,
    step: Kernel<Arguments>,
    serve: Kernel<Arguments>,
    read_epoch: Kernel<Arguments>,
    /// Marked by the root when an input is ready, and by a worker when its rows are.
    pub event: Event,
    pub stream: Stream,
}

/// What a card held, as the driver confirmed it.
#[derive(Clone, Serialize)]
pub struct Residency {
    id: u32,
    uuid: String,
    rows: Range<usize>,
    h_bytes: usize,
    pub resident_bytes: usize,
}

impl<'a, T: Real> Shard<'a, T> {
    /// `limits` is the part of the card that this shard may fill. `primed` is laid out as the ring.
    pub fn new(card: &'a Card, limits: Limits, model: &Model<T>, rows: Range<usize>, primed: &[T]) -> Result<Self> {
        let (layout, stream) = (Layout::new::<T>(model.shape)?, Stream::new(card)?);
        let (plan, width) = (Plan::new(layout, rows.len(), limits), layout.width());
        let h = Buffer::unwritten(&stream, rows.len() * width)?;
        for (index, row) in rows.clone().enumerate() {
            let taps = layout.padded(model.row(row).chunks(layout.ports), layout.slots);
            stream.upload(h.all().part(index * width..(index + 1) * width), &taps)?;
        }
        let (module, geometry) = (Module::compile(card, &plan.source)?, plan.source.geometry);
        let serve = module.kernel(c"serve", geometry)?;
        ensure!(serve.fits(card, &stream)?, "the card cannot keep {} blocks resident", geometry.blocks);
        let plain = Geometry { span: Span::Block, ..geometry };
        Ok(Self {
            card,
            layout,
            h,
            ring: Buffer::unwritten(&stream, width)?,
            primed: Buffer::of(&stream, primed)?,
            tails: Buffer::zeros(&stream, plan.tail_values)?,
            relay: Buffer::zeros(&stream, layout.ports)?,
            committed: Buffer::zeros(&stream, 1)?,
            barrier: Buffer::zeros(&stream, 1)?,
            discarded: Buffer::unwritten(&stream, rows.len())?,
            step: module.kernel(c"step", plain)?,
            serve,
            read_epoch: module.kernel(c"read_epoch", Geometry { blocks: 1, threads: 1, ..plain })?,
            event: Event::new(&stream)?,
            rows,
            stream,
        })
    }

    fn arguments(&self, epoch: u32) -> Arguments {
        Arguments {
            h: self.h.address(),
            ring: self.ring.address(),
            tails: self.tails.address(),
            relay: self.relay.address(),
            committed: self.committed.address(),
            barrier: self.barrier.address(),
            epoch,
            ..Arguments::default()
        }
    }

    /// Returns to the primed history at position 0. Taking its last period of steps again computes the first tails.
    pub fn reset(&self, epoch: u32) -> Result<()> {
        self.stream.copy(self.ring.all(), self.primed.all())?;
        for (count, position) in (0..).zip(self.layout.slots - PERIOD..self.layout.slots) {
            let input = self.primed.all().part(self.layout.slot(position)).address;
            self.step(epoch.wrapping_add(count), position, input, self.discarded.address())?;
        }
        self.stream.finish()
    }

    /// Queues a step. `output` is where this shard's first row goes.
    pub fn step(&self, epoch: u32, position: usize, input: u64, output: u64) -> Result<()> {
        self.step.launch(&self.stream, &Arguments { position: position as u32, input, output, ..self.arguments(epoch) })
    }

    /// Queues the kernel that answers the host. `replies` is this shard's first packet.
    pub fn serve(&self, epoch: u32, steps: u64, requests: u64, replies: u64) -> Result<()> {
        self.serve.launch(&self.stream, &Arguments { steps, requests, replies, ..self.arguments(epoch) })
    }

    /// Has this shard's card copy another's count of committed steps to `report`.
    pub fn read_epoch(&self, other: &Self, report: u64) -> Result<()> {
        let committed = other.committed.address();
        self.read_epoch.launch(&self.stream, &Arguments { committed, report, ..Arguments::default() })
    }

    pub fn prove_resident(&self) -> Result<Residency> {
        self.h.prove_resident(self.card).context("H")?;
        let held = [&self.h, &self.ring, &self.primed, &self.tails];
        Ok(Residency {
            id: self.card.id,
            uuid: self.card.uuid().to_owned(),
            rows: self.rows.clone(),
            h_bytes: self.h.all().bytes(),
            resident_bytes: held.iter().map(|buffer| buffer.all().bytes()).sum(),
        })
    }

    pub fn name(&self) -> String {
        format!("GPU {} ({})", self.card.id, self.card.uuid())
    }
}
