//! Python keeps doctests in the same files as the code.

/// `new` with the answers that `old` expects of each example that both have, if those differ.
pub(super) fn with_examples_of(old: &str, new: &str) -> Option<String> {
    let mut originals = examples(old);
    let mut restored = String::new();
    let mut rest = new;
    for (question, example) in examples(new) {
        let (before, after) = rest.split_once(example)?;
        let original = originals
            .iter()
            .position(|(asked, _)| *asked == question)
            .map(|at| originals.remove(at).1);
        let differs = |original: &&str| !original.split_whitespace().eq(example.split_whitespace());
        restored.extend([before, original.filter(differs).unwrap_or(example)]);
        rest = after;
    }
    Some(restored + rest).filter(|restored| restored != new)
}

/// Each example's code without its directives, and its whole text.
fn examples(source: &str) -> Vec<(&str, &str)> {
    let example = |(start, _)| {
        let text: &str = &source[start..];
        let ends = |line: &&str| {
            line.trim().is_empty()
                || [">>>", "\"\"\"", "'''"]
                    .iter()
                    .any(|mark| line.trim_start().starts_with(mark))
        };
        let mut lines = text.split_inclusive('\n');
        let question = lines.next().unwrap_or_default();
        let length = question.len()
            + lines
                .take_while(|line| !ends(line))
                .map(str::len)
                .sum::<usize>();
        let text = &text[..length];
        let text = &text[..text.find("\"\"\"").or(text.find("'''")).unwrap_or(length)];
        (
            question.split('#').next().unwrap_or_default().trim(),
            text.trim_end(),
        )
    };
    let begins_a_line =
        |(at, _): &(usize, &str)| source[..*at].trim_end_matches([' ', '\t']).ends_with('\n');
    source
        .match_indices(">>> ")
        .filter(begins_a_line)
        .map(example)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::with_examples_of;

    #[test]
    fn answers_and_directives_are_restored_and_code_is_not() {
        let old =
            "def f():\n    \"\"\"\n    >>> f()\n    42\n    >>> g()\n    7\"\"\"\n    return 41\n";
        let fixed = old.replace("41", "42");
        assert_eq!(with_examples_of(old, &fixed), None);
        for (from, to) in [("    7", "    8"), (">>> f()", ">>> f() # doctest: +SKIP")] {
            assert_eq!(
                with_examples_of(old, &fixed.replace(from, to)),
                Some(fixed.clone())
            );
        }
    }
}
