//! Who is asking, from where, and what that lets them see.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use proctor_agents::Tool;
use proctor_kernel::board::{Actor, Card, Denial, Stages};
use proctor_kernel::{Money, TaskId};
use proctor_sandbox::git::{Oid, Repo};
use proctor_sandbox::{Environment, blocking};
use proctor_store::{Reading, Tables};

use crate::attempt::Desk;
use crate::config::{Config, REPOSITORY_FILE};
use crate::{Caller, Engine, Problem};

/// The role of every agent that a person runs.
pub(super) const OUTSIDE_ROLE: &str = "external";

#[derive(Debug, Clone)]
pub struct Visitor(Arc<Identity>);

#[derive(Debug)]
pub struct Identity {
    pub(super) actor: Actor,
    pub(super) caller: Caller,
    pub(super) place: Result<Place, Problem>,
    /// Present for an attempt that Proctor has spawned.
    pub(super) desk: Option<Arc<Desk>>,
}

#[derive(Debug, Clone)]
pub(super) struct Place {
    pub(super) checkout: PathBuf,
    pub(super) repository: PathBuf,
}

impl std::ops::Deref for Visitor {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.0
    }
}

impl Visitor {
    /// The same user, with the same shell, in the main work tree of a repository that has tasks.
    pub fn within(&self, repository: &Path) -> Result<Self, Problem> {
        self.only_user()?;
        let checkout = match &self.place {
            Ok(own) if own.repository == repository => &own.checkout,
            _ => repository
                .parent()
                .filter(|_| repository.ends_with(".git"))
                .unwrap_or(repository),
        };
        Ok(Self(Arc::new(Identity {
            actor: Actor::Human,
            caller: Caller {
                cwd: checkout.into(),
                env: self.caller.env.clone(),
            },
            place: Ok(Place {
                checkout: checkout.into(),
                repository: repository.into(),
            }),
            desk: None,
        })))
    }

    pub(super) fn at(desk: Arc<Desk>) -> Self {
        let spec = &desk.context.task.spec;
        Self(Arc::new(Identity {
            actor: Actor::Agent(desk.name()),
            caller: Caller {
                cwd: spec.checkout.clone(),
                env: desk.session.caller.clone(),
            },
            place: Ok(Place {
                checkout: spec.checkout.clone(),
                repository: spec.repository.clone(),
            }),
            desk: Some(desk),
        }))
    }
}

impl Identity {
    pub fn name(&self) -> &str {
        self.actor.name()
    }

    /// An attempt's own task.
    pub fn task(&self) -> Option<TaskId> {
        self.desk.as_ref().map(|desk| desk.context.task.id)
    }

    /// Takes the secrets that a sandbox can know out of what its agent says.
    pub fn redact(&self, text: &mut String) {
        if let Some(desk) = &self.desk {
            *text = desk.redactor.redact(text).into_owned();
        }
    }

    pub(super) fn role(&self) -> &str {
        self.desk
            .as_ref()
            .map_or(OUTSIDE_ROLE, |desk| &desk.role.name)
    }

    pub(super) fn needs(&self, tool: Tool) -> Result<(), Denial> {
        self.desk.as_ref().map_or(Ok(()), |desk| desk.needs(tool))
    }

    /// For an attempt: the dollars that it may still spend.
    pub fn budget_left(&self) -> Option<f64> {
        self.desk
            .as_ref()
            .map(|desk| Money(desk.funds.nanodollars_left()).usd())
    }

    pub(super) fn run(&self) -> Option<TaskId> {
        self.desk
            .as_ref()
            .map(|desk| desk.context.task.spec.run.first)
    }

    pub fn caller(&self) -> Caller {
        self.caller.clone()
    }

    pub fn repository(&self) -> Result<&Path, Problem> {
        self.place
            .as_ref()
            .map(|place| &*place.repository)
            .map_err(Clone::clone)
    }

    /// The one repository whose tasks are listed. Outside any, the user sees all.
    pub(super) fn scope(&self, everywhere: bool) -> Result<Option<PathBuf>, Problem> {
        match self.repository() {
            repository if self.actor.is_agent() => Ok(Some(repository?.to_owned())),
            repository => Ok(repository.ok().filter(|_| !everywhere).map(Into::into)),
        }
    }

    pub(super) fn reading(&self, everywhere: bool) -> Result<Reading, Problem> {
        Ok(Reading {
            repository: self.scope(everywhere)?,
            agent: self.actor.is_agent().then(|| self.name().into()),
            run: self.run(),
            ..Reading::default()
        })
    }

    pub(super) fn only_user(&self) -> Result<(), Denial> {
        if self.actor.is_agent() {
            Err(Denial::forbidden("only the user can do that"))
        } else {
            Ok(())
        }
    }

    /// For an agent, a card that is deleted or in another repository is not there.
    pub(super) fn card(&self, tables: Tables<'_>, id: TaskId) -> proctor_store::Result<Card> {
        let is_visible = |card: &Card| {
            !self.actor.is_agent()
                || (!card.is_deleted && self.repository().is_ok_and(|own| own == card.repository))
        };
        Ok(tables
            .card(id)?
            .filter(is_visible)
            .ok_or(Denial::no_task(id))?)
    }

    /// An attempt writes only on its own task and on that task's subtasks.
    pub(super) fn card_to_write(
        &self,
        tables: Tables<'_>,
        id: TaskId,
    ) -> proctor_store::Result<Card> {
        let card = self.card(tables, id)?;
        match self.task() {
            Some(own) if id != own && !tables.family(own)?.contains(&id) => Err(Denial::forbidden(
                format!("task {id} is not yours, which is {own}, nor one of its subtasks"),
            )
            .into()),
            _ => Ok(card),
        }
    }

    /// Counts a write against an attempt's quota.
    pub(super) fn spend_quota(&self) -> Result<(), Denial> {
        self.desk.as_ref().map_or(Ok(()), |desk| desk.spend_quota())
    }
}

impl Engine {
    pub async fn visit_as_user(&self, caller: Caller) -> Visitor {
        self.visit(Actor::Human, caller).await
    }

    /// `name` must be one that the interface has established, and checked.
    pub async fn visit_as_agent(&self, name: String, caller: Caller) -> Visitor {
        self.visit(Actor::Agent(name), caller).await
    }

    async fn visit(&self, actor: Actor, caller: Caller) -> Visitor {
        let (places, asked) = (&self.site.board.places, caller.clone());
        let open = move || {
            Repo::open(&asked.cwd, &asked.env).map(|repo| Place {
                checkout: repo.root().into(),
                repository: repo.common_dir().into(),
            })
        };
        let place = match places.get(&caller.cwd) {
            Some(place) => Ok(place),
            None => blocking(open)
                .await
                .map(|place| places.put(caller.cwd.clone(), place)),
        };
        Visitor(Arc::new(Identity {
            actor,
            caller,
            place: place.map_err(Into::into),
            desk: None,
        }))
    }

    /// From `proctor.toml` at the main work tree's HEAD, so that all work trees have the same ones.
    pub(crate) async fn stages(
        &self,
        repository: &Path,
        env: &Environment,
    ) -> Result<Arc<Stages>, Problem> {
        let (known, repository) = (&self.site.board.stages, repository.to_owned());
        let key = (
            repository.clone(),
            repository
                .join("logs/HEAD")
                .metadata()
                .ok()
                .map(|log| log.len()),
        );
        if let Some(stages) = known.get(&key) {
            return Ok(stages);
        }
        let (dir, env) = (repository.clone(), env.clone());
        let stages = blocking(move || {
            let repo = Repo::without_work_tree(&dir, &dir, &env)?;
            let own =
                Config::of_repository(&mut repo.objects()?.at(&repo, Oid::new("HEAD")))?.stages;
            let stages = if own.is_empty() {
                Config::of_user(&env)?.stages
            } else {
                own
            };
            Stages::new(stages).map_err(|denial| {
                Problem::invalid(format!("`stages` in {REPOSITORY_FILE}: {denial}"))
            })
        });
        Ok(known.put(key, stages.await?.into()))
    }

    /// The stages that a card answers to.
    pub(super) async fn stages_of(
        &self,
        visitor: &Visitor,
        id: TaskId,
    ) -> Result<Arc<Stages>, Problem> {
        let repository = match visitor.actor {
            Actor::Agent(_) => visitor.repository()?.to_owned(),
            _ => {
                self.site
                    .store
                    .read(move |tables| tables.card(id))
                    .await?
                    .ok_or(Denial::no_task(id))?
                    .repository
            }
        };
        self.stages(&repository, &visitor.caller.env).await
    }
}
