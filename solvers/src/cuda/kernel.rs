//! Compiled kernels, and their launches.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::rc::Rc;

use anyhow::{Context as _, Result};
use bytemuck::Pod;
use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUlaunchAttributeID};

use super::card::Context;
use super::{Card, Source, Stream, check, compiler, fetch};

/// What every card grants without being asked.
const PLAIN_SHARED_BYTES: usize = 48 << 10;
const PORTABLE_CLUSTER: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
    pub span: Span,
}

/// Which threads of a launch can wait for one another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    Block,
    /// All blocks form one cluster, and reach each other's shared memory.
    Cluster,
    /// All blocks are resident together.
    Grid,
}

struct Loaded {
    context: Context,
    module: sys::CUmodule,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if self.context.enter().is_ok() {
            // SAFETY: no kernel of it is left to launch.
            unsafe { sys::cuModuleUnload(self.module) };
        }
    }
}

/// A source on one card. `A` is laid out as its `struct Arguments`.
pub struct Module<A> {
    loaded: Rc<Loaded>,
    arguments: PhantomData<A>,
}

impl<A: Pod> Module<A> {
    pub fn compile(card: &Card, source: &Source) -> Result<Self> {
        let compiled = compiler::compile::<A>(source, card.limits.capability)?;
        card.context.enter()?;
        // SAFETY: the image is whole, as NVRTC gave it.
        let module =
            unsafe { fetch("load it", |module| sys::cuModuleLoadData(module, compiled.image.as_ptr().cast())) };
        let module = module.with_context(|| format!("{} {}", source.file.0, compiled.log).trim().to_owned())?;
        Ok(Self { loaded: Rc::new(Loaded { context: card.context, module }), arguments: PhantomData })
    }

    pub fn kernel(&self, name: &'static CStr, geometry: Geometry) -> Result<Kernel<A>> {
        self.loaded.context.enter()?;
        let (module, shared_bytes) = (self.loaded.module, geometry.shared_bytes);
        // SAFETY: the module is loaded, and the name is a C string.
        let function =
            unsafe { fetch("find a kernel", |found| sys::cuModuleGetFunction(found, module, name.as_ptr())) }?;
        // SAFETY: the function belongs to a loaded module.
        let allow = |what, value| check("size a kernel", unsafe { sys::cuFuncSetAttribute(function, what, value) });
        if shared_bytes > PLAIN_SHARED_BYTES {
            allow(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes as c_int)?;
        }
        if geometry.span == Span::Cluster && geometry.blocks > PORTABLE_CLUSTER {
            allow(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        }
        Ok(Kernel { name, function, geometry, _module: self.loaded.clone(), arguments: PhantomData })
    }
}

pub struct Kernel<A> {
    name: &'static CStr,
    function: sys::CUfunction,
    geometry: Geometry,
    _module: Rc<Loaded>,
    arguments: PhantomData<A>,
}

impl<A: Pod> Kernel<A> {
    /// Queues the kernel on a stream of the card that it was compiled for.
    pub fn launch(&self, stream: &Stream, arguments: &A) -> Result<()> {
        let mut parameters = [std::ptr::from_ref(arguments).cast_mut().cast::<c_void>()];
        // SAFETY: the driver only reads the one parameter, whose size was asserted when the source was compiled.
        let status = self.configured(stream, |config| unsafe {
            sys::cuLaunchKernelEx(config, self.function, parameters.as_mut_ptr(), null_mut())
        })?;
        check("launch it", status).with_context(|| format!("the kernel {:?}", self.name))
    }

    /// Whether the card can run all the blocks at once. A part of a card may lack the room for a large cluster.
    pub fn fits(&self, card: &Card, stream: &Stream) -> Result<bool> {
        let Geometry { blocks, threads, shared_bytes, span } = self.geometry;
        let mut room = 0;
        // SAFETY: both calls write one number.
        let status = self.configured(stream, |config| unsafe {
            match span {
                Span::Cluster => sys::cuOccupancyMaxActiveClusters(&mut room, self.function, config),
                _ => sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut room,
                    self.function,
                    threads as c_int,
                    shared_bytes,
                ),
            }
        })?;
        if status != sys::CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE {
            check("tell whether a kernel fits", status)?;
        }
        Ok(room > 0 && (span == Span::Cluster || room as usize * card.limits.processors >= blocks))
    }

    fn configured<R>(&self, stream: &Stream, call: impl FnOnce(&sys::CUlaunchConfig) -> R) -> Result<R> {
        let Geometry { blocks, threads, shared_bytes, span } = self.geometry;
        let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
        let id = if span == Span::Cluster {
            value.clusterDim = sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x: blocks as c_uint, y: 1, z: 1 };
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        } else {
            value.cooperative = 1;
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        };
        Ok(call(&sys::CUlaunchConfig {
            gridDimX: blocks as c_uint,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads as c_uint,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared_bytes as c_uint,
            hStream: stream.enter()?,
            attrs: &mut sys::CUlaunchAttribute { id, pad: [0; 4], value },
            numAttrs: (span != Span::Block).into(),
        }))
    }
}
