//! Accepts connections: on the two unix sockets, on the TCP port, and in each attempt's sandbox.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use http::StatusCode;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use proctor_engine::{Arrival, Engine};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::guard::{self, Guard};
use crate::port::OnDemand;
use crate::sign_in::{self, Door};
use crate::{Port, convert, grpc, mcp};

/// For a TLS handshake, and for a request's head.
const PATIENCE: Duration = Duration::from_secs(30);
const PORT_CONNECTIONS: usize = 2048;
const SANDBOX_CONNECTIONS: usize = 64;

#[derive(Debug)]
pub struct Listeners {
    pub(crate) control: UnixListener,
    pub(crate) agents: UnixListener,
    pub port: Option<Port>,
}

/// What the program around the server decides.
#[derive(Debug)]
pub struct Hosting {
    /// The dashboard, which the port serves behind its guard.
    pub pages: Router,
    /// Whether it was started by a client, and may make room for another.
    pub is_background: bool,
    /// A client's request to stop cancels it.
    pub stop: CancellationToken,
}

/// The connections that are open, and what asks them to end.
#[derive(Clone, Default)]
struct Connections {
    open: TaskTracker,
    closing: CancellationToken,
}

/// Serves until `close` completes and the calls under way have ended.
pub async fn serve(
    engine: Arc<Engine>,
    listeners: Listeners,
    Hosting {
        pages,
        is_background,
        stop,
    }: Hosting,
    close: impl Future<Output = ()>,
) {
    let connections = Connections::default();
    let (on_demand, mut ports) = OnDemand::new(listeners.port);
    let service = grpc::Service {
        engine: engine.clone(),
        stop,
        port: on_demand.into(),
        is_background,
    };
    let router = grpc::router(service)
        .await
        .route(guard::HEALTH, get(async || "ok\n"))
        .route(guard::READINESS, get(readiness).with_state(engine.clone()))
        .route(guard::METRICS, get(metrics).with_state(engine.clone()));
    let control = async {
        loop {
            let (stream, _) = next(|| listeners.control.accept()).await;
            let (busy, serving) = (
                engine.activity().begin(),
                connections.clone().speak_http(stream, router.clone()),
            );
            connections
                .open
                .spawn(async move { (serving.await, busy).0 });
        }
    };
    let agents = async {
        loop {
            let (stream, _) = next(|| listeners.agents.accept()).await;
            connections.open.spawn(mcp::over_socket(
                engine.clone(),
                stream,
                connections.closing.child_token(),
            ));
        }
    };
    let port = async {
        if let Some(Port {
            listener,
            tls,
            hosts,
            url,
        }) = ports.recv().await
        {
            let door = Arc::new(Door {
                engine: engine.clone(),
                url,
            });
            let guard = Guard {
                door: door.clone(),
                engine: engine.clone(),
                hosts: tls.is_none().then_some(hosts),
            };
            let router = router
                .clone()
                .route(mcp::PATH, any(mcp::for_token).with_state(engine.clone()))
                .route(
                    sign_in::SESSION,
                    post(sign_in::open_session)
                        .with_state(door)
                        .layer(DefaultBodyLimit::max(1 << 10)),
                )
                .merge(pages)
                .layer(from_fn_with_state(Arc::new(guard), guard::admit));
            connections
                .clone()
                .accept(listener, tls.map(Into::into), router, PORT_CONNECTIONS)
                .await;
        }
    };
    let sandboxes = async {
        let Some(mut arrivals) = engine.arrivals() else {
            return;
        };
        while let Some(Arrival {
            visitor,
            token,
            listener,
            over,
        }) = arrivals.recv().await
        {
            let router = Router::new()
                .route(mcp::PATH, any(mcp::for_attempt))
                .with_state((engine.clone(), visitor, Arc::from(token)));
            let own = Connections {
                closing: over.clone(),
                ..connections.clone()
            };
            tokio::spawn(over.run_until_cancelled_owned(own.accept(
                listener,
                None,
                router,
                SANDBOX_CONNECTIONS,
            )));
        }
    };
    tokio::select! {
        _ = async { tokio::join!(control, agents, port, sandboxes) } => {}
        () = close => {}
    }
    connections.closing.cancel();
    connections.open.close();
    connections.open.wait().await;
}

async fn readiness(State(engine): State<Arc<Engine>>) -> (StatusCode, String) {
    match engine.unreadiness() {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn metrics(State(engine): State<Arc<Engine>>) -> Response {
    match engine.metrics().await {
        Ok(text) => (
            [(
                http::header::CONTENT_TYPE,
                "text/plain; version=0.0.4; charset=utf-8",
            )],
            text,
        )
            .into_response(),
        Err(problem) => guard::refusal(&convert::status(problem)),
    }
}

/// A failure, such as a lack of descriptors, is waited out.
async fn next<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Connections {
    async fn accept(
        self,
        listener: TcpListener,
        tls: Option<TlsAcceptor>,
        router: Router,
        limit: usize,
    ) {
        let room = Arc::new(Semaphore::new(limit));
        while let Ok(place) = room.clone().acquire_owned().await {
            let (stream, _) = next(|| listener.accept()).await;
            let (this, tls, router) = (self.clone(), tls.clone(), router.clone());
            self.open.spawn(async move {
                let (_place, _) = (place, stream.set_nodelay(true));
                let greeting = this
                    .closing
                    .run_until_cancelled(tokio::time::timeout(PATIENCE, stream.readable()))
                    .await;
                match tls {
                    _ if !matches!(greeting, Some(Ok(_))) => {}
                    None => this.speak_http(stream, router).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) =
                            tokio::time::timeout(PATIENCE, tls.accept(stream)).await
                        {
                            this.speak_http(stream, router).await;
                        }
                    }
                }
            });
        }
    }

    async fn speak_http(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        router: Router,
    ) {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE);
        // A client follows each of its tasks in a stream of its own.
        http.http2().max_concurrent_streams(None);
        let mut connection = std::pin::pin!(
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        );
        if self
            .closing
            .run_until_cancelled(&mut connection)
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
