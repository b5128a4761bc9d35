//! A server that lives as long as its runtime.

use std::net::SocketAddr;

use axum::serve::ListenerExt;
use tokio::runtime::{Builder, Runtime};

pub(crate) fn serve(router: axum::Router) -> (Runtime, SocketAddr) {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(
        axum::serve(
            listener.tap_io(|stream| stream.set_nodelay(true).unwrap()),
            router,
        )
        .into_future(),
    );
    (runtime, address)
}
