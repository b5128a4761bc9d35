//! Named, versioned files on a task.

use proctor_kernel::TaskId;
use proctor_kernel::board::{Denial, Entry, Ground};
use proctor_store::{Artifact, Tables};

use super::Visitor;
use crate::{Engine, Problem};

const SIZE_LIMIT: usize = 5 << 20;
const NAME_LIMIT: usize = 200;

fn check(Artifact { name, content, .. }: &Artifact) -> Result<(), Denial> {
    Denial::unless_within("the artifact", content.len(), SIZE_LIMIT, "bytes")?;
    Denial::unless_within("its name", name.len(), NAME_LIMIT, "bytes")?;
    if name.trim().is_empty()
        || name.starts_with('.')
        || name.contains(|c: char| c.is_control() || "/\\".contains(c))
    {
        return Err(Denial::invalid(
            "an artifact's `name` is a plain file name, such as spec.md",
        ));
    }
    Ok(())
}

/// Clients show these to a model as pictures.
fn media_type(content: &[u8]) -> &'static str {
    match content {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [
            b'R',
            b'I',
            b'F',
            b'F',
            _,
            _,
            _,
            _,
            b'W',
            b'E',
            b'B',
            b'P',
            ..,
        ] => "image/webp",
        text if str::from_utf8(text).is_ok() => "text/plain",
        _ => "application/octet-stream",
    }
}

impl Engine {
    /// Returns its version. Its type is told from its content, and never taken on trust.
    pub async fn put_artifact(
        &self,
        visitor: &Visitor,
        id: TaskId,
        name: String,
        content: Vec<u8>,
    ) -> Result<u32, Problem> {
        let artifact = new(name, content)?;
        visitor.spend_quota()?;
        let visitor = visitor.clone();
        let put = move |tables: Tables<'_>| {
            let repository = visitor.card_to_write(tables, id)?.repository;
            let version = tables.add_artifact(id, &artifact)?;
            tables.record(&Entry {
                repository,
                task: Some(id),
                from: visitor.name().into(),
                kind: "attached".into(),
                body: format!("{}, version {version}", artifact.name),
                ..Entry::default()
            })?;
            Ok(version)
        };
        Ok(self.site.store.write(put).await?)
    }

    /// By default the newest version.
    pub async fn artifact(
        &self,
        visitor: &Visitor,
        id: TaskId,
        name: String,
        version: Option<u32>,
    ) -> Result<Artifact, Problem> {
        let visitor = visitor.clone();
        let get = move |tables: Tables<'_>| {
            let found = tables.artifact(visitor.card(tables, id)?.id, &name, version)?;
            Ok(found.ok_or(Denial::new(
                Ground::Unknown,
                format!("task {id} has no such artifact; the task lists those that it has"),
            ))?)
        };
        Ok(self.site.store.read(get).await?)
    }
}

pub(super) fn new(name: String, content: Vec<u8>) -> Result<Artifact, Denial> {
    let artifact = Artifact {
        name,
        version: 0,
        media_type: media_type(&content).into(),
        content,
    };
    check(&artifact).map(|()| artifact)
}
