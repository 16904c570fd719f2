//! A card's queue of work, and the events that order one queue after another.

use anyhow::Result;
use bytemuck::Pod;
use cudarc::driver::sys::{self, CUresult};

use super::card::Context;
use super::{Card, Region, check, fetch};

pub struct Stream {
    pub(super) context: Context,
    stream: sys::CUstream,
}

impl Stream {
    pub fn new(card: &Card) -> Result<Self> {
        card.context.enter()?;
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: it writes one handle.
        let stream = unsafe { fetch("make a stream", |stream| sys::cuStreamCreate(stream, flags)) }?;
        Ok(Self { context: card.context, stream })
    }

    /// Switches this thread to the stream's card.
    pub(super) fn enter(&self) -> Result<sys::CUstream> {
        self.context.enter().map(|()| self.stream)
    }

    /// Waits for all that was queued. A kernel's fault shows here.
    pub fn finish(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        check("finish its work", unsafe { sys::cuStreamSynchronize(self.enter()?) })
    }

    pub fn is_busy(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        match unsafe { sys::cuStreamQuery(self.enter()?) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(true),
            status => check("finish its work", status).map(|()| false),
        }
    }

    pub fn fill<T>(&self, region: Region<T>, byte: u8) -> Result<()> {
        // SAFETY: the region lies within one allocation.
        check("fill memory", unsafe { sys::cuMemsetD8Async(region.address, byte, region.bytes(), self.enter()?) })
    }

    /// Queues a copy.
    pub fn copy<T>(&self, to: Region<T>, from: Region<T>) -> Result<()> {
        assert_eq!(to.length, from.length);
        // SAFETY: both regions lie within allocations of the driver, and Rust holds no plain reference into them.
        unsafe { self.transfer(to.address, from.address, to.bytes()) }
    }

    /// Copies after all that was queued, and waits.
    pub fn upload<T: Pod>(&self, to: Region<T>, values: &[T]) -> Result<()> {
        assert_eq!(to.length, values.len());
        // SAFETY: the lengths agree, and the slice is borrowed until the copy has ended.
        unsafe { self.transfer(to.address, values.as_ptr().expose_provenance() as u64, to.bytes()) }?;
        self.finish()
    }

    /// Copies after all that was queued, and waits.
    pub fn download<T: Pod>(&self, from: Region<T>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); from.length];
        // SAFETY: the lengths agree, any bytes are a valid `T`, and nothing reads them until the copy has ended.
        unsafe { self.transfer(values.as_mut_ptr().expose_provenance() as u64, from.address, from.bytes()) }?;
        self.finish().map(|()| values)
    }

    /// # Safety
    /// Both places must hold `bytes`, and be left alone until the copy has ended.
    unsafe fn transfer(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise. Addresses are unified, so they tell the direction.
        check("copy memory", unsafe { sys::cuMemcpyAsync(to, from, bytes, self.enter()?) })
    }

    /// Moves one of this card's events to the present end of the queue.
    pub fn mark(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        check("record an event", unsafe { sys::cuEventRecord(event.0, self.enter()?) })
    }

    /// Holds back later work until the event, which may be another card's, has passed its latest mark.
    pub fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        check("wait for an event", unsafe { sys::cuStreamWaitEvent(self.enter()?, event.0, 0) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Ok(stream) = self.enter() {
            // SAFETY: it is destroyed once; the driver lets queued work end first.
            unsafe { sys::cuStreamDestroy_v2(stream) };
        }
    }
}

pub struct Event(sys::CUevent);

impl Event {
    pub fn new(stream: &Stream) -> Result<Self> {
        stream.enter()?;
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it writes one handle.
        unsafe { fetch("make an event", |event| sys::cuEventCreate(event, flags)) }.map(Self)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}
