//! The interfaces: gRPC and its JSON form for the user, and MCP for agents. They translate to the
//! engine and back, and decide nothing.

mod convert;
mod grpc;
mod guard;
pub mod mcp;
mod port;
mod server;
mod sign_in;
mod socket;

pub use convert::without_blanks;
pub use guard::is_loopback;
pub use port::Port;
pub use server::{Hosting, Listeners, serve};
pub use socket::{Client, Socket};
