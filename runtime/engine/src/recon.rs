//! What can be told of a project and a goal without a model.

use std::collections::BTreeMap;

use proctor_kernel::Risk;
use proctor_sandbox::git::{self, Tree};
use proctor_verifier::{is_delicate, kind_of, some_of};

const PROSE: [&str; 4] = [".md", ".rst", ".txt", "docs"];

/// The languages, the top of the tree, and the files that call for care.
pub(crate) fn survey(base: &Tree<'_>) -> git::Result<String> {
    let (paths, mut notable) = (base.paths()?, BTreeMap::<_, Vec<_>>::new());
    paths
        .iter()
        .filter_map(|path| Some((kind_of(path)?, path)))
        .for_each(|(kind, path)| notable.entry(kind).or_default().push(path));
    let commonest = |part: fn(&str) -> Option<&str>| {
        let mut counts = BTreeMap::<_, usize>::new();
        paths
            .iter()
            .filter_map(|path| part(path))
            .for_each(|part| *counts.entry(part).or_default() += 1);
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        some_of(
            counts
                .iter()
                .map(|(part, count)| format!("{part} ({count})")),
        )
    };
    let lines = [
        format!(
            "files by extension: {}",
            commonest(|path| Some(path.rsplit('/').next()?.rsplit_once('.')?.1))
        ),
        format!(
            "files by directory: {}",
            commonest(|path| Some(path.split_once('/')?.0))
        ),
    ];
    Ok(Vec::from_iter(
        lines.into_iter().chain(
            notable
                .into_iter()
                .map(|(kind, paths)| format!("{kind}: {}", some_of(paths))),
        ),
    )
    .join("\n"))
}

/// A first guess, from the words of the goal and the files that the task owns.
pub(crate) fn risk(goal: &str, owns: &[String]) -> Risk {
    if !owns.is_empty()
        && owns.iter().all(|glob| {
            PROSE
                .iter()
                .any(|end| glob.trim_end_matches("/**").ends_with(end))
        })
    {
        Risk::Low
    } else if is_delicate(goal) || owns.iter().any(|glob| is_delicate(glob)) {
        Risk::High
    } else {
        Risk::Normal
    }
}
