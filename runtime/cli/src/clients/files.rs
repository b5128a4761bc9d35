//! Changes other programs' files, and leaves all that is not Proctor's as it is.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::PrettyFormatter;
use toml_edit::DocumentMut;

use crate::failure::{Failure, Result};
use crate::files::replace;

const MARKS: [&str; 2] = ["<!-- proctor -->", "<!-- /proctor -->"];

/// Each file's new text. One without any is removed.
#[derive(Debug, Default)]
pub(super) struct Changes(Vec<(PathBuf, Option<String>)>);

fn unusable(file: &Path, why: impl std::fmt::Display) -> Failure {
    Failure::new(format!("cannot add to {}: {why}", file.display()))
        .hint("mend it and try again; nothing was changed")
}

impl Changes {
    /// `change` sees plain text. The file keeps its byte-order mark and its line endings.
    fn text(
        &mut self,
        file: PathBuf,
        change: impl FnOnce(&str) -> std::result::Result<String, String>,
    ) -> Result<()> {
        let old = match fs_err::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text?,
        };
        let (mark, plain) = old.split_at(old.len() - old.trim_start_matches('\u{feff}').len());
        let (ending, plain) = (
            if plain.contains("\r\n") { "\r\n" } else { "\n" },
            plain.replace("\r\n", "\n"),
        );
        let new = change(&plain).map_err(|why| unusable(&file, why))?;
        if new != plain {
            self.0.push((
                file,
                (!new.is_empty()).then(|| mark.to_owned() + &new.replace('\n', ending)),
            ));
        }
        Ok(())
    }

    pub(super) fn whole(&mut self, file: PathBuf, text: Option<String>) -> Result<()> {
        self.text(file, |_| Ok(text.unwrap_or_default()))
    }

    /// `change` returns `None` if the settings are not of the form that it knows.
    pub(super) fn json(
        &mut self,
        file: PathBuf,
        change: impl FnOnce(&mut Value) -> Option<()>,
    ) -> Result<()> {
        self.text(file, |text| {
            let old: Value = serde_json::from_str(if text.trim().is_empty() { "{}" } else { text })
                .map_err(|error| format!("it is not plain JSON: {error}"))?;
            let mut new = old.clone();
            change(&mut new).ok_or("a setting there has an unexpected form")?;
            drop_vacancies(&mut new, &old);
            if new == old {
                return Ok(text.into());
            }
            let indent = text
                .lines()
                .nth(1)
                .map(|line| &line[..line.len() - line.trim_start().len()])
                .filter(|indent| !indent.is_empty());
            let mut written = serde_json::Serializer::with_formatter(
                Vec::new(),
                PrettyFormatter::with_indent(indent.unwrap_or("  ").as_bytes()),
            );
            new.serialize(&mut written)
                .map_err(|error| error.to_string())?;
            Ok(format!(
                "{}\n",
                String::from_utf8_lossy(&written.into_inner())
            ))
        })
    }

    pub(super) fn toml(
        &mut self,
        file: PathBuf,
        change: impl FnOnce(&mut DocumentMut) -> Option<()>,
    ) -> Result<()> {
        self.text(file, |text| {
            let mut config = text
                .parse::<DocumentMut>()
                .map_err(|error| error.to_string())?;
            change(&mut config).ok_or("a setting there has an unexpected form")?;
            Ok(config.to_string())
        })
    }

    /// Proctor's part of a Markdown file, between two marks.
    pub(super) fn section(&mut self, file: PathBuf, section: Option<&str>) -> Result<()> {
        let [open, close] = MARKS;
        let section = section
            .map(|text| format!("{open}\n{text}{close}\n"))
            .unwrap_or_default();
        self.text(file, |text| match text.split_once(open) {
            Some((before, rest)) => {
                let (_, after) = rest
                    .split_once(close)
                    .ok_or(format!("it has `{open}` without `{close}`"))?;
                let before = before
                    .strip_suffix('\n')
                    .filter(|shorter| section.is_empty() && shorter.ends_with('\n'))
                    .unwrap_or(before);
                Ok([before, &section, after.strip_prefix('\n').unwrap_or(after)].concat())
            }
            None if text.is_empty() || section.is_empty() => Ok([text, &section].concat()),
            None => Ok(format!(
                "{}\n\n{section}",
                text.strip_suffix('\n').unwrap_or(text)
            )),
        })
    }

    pub(super) fn write(self) -> io::Result<Vec<PathBuf>> {
        let write = |(file, text): (PathBuf, Option<String>)| {
            match text {
                None if !file.is_symlink() => fs_err::remove_file(&file)?,
                text => replace(&file, text.unwrap_or_default().as_bytes())?,
            }
            Ok(file)
        };
        self.0.into_iter().map(write).collect()
    }
}

/// An object's field. Where there is none yet, it is null.
pub(super) fn entry<'a>(object: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    (object.is_object() || object.is_null()).then(|| &mut object[key])
}

/// Makes `wanted` the only items of ours in a list.
pub(super) fn set_items(
    list: &mut Value,
    is_ours: impl Fn(&Value) -> bool,
    wanted: Vec<Value>,
) -> Option<()> {
    if list.is_null() && !wanted.is_empty() {
        *list = Value::Array(Vec::new());
    }
    if !list.is_null() {
        let items = list.as_array_mut()?;
        items.retain(|item| !is_ours(item) || wanted.contains(item));
        let missing: Vec<_> = wanted
            .into_iter()
            .filter(|item| !items.contains(item))
            .collect();
        items.extend(missing);
    }
    Some(())
}

/// Takes out the fields that a change has made or emptied, and left with nothing.
fn drop_vacancies(new: &mut Value, old: &Value) {
    if let Value::Object(fields) = new {
        fields.retain(|key, field| {
            drop_vacancies(field, &old[key]);
            old.get(key) == Some(field)
                || !(field.is_null() || field.as_object().is_some_and(|fields| fields.is_empty()))
        });
    }
}
