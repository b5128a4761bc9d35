//! Between protobuf messages and the runtime's own types.

mod board;
mod task;

pub(crate) use board::*;
use proctor_engine::{Caller, Problem, ProblemKind};
use proctor_kernel::TaskId;
use proctor_proto::v1;
use serde::Serialize;
use serde_json::Value;
pub(crate) use task::*;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

pub(crate) fn status(problem: Problem) -> Status {
    let code = match problem.kind {
        ProblemKind::Invalid => Code::InvalidArgument,
        ProblemKind::NotFound => Code::NotFound,
        ProblemKind::Refused => Code::FailedPrecondition,
        ProblemKind::Forbidden => Code::PermissionDenied,
        ProblemKind::Conflict => Code::Aborted,
        ProblemKind::Internal => Code::Internal,
    };
    // A status travels in headers, which clients cap at 8 KiB, and may triple as it is escaped.
    let fitting = |text: &str| text[..text.floor_char_boundary(1500)].to_owned();
    let mut status = Status::new(code, fitting(&problem.message));
    if let Some(hint) = problem.hint {
        status.metadata_mut().insert_bin(
            proctor_proto::HINT,
            MetadataValue::from_bytes(fitting(&hint).as_bytes()),
        );
    }
    status
}

pub(crate) fn id(text: &str) -> Result<TaskId, Status> {
    text.parse().map_err(|_| {
        status(
            Problem::invalid(format!("`{text}` is not a task's number"))
                .hint("`proctor status` lists them"),
        )
    })
}

pub(crate) fn ids(texts: &[String]) -> Result<Vec<TaskId>, Status> {
    texts.iter().map(|text| id(text)).collect()
}

pub(crate) fn optional_id(text: Option<String>) -> Result<Option<TaskId>, Status> {
    text.as_deref().map(id).transpose()
}

pub(crate) fn caller(caller: Option<v1::Caller>) -> Result<Caller, Status> {
    let v1::Caller { cwd, env } = caller.unwrap_or_default();
    if !cwd.is_empty() && !cwd.starts_with('/') {
        return Err(Status::invalid_argument("`caller` needs an absolute `cwd`"));
    }
    let own = Caller::this_process();
    Ok(Caller {
        cwd: if cwd.is_empty() { own.cwd } else { cwd.into() },
        env: if env.is_empty() {
            own.env
        } else {
            env.into_iter().collect()
        },
    })
}

/// A message as JSON, less the fields that say nothing.
pub fn without_blanks(message: impl Serialize) -> Value {
    fn prune(value: &mut Value) -> bool {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| prune(field));
                !fields.is_empty()
            }
            Value::Array(items) => {
                items.iter_mut().for_each(|item| _ = prune(item));
                !items.is_empty()
            }
            scalar => !(scalar.is_null() || *scalar == false || *scalar == 0 || *scalar == ""),
        }
    }
    let mut value = serde_json::json!(message);
    prune(&mut value);
    value
}
