use std::process::ExitCode;

use proctor_engine::{Caller, write_template};

use crate::failure::{Failure, Result};
use crate::terminal::{self, Format, inert};

/// Write a commented proctor.toml, from what this repository is found to use
#[derive(Debug, clap::Args)]
pub(crate) struct Init;

impl Init {
    pub(super) fn execute(self, format: Format) -> Result {
        let (file, verify) = write_template(&Caller::this_process())
            .map_err(|problem| Failure::from(problem).not_started())?;
        terminal::print(match (format, verify) {
            (Format::Json, verify) => {
                serde_json::json!({"file": file, "verify": verify}).to_string()
            }
            (_, Some(verify)) => format!(
                "wrote {}, which verifies with `{}`; commit it",
                file.display(),
                inert(&verify)
            ),
            (_, None) => format!(
                "wrote {}; no tests were found, so set `verify` there, and commit it",
                file.display()
            ),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
