//! Takes steps on all the cards of a row, by each of the three routes between the caller and H.
//!
//! Every step has an epoch. A card commits a step only in the epoch that follows its last, and after each run the
//! root reads every card's count, which must be the host's own.

use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quartet_campaign::workload::step::GpuMode;

use super::mailbox;
use super::plan::{Layout, PERIOD, split};
use super::shard::{Residency, Shard};
use crate::cuda::{Buffer, Card, Limits, Mapped, Region, Stream};
use crate::step::model::{Model, signal};
use crate::step::real::Real;

/// Longer than a kernel's own patience, so this is met only if a kernel never starts.
const PATIENCE: Duration = Duration::from_secs(120);
/// A reply that takes this many polls is late enough to ask the driver why.
const POLLS: u32 = 1 << 12;

/// A table with one line for each step of the cycle of inputs, kept wherever some route needs it.
struct Table<T> {
    on_root: Buffer<T>,
    pinned: Mapped,
    on_host: Vec<T>,
    line: usize,
}

impl<T: Real> Table<T> {
    fn new(root: &Stream, values: Vec<T>, line: usize) -> Result<Self> {
        let pinned = Mapped::zeros(root, size_of_val(&values[..]).div_ceil(8))?;
        root.upload(pinned.all().part(0..values.len()), &values)?;
        Ok(Self { on_root: Buffer::of(root, &values)?, pinned, on_host: values, line })
    }

    /// A line on the root, and the same line in pinned memory.
    fn regions(&self, index: usize) -> [Region<'_, T>; 2] {
        [self.on_root.all(), self.pinned.all()].map(|all| all.part(index * self.line..(index + 1) * self.line))
    }
}

pub struct Engine<'a, T> {
    layout: Layout,
    /// The root first.
    shards: Vec<Shard<'a, T>>,
    /// The inputs repeat after this many steps.
    cycle: usize,
    inputs: Table<T>,
    outputs: Table<T>,
    /// Where the end-to-end route puts each input.
    staged: Buffer<T>,
    requests: Mapped,
    replies: Mapped,
    epochs: Mapped,
    epoch: u32,
}

impl<'a, T: Real> Engine<'a, T> {
    /// The cards must be linked. One may be listed several times, and is then shared evenly.
    pub fn new(cards: &'a [Card], model: &Model<T>, cycle: usize) -> Result<Self> {
        let (layout, np) = (Layout::new::<T>(model.shape)?, model.shape.np);
        let signal = Vec::from_iter(signal().take((model.shape.nh + cycle) * np));
        let (history, inputs) = signal.split_at(model.shape.nh * np);
        let mut primed = layout.padded(history.rchunks(np), layout.slots);
        primed.rotate_right(layout.stride);

        let shard = |(card, rows): (&'a Card, _)| {
            let sharers = cards.iter().filter(|other| other.id == card.id).count();
            let (processors, cooperative) = (card.limits.processors / sharers, card.limits.cooperative && sharers == 1);
            let limits = Limits { processors: processors.max(1), cooperative, ..card.limits };
            Shard::new(card, limits, model, rows, &primed).with_context(|| format!("GPU {}", card.id))
        };
        let shards = cards.iter().zip(split(np, cards.len())).map(shard).collect::<Result<Vec<_>>>()?;
        let root = &shards[0].stream;
        Ok(Self {
            layout,
            cycle,
            inputs: Table::new(root, layout.padded(inputs.chunks(np), cycle), layout.stride)?,
            outputs: Table::new(root, vec![T::ZERO; cycle * np], np)?,
            staged: Buffer::unwritten(root, layout.stride)?,
            requests: Mapped::zeros(root, 2 * np)?,
            replies: Mapped::zeros(root, 2 * np)?,
            epochs: Mapped::zeros(root, shards.len())?,
            epoch: 0,
            shards,
        })
    }

    /// Returns to the primed history, takes `warmup` steps, and times `steps` more until the last has ended.
    pub fn run(&mut self, mode: GpuMode, warmup: u64, steps: u64) -> Result<Duration> {
        self.shards.iter().try_for_each(|shard| shard.reset(self.epoch))?;
        self.epoch = self.epoch.wrapping_add(PERIOD as u32);
        if mode == GpuMode::CpuResident {
            for shard in &self.shards {
                let replies = self.replies.all::<[u64; 2]>().part(shard.rows.clone()).address;
                shard.serve(self.epoch, warmup + steps, self.requests.address(), replies)?;
            }
        }
        self.advance(mode, 0..warmup)?;
        let start = Instant::now();
        self.advance(mode, warmup..warmup + steps)?;
        let elapsed = start.elapsed();
        self.check_epochs()?;
        Ok(elapsed)
    }

    /// The outputs of one cycle of inputs from the primed history, by the very route that is timed.
    pub fn replay(&mut self, mode: GpuMode) -> Result<Vec<T>> {
        // A step that writes nothing leaves a NaN.
        self.outputs.on_host.fill(T::rounded(f64::NAN));
        let whole = 0..self.outputs.on_host.len();
        for place in [self.outputs.on_root.all(), self.outputs.pinned.all().part(whole.clone())] {
            self.root().upload(place, &self.outputs.on_host)?;
        }
        self.run(mode, 0, self.cycle as u64)?;
        match mode {
            GpuMode::GpuResident => self.root().download(self.outputs.on_root.all()),
            GpuMode::EndToEnd => self.root().download(self.outputs.pinned.all().part(whole)),
            GpuMode::CpuResident => Ok(self.outputs.on_host.clone()),
        }
    }

    fn root(&self) -> &Stream {
        &self.shards[0].stream
    }

    fn advance(&mut self, mode: GpuMode, clocks: std::ops::Range<u64>) -> Result<()> {
        for clock in clocks {
            let (line, position) = (clock as usize % self.cycle, clock as usize % self.layout.slots);
            match mode {
                GpuMode::GpuResident => {
                    self.queue(position, self.inputs.regions(line)[0], self.outputs.regions(line)[0])?
                }
                GpuMode::EndToEnd => {
                    let [output, delivered] = self.outputs.regions(line);
                    self.root().copy(self.staged.all(), self.inputs.regions(line)[1])?;
                    self.queue(position, self.staged.all(), output)?;
                    self.root().copy(delivered, output)?;
                    self.root().finish()?;
                }
                GpuMode::CpuResident => self.exchange(line)?,
            }
            self.epoch = self.epoch.wrapping_add(1);
        }
        if mode == GpuMode::GpuResident { self.root().finish() } else { Ok(()) }
    }

    /// Queues one step. Workers read the input from the root and write their rows there, and the root's stream goes
    /// on only when all have.
    fn queue(&self, position: usize, input: Region<T>, output: Region<T>) -> Result<()> {
        let (root, workers) = (&self.shards[0], &self.shards[1..]);
        let step =
            |shard: &Shard<T>| shard.step(self.epoch, position, input.address, output.part(shard.rows.clone()).address);
        if !workers.is_empty() {
            root.stream.mark(&root.event)?;
        }
        step(root)?;
        workers.iter().try_for_each(|worker| {
            worker.stream.follow(&root.event)?;
            step(worker)?;
            worker.stream.mark(&worker.event)?;
            root.stream.follow(&worker.event)
        })
    }

    /// Hands the resident kernels an input, and waits for every row.
    fn exchange(&mut self, line: usize) -> Result<()> {
        let (epoch, np) = (self.epoch.wrapping_add(1), self.layout.ports);
        for (packet, &u) in packets(&self.requests).iter().zip(&self.inputs.on_host[line * self.layout.stride..]) {
            mailbox::send(packet, u.into(), epoch);
        }
        let y = &mut self.outputs.on_host[line * np..];
        for shard in &self.shards {
            for row in shard.rows.clone() {
                y[row] = T::rounded(await_reply(shard, &packets(&self.replies)[row], epoch)?);
            }
        }
        Ok(())
    }

    fn check_epochs(&self) -> Result<()> {
        for (index, shard) in self.shards.iter().enumerate() {
            shard.stream.finish()?;
            self.shards[0].read_epoch(shard, self.epochs.all::<u64>().part(index..index + 1).address)?;
        }
        self.root().finish()?;
        for (shard, committed) in self.shards.iter().zip(self.committed_epochs()) {
            ensure!(
                committed == self.epoch,
                "{} committed epoch {committed}, and not {}: it lost a step",
                shard.name(),
                self.epoch
            );
        }
        Ok(())
    }

    /// Each card's count after the last run.
    pub fn committed_epochs(&self) -> Vec<u32> {
        (0..self.shards.len()).map(|index| self.epochs.get(index) as u32).collect()
    }

    pub fn prove_resident(&self) -> Result<Vec<Residency>> {
        self.shards.iter().map(Shard::prove_resident).collect()
    }
}

fn packets(memory: &Mapped) -> &[[AtomicU64; 2]] {
    memory.words().as_chunks().0
}

fn await_reply<T: Real>(shard: &Shard<T>, packet: &[AtomicU64; 2], epoch: u32) -> Result<f64> {
    let (mut since, mut busy) = (None, true);
    loop {
        for _ in 0..POLLS {
            if let Some(value) = mailbox::receive(packet, epoch) {
                return Ok(value);
            }
            std::hint::spin_loop();
        }
        // Judged one round late, since a kernel may answer and end between the last poll and the question.
        ensure!(busy && since.get_or_insert_with(Instant::now).elapsed() < PATIENCE, "{} did not answer", shard.name());
        busy = shard.stream.is_busy()?;
        std::thread::yield_now();
    }
}
