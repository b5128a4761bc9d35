//! Reads git's patch into rows to show.

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Row<'a> {
    /// Its path, as git quotes it.
    File(&'a str),
    /// Such as `new file mode 100755`, or a hunk's header.
    Note(&'a str),
    Line {
        old: Option<u32>,
        new: Option<u32>,
        text: &'a str,
    },
}

pub(crate) fn rows(patch: &str) -> Vec<Row<'_>> {
    let (mut rows, mut hunk, mut is_binary) = (Vec::new(), None, false);
    for line in patch.split_terminator('\n') {
        let next = |number: &mut u32| Some(std::mem::replace(number, *number + 1));
        rows.push(match (line.split_at_checked(1), &mut hunk) {
            (Some(("+", text)), Some((_, new))) => Row::Line {
                old: None,
                new: next(new),
                text,
            },
            (Some(("-", text)), Some((old, _))) => Row::Line {
                old: next(old),
                new: None,
                text,
            },
            (Some((" ", text)), Some((old, new))) => Row::Line {
                old: next(old),
                new: next(new),
                text,
            },
            _ if line.starts_with("diff --git ") => {
                (hunk, is_binary) = (None, false);
                Row::File(path(&line["diff --git ".len()..]))
            }
            _ if is_binary
                || ["index ", "--- ", "+++ "]
                    .iter()
                    .any(|start| line.starts_with(start)) =>
            {
                continue;
            }
            _ if line == "GIT binary patch" => {
                is_binary = true;
                Row::Note("binary content, which is not shown")
            }
            _ => {
                let start = |sign| {
                    line.strip_prefix("@@ ")?
                        .split_once(sign)?
                        .1
                        .split([',', ' '])
                        .next()?
                        .parse()
                        .ok()
                };
                hunk = start('-').zip(start('+')).or(hunk);
                Row::Note(line)
            }
        });
    }
    rows
}

/// Both sides are given whole, unless they are the same. A name can hold anything, so none is cut at a guess.
fn path(sides: &str) -> &str {
    let same = sides
        .split_at_checked(sides.len() / 2)
        .and_then(|(old, new)| Some((old.split_once("a/")?.1, new.split_once("b/")?.1)));
    same.filter(|(old, new)| old == new)
        .map_or(sides, |(_, new)| new.strip_suffix('"').unwrap_or(new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_look_like_headers_stay_lines() {
        let patch = "diff --git a/x b/y b/x b/y\nindex 1..2\n--- a/x b/y\n+++ b/x b/y\n@@ -3,2 +5,2 @@ f\n--- a\n+++ b\n diff --git a b\n\
                     diff --git a/old b/new\nrename from old\ndiff --git a/p b/p\nGIT binary patch\nliteral 3\n+zz\n";
        let line = |old, new, text| Row::Line { old, new, text };
        assert_eq!(
            rows(patch),
            [
                Row::File("x b/y"),
                Row::Note("@@ -3,2 +5,2 @@ f"),
                line(Some(3), None, "-- a"),
                line(None, Some(5), "++ b"),
                line(Some(4), Some(6), "diff --git a b"),
                Row::File("a/old b/new"),
                Row::Note("rename from old"),
                Row::File("p"),
                Row::Note("binary content, which is not shown"),
            ]
        );
    }
}
