//! `proctor.v1.KnowledgeService`.

use proctor_proto::v1;
use proctor_proto::v1::knowledge_service_server::KnowledgeService;
use tonic::Request;

use super::{Reply, Service};
use crate::convert::{self, status};

#[tonic::async_trait]
impl KnowledgeService for Service {
    async fn list_knowledge(
        &self,
        request: Request<v1::ListKnowledgeRequest>,
    ) -> Reply<v1::ListKnowledgeResponse> {
        let v1::ListKnowledgeRequest { caller, query } = request.into_inner();
        let entries = self
            .engine
            .knowledge(&self.user(caller).await?, query)
            .await
            .map_err(status)?;
        Ok(v1::ListKnowledgeResponse {
            entries: entries.into_iter().map(convert::learning).collect(),
        }
        .into())
    }

    async fn judge_knowledge(
        &self,
        request: Request<v1::JudgeKnowledgeRequest>,
    ) -> Reply<v1::JudgeKnowledgeResponse> {
        let v1::JudgeKnowledgeRequest {
            caller,
            id,
            approve,
        } = request.into_inner();
        self.engine
            .judge_knowledge(&self.user(caller).await?, id, approve)
            .await
            .map_err(status)?;
        Ok(v1::JudgeKnowledgeResponse {}.into())
    }

    async fn review_knowledge(
        &self,
        request: Request<v1::ReviewKnowledgeRequest>,
    ) -> Reply<v1::ReviewKnowledgeResponse> {
        let mut flags = request.into_inner().flags.unwrap_or_default();
        let tasks = self
            .engine
            .review_knowledge(
                &self.user(flags.caller.take()).await?,
                convert::request(flags)?,
            )
            .await
            .map_err(status)?;
        Ok(v1::ReviewKnowledgeResponse {
            tasks: tasks.into_iter().map(convert::task).collect(),
        }
        .into())
    }
}
