//! JUnit XML, from any runner that has left some in the workspace.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use roxmltree::Document;
use walkdir::{DirEntry, WalkDir};

use super::files::read_untrusted;
use super::{Report, SEPARATOR, Status};

impl Report {
    /// Only files changed since `marker` was are the run's. One that came with the patch is not.
    pub(crate) fn read_junit(&mut self, written: &Path, marker: &Path) {
        let changed = |path: &Path| {
            path.symlink_metadata()
                .ok()
                .map(|file| (file.ctime(), file.ctime_nsec()))
        };
        let is_searched =
            |entry: &DirEntry| entry.file_name() != ".git" && entry.file_name() != "node_modules";
        let paths = WalkDir::new(written)
            .into_iter()
            .filter_entry(is_searched)
            .flatten()
            .map(DirEntry::into_path);
        let fresh = paths.filter(|path| {
            path.extension().is_some_and(|extension| extension == "xml")
                && changed(path) > changed(marker)
        });
        fresh
            .filter_map(|path| read_untrusted(&path))
            .filter(|text| text.contains("<testsuite"))
            .for_each(|text| self.read_xml(&text));
    }

    pub(super) fn read_xml(&mut self, text: &str) {
        self.is_present = true;
        let Ok(document) = Document::parse(text) else {
            self.is_cut_short = true;
            return;
        };
        for case in document
            .descendants()
            .filter(|node| node.has_tag_name("testcase"))
        {
            let has = |tag| case.children().any(|child| child.has_tag_name(tag));
            let status = match (has("failure") || has("error"), has("skipped")) {
                (true, _) => Status::Failed,
                (false, true) => Status::Skipped,
                (false, false) => Status::Passed,
            };
            let names: Vec<_> = ["classname", "name"]
                .into_iter()
                .filter_map(|name| case.attribute(name))
                .collect();
            self.record(names.join(SEPARATOR), status, None);
        }
    }
}
