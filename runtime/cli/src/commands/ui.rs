use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use proctor_proto::v1;
use serde_json::json;

use crate::client::Shell;
use crate::failure::Result;
use crate::state_dir::StateDir;
use crate::terminal::{self, Format};

/// Open the dashboard, through a link that signs one browser in
///
/// What you approve, start or retry there uses this shell's tools and keys.
#[derive(Debug, clap::Args)]
pub(crate) struct Ui {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    /// How the browser reaches the supervisor's port, if that is by another name or through a tunnel
    #[arg(long, value_name = "URL")]
    origin: Option<String>,
}

impl Ui {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let mut supervisor = shell.connect().await?;
        let request = v1::CreateLinkRequest {
            caller: supervisor.caller,
        };
        let v1::CreateLinkResponse { origin, path } =
            supervisor.tokens.create_link(request).await?.into_inner();
        let link = format!(
            "{}{path}",
            self.origin.unwrap_or(origin).trim_end_matches('/')
        );
        format.print(json!({"url": link}), &link)?;
        let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"]
            .iter()
            .any(|name| shell.env.get(name).is_some());
        if !self.no_open
            && has_screen
            && std::io::stdout().is_terminal()
            && let Err(error) = open(shell, &link)
        {
            terminal::tell(format_args!(
                "cannot start a browser: {}",
                error.into_text()
            ));
        }
        terminal::tell(
            "the link works once, within five minutes; `proctor stop` ends the dashboard",
        );
        Ok(ExitCode::SUCCESS)
    }
}

/// Every user of the machine can read a command's arguments. So the browser is given a private file
/// that leads to the link.
fn open(shell: &Shell, link: &str) -> Result<()> {
    let file = StateDir::of(&shell.env)?.path().join("sign-in.html");
    fs_err::write(&file, proctor_web::forwarding_page(link))?;
    let mut opener = Command::new("xdg-open");
    opener
        .arg(file)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    opener.process_group(0).spawn()?;
    Ok(())
}
