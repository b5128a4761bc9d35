//! Who asks for a page, and which repository they have chosen.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use proctor_engine::{Engine, Problem, ProblemKind, Visitor};
use proctor_store::Token;
use serde::Deserialize;

use crate::failure::{Failure, Result};

pub(crate) struct Visit {
    pub(crate) engine: Arc<Engine>,
    pub(crate) token: Token,
    pub(crate) user: Visitor,
    pub(crate) repositories: Vec<PathBuf>,
    /// Without one, a page is about them all.
    pub(crate) chosen: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(default)]
    repo: PathBuf,
}

impl FromRequestParts<Arc<Engine>> for Visit {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, engine: &Arc<Engine>) -> Result<Self> {
        let token: Token = request
            .extensions
            .remove()
            .ok_or(Problem::new(ProblemKind::Forbidden, "sign in first"))?;
        let user = engine.visit_as_user(engine.shell_of(&token)).await;
        let Query(Choice { repo }) = Query::try_from_uri(&request.uri).map_err(Problem::invalid)?;
        let chosen = Some(repo).filter(|repo| !repo.as_os_str().is_empty());
        Ok(Self {
            repositories: engine.repositories(&user).await?,
            engine: engine.clone(),
            token,
            user,
            chosen,
        })
    }
}

impl Visit {
    /// The repositories that the page is about.
    pub(crate) fn scope(&self) -> &[PathBuf] {
        self.chosen
            .as_ref()
            .map_or(&self.repositories, std::slice::from_ref)
    }

    pub(crate) fn covers(&self, repository: &Path) -> bool {
        self.chosen
            .as_ref()
            .is_none_or(|chosen| chosen == repository)
    }

    /// The user, as if their shell were in a repository that the page has offered.
    pub(crate) fn within(&self, repository: &Path) -> Result<Visitor> {
        if !self.repositories.iter().any(|known| known == repository) {
            return Err(Problem::invalid("that repository has no tasks")
                .hint("run `proctor ui` in it")
                .into());
        }
        Ok(self.user.within(repository)?)
    }

    /// Its directory's name, or its whole path if another has the same.
    pub(crate) fn name_of(&self, repository: &Path) -> String {
        fn top(repository: &Path) -> &Path {
            repository
                .parent()
                .filter(|_| repository.ends_with(".git"))
                .unwrap_or(repository)
        }
        let name = top(repository).file_name().unwrap_or_default();
        let is_shared = self
            .repositories
            .iter()
            .any(|other| other != repository && top(other).file_name() == Some(name));
        if is_shared {
            top(repository).as_os_str()
        } else {
            name
        }
        .to_string_lossy()
        .into_owned()
    }

    /// A link that keeps the chosen repository.
    pub(crate) fn link(&self, path: &str, query: &[(&str, &str)]) -> String {
        let repository = self
            .chosen
            .as_deref()
            .map(Path::to_string_lossy)
            .unwrap_or_default();
        link(path, &[&[("repo", &*repository)], query].concat())
    }
}

/// What is empty is left out.
pub(crate) fn link(path: &str, query: &[(&str, &str)]) -> String {
    let mut text = url::form_urlencoded::Serializer::new(String::new());
    match text
        .extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()))
        .finish()
    {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}
