//! The gRPC protocol between controller and agent, and its two transports. `quartet.proto` is the specification.

mod convert;
pub mod stdio;
pub mod tls;

use std::time::Duration;

use tonic::transport::{Endpoint, Server};

#[allow(clippy::doc_overindented_list_items, clippy::large_enum_variant)]
mod generated {
    tonic::include_proto!("quartet.v1");
}
pub use generated::*;

/// Raised whenever a controller and an agent of different builds could misunderstand each other.
pub const PROTOCOL: u32 = 1;

/// The protocol's descriptors, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Payloads and journals travel in pieces of this size.
pub const CHUNK_BYTES: usize = 256 << 10;

/// A job lists every staged file, so it outgrows gRPC's usual 4 MiB.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

const WINDOW_BYTES: u32 = 4 << 20;

/// A partition stalls a connection silently. Only these pings notice it.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_frame_size(CHUNK_BYTES as u32)
}

fn client(endpoint: Endpoint) -> Endpoint {
    endpoint.initial_stream_window_size(WINDOW_BYTES / 4).initial_connection_window_size(WINDOW_BYTES)
}
