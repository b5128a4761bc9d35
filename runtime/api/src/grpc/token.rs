//! `proctor.v1.TokenService`.

use proctor_proto::v1;
use proctor_proto::v1::token_service_server::TokenService;
use tonic::Request;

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
        } = request.into_inner();
        let (name, secret) = self
            .engine
            .create_token(&self.user(caller).await?, name, for_agent)
            .await
            .map_err(status)?;
        Ok(v1::CreateTokenResponse { name, secret }.into())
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
