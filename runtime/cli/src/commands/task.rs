use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use proctor_proto::v1::{self, Action};
use serde_json::json;

use crate::cards::{Folder, view};
use crate::client::{Shell, Supervisor};
use crate::failure::{FAILED, Failure, NEEDS_A_HUMAN, Result};
use crate::terminal::{self, Format};

const PAGE: u32 = 1000;

/// The board: tasks that you, your own agents and Proctor's workers share
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Examples:
  proctor task add \"Fix the off-by-one in total()\"
  proctor task list
  proctor run --ready")]
pub(crate) enum Task {
    /// Put a task on the board
    #[command(visible_alias = "add")]
    Create {
        title: String,
        /// code, or note for a task that carries no patch [default: code]
        #[arg(long)]
        kind: Option<String>,
        #[command(flatten)]
        fields: Fields,
    },
    /// Find tasks, newest first
    #[command(visible_aliases = ["ls", "search"])]
    List(List),
    /// Show a task, with its subtasks, artifacts and last comments
    Show { id: String },
    /// Change a task's fields; a list replaces the old one
    Edit(Edit),
    /// Take a task yourself
    Claim {
        /// [default: the best one that is ready]
        id: Option<String>,
    },
    /// Run the verifier on your checkout, for a task that you have claimed
    Verify { id: String },
    /// End your part; for code, your checkout goes to the verifier
    Finish {
        id: String,
        /// done, blocked or release [default: done]
        #[arg(long)]
        outcome: Option<String>,
        #[arg(
            long,
            short = 'm',
            value_name = "TEXT",
            default_value = "",
            hide_default_value = true
        )]
        summary: String,
    },
    /// Comment on a task
    Comment {
        id: String,
        #[command(flatten)]
        message: Message,
    },
    /// Write to the agents of this repository
    Post(Message),
    /// Show what has happened, and what agents have said
    Log {
        /// [default: every task]
        id: Option<String>,
        /// Go on as more happens
        #[arg(long, short)]
        follow: bool,
        /// Begin after this event
        #[arg(long, value_name = "SEQ", default_value_t = 0)]
        after: u64,
    },
    /// Add a file to a task, as a new version of the artifact with its name
    Attach {
        id: String,
        file: PathBuf,
        /// [default: the file's]
        #[arg(long)]
        name: Option<String>,
    },
    /// Print an artifact
    Artifact {
        id: String,
        name: String,
        /// [default: the newest]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
    /// Hide a task and its subtasks
    Delete { id: String },
    /// Bring a deleted task back
    Restore { id: String },
    /// Remove a deleted task for good
    Purge { id: String },
    /// Open a task again, and free its base and checks
    Reopen { id: String },
    /// Write the board as Markdown files
    Export(Folder),
    /// Take in Markdown files: exported, edited or written by hand
    Import {
        #[command(flatten)]
        folder: Folder,
        /// Take in the open issues from GitHub instead; no agent gets one before you approve it
        #[arg(long, conflicts_with_all = ["path", "force"])]
        github: bool,
        /// Only the issues that have this label
        #[arg(long = "label", value_name = "LABEL", requires = "github")]
        labels: Vec<String>,
    },
    /// Import, and then export
    Sync {
        #[command(flatten)]
        folder: Folder,
        /// Keep the files and the board in step until you interrupt it
        #[arg(long, conflicts_with = "force")]
        watch: bool,
        /// Commit the folder whenever it has changed
        #[arg(long)]
        commit: bool,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Fields {
    /// In Markdown; - reads it from stdin
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    description: Option<String>,
    /// Higher comes first [default: 0]
    #[arg(long, short, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    #[arg(long = "label", short, value_name = "LABEL")]
    labels: Vec<String>,
    /// A line of the checklist; begin it with [x] if it is done
    #[arg(long = "check", value_name = "TEXT")]
    checklist: Vec<String>,
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// A task that must be done first
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    depends_on: Vec<String>,
    /// The files that it may change
    #[arg(long, value_name = "GLOB")]
    owns: Vec<String>,
    /// An agent and its part: editor, reviewer or watcher
    #[arg(long = "collaborator", value_name = "NAME=PART")]
    collaborators: Vec<String>,
    /// Where it came from; this never changes
    #[arg(long, value_name = "URL")]
    source: Option<String>,
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// The role that a worker takes for it [default: implementer]
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct List {
    /// Words that must all be in the title, the description or the labels
    query: Vec<String>,
    #[arg(long)]
    state: Option<String>,
    #[arg(long)]
    label: Option<String>,
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only those that can be claimed, best first
    #[arg(long)]
    ready: bool,
    /// The deleted ones
    #[arg(long)]
    deleted: bool,
    /// Those of every repository
    #[arg(long)]
    all: bool,
    /// [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Edit {
    id: String,
    #[arg(long)]
    title: Option<String>,
    #[command(flatten)]
    fields: Fields,
    /// Why it goes back to an earlier stage
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Empty a field, such as labels or depends_on
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    clear: Vec<String>,
    /// Change it only if it is at this version
    #[arg(long, value_name = "N")]
    if_version: Option<u32>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Message {
    /// - reads it from stdin
    #[arg(allow_hyphen_values = true)]
    text: String,
    /// [default: finding]
    #[arg(long)]
    kind: Option<String>,
    /// An agent's name [default: team]
    #[arg(long, value_name = "NAME")]
    to: Option<String>,
    #[arg(long, value_name = "SEQ")]
    reply_to: Option<u64>,
}

fn or_stdin(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    Ok(std::io::read_to_string(
        std::io::stdin().take(proctor_proto::MESSAGE_LIMIT as u64 / 2),
    )?)
}

impl Fields {
    fn into_card(self, title: String) -> Result<v1::Card> {
        let collaborator = |text: &String| {
            text.split_once('=')
                .map_or((text.clone(), "editor".into()), |(name, part)| {
                    (name.into(), part.into())
                })
        };
        Ok(v1::Card {
            title,
            description: or_stdin(self.description.unwrap_or_default())?,
            priority: self.priority.unwrap_or_default(),
            labels: self.labels,
            checklist: self.checklist,
            parent: self.parent,
            depends_on: self.depends_on,
            owns: self.owns,
            collaborators: self.collaborators.iter().map(collaborator).collect(),
            source: self.source,
            role: self.role,
            stage: self.stage.unwrap_or_default(),
            ..v1::Card::default()
        })
    }
}

impl List {
    async fn execute(self, mut supervisor: Supervisor, format: Format) -> Result {
        let (limit, mut cards) = (
            self.limit
                .unwrap_or(if format == Format::Json { u32::MAX } else { 50 }),
            Vec::new(),
        );
        let mut request = v1::ListCardsRequest {
            caller: supervisor.caller,
            everywhere: self.all,
            query: (!self.query.is_empty()).then(|| self.query.join(" ")),
            state: self.state,
            label: self.label,
            owner: self.owner,
            parent: self.parent,
            ready: self.ready,
            deleted: self.deleted,
            ..v1::ListCardsRequest::default()
        };
        while let left @ 1.. = limit - cards.len() as u32 {
            request.page_size = left.min(PAGE);
            let page = supervisor
                .board
                .list_cards(request.clone())
                .await?
                .into_inner();
            cards.extend(page.cards);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        format.print(json!({"tasks": cards}), &view::table(&cards))?;
        if format == Format::Text && self.limit.is_none() && !request.page_token.is_empty() {
            terminal::tell("there may be more; --limit N lists them");
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Edit {
    fn into_request(mut self, caller: Option<v1::Caller>) -> Result<v1::UpdateCardRequest> {
        let emptied = [
            ("priority", self.fields.priority == Some(0)),
            (
                "description",
                self.fields.description.as_deref() == Some(""),
            ),
        ];
        self.clear.extend(
            emptied
                .into_iter()
                .filter(|(_, is_emptied)| *is_emptied)
                .map(|(name, _)| name.into()),
        );
        Ok(v1::UpdateCardRequest {
            caller,
            id: self.id,
            version: self.if_version,
            card: Some(self.fields.into_card(self.title.unwrap_or_default())?),
            clear: self
                .clear
                .iter()
                .map(|name| name.replace('-', "_"))
                .collect(),
            reason: self.reason,
        })
    }
}

impl Message {
    async fn post(
        self,
        task: Option<String>,
        mut supervisor: Supervisor,
        format: Format,
    ) -> Result {
        let request = v1::PostRequest {
            caller: supervisor.caller,
            kind: self.kind,
            body: or_stdin(self.text)?,
            to: self.to,
            task,
            reply_to: self.reply_to,
        };
        let seq = supervisor.board.post(request).await?.into_inner().seq;
        format.print(json!({"seq": seq}), &format!("posted as {seq}"))?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Task {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let supervisor = shell.connect().await?;
        let (mut board, caller, mut code) = (
            supervisor.board.clone(),
            supervisor.caller.clone(),
            ExitCode::SUCCESS,
        );
        let change = async |id, action: Action| {
            let request = v1::ChangeCardRequest {
                caller: supervisor.caller.clone(),
                id,
                action: action.into(),
            };
            supervisor
                .board
                .clone()
                .change_card(request)
                .await
                .map(|response| response.into_inner().card)
        };
        let card = match self {
            Self::Create {
                title,
                kind,
                fields,
            } => {
                let card = Some(v1::Card {
                    kind: kind.unwrap_or_default(),
                    ..fields.into_card(title)?
                });
                board
                    .create_card(v1::CreateCardRequest { caller, card })
                    .await?
                    .into_inner()
                    .card
            }
            Self::Edit(edit) => {
                board
                    .update_card(edit.into_request(caller)?)
                    .await?
                    .into_inner()
                    .card
            }
            Self::Claim { id } => {
                board
                    .claim_card(v1::ClaimCardRequest { caller, id })
                    .await?
                    .into_inner()
                    .card
            }
            Self::Finish {
                id,
                outcome,
                summary,
            } => {
                let card = board
                    .finish_card(v1::FinishCardRequest {
                        caller,
                        id,
                        outcome,
                        summary,
                    })
                    .await?
                    .into_inner()
                    .card;
                code = match card.as_ref().map(|card| &*card.state) {
                    Some("claimed") => FAILED.into(),
                    Some("waiting" | "queued" | "running") => NEEDS_A_HUMAN.into(),
                    _ => code,
                };
                card
            }
            Self::Delete { id } => change(id, Action::Delete).await?,
            Self::Restore { id } => change(id, Action::Restore).await?,
            Self::Reopen { id } => change(id, Action::Reopen).await?,
            Self::Purge { id } => {
                change(id.clone(), Action::Purge).await?;
                return done(format.print(
                    json!({"purged": id}),
                    &format!("task {id} is gone for good"),
                ));
            }
            Self::Show { id } => {
                let details = board
                    .get_card(v1::GetCardRequest { caller, id })
                    .await?
                    .into_inner()
                    .details
                    .unwrap_or_default();
                return done(format.print(view::as_json(&details), &view::details(&details)));
            }
            Self::Verify { id } => {
                let findings = board
                    .verify_card(v1::VerifyCardRequest { caller, id })
                    .await?
                    .into_inner();
                let evidence = findings.evidence.as_ref().map(crate::json::evidence);
                format.print(
                    json!({"reasons": findings.reasons, "evidence": evidence}),
                    &view::findings(&findings),
                )?;
                return Ok(if findings.reasons.is_empty() {
                    code
                } else {
                    FAILED.into()
                });
            }
            Self::Log { id, follow, after } => {
                let request = v1::WatchRequest {
                    caller,
                    everywhere: false,
                    task: id,
                    after: Some(after),
                    stop_at_end: !follow,
                };
                let mut events = board.watch(request).await?.into_inner();
                while let Some(event) = events.message().await?.and_then(|response| response.event)
                {
                    format.print(json!(event), &view::event(&event))?;
                }
                return Ok(code);
            }
            Self::Attach { id, file, name } => {
                let name = name
                    .or(file.file_name().map(|name| name.display().to_string()))
                    .unwrap_or_default();
                let content = fs_err::read(shell.cwd.join(file))
                    .map_err(|error| Failure::from(error).not_started())?;
                let version = board
                    .put_artifact(v1::PutArtifactRequest {
                        caller,
                        id,
                        name: name.clone(),
                        content,
                    })
                    .await?
                    .into_inner()
                    .version;
                return done(format.print(
                    json!({"name": name, "version": version}),
                    &format!("{}, version {version}", terminal::inert(&name)),
                ));
            }
            Self::Artifact { id, name, version } => {
                let artifact = board
                    .get_artifact(v1::GetArtifactRequest {
                        caller,
                        id,
                        name,
                        version,
                    })
                    .await?
                    .into_inner()
                    .artifact;
                return done(terminal::write_untrusted(
                    &artifact.unwrap_or_default().content,
                ));
            }
            Self::List(list) => return list.execute(supervisor, format).await,
            Self::Comment { id, message } => {
                return message.post(Some(id), supervisor, format).await;
            }
            Self::Post(message) => return message.post(None, supervisor, format).await,
            Self::Export(folder) => {
                return folder
                    .open(shell, supervisor)?
                    .export()
                    .await?
                    .print(format);
            }
            Self::Import {
                github: true,
                labels,
                ..
            } => {
                let v1::ImportIssuesResponse { cards, known } = board
                    .import_issues(v1::ImportIssuesRequest { caller, labels })
                    .await?
                    .into_inner();
                let table = if cards.is_empty() {
                    String::new()
                } else {
                    view::table(&cards)
                };
                format.print(json!({"tasks": cards, "known": known}), &table)?;
                terminal::tell(format_args!(
                    "{} new, {known} here already; read one with `proctor task show ID`, and vet it with `proctor approve ID`",
                    cards.len()
                ));
                return Ok(code);
            }
            Self::Import { folder, .. } => {
                return folder
                    .open(shell, supervisor)?
                    .import()
                    .await?
                    .print(format);
            }
            Self::Sync {
                folder,
                watch,
                commit,
            } => {
                return folder
                    .open(shell, supervisor)?
                    .sync(watch, commit, format)
                    .await;
            }
        };
        let card = card.unwrap_or_default();
        format.print(json!(card), &view::summary(&card).0)?;
        Ok(code)
    }
}

fn done(printed: std::io::Result<()>) -> Result {
    Ok(printed.map(|()| ExitCode::SUCCESS)?)
}
