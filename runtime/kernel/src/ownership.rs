//! Whether two tasks could touch the same file.

/// Errs towards yes: it compares what each segment must begin and end with. A glob also owns
/// everything under the directories that it matches.
pub(crate) fn overlap(ours: &[String], theirs: &[String]) -> bool {
    ours.iter()
        .any(|a| theirs.iter().any(|b| globs_overlap(a, b)))
}

fn globs_overlap(a: &str, b: &str) -> bool {
    // Past either of these, segments no longer line up.
    let is_fixed_depth = |segment: &&str| {
        !segment.contains("**") && segment.matches('{').count() == segment.matches('}').count()
    };
    let segments = |glob| {
        str::split(glob, '/')
            .filter(|segment| !segment.is_empty())
            .take_while(is_fixed_depth)
    };
    segments(a)
        .zip(segments(b))
        .all(|(a, b)| segments_overlap(a, b))
}

fn segments_overlap(a: &str, b: &str) -> bool {
    const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];
    let ends = |segment| {
        let mut literals = str::split(segment, SPECIAL);
        let start = literals.next().unwrap_or_default();
        (start, literals.next_back())
    };
    match (ends(a), ends(b)) {
        ((a, None), (b, None)) => a == b,
        ((name, None), (start, Some(end))) | ((start, Some(end)), (name, None)) => {
            name.starts_with(start) && name.ends_with(end)
        }
        ((a, Some(y)), (b, Some(z))) => {
            (a.starts_with(b) || b.starts_with(a)) && (y.ends_with(z) || z.ends_with(y))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::globs_overlap;

    #[test]
    fn globs_overlap_when_a_path_could_match_both() {
        for (a, b) in [
            ("src/**", "src/a/b.rs"),
            ("src", "src/*.rs"),
            ("**/*.md", "docs/**"),
            ("a*", "*b"),
            ("{a,b/c}/x", "b/c/x"),
            ("t[12].py", "t1.py"),
        ] {
            assert!(globs_overlap(a, b) && globs_overlap(b, a), "{a} and {b}");
        }
        for (a, b) in [
            ("src/a/**", "src/b/**"),
            ("src/*.rs", "src/*.md"),
            ("a.txt", "a.txt2"),
            ("m1_*", "m10_*"),
            ("*/x", "a/y"),
        ] {
            assert!(!globs_overlap(a, b) && !globs_overlap(b, a), "{a} and {b}");
        }
    }
}
