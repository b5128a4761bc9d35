//! The `proctor.v1` services, with health and reflection.

mod board;
mod idempotency;
mod json;
mod knowledge;
mod supervisor;
mod token;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::middleware::from_fn_with_state;
use futures_util::stream::BoxStream;
use proctor_engine::{Engine, Visitor};
use proctor_proto::v1::board_service_server::BoardServiceServer;
use proctor_proto::v1::knowledge_service_server::KnowledgeServiceServer;
use proctor_proto::v1::supervisor_service_server::SupervisorServiceServer;
use proctor_proto::v1::token_service_server::TokenServiceServer;
use proctor_proto::{DESCRIPTORS, MESSAGE_LIMIT, v1};
use prost_reflect::{DescriptorPool, MethodDescriptor};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Response, Status};

pub(crate) use json::refusal;

use crate::convert;
use crate::port::OnDemand;

const TRACEPARENT: &str = "traceparent";

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) engine: Arc<Engine>,
    pub(crate) stop: CancellationToken,
    pub(crate) port: Arc<OnDemand>,
    pub(crate) is_background: bool,
}

impl Service {
    async fn user(&self, caller: Option<v1::Caller>) -> Result<Visitor, Status> {
        Ok(self.engine.visit_as_user(convert::caller(caller)?).await)
    }
}

pub(crate) async fn router(service: Service) -> Router {
    const SOUND: &str = "the descriptors were compiled with this program";
    let engine = service.engine.clone();
    let (health, health_service) = tonic_health::server::health_reporter();
    health
        .set_serving::<SupervisorServiceServer<Service>>()
        .await;
    health.set_serving::<BoardServiceServer<Service>>().await;
    health.set_serving::<TokenServiceServer<Service>>().await;
    health
        .set_serving::<KnowledgeServiceServer<Service>>()
        .await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let grpc = Routes::new(SupervisorServiceServer::new(service.clone()))
        .add_service(
            BoardServiceServer::new(service.clone()).max_decoding_message_size(MESSAGE_LIMIT),
        )
        .add_service(KnowledgeServiceServer::new(service.clone()))
        .add_service(TokenServiceServer::new(service))
        .add_service(health_service)
        .add_service(reflection().build_v1().expect(SOUND))
        .add_service(reflection().build_v1alpha().expect(SOUND))
        .into_axum_router()
        .layer(from_fn_with_state(engine, idempotency::once));
    grpc.layer(axum::middleware::from_fn(json::translate))
}

/// The method at a path such as `/proctor.v1.BoardService/Post`.
fn method(path: &str) -> Option<MethodDescriptor> {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(DESCRIPTORS).expect("they were compiled with this program")
    });
    let (service, name) = path.strip_prefix('/')?.split_once('/')?;
    POOL.get_service_by_name(service)?
        .methods()
        .find(|method| method.name() == name)
}

pub(crate) fn is_grpc(headers: &http::HeaderMap) -> bool {
    headers
        .get(http::header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// A whole request, unless it is too large.
async fn whole(body: axum::body::Body) -> Result<bytes::Bytes, Status> {
    axum::body::to_bytes(body, MESSAGE_LIMIT)
        .await
        .map_err(|_| {
            Status::out_of_range(format!(
                "the request was cut short, or is over the limit of {} MiB",
                MESSAGE_LIMIT >> 20
            ))
        })
}
