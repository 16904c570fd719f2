//! Memory on a card, and host memory that cards can reach.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context as _, Result, ensure};
use bytemuck::Pod;
use cudarc::driver::sys::{self, CUpointer_attribute as Attribute};

use super::card::Context;
use super::{Card, Stream, check, fetch};

/// Some values of a [`Buffer`] or a [`Mapped`].
#[derive(Clone, Copy)]
pub struct Region<'a, T> {
    /// As a kernel takes it.
    pub address: u64,
    pub(super) length: usize,
    owner: PhantomData<&'a T>,
}

impl<T> Region<'_, T> {
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.length);
        Self { address: self.address + (range.start * size_of::<T>()) as u64, length: range.len(), ..self }
    }

    pub fn bytes(&self) -> usize {
        self.length * size_of::<T>()
    }
}

/// Memory on the card of the stream that made it.
pub struct Buffer<T> {
    context: Context,
    address: u64,
    length: usize,
    values: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// For a kernel to fill.
    pub fn unwritten(stream: &Stream, length: usize) -> Result<Self> {
        stream.enter()?;
        let bytes = length.max(1) * size_of::<T>();
        // SAFETY: it writes one address.
        let address = unsafe { fetch("allocate", |address| sys::cuMemAlloc_v2(address, bytes)) };
        let address = address.with_context(|| format!("{bytes} more bytes of the card's memory are needed"))?;
        Ok(Self { context: stream.context, address, length, values: PhantomData })
    }

    pub fn zeros(stream: &Stream, length: usize) -> Result<Self> {
        let buffer = Self::unwritten(stream, length)?;
        stream.fill(buffer.all(), 0)?;
        Ok(buffer)
    }

    pub fn of(stream: &Stream, values: &[T]) -> Result<Self> {
        let buffer = Self::unwritten(stream, values.len())?;
        stream.upload(buffer.all(), values)?;
        Ok(buffer)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn all(&self) -> Region<'_, T> {
        Region { address: self.address, length: self.length, owner: PhantomData }
    }

    /// Asks the driver: the memory must be the card's own, and not of the managed kind that can move to the host.
    pub fn prove_resident(&self, card: &Card) -> Result<()> {
        card.context.enter()?;
        let (mut kind, mut managed, mut context) = (0u32, 0u32, std::ptr::null_mut::<sys::CUctx_st>());
        let action = "locate an allocation";
        // SAFETY: each place is at least as large as its attribute.
        unsafe {
            let get = |place: *mut _, name| check(action, sys::cuPointerGetAttribute(place, name, self.address));
            get((&raw mut kind).cast(), Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE)?;
            get((&raw mut managed).cast(), Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED)?;
            get((&raw mut context).cast(), Attribute::CU_POINTER_ATTRIBUTE_CONTEXT)?;
        }
        let on_card = kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 && Context(context) == card.context;
        ensure!(on_card && managed == 0, "it is not resident in the memory of GPU {} ({})", card.id, card.uuid());
        Ok(())
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if self.context.enter().is_ok() {
            // SAFETY: it was allocated in this context, and is freed once.
            unsafe { sys::cuMemFree_v2(self.address) };
        }
    }
}

/// Pinned host memory that every card reaches at the host's own address. A kernel may write it at any time, so the
/// host sees atomic words only.
pub struct Mapped {
    context: Context,
    words: NonNull<[AtomicU64]>,
}

impl Mapped {
    pub fn zeros(stream: &Stream, words: usize) -> Result<Self> {
        stream.enter()?;
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the driver writes one pointer, to aligned memory of that size which is then zeroed.
        let words = unsafe {
            let start = fetch("pin host memory", |start| sys::cuMemHostAlloc(start, 8 * words, flags))?;
            let start = NonNull::new(start.cast::<AtomicU64>()).context("CUDA pinned no memory")?;
            start.write_bytes(0, words);
            NonNull::slice_from_raw_parts(start, words)
        };
        Ok(Self { context: stream.context, words })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory lives as long as `self`.
        unsafe { self.words.as_ref() }
    }

    /// A word that finished work has left.
    pub fn get(&self, index: usize) -> u64 {
        self.words()[index].load(Ordering::Relaxed)
    }

    pub fn address(&self) -> u64 {
        self.words.as_ptr().expose_provenance() as u64
    }

    pub fn all<T: Pod>(&self) -> Region<'_, T> {
        Region { address: self.address(), length: 8 * self.words.len() / size_of::<T>(), owner: PhantomData }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        if self.context.enter().is_ok() {
            // SAFETY: the driver allocated it, and it is freed once.
            unsafe { sys::cuMemFreeHost(self.words.as_ptr().cast()) };
        }
    }
}
