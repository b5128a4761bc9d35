//! The gRPC interface: it translates to the engine and back, and decides nothing.

mod convert;
mod grpc;
mod socket;

pub use grpc::serve;
pub use socket::{Client, Socket};
