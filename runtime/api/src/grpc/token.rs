//! `proctor.v1.TokenService`.

use proctor_proto::v1;
use proctor_proto::v1::token_service_server::TokenService;
use proctor_store::Rights;
use tonic::{Request, Status};

use super::{Reply, Service};
use crate::convert::status;

#[tonic::async_trait]
impl TokenService for Service {
    async fn create_token(
        &self,
        request: Request<v1::CreateTokenRequest>,
    ) -> Reply<v1::CreateTokenResponse> {
        let v1::CreateTokenRequest {
            caller,
            name,
            for_agent,
            for_metrics,
        } = request.into_inner();
        let rights = match (for_agent, for_metrics) {
            (true, true) => {
                return Err(Status::invalid_argument(
                    "a token is for agents or for metrics",
                ));
            }
            (true, _) => Rights::Agent,
            (_, true) => Rights::Metrics,
            _ => Rights::Operator,
        };
        let (name, secret) = self
            .engine
            .create_token(&self.user(caller).await?, name, rights)
            .await
            .map_err(status)?;
        Ok(v1::CreateTokenResponse { name, secret }.into())
    }

    async fn create_link(
        &self,
        request: Request<v1::CreateLinkRequest>,
    ) -> Reply<v1::CreateLinkResponse> {
        let (user, url) = (
            self.user(request.into_inner().caller).await?,
            self.port.url().await.map_err(status)?,
        );
        let secret = self.engine.create_link(&user).await.map_err(status)?;
        Ok(v1::CreateLinkResponse {
            origin: url
                .replace("//0.0.0.0:", "//localhost:")
                .replace("//[::]:", "//localhost:"),
            path: format!("{}#{secret}", crate::sign_in::SIGN_IN),
        }
        .into())
    }

    async fn list_tokens(
        &self,
        _: Request<v1::ListTokensRequest>,
    ) -> Reply<v1::ListTokensResponse> {
        let tokens = self
            .engine
            .tokens()
            .await
            .map_err(status)?
            .into_iter()
            .map(|token| v1::Token {
                name: token.name,
                checkout: token.checkout.map(|path| path.display().to_string()),
                created: token.created.to_string(),
                rights: token.rights.to_string(),
            });
        Ok(v1::ListTokensResponse {
            tokens: tokens.collect(),
        }
        .into())
    }

    async fn revoke_token(
        &self,
        request: Request<v1::RevokeTokenRequest>,
    ) -> Reply<v1::RevokeTokenResponse> {
        self.engine
            .revoke_token(request.into_inner().name)
            .await
            .map_err(status)?;
        Ok(v1::RevokeTokenResponse {}.into())
    }
}
